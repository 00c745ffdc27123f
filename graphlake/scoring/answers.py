"""The runtimes that a submission is scored against."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.hlo.stored import config_costs, config_slices
from graphlake.hlo.tables import LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import GRAPHS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.splits import SPLITS
from graphlake.lake.state import LakeState, StoredShard
from graphlake.submission import submission_id
from graphlake.util.arrays import Floats, Mask
from graphlake.util.columns import numbers


@dataclass(frozen=True)
class KnownGraph:
    collection: str
    graph_id: str
    shard: StoredShard = field(repr=False)

    @property
    def split(self) -> str:
        return self.shard.split

    @property
    def collection_and_split(self) -> tuple[str, str]:
        return self.collection, self.split

    @property
    def submission_id(self) -> str:
        return submission_id(self.collection, self.graph_id)


@dataclass(frozen=True)
class Answer:
    graph: KnownGraph
    runtimes: Floats
    """By `config_id`. For a tile graph, divided by the normalizer. 0 where not measured."""
    is_duplicate: Mask
    """By `config_id`, whether an earlier config has the same features."""


def graphs_by_submission_id(lake: LakeFolder) -> dict[str, list[KnownGraph]]:
    """An ID names no split, so it can mean several graphs. They are in the order of SPLITS."""
    graphs, state = [], LakeState(lake)
    for collection in TPU_COLLECTIONS:
        for shard in state.shards(collection, [GRAPHS.name, TILE_CONFIGS.name, LAYOUT_CONFIGS.name]):
            with shard.open(GRAPHS, by_size=True) as reader:
                graphs += [KnownGraph(collection, graph_id, shard) for graph_id in ShardGraphs(reader).ids]
    by_id = defaultdict(list)
    for graph in sorted(graphs, key=lambda graph: SPLITS.index(graph.split)):
        by_id[graph.submission_id].append(graph)
    return dict(by_id)


def answers_for(graphs: Iterable[KnownGraph]) -> Iterator[Answer]:
    """Shard by shard, so that each file is read once and none is kept."""
    by_shard: dict[int, dict[str, KnownGraph]] = defaultdict(dict)
    for graph in graphs:
        by_shard[id(graph.shard)][graph.graph_id] = graph
    for wanted in by_shard.values():
        with next(iter(wanted.values())).shard.open(by_size=True) as shard:
            in_shard, runtimes = ShardGraphs(shard), config_costs(shard)
            table = TILE_CONFIGS if shard.num_rows(TILE_CONFIGS) else LAYOUT_CONFIGS
            configs = shard.read(table, ["config_id", "config_group"])
        is_duplicate = numbers(configs, "config_group") != numbers(configs, "config_id")
        rows = dict(zip(in_shard.ids, config_slices(in_shard), strict=True))
        yield from (Answer(graph, runtimes[rows[id_]], is_duplicate[rows[id_]]) for id_, graph in wanted.items())
