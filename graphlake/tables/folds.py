"""Cross-validation folds, which a default and its random collection must agree on."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphlake.engine.plots import Plot
from graphlake.engine.stage import Planning, Shard, Stage, Task
from graphlake.hlo.collections import config_kind, with_same_graphs
from graphlake.hlo.training_tables import FOLDS
from graphlake.lake.parquet import ShardReader
from graphlake.tables.profiles import GRAPH_PROFILES, structures_in
from graphlake.util.columns import numbers

# The parts of a file's stem that say how a model was run, rather than which model it is.
_RUN_SETTING = re.compile(
    r"""[._-] (
        (batch([_-]?size)?|bs) [_-]? \d+    # resnet_v2_50_batch_16, albert_en_base_batch_size_32_test
        | \d+x\d+ | \d+_shard               # resnet50.8x16.fp16, mlperf_nmt_1_shard_batch_8
        | (bf|fp|f)(16|32) | performance    # retinanet.4x4.bf16.performance
        | img\d+                            # mask_rcnn_batch_4_bf16_img1408
    ) (?=[._-]|$)""",
    re.VERBOSE | re.IGNORECASE,
)
# The dataset names a tile kernel `<model>_<hash>`. The hash is a signed 64-bit number, without leading zeros.
_KERNEL_HASH = re.compile(r"(?<=.)_-?[0-9a-f]{8,16}$")
# One between two digits is kept, so that `net_1_12` and `net_11_2` stay different models.
_SEPARATOR = re.compile(r"(?<!\d)[._ -]|[._ -](?!\d)")


def family_of(name: str) -> str:
    """A model's name without its batch size, chip count, precision and image size."""
    return _RUN_SETTING.sub("", name)


@dataclass(frozen=True)
class Member:
    """A graph to place. It shares a fold with those of the same family, and with those of the same structure."""

    collection: str
    family: str
    structure: str | None
    """None if its structure says nothing about which model it is of."""

    @classmethod
    def of(cls, collection: str, graph_id: str, structure: str, *, is_kernel: bool) -> Self:
        """A tile kernel whose name gives its model goes by that alone, as in the dataset's own splits.

        Unrelated models share small kernels, so joining equal structures too would put nearly all into one fold.
        """
        if is_kernel and _KERNEL_HASH.search(graph_id):
            return cls(collection, family_of(_KERNEL_HASH.sub("", graph_id)), None)
        return cls(collection, family_of(graph_id), structure)


def with_one_spelling(members: Sequence[Member]) -> list[Member]:
    """Families that differ only in case and separators, as `unet3d` and `unet_3d` do, get the first of their names."""
    first_spelling: dict[str, str] = {}
    spelling_of = {
        family: first_spelling.setdefault(_SEPARATOR.sub("", family).casefold(), family)
        for family in sorted({member.family for member in members})
    }
    return [replace(member, family=spelling_of[member.family]) for member in members]


@dataclass(frozen=True)
class Placement:
    group: str
    """Graphs that share a family or a structure are in one group, which is named after its first family."""
    fold: int
    """From 0, and the same for a whole group."""


def assign_folds(members: Sequence[Member], num_folds: int) -> list[Placement]:
    """Place each graph, whatever the order they come in.

    Groups go largest first, each to the fold that so far has the fewest graphs of the group's collections.
    """
    group_of = _groups_by_family(members)
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for member in members:
        sizes[group_of[member.family]][member.collection] += 1
    loads: list[Counter[str]] = [Counter() for _ in range(min(num_folds, len(sizes)))]
    fold_of = {}
    for group in sorted(sizes, key=lambda group: (-sizes[group].total(), group)):
        crowding = [sum(load[collection] * size for collection, size in sizes[group].items()) for load in loads]
        fold_of[group] = crowding.index(min(crowding))
        loads[fold_of[group]] += sizes[group]
    return [Placement(group_of[member.family], fold_of[group_of[member.family]]) for member in members]


def _groups_by_family(members: Sequence[Member]) -> dict[str, str]:
    """Union-find over families, joined wherever two share a structure."""
    parent = {member.family: member.family for member in members}

    def root(family: str) -> str:
        while parent[family] != family:
            parent[family] = parent[parent[family]]
            family = parent[family]
        return family

    first_with: dict[str, str] = {}
    for member in members:
        if member.structure is not None:
            low, high = sorted((root(member.family), root(first_with.setdefault(member.structure, member.family))))
            parent[high] = low
    return {family: root(family) for family in parent}


def _plan(planning: Planning) -> list[Shard]:
    """A shard's identity is its rows, so a related collection has it redone only by moving one of its graphs."""
    manifests = {
        related: planning.state.manifest_of(related, GRAPH_PROFILES.name)
        for related in with_same_graphs(planning.collection)
    }
    is_kernel = config_kind(planning.state.holds(planning.collection)) == "tile"
    graphs = [
        (split, graph_id, Member.of(collection, graph_id, structure, is_kernel=is_kernel))
        for collection, manifest in manifests.items()
        for split, graph_id, structure in structures_in(manifest)
        if split != "test"
    ]
    members = with_one_spelling([member for _, _, member in graphs])
    placements = assign_folds(members, planning.options["folds"])
    rows = defaultdict(list)
    for (split, graph_id, _), member, placement in zip(graphs, members, placements, strict=True):
        if member.collection == planning.collection:
            rows[split].append((graph_id, member.family, placement.group, placement.fold))
    return [Shard(split, "all", identity=of_split, payload=of_split) for split, of_split in rows.items()]


def _execute(task: Task) -> None:
    task.output.write(FOLDS, dict(zip(FOLDS.schema.names, zip(*sorted(task.payload), strict=True), strict=True)))


def _fold_sizes(rows: ShardReader) -> dict[str, int]:
    sizes = np.bincount(numbers(rows.read(FOLDS, ["fold"]), "fold")).tolist()
    return {f"fold {fold}": size for fold, size in enumerate(sizes)}


FOLDING = Stage(
    name="folds",
    description="Folds that keep each model's graphs together.",
    group="training",
    plots=(Plot(FOLDS.name, "fold_sizes", "Graphs in each fold", _fold_sizes, is_in_report=False),),
    version=2,
    reads=(GRAPH_PROFILES,),
    writes=(FOLDS,),
    plan=_plan,
    execute=_execute,
    options={"folds": 5},
    related_collections=with_same_graphs,
)
