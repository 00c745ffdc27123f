"""A lake's tables as Polars frames."""

from collections import defaultdict
from functools import partial
from itertools import chain

import polars as pl

from graphlake.lake.folder import LakeFolder
from graphlake.lake.schema import Table
from graphlake.stages.registry import STAGES


def scan(lake: LakeFolder, table: Table) -> pl.LazyFrame:
    """Of the files that the manifests list now: on S3, a folder also holds those of a run that is under way."""
    paths = defaultdict(list)
    for collection in lake.collections():
        manifest = lake.manifest(STAGES.writer_of(table).name, collection)
        for shard in manifest.shards if manifest else []:
            if file := shard.files.get(table.name):
                paths[collection, shard.split].append(lake.path_of(table, collection, file))
    if not paths:
        return _labelled(pl.LazyFrame(table.schema.empty_table()), "", "")
    parquet = partial(pl.scan_parquet, glob=False, storage_options=lake.storage.polars_options())
    if "=" in lake.root:
        # Polars would take the lake's own path for partitions too. This way is right, but a filter skips no files.
        return pl.concat(_labelled(parquet(files, hive_partitioning=False), *key) for key, files in paths.items())
    files = list(chain.from_iterable(paths.values()))
    return parquet(files, hive_partitioning=True, hive_schema={"collection": pl.String, "split": pl.String})


def _labelled(rows: pl.LazyFrame, collection: str, split: str) -> pl.LazyFrame:
    return rows.with_columns(collection=pl.lit(collection), split=pl.lit(split))
