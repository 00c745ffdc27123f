"""What the reader takes from tables that are declared, and computed with its help, a layer above it."""

from typing import Any

import pyarrow as pa

from graphlake.hlo.tables import GRAPH_ID, NODE_ID
from graphlake.lake.schema import Column, Table
from graphlake.lake.state import LakeState

MEMORY_FEATURES = ("allocated_bytes", "lifetime", "live_bytes", "depth")


def _part_of(table: str, *columns: Column) -> Table:
    return Table(table, "", (), columns)


LABELS = _part_of(
    "instructions",
    GRAPH_ID,
    *(Column(name, pa.string(), "") for name in ("name", "operation", "shape", "op_name", "source_file")),
    Column("source_line", pa.int32(), ""),
)
KEPT = _part_of("pruned_nodes", GRAPH_ID, NODE_ID)
REMOVED = _part_of("removed_nodes", GRAPH_ID, NODE_ID)
NODE_MEMORY = _part_of("commands", GRAPH_ID, NODE_ID, *(Column(name, pa.int64(), "") for name in MEMORY_FEATURES))
SCALINGS = _part_of("normalizers")
FOLD_NUMBERS = _part_of("folds", GRAPH_ID, Column("fold", pa.int32(), ""))


def options_of(state: LakeState, collection: str, table: Table) -> dict[str, Any]:
    """The options with which `KEPT` or `FOLD_NUMBERS` was built."""
    manifest = state.manifest_of(collection, table.name)
    return manifest.options if manifest else {}
