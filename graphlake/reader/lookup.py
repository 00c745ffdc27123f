"""Finding one graph in a lake by its id or its graph key, and one of its nodes by its name."""

import difflib
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from graphlake.errors import GraphlakeError
from graphlake.hlo.collections import in_usual_order
from graphlake.ir.buffers import GRAPH_MEMORY
from graphlake.ir.explanation import PrunedGraph
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.tables import GRAPHS
from graphlake.lake.splits import ALL_SPLITS
from graphlake.lake.state import LakeState, StoredShard
from graphlake.reader.found import FoundGraph, GraphKey, Question
from graphlake.reader.origins import GraphOrigin, Origins, is_tail
from graphlake.util.columns import texts
from graphlake.util.text import listed

_MOST_CANDIDATES = 10


class NoSuchGraphError(GraphlakeError):
    """A lake has no graph of the name that the user gave."""


@dataclass(frozen=True)
class GraphIndex:
    """Which shard has each of the graphs that can answer a question."""

    state: LakeState
    question: Question
    origins: Callable[[str], Origins]
    """Given a collection."""
    shards: dict[GraphKey, StoredShard]

    @classmethod
    def of(cls, state: LakeState, question: Question) -> "GraphIndex":
        shards: dict[GraphKey, StoredShard] = {}
        collections = state.collections_holding(question.holds) if question.holds else state.collections
        for collection in in_usual_order(collections):
            stored = state.shards(collection, [table.name for table in question.all_tables])
            for shard in sorted(stored, key=lambda shard: ALL_SPLITS.index(shard.split)):
                if listing := next((table for table in question.listings if table.name in shard.files), None):
                    with shard.open(listing, by_size=True) as reader:
                        ids = texts(reader.read(listing, ["graph_id"]), "graph_id")
                    shards |= {GraphKey(collection, shard.split, each): shard for each in ids}
        return cls(state, question, cache(partial(Origins, state)), shards)

    def has(self, name: str) -> bool:
        return bool(self._named(name))

    def find(self, name: str, collection: str | None, split: str | None) -> FoundGraph:
        """Find the graph that a user names. Raises GraphlakeError, with the candidates, unless exactly one fits."""
        key = self._the_one(name, collection, split)
        return replace(self.at(key), origin=self._origin_of(key, key.graph_id if name == str(key) else name))

    def at(self, key: GraphKey) -> FoundGraph:
        """Return the graph with a key, without looking at its source file."""
        shown, holds = f"{key.graph_id} ({key.collection}, {key.split})", self.state.holds(key.collection)
        opener = partial(self.shards[key].open, by_size=True)
        return FoundGraph(key, shown, GraphOrigin(None, None, []), holds, opener, self.state)

    def _the_one(self, name: str, collection: str | None, split: str | None) -> GraphKey:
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
        raise NoSuchGraphError(f"{self.state.lake.root} has no {self.question.noun} {name}. {hint}")

    def _origin_of(self, key: GraphKey, name: str) -> GraphOrigin:
        """Say which file a graph was read from, and warn if it may not be what the user means by the name."""
        with self.shards[key].open(GRAPHS, by_size=True) as reader:
            paths = texts(rows_of(reader, GRAPHS, key.graph_id, ["source_path"]), "source_path")
        return self.origins(key.collection).origin_of(name, key.split, key.graph_id, next(iter(paths), None))

    def _named(self, name: str) -> list[GraphKey]:
        """List the graphs whose graph key or id is the name.

        A name with a folder may also have fewer folders than the id, or else more of those that the file lies in.
        """
        if "/" not in name:
            return [key for key in self.shards if key.graph_id == name]
        if with_this_key := [key for key in self.shards if str(key) == name]:
            return with_this_key
        alike = [key for key in self.shards if is_tail(posixpath.basename(name), key.graph_id)]
        return [key for key in alike if is_tail(name, key.graph_id)] or [
            key for key in alike if self.origins(key.collection).paths_named(name, key.split, key.graph_id)
        ]

    def _with_peak(self, key: GraphKey) -> str:
        if not self.state.lags(key.collection, GRAPH_MEMORY.name):
            for shard in self.state.shards(key.collection, [GRAPHS.name, GRAPH_MEMORY.name]):
                if (shard.split, shard.name) == (key.split, self.shards[key].name):
                    with shard.open(GRAPH_MEMORY, by_size=True) as reader:
                        rows = rows_of(reader, GRAPH_MEMORY, key.graph_id).to_pylist()
                    if rows:
                        label = "estimated peak" if rows[0]["kind"] == "estimate" else "peak"
                        return f"{key}   ({label}: {rows[0]['peak_bytes']:,} bytes)"
        return str(key)


def find_node(graph: PrunedGraph, wanted: str) -> int:
    """Find a node by its number, by its name with or without the `%` of HLO text, or else by its `op_name`."""
    if wanted.isdecimal():
        return int(wanted)
    if not graph.labels:
        raise GraphlakeError(f"There is no node {wanted}: this graph's nodes have numbers, but no names.")
    names, name = [label.name for label in graph.labels], wanted.removeprefix("%")
    nodes = [node for node, each in enumerate(names) if each == name]
    nodes = nodes or [node for node, label in enumerate(graph.labels) if label.op_name == wanted]
    if len(nodes) == 1:
        return nodes[0]
    fault = f"{len(nodes):,} instructions are named {name}" if nodes else f"No instruction is named {name}"
    nodes = nodes or _like(name, names)
    candidates = listed(nodes, _MOST_CANDIDATES, graph.name_of, as_lines=True)
    raise GraphlakeError(f"{fault}.{f' Candidates:{candidates}' if nodes else ''}")


def _resembling(name: str, keys: list[GraphKey]) -> list[GraphKey]:
    """Return the graphs whose ids are like the name, or like the id in it if it has the form of a graph key."""
    parts = name.split("/", 2)
    graph_id = parts[2] if len(parts) == 3 and parts[1] in ALL_SPLITS else name
    return [keys[position] for position in _like(graph_id, [key.graph_id for key in keys])] or keys


def _like(wanted: str, names: list[str]) -> list[int]:
    """The positions of those that contain it; failing that, of those that are spelled like it."""
    if containing := [position for position, name in enumerate(names) if wanted.lower() in name.lower()]:
        return containing
    close = difflib.get_close_matches(wanted, set(names))
    return [position for match in close for position, name in enumerate(names) if name == match]


def _listed(keys: list[GraphKey]) -> str:
    return listed(keys, _MOST_CANDIDATES, as_lines=True)
