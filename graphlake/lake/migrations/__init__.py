"""The only code that knows the lakes of earlier releases. It needs no source file and no plugin.

- `manifests` brings a manifest to today's format: in memory for readers and snapshots, and on disk for a run.
- `rows` supplies what the rows and records of an older Parquet file lack, such as a column that was added later.
- `files` gives older Parquet files today's names and encodings, and the graph key.
- `dagster_home` renews the Dagster configuration, unless the user has edited it.

To change the format, raise `FORMAT_VERSION`, add a step to `manifests.STEPS`, and freeze a lake of the new version with
`tests/lake/make_fixture.py`. A new nullable column needs none of that.
"""
