"""Loading what a dataset needs of a shard, when it is first asked for."""

import uuid
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from graphlake.errors import LakeChangedError
from graphlake.hlo.collections import Kind
from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from graphlake.hlo.tables import EDGES, GRAPHS, LAYOUT_CHOICES, NODES, TILE_CONFIGS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState, StoredShard
from graphlake.reader.cache import ConfigCache
from graphlake.reader.configs import MappedLayouts, MappedTiles, measurements_of
from graphlake.reader.dedup import Dedup, Measurements
from graphlake.reader.derived import KEPT, MEMORY_FEATURES, NODE_MEMORY, options_of
from graphlake.reader.node_features import node_features
from graphlake.reader.recent import RECENT
from graphlake.reader.sampling import Population
from graphlake.reader.scaling import Scaler
from graphlake.reader.views import ShardViews, View
from graphlake.util.arrays import Floats, Ints, offsets_of
from graphlake.util.columns import numbers
from graphlake.util.digest import digest_of


@dataclass(frozen=True)
class Recipe:
    """How a dataset prepares its graphs."""

    kind: Kind
    view: View
    dedup: Dedup | None
    repair_padding: bool
    with_memory: bool
    nodes: Scaler
    configs: Scaler

    @classmethod
    def raw(
        cls,
        kind: Kind,
        view: View = "pruned",
        dedup: Dedup | None = None,
        repair_padding: bool = False,
        with_memory: bool = False,
    ) -> Self:
        """With every feature, and none scaled."""
        nodes = Scaler(NODE_FEATURES + MEMORY_FEATURES * with_memory)
        configs = Scaler(TILE_FEATURES if kind == "tile" else LAYOUT_FEATURES)
        return cls(kind, view, dedup, repair_padding, with_memory, nodes, configs)

    def unscaled(self) -> Self:
        return self.raw(self.kind, self.view, self.dedup, self.repair_padding, self.with_memory)

    @property
    def tables(self) -> list[Table]:
        """Those that nodes and edges come from."""
        optional = [KEPT] * (self.view != "full" or self.with_memory) + [NODE_MEMORY] * self.with_memory
        return [GRAPHS, NODES, EDGES, *optional]

    @property
    def digest(self) -> str:
        view = self.view
        walk = view if isinstance(view, str) else (int(view.hops), view.direction, bool(view.induced))
        return digest_of(walk, self.dedup, self.repair_padding, self.nodes.digest, self.configs.digest)


@dataclass(frozen=True)
class Derivation:
    """All that a graph's rows depend on, beside its source."""

    stage_versions: tuple[int, ...] = ()
    pruning_options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, state: LakeState, collection: str, tables: list[Table]) -> Self:
        manifests = [found for table in tables if (found := state.manifest_of(collection, table.name))]
        options = options_of(state, collection, KEPT) if KEPT in tables else {}
        return cls(tuple(manifest.stage_version for manifest in manifests), options)


@dataclass(frozen=True)
class Structure:
    """A view of a shard's graphs, one after the other. Ids and rows count from 0 within each graph."""

    node_offsets: Ints
    node_ids: Ints
    node_opcode: Ints
    node_feat: Floats
    edge_offsets: Ints
    edge_index: Ints
    node_config_ids: Ints
    """A shard with configurable nodes has one graph."""
    node_splits: pa.ChunkedArray
    """A list of the source's node ids for each graph, or null."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())


@dataclass(frozen=True)
class Origin:
    """Finds a shard's rows again after a run has rewritten its pool's files for the sake of other graphs."""

    lake: LakeFolder
    collection: str
    contents: dict[str, str]

    def find(self, shard: StoredShard) -> StoredShard | None:
        state = LakeState(self.lake)
        state.require_current(self.collection, self.contents)
        named = (now for now in state.shards(self.collection, self.contents) if now.name == shard.name)
        same = (now for now in named if state.contents(self.collection, now) == self.contents)
        return next((now for now in same if now.split == shard.split), None)


@dataclass(frozen=True)
class ShardLoader:
    """Holds no data and no open file, so it is cheap to pickle and safe to fork."""

    collection: str
    stored: StoredShard
    recipe: Recipe
    cache: ConfigCache
    origin: Origin | None = None
    derivation: Derivation = field(default_factory=Derivation)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def structure(self) -> Structure:
        return RECENT.get((self.key, "structure"), partial(self.read_structure, self.recipe))

    def read_structure(self, recipe: Recipe) -> Structure:
        """Anew, and without keeping it."""
        try:
            return _structure_in(self.stored, recipe)
        except LakeChangedError:
            if not (self.origin and (moved := self.origin.find(self.stored))):
                raise
            return _structure_in(moved, recipe)

    def configs(self) -> MappedLayouts | MappedTiles:
        return RECENT.get((self.key, "configs"), self._load_configs)

    def population(self, rows: slice) -> Population:
        """Of the graph whose configs are these rows of the shard."""
        return RECENT.get(
            (self.key, rows.start), lambda: Population(self._measurements().part(rows), self.recipe.dedup)
        )

    def _measurements(self) -> Measurements:
        load = partial(measurements_of, self.stored, self.cache)
        return RECENT.get((self.key, "measurements"), load) if TILE_CONFIGS.name in self.stored.files else load()

    def _load_configs(self) -> MappedLayouts | MappedTiles:
        kind = MappedTiles if TILE_CONFIGS.name in self.stored.files else MappedLayouts
        return kind.load(self.stored, self.cache, self.recipe.configs)


def _structure_in(stored: StoredShard, recipe: Recipe) -> Structure:
    with stored.open(*recipe.tables, LAYOUT_CHOICES) as reader:
        views = ShardViews(reader)
        chosen = views.select(recipe.view)
        nodes = reader.read(NODES, ["node_id", "opcode"]).filter(chosen.nodes)
        features = node_features(
            reader, chosen.nodes, repair_padding=recipe.repair_padding, with_memory=recipe.with_memory
        )
        rows_before = offsets_of(chosen.nodes)
        node_offsets = rows_before[views.graphs.node_offsets]
        row = rows_before[:-1] - np.repeat(node_offsets[:-1], views.graphs.num_nodes)
        return Structure(
            node_offsets=node_offsets,
            node_ids=numbers(nodes, "node_id"),
            node_opcode=numbers(nodes, "opcode"),
            node_feat=recipe.nodes.apply(features),
            edge_offsets=offsets_of(chosen.edges)[offsets_of(numbers(views.graphs.rows, "num_edges"))],
            edge_index=row[np.stack([views.consumer, views.producer], axis=1)[chosen.edges]],
            node_config_ids=row[views.slot_nodes],
            node_splits=views.graphs.rows["node_splits"],
        )
