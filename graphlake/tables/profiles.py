"""Each graph's structure and runtime noise, which quality flags and folds are made from."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphlake.engine.stage import Stage, Task
from graphlake.graph.structure import structure_digests
from graphlake.hlo.collections import config_kind
from graphlake.hlo.stored import config_costs, config_slices, pruned_hlo
from graphlake.hlo.tables import LAYOUT_CONFIGS, PRUNED_NODES, TILE_CONFIGS
from graphlake.ir.pruned_tables import PRUNED_EDGES
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import GRAPH_ID, GRAPHS
from graphlake.lake.manifest import Manifest
from graphlake.lake.schema import Column, Table
from graphlake.util.arrays import Floats, Ints
from graphlake.util.columns import numbers

STRUCTURE = Column(
    "structure", pa.string(), "A digest of the pruned graph's opcodes and edges. Shapes and node order do not count."
)
NOISE_RATIO = Column(
    "noise_ratio",
    pa.float64(),
    "The standard deviation of runtimes among equal configs, divided by the interquartile range of all "
    "runtimes. A tile config's runtime is first divided by its normalizer. Null if no config was measured "
    "twice.",
    nullable=True,
)

GRAPH_PROFILES = Table(
    "graph_profiles",
    "What can be said of a graph without looking at any other.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        STRUCTURE,
        NOISE_RATIO,
        Column("doubt", pa.string(), "Why its structure cannot be trusted; null if it can.", nullable=True),
    ),
    internal=True,
)


def structures_in(manifest: Manifest | None) -> Iterator[tuple[str, str, str]]:
    """The split, id and structure of each graph."""
    for shard in manifest.shards if manifest else []:
        yield from ((shard.split, graph_id, structure) for graph_id, structure in shard.notes.items())


def _execute(task: Task) -> dict[str, str]:
    """The structures go to the manifest too, because later stages plan with them."""
    graphs = ShardGraphs(task.inputs)
    hlo = pruned_hlo(task.inputs, graphs)
    structures = structure_digests(hlo.opcode, hlo.consumer, hlo.producer, np.diff(hlo.offsets))
    columns = {
        "graph_id": graphs.ids,
        "structure": structures,
        "noise_ratio": list(_noise_ratios(task, graphs)),
        "doubt": [hlo.doubts.get(graph) for graph in range(hlo.num_graphs)],
    }
    task.output.write(GRAPH_PROFILES, columns)
    return dict(zip(graphs.ids, structures, strict=True))


def noise_ratio(groups: Ints, runtimes: Floats) -> float | None:
    """The pooled standard deviation within groups of equal configs ÷ the interquartile range of all the runtimes.

    None if no group has two members. The spread is not a standard deviation, because a few very slow configs inflate
    that, and hide that the order of all the others is noise.
    """
    sizes = np.bincount(groups)
    repeats = len(groups) - np.count_nonzero(sizes)
    if not repeats:
        return None
    # Measured from one member of each group, so that equal runtimes give exactly 0.
    one_of_each = np.empty(len(sizes))
    one_of_each[groups] = runtimes
    offsets = runtimes - one_of_each[groups]
    squares = np.square(offsets).sum() - (np.square(np.bincount(groups, offsets)) / np.maximum(sizes, 1)).sum()
    if squares <= 0:
        return 0.0
    last = len(runtimes) - 1
    ordered = np.sort(runtimes)
    low, high = (_between(ordered, last * quarters / 4) for quarters in (1, 3))
    return math.sqrt(squares / repeats) / float(high - low) if high > low else math.inf


def _between(ordered: Floats, position: float) -> float:
    below = ordered[int(position)]
    return float((ordered[math.ceil(position)] - below) * (position % 1) + below)


def _noise_ratios(task: Task, graphs: ShardGraphs) -> Iterator[float | None]:
    table = TILE_CONFIGS if config_kind(task.holds) == "tile" else LAYOUT_CONFIGS
    groups = numbers(task.inputs.read(table, ["config_group"]), "config_group")
    runtimes = config_costs(task.inputs)
    for rows in config_slices(graphs):
        its_groups, its_runtimes = groups[rows], runtimes[rows]
        measured = slice(None) if its_runtimes.all() else its_runtimes > 0
        yield noise_ratio(its_groups[measured], its_runtimes[measured])


PROFILES = Stage(
    name="profiles",
    version=2,
    reads=(GRAPHS, TILE_CONFIGS, LAYOUT_CONFIGS, PRUNED_NODES, PRUNED_EDGES),
    writes=(GRAPH_PROFILES,),
    execute=_execute,
)
