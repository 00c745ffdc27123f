"""The derived tables from which the reader takes its normalization and its folds."""

import pyarrow as pa

from graphlake.ir.tables import GRAPH_ID
from graphlake.lake.schema import Column, Table

MEMORY_FEATURES = ("allocated_bytes", "lifetime", "live_bytes", "depth")
"""The columns of `commands` that the reader can append to the node features."""

FEATURE = Column("feature", pa.string(), "The feature's column name.")

NORMALIZERS = Table(
    "normalizers",
    "How to scale each feature, fitted on the train split: (x − `center`) · `scale`, computed in float64.",
    key=("feature_set", "repair_padding", "method", "feature"),
    columns=(
        Column("feature_set", pa.string(), "`nodes` (the full view), `pruned_nodes`, `focus_nodes` or `configs`."),
        Column("repair_padding", pa.bool_(), "Whether it is for node features 134–139 padded with −1 instead of 0."),
        Column("method", pa.string(), "`standard`, `minmax` or `log`. For `log`, x is sign(x)·log1p(abs(x)) first."),
        FEATURE,
        Column("position", pa.int32(), "Its column in the source's array. 140–143 are the reader's memory features."),
        Column("center", pa.float64(), "The mean; for `minmax`, the minimum."),
        Column("scale", pa.float64(), "1 ÷ the standard deviation; for `minmax`, 1 ÷ the range. 0 for a constant."),
        Column("is_constant", pa.bool_(), "Whether the feature has one value in the whole train split."),
    ),
)

FOLDS = Table(
    "folds",
    "A cross-validation fold for each graph of the train and valid splits. A default and its random collection agree.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        Column(
            "family",
            pa.string(),
            "Its model: `graph_id` without its batch size, chip count, precision, image size and a kernel's hash.",
        ),
        Column("fold_group", pa.string(), "The first of the families that shared structures join to its own."),
        Column("fold", pa.int32(), "From 0, and the same for a whole `fold_group`."),
    ),
)
