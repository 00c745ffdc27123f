"""Statistics of features and opcodes: counted in each shard, then merged for each split."""

from collections.abc import Iterator

import numpy as np

from graphlake.lake.checks import Check
from graphlake.lake.columns import label_positions, numbers
from graphlake.lake.parquet import ShardReader
from graphlake.lake.stage import Job, Stage, per_split
from graphlake.naming import kind_of
from graphlake.stages.shard_graphs import ShardGraphs, config_features
from graphlake.stats.histogram import Histogram
from graphlake.stats.value_counts import Histograms, as_rows, count_features, merge_rows
from graphlake.tables.ingest import GRAPHS, LAYOUT_CHOICES, NODES, TILE_CONFIGS
from graphlake.tables.pruning import PRUNED_NODES
from graphlake.tables.statistics import FEATURE_STATS, OPCODE_COUNTS, OPCODE_STATS, VALUE_COUNTS
from graphlake.tpugraphs.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from graphlake.tpugraphs.opcodes import opcode_names

_OPCODE_COUNTS = ("num_nodes", "num_pruned_nodes", "num_graphs")


def _count(job: Job) -> None:
    shard = job.inputs
    nodes = pruned = count_features(shard.batches(NODES, NODE_FEATURES), NODE_FEATURES)
    if shard.num_rows(PRUNED_NODES) != shard.num_rows(NODES):
        pruned = count_features(shard.batches(PRUNED_NODES, NODE_FEATURES), NODE_FEATURES)
    for feature_set, histograms in {"nodes": nodes, "pruned_nodes": pruned, "configs": _count_configs(job)}.items():
        job.output.write(VALUE_COUNTS, as_rows(feature_set, histograms))
    _count_opcodes(job)


def _count_configs(job: Job) -> Histograms:
    if kind_of(job.collection) == "tile":
        return count_features(job.inputs.batches(TILE_CONFIGS, TILE_FEATURES), TILE_FEATURES)
    choices = job.inputs.read(LAYOUT_CHOICES)
    weights = numbers(choices, "num_configs")
    return {feature: Histogram.weighted(numbers(choices, feature), weights) for feature in LAYOUT_FEATURES}


def _count_opcodes(job: Job) -> None:
    graphs, nodes = ShardGraphs(job.inputs), job.inputs.read(NODES, ["graph_id", "opcode"])
    opcodes, position, num_nodes = np.unique(numbers(nodes, "opcode"), return_inverse=True, return_counts=True)
    kept = np.searchsorted(opcodes, numbers(job.inputs.read(PRUNED_NODES, ["opcode"]), "opcode"))
    pairs = np.unique(position * len(graphs.ids) + graphs.graph_of(nodes))
    job.output.write(
        OPCODE_COUNTS,
        {
            "opcode": opcodes,
            "num_nodes": num_nodes,
            "num_pruned_nodes": np.bincount(kept, minlength=len(opcodes)),
            "num_graphs": np.bincount(pairs // len(graphs.ids)),
        },
    )


def _merge(job: Job) -> None:
    counts = job.inputs.read(VALUE_COUNTS)
    feature_sets = {"nodes": NODE_FEATURES, "pruned_nodes": NODE_FEATURES, "configs": config_features(job.collection)}
    summaries = (
        {"feature_set": feature_set, "feature": feature, **histogram.summary()}
        for feature_set, features in feature_sets.items()
        for feature, histogram in merge_rows(counts, feature_set, features).items()
    )
    job.output.write(FEATURE_STATS, FEATURE_STATS.from_records(summaries))

    by_shard = job.inputs.read(OPCODE_COUNTS)
    opcodes, position = np.unique(numbers(by_shard, "opcode"), return_inverse=True)
    totals = {name: np.bincount(position, numbers(by_shard, name)).astype(np.int64) for name in _OPCODE_COUNTS}
    share = totals["num_nodes"] / totals["num_nodes"].sum()
    job.output.write(OPCODE_STATS, {"opcode": opcodes, "opcode_name": opcode_names(opcodes), "share": share} | totals)


def _counts_disagree(shard: ShardReader) -> Iterator[str]:
    expected = int(numbers(shard.read(GRAPHS, ["num_nodes"]), "num_nodes").sum())
    stats = shard.read(FEATURE_STATS, ["feature_set", "feature", "count"])
    of_nodes = stats.filter(label_positions(stats, "feature_set", ["nodes"]) == 0)
    counts = dict(zip(of_nodes["feature"].to_pylist(), of_nodes["count"].to_pylist(), strict=True))
    for feature in NODE_FEATURES:
        if counts.get(feature, 0) != expected:
            yield f"{feature}: {counts.get(feature, 0)} values were counted, but the graphs have {expected} nodes"


COUNTS = Stage(
    name="counts",
    version=1,
    reads=(GRAPHS, NODES, PRUNED_NODES, TILE_CONFIGS, LAYOUT_CHOICES),
    writes=(VALUE_COUNTS, OPCODE_COUNTS),
    execute=_count,
)

STATISTICS = Stage(
    name="statistics",
    version=1,
    reads=(GRAPHS, VALUE_COUNTS, OPCODE_COUNTS),
    writes=(FEATURE_STATS, OPCODE_STATS),
    plan=per_split,
    execute=_merge,
    checks=(Check(FEATURE_STATS, "counts_agree", "Every node was counted for every feature.", _counts_disagree),),
)
