"""The format on disk: schemas, manifests, snapshots and migrations.

A *lake* is a folder of tables. A table's rows are divided by *collection*, then by *split*, then into *shards*, each of
which is one Parquet file. A *manifest* records what one stage has published for one collection, and readers go by the
manifests alone. `LakeFolder` says where everything lies, and `LakeState` what the manifests say.
"""
