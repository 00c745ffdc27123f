"""Where each graph's rows are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.ir.tables import GRAPHS, INSTRUCTIONS
from graphlake.lake.graph_key import graph_key_of
from graphlake.lake.state import LakeState
from graphlake.reader.cache import ConfigCache
from graphlake.reader.shards import Derivation, Origin, Recipe, ShardLoader
from graphlake.util.arrays import offsets_of
from graphlake.util.columns import numbers, texts

FullId = tuple[str, str, str]
"""A collection, a split and a graph's id."""


class Place(NamedTuple):
    graph_id: str
    fingerprint: str
    """Of its source's content."""
    shard: ShardLoader
    position: int
    """Among the shard's graphs."""
    config_rows: slice

    @property
    def full_id(self) -> FullId:
        return self.shard.collection, self.shard.stored.split, self.graph_id

    @property
    def graph_key(self) -> str:
        return graph_key_of(*self.full_id)


def places_of(
    state: LakeState, collections: Sequence[str], splits: Sequence[str], recipe: Recipe, cache: ConfigCache
) -> list[Place]:
    """In the order of the collections, of the splits, and of the graphs' ids."""
    places: list[Place] = []
    for collection in collections:
        tables = [table.name for table in recipe.tables]
        state.require_current(collection, tables)
        derivation = Derivation.of(state, collection, recipe.tables)
        # These are published with `graphs`, if the collection has configs or programs.
        optional = [table.name for table in (LAYOUT_CHOICES, LAYOUT_CONFIGS, TILE_CONFIGS, INSTRUCTIONS)]
        for stored in state.shards(collection, [*tables, *optional]):
            if stored.split in splits:
                origin = Origin(state.lake, collection, state.contents(collection, stored))
                places += places_in(ShardLoader(collection, stored, recipe, cache, origin, derivation))

    def order(place: Place) -> tuple[int, int, str]:
        collection, split, graph_id = place.full_id
        return collections.index(collection), splits.index(split), graph_id

    return sorted(places, key=order)


def places_in(shard: ShardLoader) -> Iterator[Place]:
    with shard.stored.open(GRAPHS) as reader:
        graphs = reader.read(GRAPHS, ["graph_id", "fingerprint", "num_configs"])
    offsets = offsets_of(numbers(graphs, "num_configs")).tolist()
    identities = zip(texts(graphs, "graph_id"), texts(graphs, "fingerprint"), strict=True)
    for position, (graph_id, fingerprint) in enumerate(identities):
        yield Place(graph_id, fingerprint, shard, position, slice(offsets[position], offsets[position + 1]))


def by_shard(places: Sequence[Place]) -> Iterator[tuple[ShardLoader, list[Place]]]:
    """Yield each shard once, with those of the places that are in it."""
    groups = defaultdict(list)
    for place in places:
        groups[place.shard.key].append(place)
    return ((group[0].shard, group) for group in groups.values())
