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
from graphlake.util.arrays import Floats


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
        runtimes = _runtimes_beside(next(iter(wanted.values())))
        yield from (Answer(graph, runtimes[graph_id]) for graph_id, graph in wanted.items())


def _runtimes_beside(graph: KnownGraph) -> dict[str, Floats]:
    """Of all the graphs in this one's shard."""
    with graph.shard.open(by_size=True) as shard:
        graphs = ShardGraphs(shard)
        runtimes = config_costs(shard)
    return {graph_id: runtimes[rows] for graph_id, rows in zip(graphs.ids, config_slices(graphs), strict=True)}
