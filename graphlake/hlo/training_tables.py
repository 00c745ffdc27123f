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
        Column(
            "feature_set",
            pa.string(),
            "Which rows the scaling was fitted on: `nodes` (the full view), `pruned_nodes`, `focus_nodes` or "
            "`configs`.",
        ),
        Column(
            "repair_padding",
            pa.bool_(),
            "Whether the row is for the reader's option `repair_padding`, which pads node features 134–139 with "
            "−1 instead of 0.",
        ),
        Column(
            "method",
            pa.string(),
            "`standard`, `minmax` or `log`. For `log`, replace x with sign(x)·log1p(abs(x)) before you scale it.",
        ),
        FEATURE,
        Column(
            "position",
            pa.int32(),
            "The feature's column in the source's array. 140–143 are the reader's memory features.",
        ),
        Column("center", pa.float64(), "The value to subtract: the mean, or the minimum for `minmax`."),
        Column(
            "scale",
            pa.float64(),
            "The factor to multiply by: 1 ÷ the standard deviation, or 1 ÷ the range for `minmax`. It is 0 for a "
            "constant feature.",
        ),
        Column("is_constant", pa.bool_(), "Whether the feature has one value in the whole train split."),
    ),
)

FOLDS = Table(
    "folds",
    "A cross-validation fold for each graph of the train and valid splits. A graph has the same fold in "
    "the default collection and in the random one.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        Column(
            "family",
            pa.string(),
            "The graph's model. This is its `graph_id` without the batch size, chip count, precision, image size "
            "or kernel hash.",
        ),
        Column(
            "fold_group",
            pa.string(),
            "The group of graphs that must share a fold, because they have the same `family` or the same "
            "`structure`. A group is named after its first family in alphabetical order.",
        ),
        Column("fold", pa.int32(), "The graph's fold, from 0. All graphs of a `fold_group` have the same one."),
    ),
)
