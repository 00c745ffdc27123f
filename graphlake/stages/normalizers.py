"""Statistics of the focus view, and the parameters that normalize each view."""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from graphlake.lake.columns import matrix_columns
from graphlake.lake.stage import Job, Stage, per_split
from graphlake.naming import kind_of
from graphlake.stages.shard_graphs import config_features
from graphlake.stats.value_counts import as_rows, count_features, merge_rows
from graphlake.tables.ingest import EDGES, GRAPHS, LAYOUT_CHOICES, NODES
from graphlake.tables.memory import COMMANDS
from graphlake.tables.normalizers import FOCUS_STATS, NORMALIZERS, VIEW_COUNTS
from graphlake.tables.pruning import PRUNED_NODES
from graphlake.tables.statistics import FEATURE_STATS
from graphlake.tpugraphs.names import NODE_FEATURES
from graphlake.training.node_features import (
    MEMORY_FEATURES,
    PADDED_FEATURES,
    feature_batches,
    memory_features,
    repaired_padding,
)
from graphlake.training.normalization import Method, fitted
from graphlake.training.views import FEATURE_SETS, ShardViews, View, feature_set_of

_FOCUS_SET = FEATURE_SETS["focus"]
_REPAIRED = {name: f"repaired {name}" for name in PADDED_FEATURES}
_DERIVED = (*_REPAIRED.values(), *MEMORY_FEATURES)

Statistics = dict[str, dict[str, Any]]
"""The columns of `feature_stats`, by feature."""


def _count(job: Job) -> None:
    shard, views, counts = job.inputs, ShardViews(job.inputs), []
    chosen = {feature_set_of(view): views.select(view).nodes for view in _views_of(job.collection)}
    if _FOCUS_SET in chosen:
        counts.append(as_rows(_FOCUS_SET, count_features(feature_batches(shard, chosen[_FOCUS_SET]), NODE_FEATURES)))
    if job.split == "train":
        derived = pa.table(matrix_columns(np.hstack([repaired_padding(shard), memory_features(shard)]), _DERIVED))
        counts += [as_rows(name, count_features([derived.filter(nodes)], _DERIVED)) for name, nodes in chosen.items()]
    if counts:
        job.output.write(VIEW_COUNTS, pa.concat_tables(counts))


def _views_of(collection: str) -> list[View]:
    return ["full", "pruned"] if kind_of(collection) == "tile" else ["full", "pruned", "focus"]


def _merge(job: Job) -> None:
    counts = job.inputs.read(VIEW_COUNTS)
    stats: dict[str, Statistics] = {"configs": {}}
    for feature_set in FEATURE_SETS.values():
        histograms = merge_rows(counts, feature_set, NODE_FEATURES + _DERIVED)
        stats[feature_set] = {feature: histogram.summary() for feature, histogram in histograms.items()}
    focus = ({"feature": name} | stats[_FOCUS_SET][name] for name in NODE_FEATURES if stats[_FOCUS_SET])
    job.output.write(FOCUS_STATS, FOCUS_STATS.from_records(focus))
    if job.split == "train":
        for row in job.inputs.read(FEATURE_STATS).to_pylist():
            stats[row["feature_set"]][row["feature"]] = row
        job.output.write(NORMALIZERS, NORMALIZERS.from_records(_normalizers(job.collection, stats)))


def _normalizers(collection: str, stats: dict[str, Statistics]) -> Iterator[dict[str, object]]:
    features = {feature_set_of(view): NODE_FEATURES + MEMORY_FEATURES for view in _views_of(collection)}
    features["configs"] = config_features(collection)
    for feature_set, repair, method in product(features, (False, True), get_args(Method)):
        key = {"feature_set": feature_set, "repair_padding": repair, "method": method}
        for position, name in enumerate(features[feature_set]):
            summary = stats[feature_set].get(_REPAIRED.get(name, name) if repair else name)
            yield key | {"feature": name, "position": position} | fitted(method, summary)


VIEW_COUNTING = Stage(
    name="view_counts",
    version=1,
    reads=(GRAPHS, NODES, EDGES, LAYOUT_CHOICES, PRUNED_NODES, COMMANDS),
    writes=(VIEW_COUNTS,),
    execute=_count,
)

NORMALIZATION = Stage(
    name="normalizers",
    version=1,
    reads=(FEATURE_STATS, VIEW_COUNTS),
    writes=(FOCUS_STATS, NORMALIZERS),
    plan=per_split,
    execute=_merge,
)
