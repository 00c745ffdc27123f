"""The labels under which memory and costs are added up: source lines, parts of the model, or roles."""

from typing import Literal

from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.short_paths import ShortPaths
from graphlake.ir.tables import INSTRUCTIONS
from graphlake.lake.parquet import ShardReader

Grouping = Literal["line", "module", "role"]

NO_MODULE = "(no module)"


def short_paths_in(reader: ShardReader, graph_id: str) -> ShortPaths:
    """Read the source files of one of a shard's graphs."""
    files = rows_of(reader, INSTRUCTIONS, graph_id, ["source_file"])["source_file"]
    return ShortPaths(files.drop_null().unique().to_pylist())
