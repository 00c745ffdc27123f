"""What to know about each graph before training on it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check
from graphlake.engine.plots import Plot
from graphlake.engine.stage import Planning, Shard, Stage, Task, per_split
from graphlake.hlo.tables import PRUNED_NODES
from graphlake.ir.tables import GRAPH_ID
from graphlake.lake.parquet import ShardReader, columns_of
from graphlake.lake.schema import Column, Table, list_of
from graphlake.lake.splits import SPLITS
from graphlake.lake.state import LakeState
from graphlake.tables.opcodes import OPCODE_STATS
from graphlake.tables.profiles import GRAPH_PROFILES, NOISE_RATIO, STRUCTURE, structures_in
from graphlake.tables.runtimes import RUNTIME_STATS
from graphlake.tables.statistics import FEATURE_STATS
from graphlake.util.arrays import Floats
from graphlake.util.columns import label_positions, numbers, texts

DUPLICATE_LIMIT = 0.25
NOISE_LIMIT = 0.5
DRIFT_LIMIT = 0.1


GRAPH_QUALITY = Table(
    "graph_quality",
    "One row for each graph, with flags for what may mislead training or validation. Nothing is dropped for a flag.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        STRUCTURE,
        Column("duplicate_share", pa.float64(), "The share of the graph's configs that repeat an earlier one."),
        NOISE_RATIO,
        Column("other_splits", list_of(pa.string()), "The collection's other splits that hold the same `structure`."),
        Column(
            "drift",
            pa.float64(),
            "The share of the graph's kept nodes that have an opcode which the train split lacks, or a feature "
            "outside the train split's range. Null for train graphs, and in a collection without a train split.",
            nullable=True,
        ),
        Column(
            "has_one_config",
            pa.bool_(),
            "Whether all the graph's configs are the same, so that there is nothing to rank.",
        ),
        Column("has_many_duplicates", pa.bool_(), f"Whether `duplicate_share` is above {DUPLICATE_LIMIT}."),
        Column(
            "is_noisy", pa.bool_(), f"Whether the graph has configs to rank, and `noise_ratio` is above {NOISE_LIMIT}."
        ),
        Column(
            "is_in_other_splits",
            pa.bool_(),
            "Whether another split of the collection holds a graph with the same `structure`.",
        ),
        Column("has_drifted", pa.bool_(), f"Whether `drift` is above {DRIFT_LIMIT}."),
        Column(
            "has_unsound_structure",
            pa.bool_(),
            "Whether the graph's roots or edges cannot be trusted. It is then not pruned, and its buffers have no "
            "sizes.",
        ),
    ),
)

_FLAG_LABELS = {
    "has_one_config": "Only one distinct config",
    "has_many_duplicates": "Many repeated configs",
    "is_noisy": "Noisy runtimes",
    "is_in_other_splits": "Also in another split",
    "has_drifted": "Unlike the train split",
    "has_unsound_structure": "Not safe to prune",
}

_TRAIN = SPLITS[0]


def _plan(planning: Planning) -> list[Shard]:
    """A split is given the train split's statistics in place of its own, and where else its structures occur."""
    structures: dict[str, set[str]] = defaultdict(set)
    for split, _, structure in structures_in(planning.manifest_of(GRAPH_PROFILES)):
        structures[split].add(structure)
    shards = {shard.split: shard for shard in per_split(planning)}

    def compared(shard: Shard) -> Shard:
        others = (split for split in SPLITS if split != shard.split)
        shared = {split: sorted(structures[split] & structures[shard.split]) for split in others}
        train = shards.get(_TRAIN) if shard.split != _TRAIN else None
        baseline = {t.name: train.inputs.get(t.name, ()) if train else () for t in (FEATURE_STATS, OPCODE_STATS)}
        identity = shard.identity, shared, train and train.identity
        return replace(shard, identity=identity, inputs={**shard.inputs, **baseline}, payload=shared)

    return list(map(compared, shards.values()))


def _execute(task: Task) -> None:
    shared = {split: set(structures) for split, structures in task.payload.items()}
    profiles = task.inputs.read(GRAPH_PROFILES)
    ids, structures = texts(profiles, "graph_id"), texts(profiles, "structure")
    runtimes = task.inputs.read(RUNTIME_STATS, ["graph_id", "num_configs", "num_distinct"])
    position = np.argsort(label_positions(runtimes, "graph_id", ids))
    num_configs, num_distinct = (numbers(runtimes, name)[position] for name in ("num_configs", "num_distinct"))
    duplicate_share = (num_configs - num_distinct) / num_configs
    other_splits = [[split for split, theirs in shared.items() if structure in theirs] for structure in structures]
    drift = _drift(task.inputs, ids) if task.inputs.num_rows(FEATURE_STATS) else np.full(len(ids), np.nan)
    columns = {
        "duplicate_share": duplicate_share,
        "other_splits": other_splits,
        "drift": pa.array(drift, mask=np.isnan(drift)),
        "has_one_config": num_distinct == 1,
        "has_many_duplicates": duplicate_share > DUPLICATE_LIMIT,
        "is_noisy": (num_distinct > 1) & (numbers(profiles, "noise_ratio") > NOISE_LIMIT),
        "is_in_other_splits": list(map(bool, other_splits)),
        "has_drifted": drift > DRIFT_LIMIT,
        "has_unsound_structure": profiles["doubt"].is_valid(),
    }
    task.output.write(GRAPH_QUALITY, columns_of(profiles) | columns)


def _drift(shard: ShardReader, graph_ids: list[str]) -> Floats:
    """The share of each graph's kept nodes that are unlike any in the train split. NaN if it has none."""
    stats = shard.read(FEATURE_STATS, ["feature_set", "feature", "min", "max"]).to_pylist()
    ranges = {row["feature"]: (row["min"], row["max"]) for row in stats if row["feature_set"] == PRUNED_NODES.name}
    opcodes = shard.read(OPCODE_STATS, ["opcode", "num_pruned_nodes"])
    known = numbers(opcodes, "opcode")[numbers(opcodes, "num_pruned_nodes") > 0]
    nodes, novel = np.zeros((2, len(graph_ids)), np.int64)
    for batch in shard.batches(PRUNED_NODES, ["graph_id", "opcode", *ranges]):
        is_novel = ~np.isin(numbers(batch, "opcode"), known)
        for feature, (low, high) in ranges.items():
            values = numbers(batch, feature)
            is_novel |= (values < low) | (values > high)
        graph = label_positions(batch, "graph_id", graph_ids)
        nodes += np.bincount(graph, minlength=len(graph_ids))
        novel += np.bincount(graph[is_novel], minlength=len(graph_ids))
    return novel / np.where(nodes > 0, nodes, np.nan)


def _flagged(flag: str, detail: str, message: str, shard: ShardReader) -> Iterator[str]:
    rows = shard.read(GRAPH_QUALITY, ["graph_id", flag, detail])
    rows = rows.filter(rows[flag])
    for graph_id, value in zip(texts(rows, "graph_id"), rows[detail].to_pylist(), strict=True):
        yield f"{graph_id}: " + message.format(" and ".join(value) if isinstance(value, list) else value)


def _doubted(shard: ShardReader) -> Iterator[str]:
    for row in shard.read(GRAPH_PROFILES, ["graph_id", "doubt"]).drop_null().to_pylist():
        yield f"{row['graph_id']}: not pruned, because {row['doubt']}"


def _flag_counts(shard: ShardReader) -> dict[str, int]:
    """A flag that the rows are too old to have is unknown, and gets no bar."""
    rows = shard.read(GRAPH_QUALITY, list(_FLAG_LABELS))
    return {label: int(numbers(rows, flag).sum()) for flag, label in _FLAG_LABELS.items() if not rows[flag].null_count}


def _warning(name: str, description: str, flag: str, detail: str, message: str) -> Check:
    """The message may show the column `detail`."""
    return Check(GRAPH_QUALITY, name, description, partial(_flagged, flag, detail, message), blocking=False)


QUALITY = Stage(
    name="quality",
    description="Graphs that may mislead training or validation. Each kind of finding is a warning.",
    group="training",
    plots=(Plot(GRAPH_QUALITY.name, "quality_flags", "Graphs with each warning", _flag_counts),),
    version=2,
    reads=(GRAPH_PROFILES, PRUNED_NODES, RUNTIME_STATS, FEATURE_STATS, OPCODE_STATS),
    writes=(GRAPH_QUALITY,),
    plan=_plan,
    execute=_execute,
    checks=(
        _warning(
            "configs_differ",
            "Every graph has at least two distinct configs.",
            "has_one_config",
            "duplicate_share",
            "it has only one distinct config",
        ),
        _warning(
            "few_duplicates",
            f"At most {DUPLICATE_LIMIT:.0%} of a graph's configs repeat an earlier one.",
            "has_many_duplicates",
            "duplicate_share",
            "{:.1%} of its configs repeat an earlier one",
        ),
        _warning(
            "low_noise",
            "Equal configs differ much less in runtime than others do.",
            "is_noisy",
            "noise_ratio",
            "runtimes of equal configs vary by {:.2f} times the interquartile range of all",
        ),
        _warning(
            "splits_are_disjoint",
            "No structure occurs in more than one split.",
            "is_in_other_splits",
            "other_splits",
            "the same structure is in {}",
        ),
        _warning(
            "no_drift",
            f"At most {DRIFT_LIMIT:.0%} of a graph's nodes are unlike any in the train split.",
            "has_drifted",
            "drift",
            "{:.1%} of its nodes have an opcode or a feature beyond those of the train split",
        ),
        Check(GRAPH_QUALITY, "sound_structure", "Roots and edges can be trusted.", _doubted, blocking=False),
    ),
)


def quality_warnings(state: LakeState, collection: str) -> dict[tuple[str, str], list[str]]:
    """Return what the checks of `graph_quality` found, as sentences, by each graph's split and id."""
    warnings = defaultdict(list)
    manifest = state.manifest_of(collection, GRAPH_QUALITY.name)
    graphs = {
        (split, graph_id) for split, graph_id, _ in structures_in(state.manifest_of(collection, GRAPH_PROFILES.name))
    }
    for shard in manifest.shards if manifest else []:
        for finding in (finding for check in QUALITY.checks for finding in shard.findings.get(check.key, [])):
            # A finding starts with its graph's id, which may itself hold a colon.
            ends = (match.start() for match in re.finditer(": ", finding))
            if end := max((end for end in ends if (shard.split, finding[:end]) in graphs), default=0):
                warnings[shard.split, finding[:end]].append(f"{finding[end + 2].upper()}{finding[end + 3 :]}.")
    return dict(warnings)
