"""Finding one graph in a lake by its id, and one of its nodes by its name."""

import difflib
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa

from graphlake.errors import GraphlakeError
from graphlake.hlo.collections import HLO_COLLECTIONS
from graphlake.hlo.explanation import PrunedGraph
from graphlake.hlo.naming import NamedGraph, NodeLabel
from graphlake.hlo.shard_graphs import ShardGraphs
from graphlake.hlo.tables import EDGES, GRAPH_ID, GRAPHS, LAYOUT_CHOICES, NODE_ROLES, NODES
from graphlake.lake.folder import LakeFolder
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.splits import ALL_SPLITS
from graphlake.lake.state import LakeState, StoredShard
from graphlake.reader.derived import LABELS, REMOVED
from graphlake.reader.origins import GraphOrigin, Origins, is_tail
from graphlake.util.arrays import mask_of
from graphlake.util.columns import rows_of_graphs, texts
from graphlake.util.text import listed

_MOST_CANDIDATES = 10
# The table is declared a layer above this one.
_PEAKS = Table("graph_memory", "", (), (GRAPH_ID,))


class GraphKey(NamedTuple):
    collection: str
    split: str
    graph_id: str

    def __str__(self) -> str:
        return f"{self.graph_id} --collection {self.collection} --split {self.split}"


@dataclass(frozen=True)
class GraphIndex:
    """Which shard has each graph."""

    state: LakeState
    origins: Callable[[str], Origins]
    """Given a collection."""
    shards: dict[GraphKey, StoredShard]

    @classmethod
    def of(
        cls, state: LakeState, collections: Iterable[str], listings: Sequence[Table], *others: Table
    ) -> "GraphIndex":
        """A shard's graphs are those in the first of the listings that it has. It opens to the other tables too."""
        shards: dict[GraphKey, StoredShard] = {}
        for collection in collections:
            stored = state.shards(collection, [table.name for table in (*listings, *others)])
            for shard in sorted(stored, key=lambda shard: ALL_SPLITS.index(shard.split)):
                if listing := next((table for table in listings if table.name in shard.files), None):
                    with shard.open(listing, by_size=True) as reader:
                        ids = texts(reader.read(listing, ["graph_id"]), "graph_id")
                    shards |= {GraphKey(collection, shard.split, each): shard for each in ids}
        return cls(state, cache(partial(Origins, state)), shards)

    def the_one(self, noun: str, name: str, collection: str | None, split: str | None) -> GraphKey:
        """Raises an error that lists the candidates, unless exactly one graph fits."""
        keys, named = list(self.shards), self._named(name)
        fitting = [key for key in named if collection in (None, key.collection) and split in (None, key.split)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            choices = listed(fitting, _MOST_CANDIDATES, self._with_peak, as_lines=True)
            how = "have the id" if all(key.graph_id == name for key in fitting) else "could be meant by"
            raise GraphlakeError(f"{len(fitting)} graphs {how} {name}. Choose one:{choices}")
        if named:
            raise GraphlakeError(f"{name} is not in that collection and split. The lake has:{_listed(named)}")
        rejections = [each for c in self.state.collections for each in self.origins(c).rejections_named(name)]
        if causes := [f"{each.source_path}: {each.cause}" for each in rejections]:
            hint = f"It rejected:{listed(causes, _MOST_CANDIDATES, as_lines=True)}"
        else:
            hint = f"Candidates:{_listed(_resembling(name, keys))}" if keys else "It holds none at all."
        raise GraphlakeError(f"{self.state.lake.root} has no {noun} {name}. {hint}")

    def origin_of(self, key: GraphKey, name: str) -> GraphOrigin:
        """Say which file a graph was read from, and warn if it may not be what the user means by the name."""
        with self.shards[key].open(GRAPHS, by_size=True) as reader:
            paths = texts(rows_of(reader, GRAPHS, key.graph_id, ["source_path"]), "source_path")
        return self.origins(key.collection).origin_of(name, key.split, key.graph_id, next(iter(paths), None))

    def _named(self, name: str) -> list[GraphKey]:
        """A name with a folder may have fewer folders than the id, or else more of those that the file lies in."""
        if "/" not in name:
            return [key for key in self.shards if key.graph_id == name]
        alike = [key for key in self.shards if is_tail(posixpath.basename(name), key.graph_id)]
        return [key for key in alike if is_tail(name, key.graph_id)] or [
            key for key in alike if self.origins(key.collection).paths_named(name, key.split, key.graph_id)
        ]

    def _with_peak(self, key: GraphKey) -> str:
        if not self.state.lags(key.collection, _PEAKS.name):
            for shard in self.state.shards(key.collection, [GRAPHS.name, _PEAKS.name]):
                if (shard.split, shard.name) == (key.split, self.shards[key].name):
                    with shard.open(_PEAKS, by_size=True) as reader:
                        rows = rows_of(reader, _PEAKS, key.graph_id).to_pylist()
                    if rows:
                        label = "estimated peak" if rows[0].get("kind") == "estimate" else "peak"
                        return f"{key}   ({label}: {rows[0]['peak_bytes']:,} bytes)"
        return str(key)


def find_graph(
    lake: LakeFolder, name: str, collection: str | None, split: str | None
) -> tuple[GraphKey, PrunedGraph, GraphOrigin]:
    """A NamedGraph, if its source names its instructions."""
    state, needed = LakeState(lake), (NODES, EDGES, LAYOUT_CHOICES, REMOVED)
    index = GraphIndex.of(state, HLO_COLLECTIONS, [GRAPHS], *needed, NODE_ROLES, LABELS)
    key = index.the_one("TPU graph or program", name, collection, split)
    # Only some collections have layout choices, and they come with `graphs`.
    state.require_current(key.collection, [table.name for table in (GRAPHS, NODES, EDGES, REMOVED)])
    with index.shards[key].open(by_size=True) as reader:
        graphs = ShardGraphs(reader)
        number, hlo = graphs.ids.index(key.graph_id), graphs.hlo()
        removed = mask_of(graphs.node_of(graphs.read_own(REMOVED, NODES.key)), hlo.num_nodes)
        labels = labels_of(reader, key.graph_id)
    only, kept = hlo.only(number), ~removed[hlo.graph_of_node == number]
    return key, NamedGraph(only, kept, labels) if labels else PrunedGraph(only, kept), index.origin_of(key, name)


def find_node(graph: PrunedGraph, wanted: str) -> int:
    """By its number, or by its name, with or without the `%` of HLO text."""
    if wanted.isdecimal():
        return int(wanted)
    if not isinstance(graph, NamedGraph):
        raise GraphlakeError(f"There is no node {wanted}: this graph's nodes have numbers, but no names.")
    names, name = [label.name for label in graph.labels], wanted.removeprefix("%")
    nodes = [node for node, each in enumerate(names) if each == name]
    if len(nodes) == 1:
        return nodes[0]
    fault = f"{len(nodes):,} instructions are named {name}" if nodes else f"No instruction is named {name}"
    nodes = nodes or _like(name, names)
    candidates = listed(nodes, _MOST_CANDIDATES, graph.name_of, as_lines=True)
    raise GraphlakeError(f"{fault}.{f' Candidates:{candidates}' if nodes else ''}")


def rows_of(reader: ShardReader, table: Table, graph_id: str, columns: Sequence[str] | None = None) -> pa.Table:
    return rows_of_graphs(reader.read(table, columns and ["graph_id", *columns]), graph_id.__eq__)


def labels_of(reader: ShardReader, graph_id: str) -> list[NodeLabel]:
    """Of each node. None at all for a graph that came as arrays."""
    rows = rows_of(reader, LABELS, graph_id, NodeLabel._fields)
    return list(map(NodeLabel, *(rows[name].to_pylist() for name in NodeLabel._fields)))


def _resembling(graph_id: str, keys: list[GraphKey]) -> list[GraphKey]:
    return [keys[position] for position in _like(graph_id, [key.graph_id for key in keys])] or keys


def _like(wanted: str, names: list[str]) -> list[int]:
    """The positions of those that contain it; failing that, of those that are spelled like it."""
    if containing := [position for position, name in enumerate(names) if wanted.lower() in name.lower()]:
        return containing
    close = difflib.get_close_matches(wanted, set(names))
    return [position for match in close for position, name in enumerate(names) if name == match]


def _listed(keys: list[GraphKey]) -> str:
    return listed(keys, _MOST_CANDIDATES, as_lines=True)
