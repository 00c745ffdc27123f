"""A lake's tables as Polars frames."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import polars as pl

from graphlake.errors import LakeChangedError
from graphlake.lake.graph_key import GRAPH_KEY
from graphlake.lake.state import LakeState, changed
from graphlake.reader.lagging import split_by_lag


def scan_whole_table(state: LakeState, table: str) -> pl.LazyFrame:
    """A query on it raises LakeChangedError unless a filter rules out each collection in which the table lags.

    If it lags in all of them, this raises at once.
    """
    current, reasons = split_by_lag(state, table)
    if not current:
        raise LakeChangedError(next(iter(reasons.values())))
    rows = scan(state, table, current)
    if not reasons:
        return rows
    schema = rows.collect_schema()
    return pl.concat([*(_refusal(schema, collection, reason) for collection, reason in reasons.items()), rows])


def _refusal(schema: pl.Schema, collection: str, reason: str) -> pl.LazyFrame:
    """One row that stands for the collection, and raises if it gets past the query's filters on `collection`."""

    def refuse(remaining: pl.DataFrame) -> pl.DataFrame:
        if remaining.height:
            raise LakeChangedError(reason)
        return remaining

    guarded = pl.LazyFrame({"collection": [collection]}).map_batches(
        refuse, predicate_pushdown=True, projection_pushdown=False, slice_pushdown=False
    )
    # The other columns come after the guard and are no constants, so a filter on them cannot remove the row.
    return guarded.select(
        pl.col(name) if name == "collection" else _opaque_column(dtype).alias(name) for name, dtype in schema.items()
    )


def _opaque_column(dtype: pl.DataType) -> pl.Expr:
    def nulls(collections: pl.Series) -> pl.Series:
        return pl.Series([None] * len(collections), dtype=dtype)

    return pl.col("collection").map_batches(nulls, return_dtype=dtype, is_elementwise=True)


def scan(state: LakeState, table: str, collections: Sequence[str]) -> pl.LazyFrame:
    """Of the files that the manifests list: on S3, a folder also holds those of a run that is under way."""
    for collection in collections:
        state.require_current(collection, [table])
    lake, record = state.lake, state.tables()[table]
    present = lake.storage.walk(lake.table_folder(record)).files
    paths, schemas, without_key = defaultdict(list), set(), state.collections_without_graph_key(table)
    for collection in collections:
        for file in state.files(collection, table):
            if file.path not in present:
                raise changed(file.path)
            paths[collection, file.split].append(file.path)
        schemas.add(
            tuple(zip(schema.names, schema.types, strict=True))
            if (schema := state.schema_of(collection, table))
            else None
        )
    parquet = partial(pl.scan_parquet, glob=False, storage_options=lake.storage.polars_options())

    def completed(rows: pl.LazyFrame, collection: str) -> pl.LazyFrame:
        key = pl.concat_str("collection", "split", "graph_id", separator="/").alias(GRAPH_KEY)
        return _partitions_last(rows.with_columns(key)) if collection in without_key else rows

    if "=" not in lake.root and len(schemas) == 1:
        files = [path for of_split in paths.values() for path in of_split]
        rows = parquet(files, hive_partitioning=True, hive_schema={"collection": pl.String, "split": pl.String})
        return completed(rows, collections[0])
    # Polars would take the lake's own path for partitions too, and cannot scan two schemas, as an upgrade that was
    # interrupted leaves them. This way is right, but a filter skips no files.
    parts = (
        completed(parquet(files, hive_partitioning=False).with_columns(collection=pl.lit(c), split=pl.lit(split)), c)
        for (c, split), files in paths.items()
    )
    return _partitions_last(pl.concat(parts, how="diagonal_relaxed"))


def _partitions_last(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.select(pl.exclude("collection", "split"), "collection", "split")
