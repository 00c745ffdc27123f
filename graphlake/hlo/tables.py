"""The tables that only HLO graphs have: their nodes' features, and their configs."""

import pyarrow as pa

from graphlake.hlo.features import LAYOUT_FEATURE_COLUMNS, NODE_FEATURE_COLUMNS, TILE_FEATURE_COLUMNS
from graphlake.ir.pruned_tables import pruned_nodes_of
from graphlake.ir.tables import FINGERPRINT, GRAPH_ID, NODE_ID
from graphlake.lake.schema import Column, Table, list_of

OPCODE = Column("opcode", pa.int32(), "The HLO operation's number.")
OPCODE_NAME = Column("opcode_name", pa.string(), "The HLO operation's name; `unknown` for 0 and above 120.")

_CONFIG = (
    GRAPH_ID,
    Column("config_id", pa.int32(), "The config's position in the source file, from 0.", repetitive=False),
    Column("config_group", pa.int32(), "The lowest `config_id` with exactly the same features.", repetitive=False),
    Column(
        "runtime_ns",
        pa.int64(),
        "The measured runtime; null where the file says 0 or has none.",
        nullable=True,
        repetitive=False,
    ),
)

NODES = Table(
    "nodes",
    "One row for each HLO instruction, with its 140 features.",
    key=("graph_id", "node_id"),
    columns=(GRAPH_ID, NODE_ID, OPCODE, OPCODE_NAME, *NODE_FEATURE_COLUMNS),
)

PRUNED_NODES = pruned_nodes_of(
    NODES,
    "pruned_nodes",
    "The nodes that pruning keeps, because an output, a side effect or a configurable node needs them. A "
    "graph whose roots or edges cannot be trusted keeps all its nodes.",
)

TILE_CONFIGS = Table(
    "tile_configs",
    "One row for each tile config, with its 24 features.",
    key=("graph_id", "config_id"),
    columns=(
        *_CONFIG,
        Column("normalizer_ns", pa.int64(), "The default config's runtime. Rank by `runtime_ns / normalizer_ns`."),
        *TILE_FEATURE_COLUMNS,
    ),
)

LAYOUT_CONFIGS = Table(
    "layout_configs",
    "One row for each layout config. Its features are in `layout_choices`.",
    key=("graph_id", "config_id"),
    columns=(
        *_CONFIG,
        FINGERPRINT,
        Column("choices", list_of(pa.uint16()), "The `choice` that each slot takes, slot 0 first.", is_bulky=True),
    ),
)

LAYOUT_CHOICES = Table(
    "layout_choices",
    "One row for each distinct layout of a configurable node, with its 18 features.",
    key=("graph_id", "slot", "choice"),
    columns=(
        GRAPH_ID,
        FINGERPRINT,
        Column("slot", pa.int32(), "The configurable node's position in the file's `node_config_ids`, from 0."),
        Column("node_id", pa.int32(), "The `node_id` of the configurable node."),
        Column("choice", pa.uint16(), "The layout's number within its slot, in order of first appearance."),
        Column("num_configs", pa.int32(), "The number of configs that give the slot this layout.", repetitive=False),
        *LAYOUT_FEATURE_COLUMNS,
    ),
)
