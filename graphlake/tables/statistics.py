"""Statistics for training, and the counts that they are merged from."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from graphlake.engine.checks import Check
from graphlake.engine.plots import Plot, largest
from graphlake.engine.stage import Stage, Task, per_split
from graphlake.hlo.collections import CONFIG_FEATURES, FEATURES, config_kind
from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES, PRUNED_NODES, TILE_CONFIGS
from graphlake.hlo.training_tables import FEATURE
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.tables import GRAPHS, INSTRUCTIONS
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Column, Table
from graphlake.tables.opcodes import (
    CARRIED_OPCODES,
    OPCODE_COUNTS,
    OPCODE_MIX,
    OPCODE_STATS,
    count_opcodes,
    merge_opcode_counts,
)
from graphlake.tables.value_counts import (
    FEATURE_SET,
    VALUE_COUNTS,
    FeatureNumbering,
    count_features,
    summarize_counts,
    write_counts,
)
from graphlake.util.columns import label_positions, numbers
from graphlake.util.histogram import Histograms
from graphlake.util.summaries import PERCENTS

SUMMARY_COLUMNS = (
    Column("count", pa.int64(), "The number of values."),
    Column("mean", pa.float64(), "The mean of the values."),
    Column("std", pa.float64(), "The population standard deviation of the values."),
    Column("min", pa.float64(), "The smallest value."),
    Column("max", pa.float64(), "The largest value."),
    *(
        Column(f"p{percent:02}", pa.float64(), f"The exact percentile {percent}, interpolated as NumPy does.")
        for percent in PERCENTS
    ),
    Column("zero_share", pa.float64(), "The share of the values that are 0."),
    Column("log_mean", pa.float64(), "The mean of sign(x)·log1p(abs(x))."),
    Column("log_std", pa.float64(), "The population standard deviation of sign(x)·log1p(abs(x))."),
)

FEATURE_STATS = Table(
    "feature_stats",
    "The distribution of each feature in a split, before and after pruning.",
    key=("feature_set", "feature"),
    columns=(FEATURE_SET, FEATURE, *SUMMARY_COLUMNS),
)


def _numbering(task: Task) -> FeatureNumbering:
    kind = config_kind(task.holds)
    return FeatureNumbering(
        ("nodes", "pruned_nodes", "configs"), NODE_FEATURES + (CONFIG_FEATURES[kind] if kind else ())
    )


def _count(task: Task) -> None:
    if FEATURES in task.holds:
        numbering = _numbering(task)
        write_counts(task, VALUE_COUNTS, numbering, _count_features(task, numbering))
    count_opcodes(task)


def _count_features(task: Task, numbering: FeatureNumbering) -> Iterator[Histograms]:
    shard, sets_by_table = task.inputs, {NODES: ["nodes"], PRUNED_NODES: ["pruned_nodes"]}
    if shard.num_rows(PRUNED_NODES) == shard.num_rows(NODES):
        sets_by_table = {NODES: ["nodes", "pruned_nodes"]}
    for table, feature_sets in sets_by_table.items():
        for part in count_features(shard.batches(table, NODE_FEATURES), NODE_FEATURES):
            yield from (part.numbered_from(numbering.number(each, NODE_FEATURES[0])) for each in feature_sets)

    if not (kind := config_kind(task.holds)):
        return
    if kind == "tile":
        configs = count_features(shard.batches(TILE_CONFIGS, TILE_FEATURES), TILE_FEATURES)
    else:
        choices = shard.batches(LAYOUT_CHOICES, [*LAYOUT_FEATURES, "num_configs"])
        configs = count_features(choices, LAYOUT_FEATURES, weight="num_configs")
    first = numbering.number("configs", CONFIG_FEATURES[kind][0])
    yield from (part.numbered_from(first) for part in configs)


def _merge(task: Task) -> None:
    if FEATURES in task.holds:
        task.output.write(FEATURE_STATS, summarize_counts(task, VALUE_COUNTS, _numbering(task)))
    merge_opcode_counts(task)


def _counts_disagree(shard: ShardReader) -> Iterator[str]:
    if shard.read(OPCODE_STATS, ["opcode"])["opcode"].null_count:  # Only HLO has numbered opcodes, and features.
        return
    expected = int(numbers(shard.read(GRAPHS, ["num_nodes"]), "num_nodes").sum())
    stats = shard.read(FEATURE_STATS, ["feature_set", "feature", "count"])
    of_nodes = stats.filter(label_positions(stats, "feature_set", ["nodes"]) == 0)
    counts = dict(zip(of_nodes["feature"].to_pylist(), of_nodes["count"].to_pylist(), strict=True))
    for feature in NODE_FEATURES:
        if counts.get(feature, 0) != expected:
            yield f"{feature}: {counts.get(feature, 0)} values were counted, but the graphs have {expected} nodes"


def feature_shifts(rows: ShardReader, feature_set: str) -> dict[str, float]:
    """Of the features whose splits differ: the widest gap in `log_mean` ÷ the largest `log_std`."""
    stats = rows.read(FEATURE_STATS, ["feature_set", "feature", "log_mean", "log_std"])
    means, deviations = defaultdict(list), defaultdict(list)
    for row in stats.filter(label_positions(stats, "feature_set", [feature_set]) == 0).to_pylist():
        means[row["feature"]].append(row["log_mean"])
        deviations[row["feature"]].append(row["log_std"])
    gaps = {feature: max(each) - min(each) for feature, each in means.items()}
    # A feature that is constant within each split has no deviation, so its gap counts as one.
    return {feature: gap / (max(deviations[feature]) or gap) for feature, gap in gaps.items() if gap > 1e-9}


def _shifted_features(rows: ShardReader) -> dict[str, int]:
    shifts = feature_shifts(rows, PRUNED_NODES.name) | feature_shifts(rows, "configs")
    return largest({feature: round(100 * shift) for feature, shift in shifts.items() if shift > 0.005})


COUNTS = Stage(
    name="counts",
    version=2,
    reads=(GRAPHS, PRUNED_NODES, REMOVED_NODES),
    also_reads=(NODES, INSTRUCTIONS, TILE_CONFIGS, LAYOUT_CHOICES),
    writes=(VALUE_COUNTS, OPCODE_COUNTS),
    execute=_count,
)

STATISTICS = Stage(
    name="statistics",
    version=2,
    description="Features and opcodes, counted in each changed shard and merged for each split.",
    group="statistics",
    plots=(
        OPCODE_MIX,
        Plot(
            FEATURE_STATS.name,
            "feature_shifts",
            "Shift between splits, in % of a standard deviation",
            _shifted_features,
            is_in_report=False,  # The report compares the splits in more detail.
        ),
    ),
    carries=CARRIED_OPCODES,
    reads=(GRAPHS, VALUE_COUNTS, OPCODE_COUNTS),
    writes=(FEATURE_STATS, OPCODE_STATS),
    plan=per_split,
    execute=_merge,
    checks=(Check(FEATURE_STATS, "counts_agree", "Every node was counted for every feature.", _counts_disagree),),
)
