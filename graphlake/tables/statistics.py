"""Statistics for training, and the counts that they are merged from."""

import pyarrow as pa

from graphlake.lake.schema import Column, Table
from graphlake.tables.common import GRAPH_ID, OPCODE, OPCODE_NAME

_FEATURE_SET = Column(
    "feature_set", pa.string(), "`nodes`, `pruned_nodes` or `configs`. A layout config counts once for each slot."
)
_FEATURE = Column("feature", pa.string(), "The feature's column name.")
_OPCODE_COUNTS = (
    Column("num_nodes", pa.int64(), "Nodes with this opcode."),
    Column("num_pruned_nodes", pa.int64(), "Those of them that pruning keeps."),
    Column("num_graphs", pa.int64(), "Graphs with such a node."),
)

SUMMARY_COLUMNS = (
    Column("count", pa.int64(), "How many values there are."),
    Column("mean", pa.float64(), "Their mean."),
    Column("std", pa.float64(), "Their population standard deviation."),
    Column("min", pa.float64(), "The smallest."),
    Column("max", pa.float64(), "The largest."),
    *(
        Column(f"p{percent:02}", pa.float64(), f"Percentile {percent}: exact, interpolated linearly as NumPy does.")
        for percent in (1, 25, 50, 75, 99)
    ),
    Column("zero_share", pa.float64(), "The share of them that are 0."),
    Column("log_mean", pa.float64(), "The mean of sign(x)·log1p(abs(x))."),
    Column("log_std", pa.float64(), "The population standard deviation of the same."),
)

VALUE_COUNTS = Table(
    "value_counts",
    "How often each value of each feature occurs in a shard.",
    key=("feature_set", "feature", "value"),
    columns=(
        _FEATURE_SET,
        _FEATURE,
        Column("value", pa.float32(), "The value.", repetitive=False),
        Column("count", pa.int64(), "How often it occurs.", repetitive=False),
    ),
    internal=True,
)

OPCODE_COUNTS = Table(
    "opcode_counts", "Opcodes in a shard.", key=("opcode",), columns=(OPCODE, *_OPCODE_COUNTS), internal=True
)

FEATURE_STATS = Table(
    "feature_stats",
    "The distribution of each feature in a split, before and after pruning. It does not depend on sharding.",
    key=("feature_set", "feature"),
    columns=(_FEATURE_SET, _FEATURE, *SUMMARY_COLUMNS),
)

OPCODE_STATS = Table(
    "opcode_stats",
    "One row for each opcode that occurs in a split.",
    key=("opcode",),
    columns=(OPCODE, OPCODE_NAME, *_OPCODE_COUNTS, Column("share", pa.float64(), "Its share of the split's nodes.")),
)

RUNTIME_STATS = Table(
    "runtime_stats",
    "One row for each graph, on its configs' runtimes. Figures are null where none was measured.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        Column("num_configs", pa.int32(), "All its configs."),
        Column("num_distinct", pa.int32(), "Those with distinct features."),
        Column("num_measured", pa.int32(), "Those with a runtime."),
        Column("min_ns", pa.int64(), "The shortest runtime.", nullable=True),
        Column("median_ns", pa.float64(), "The median runtime.", nullable=True),
        Column("max_ns", pa.int64(), "The longest runtime.", nullable=True),
        Column("mean_ns", pa.float64(), "The mean runtime.", nullable=True),
        Column("std_ns", pa.float64(), "The population standard deviation of the runtimes.", nullable=True),
        Column("spread", pa.float64(), "Slowest ÷ fastest; for tile configs, of runtime ÷ normalizer.", nullable=True),
    ),
)
