"""Loading what a dataset needs of a shard, when it is first asked for."""

import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from graphlake.errors import LakeChangedError
from graphlake.hlo.collections import CONFIG_FEATURES, FEATURES, Kind, config_kind
from graphlake.hlo.layouts import LayoutFeatures
from graphlake.hlo.names import NODE_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES, TILE_CONFIGS
from graphlake.hlo.training_tables import MEMORY_FEATURES
from graphlake.ir.buffers import COMMANDS
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.tables import EDGES, GRAPHS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState, StoredShard
from graphlake.reader.cache import ConfigCache
from graphlake.reader.configs import MappedLayouts, MappedTiles, measurements_of
from graphlake.reader.dedup import Dedup, Measurements
from graphlake.reader.layout_features import APPENDED_FEATURES, with_appended_features
from graphlake.reader.node_features import node_features
from graphlake.reader.recent import RECENT
from graphlake.reader.sampling import Population
from graphlake.reader.scaling import Scaler
from graphlake.reader.views import ShardViews, View
from graphlake.util.arrays import Floats, Ints, offsets_of, positions_within
from graphlake.util.columns import numbers
from graphlake.util.digest import digest_of

T = TypeVar("T")


@dataclass(frozen=True)
class Recipe:
    """How a dataset prepares its graphs."""

    kind: Kind
    has_features: bool
    """Whether the nodes have HLO's features."""
    view: View
    dedup: Dedup | None
    repair_padding: bool
    with_memory: bool
    nodes: Scaler
    configs: Scaler
    with_layout_features: bool = False

    @classmethod
    def raw(
        cls,
        holds: Collection[str],
        view: View = "pruned",
        dedup: Dedup | None = None,
        repair_padding: bool = False,
        with_memory: bool = False,
    ) -> Self:
        """Make the recipe with every feature, and none scaled, for collections that hold these things."""
        # Graphs without configs may share a dataset with layout graphs, so their empty batches have that shape.
        kind, unset = config_kind(holds) or "layout", Scaler(())
        return cls(kind, FEATURES in holds, view, dedup, repair_padding, with_memory, unset, unset).unscaled()

    def unscaled(self) -> Self:
        names = NODE_FEATURES + (MEMORY_FEATURES if self.with_memory else ())
        return replace(
            self, nodes=Scaler(names if self.has_features else ()), configs=Scaler(CONFIG_FEATURES[self.kind])
        )

    @property
    def _appended(self) -> tuple[str, ...]:
        return APPENDED_FEATURES if self.with_layout_features else ()

    @property
    def config_names(self) -> tuple[str, ...]:
        """The features of a config, as a batch has them."""
        return self.configs.names + self._appended

    @property
    def tables(self) -> list[Table]:
        """Those that nodes and edges come from."""
        is_needed = {
            GRAPHS: True,
            NODES: self.has_features,
            EDGES: True,
            REMOVED_NODES: self.view != "full" or self.with_memory,
            COMMANDS: self.with_memory,
        }
        return [table for table, needed in is_needed.items() if needed]

    @property
    def digest(self) -> str:
        view = self.view
        walk = view if isinstance(view, str) else (int(view.hops), view.direction, bool(view.induced))
        return digest_of(walk, self.dedup, self.repair_padding, self.nodes.digest, self.configs.digest, *self._appended)


@dataclass(frozen=True)
class Derivation:
    """All that a graph's rows depend on, beside its source."""

    stage_versions: tuple[int, ...] = ()
    pruning_options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, state: LakeState, collection: str, tables: list[Table]) -> Self:
        manifests = [found for table in tables if (found := state.manifest_of(collection, table.name))]
        options = state.options_of(collection, REMOVED_NODES.name) if REMOVED_NODES in tables else {}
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
        return self._wherever_it_is(partial(_structure_in, recipe))

    def view_sizes(self) -> Ints:
        """Return a row for each graph with its numbers of nodes, edges and slots in the view. No feature is read."""
        return self._wherever_it_is(partial(_view_sizes_in, self.recipe))

    def layout_features(self) -> LayoutFeatures:
        return RECENT.get((self.key, "layout features"), self._load_layout_features)

    def _wherever_it_is(self, read: Callable[[StoredShard], T]) -> T:
        try:
            return read(self.stored)
        except LakeChangedError:
            if not (self.origin and (moved := self.origin.find(self.stored))):
                raise
            return read(moved)

    def _load_layout_features(self) -> LayoutFeatures:
        with self.stored.open(GRAPHS, NODES, LAYOUT_CHOICES) as reader:
            return LayoutFeatures.of(reader)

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
        if TILE_CONFIGS.name in self.stored.files:
            return MappedTiles.load(self.stored, self.cache, self.recipe.configs)
        layouts = MappedLayouts.load(self.stored, self.cache, self.recipe.configs)
        return with_appended_features(layouts, self.layout_features()) if self.recipe.with_layout_features else layouts


def _view_sizes_in(recipe: Recipe, stored: StoredShard) -> Ints:
    with stored.open(*(table for table in recipe.tables if table not in (NODES, COMMANDS)), LAYOUT_CHOICES) as reader:
        views = ShardViews(reader)
        node_offsets, edge_offsets = views.offsets_in(views.select(recipe.view))
        num_slots = np.full(len(views.graphs.ids), len(views.slot_nodes))
        return np.column_stack([np.diff(node_offsets), np.diff(edge_offsets), num_slots])


def _structure_in(recipe: Recipe, stored: StoredShard) -> Structure:
    with stored.open(*recipe.tables, LAYOUT_CHOICES) as reader:
        views = ShardViews(reader)
        chosen = views.select(recipe.view)
        opcodes, features = np.empty(0, np.int32), np.empty((0, 0), np.float32)
        if recipe.has_features:
            opcodes = numbers(reader.read(NODES, ["opcode"]), "opcode")[chosen.nodes]
            features = node_features(
                reader, chosen.nodes, repair_padding=recipe.repair_padding, with_memory=recipe.with_memory
            )
        node_offsets, edge_offsets = views.offsets_in(chosen)
        row = offsets_of(chosen.nodes)[:-1] - np.repeat(node_offsets[:-1], views.graphs.num_nodes)
        return Structure(
            node_offsets=node_offsets,
            node_ids=positions_within(views.graphs.num_nodes)[chosen.nodes].astype(np.int32),
            node_opcode=opcodes,
            node_feat=recipe.nodes.apply(features),
            edge_offsets=edge_offsets,
            edge_index=row[np.stack([views.consumer, views.producer], axis=1)[chosen.edges]],
            node_config_ids=row[views.slot_nodes],
            node_splits=views.graphs.rows["node_splits"],
        )
