"""The parameters that scale features for training, and the statistics of views that they are fitted on."""

from dataclasses import replace

import pyarrow as pa

from graphlake.lake.schema import Column, Table
from graphlake.tables.statistics import SUMMARY_COLUMNS, VALUE_COUNTS

_FEATURE = Column("feature", pa.string(), "The feature's column name.")

VIEW_COUNTS = replace(
    VALUE_COUNTS, name="view_counts", description="As `value_counts`, for the features that only the reader gives."
)

FOCUS_STATS = Table(
    "focus_stats",
    "As `feature_stats`, for the configurable nodes of layout graphs and their neighbours in the pruned graph.",
    key=("feature",),
    columns=(_FEATURE, *SUMMARY_COLUMNS),
)

NORMALIZERS = Table(
    "normalizers",
    "How to scale each feature, fitted on the train split: (x − `center`) · `scale`, computed in float64.",
    key=("feature_set", "repair_padding", "method", "feature"),
    columns=(
        Column("feature_set", pa.string(), "`nodes` (the full view), `pruned_nodes`, `focus_nodes` or `configs`."),
        Column("repair_padding", pa.bool_(), "Whether it is for node features 134–139 padded with −1 instead of 0."),
        Column("method", pa.string(), "`standard`, `minmax` or `log`. For `log`, x is sign(x)·log1p(abs(x)) first."),
        _FEATURE,
        Column("position", pa.int32(), "Its column in the source's array. 140–143 are the reader's memory features."),
        Column("center", pa.float64(), "The mean; for `minmax`, the minimum."),
        Column("scale", pa.float64(), "1 ÷ the standard deviation; for `minmax`, 1 ÷ the range. 0 for a constant."),
        Column("is_constant", pa.bool_(), "Whether the feature has one value in the whole train split."),
    ),
)
