"""The runtimes that a submission is scored against."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphlake.arrays import Floats
from graphlake.errors import LakeChangedError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import ShardRecord
from graphlake.lake.parquet import ShardReader
from graphlake.naming import SPLITS, TPU_COLLECTIONS
from graphlake.stages.ingest import INGEST
from graphlake.stages.shard_graphs import ShardGraphs, configs_table
from graphlake.stages.sourcing import notes_in
from graphlake.submission import submission_id


@dataclass(frozen=True)
class KnownGraph:
    collection: str
    graph_id: str
    shard: ShardRecord = field(repr=False)

    @property
    def split(self) -> str:
        return self.shard.split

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
    graphs = [
        KnownGraph(collection, graph_id, shard)
        for collection in TPU_COLLECTIONS
        if (manifest := lake.manifest(INGEST.name, collection))
        for shard, (_, notes) in zip(manifest.shards, notes_in(manifest), strict=True)
        for graph_id in notes.held
    ]
    by_id = defaultdict(list)
    for graph in sorted(graphs, key=lambda graph: SPLITS.index(graph.split)):
        by_id[graph.submission_id].append(graph)
    return dict(by_id)


def answers_for(lake: LakeFolder, graphs: Iterable[KnownGraph]) -> Iterator[Answer]:
    """Shard by shard, so that each file is read once and none is kept."""
    by_shard: dict[str, dict[str, KnownGraph]] = defaultdict(dict)
    for graph in graphs:
        by_shard[graph.shard.fingerprint][graph.graph_id] = graph
    for wanted in by_shard.values():
        runtimes = _runtimes_beside(lake, next(iter(wanted.values())))
        yield from (Answer(graph, runtimes[graph_id]) for graph_id, graph in wanted.items())


def _runtimes_beside(lake: LakeFolder, graph: KnownGraph) -> dict[str, Floats]:
    """Of all the graphs in this one's shard."""
    tables = (table for table in INGEST.writes if table.name in graph.shard.files)
    files = {table.name: [lake.path_of(table, graph.collection, graph.shard.files[table.name])] for table in tables}
    try:
        with ShardReader(files) as shard:
            graphs = ShardGraphs(shard)
            runtimes = graphs.comparable_runtimes(configs_table(graph.collection))
    except FileNotFoundError as error:
        raise LakeChangedError(f"{error.filename} is gone. If a run replaced it, score again; else run.") from error
    return {graph_id: runtimes[rows] for graph_id, rows in zip(graphs.ids, graphs.config_slices(), strict=True)}
