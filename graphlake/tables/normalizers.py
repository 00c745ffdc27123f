"""The parameters that scale features for training, and the statistics of views that they are fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import get_args

import numpy as np
import pyarrow as pa

from graphlake.engine.stage import Stage, Task, per_split
from graphlake.hlo.collections import CONFIG_FEATURES, Kind, config_kind
from graphlake.hlo.layouts import OWN_LAYOUT_FEATURES
from graphlake.hlo.names import NODE_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES
from graphlake.hlo.training_tables import FEATURE, MEMORY_FEATURES, NORMALIZERS
from graphlake.ir.buffers import COMMANDS
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.tables import EDGES, GRAPHS
from graphlake.lake.schema import Table
from graphlake.reader.node_features import feature_batches, memory_features, repaired_padding
from graphlake.reader.scaling import Method, scales_from
from graphlake.reader.views import FEATURE_SETS, ShardViews, View, feature_set_of
from graphlake.tables.statistics import FEATURE_STATS, SUMMARY_COLUMNS
from graphlake.tables.value_counts import VALUE_COUNTS, FeatureNumbering, count_features, summarize_counts, write_counts
from graphlake.util.columns import label_positions, matrix_columns, numbers, repeated
from graphlake.util.histogram import Histograms

VIEW_COUNTS = replace(
    VALUE_COUNTS, name="view_counts", description="As `value_counts`, for the features that only the reader gives."
)

FOCUS_STATS = Table(
    "focus_stats",
    "The distribution of each node feature in a split's focus view, which has the configurable nodes and "
    "their neighbours.",
    key=("feature",),
    columns=(FEATURE, *SUMMARY_COLUMNS),
)

_FOCUS_SET = FEATURE_SETS["focus"]
_REPAIRED = {name: f"repaired {name}" for name in OWN_LAYOUT_FEATURES}
_DERIVED = (*_REPAIRED.values(), *MEMORY_FEATURES)
_NUMBERING = FeatureNumbering(tuple(FEATURE_SETS.values()), NODE_FEATURES + _DERIVED)


def _count(task: Task) -> None:
    write_counts(task, VIEW_COUNTS, _NUMBERING, _count_views(task))


def _count_views(task: Task) -> Iterator[Histograms]:
    shard, kind = task.inputs, config_kind(task.holds)
    is_layout = kind == "layout"
    if not is_layout and task.split != "train":
        return
    views = ShardViews(shard)
    chosen = {feature_set_of(view): views.select(view).nodes for view in _views_of(kind)}
    if is_layout:
        for part in count_features(feature_batches(shard, chosen[_FOCUS_SET]), NODE_FEATURES):
            yield part.numbered_from(_NUMBERING.number(_FOCUS_SET, NODE_FEATURES[0]))
    if task.split == "train":
        derived = pa.table(matrix_columns(np.hstack([repaired_padding(shard), memory_features(shard)]), _DERIVED))
        for feature_set, nodes in chosen.items():
            for part in count_features([derived.filter(nodes)], _DERIVED):
                yield part.numbered_from(_NUMBERING.number(feature_set, _DERIVED[0]))


def _views_of(kind: Kind | None) -> list[View]:
    return ["full", "pruned", "focus"] if kind == "layout" else ["full", "pruned"]


def _merge(task: Task) -> None:
    stats = summarize_counts(task, VIEW_COUNTS, _NUMBERING)
    # Only the focus view counts the source's features here.
    task.output.write(FOCUS_STATS, stats.filter(label_positions(stats, FEATURE.name, NODE_FEATURES) >= 0))
    if task.split == "train" and (kind := config_kind(task.holds)):
        task.output.write(NORMALIZERS, _normalizers(kind, [stats, task.inputs.read(FEATURE_STATS)]))


def _normalizers(kind: Kind, stats: Sequence[pa.Table]) -> pa.Table:
    features = {feature_set_of(view): NODE_FEATURES + MEMORY_FEATURES for view in _views_of(kind)}
    features["configs"] = CONFIG_FEATURES[kind]
    numbering = FeatureNumbering((*_NUMBERING.sets, "configs"), _NUMBERING.names + features["configs"])
    # A feature that never occurs keeps its zeros, and so counts as constant.
    by_number = {name: np.zeros(len(numbering)) for name in ("mean", "std", "min", "max", "log_mean", "log_std")}
    for rows in stats:
        present = numbering.numbers_of(rows)
        for name, column in by_number.items():
            column[present] = numbers(rows, name)

    blocks = []
    for (feature_set, names), repair in product(features.items(), (False, True)):
        fitted_on = [numbering.number(feature_set, _REPAIRED.get(name, name) if repair else name) for name in names]
        chosen = {name: column[fitted_on] for name, column in by_number.items()}
        shared = {
            "feature_set": repeated(feature_set, len(names)),
            "repair_padding": np.full(len(names), repair),
            "feature": pa.array(names),
            "position": np.arange(len(names), dtype=np.int32),
        }
        for method in get_args(Method):
            blocks.append(
                NORMALIZERS.rows(shared | {"method": repeated(method, len(names))} | scales_from(method, chosen))
            )
    return pa.concat_tables(blocks).combine_chunks()


VIEW_COUNTING = Stage(
    name="view_counts",
    version=2,
    reads=(GRAPHS, NODES, EDGES, LAYOUT_CHOICES, REMOVED_NODES, COMMANDS),
    writes=(VIEW_COUNTS,),
    execute=_count,
)

NORMALIZATION = Stage(
    name="normalizers",
    version=2,
    description="The statistics of the focus view, and each view's normalization as fitted on the train split.",
    group="training",
    reads=(FEATURE_STATS, VIEW_COUNTS),
    writes=(FOCUS_STATS, NORMALIZERS),
    plan=per_split,
    execute=_merge,
)
