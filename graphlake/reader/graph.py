"""One graph of a dataset, its segments, and batches of its configs."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from graphlake.errors import GraphlakeError, require_whole
from graphlake.graph.partition import partition
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.tables import INSTRUCTIONS
from graphlake.lake.graph_key import rows_with_graph_key
from graphlake.reader.configs import MappedLayouts
from graphlake.reader.layout_features import summary_of
from graphlake.reader.pieces import Piece, guessed_computations
from graphlake.reader.places import Place
from graphlake.reader.sampling import Population
from graphlake.reader.shards import Structure
from graphlake.util.arrays import Array, Floats, Ints

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Batch:
    """Some configs of one graph."""

    config_ids: Ints
    """int64: positions in the source file."""
    features: Floats
    """float32: (configs, configurable nodes, 18) for layout, and (configs, 24) for tile."""
    runtime_ns: Array
    """int64, or float64 with `dedup="mean"`. 0 where it was not measured."""
    normalizer_ns: Ints | None
    """int64 for tile, where configs are ranked by `runtime_ns / normalizer_ns`. None for layout."""
    target: Floats
    """float32: the runtime (for tile, ÷ the normalizer) ÷ that of the graph's fastest config. 0 if not measured."""

    def __len__(self) -> int:
        return len(self.config_ids)


class Graph:
    """One graph of a dataset. Each array is read at its first use, and is the caller's to change."""

    def __init__(self, place: Place) -> None:
        self.collection, self.split, self.graph_id = place.full_id
        self.num_configs: int = place.config_rows.stop - place.config_rows.start
        """In the source file, duplicates included."""
        self._place = place
        self._shard, self._position, self._config_rows = place.shard, place.position, place.config_rows
        self._slots: Ints | slice = slice(None)

    def __repr__(self) -> str:
        return f"<Graph {self.graph_id!r}, {self.num_configs:,} configs>"

    @property
    def graph_key(self) -> str:
        """`<collection>/<split>/<graph_id>`, as in the tables."""
        return self._place.graph_key

    @cached_property
    def node_feat(self) -> Floats:
        """float32, (nodes, features). Only HLO has them: for another program, this raises GraphlakeError."""
        return self._of_nodes(self._with_features().node_feat, np.float32)

    @cached_property
    def node_opcode(self) -> Ints:
        """int64, (nodes,). Only HLO has them: for another program, this raises GraphlakeError."""
        return self._of_nodes(self._with_features().node_opcode, np.int64)

    @cached_property
    def node_ids(self) -> Ints:
        """int64, (nodes,): each row's position in the source file, ascending."""
        return self._of_nodes(self._shard.structure().node_ids, np.int64)

    @cached_property
    def edge_index(self) -> Ints:
        """int64, (edges, 2): the rows of the consumer and of the producer, so against the flow of data."""
        structure = self._shard.structure()
        return self._own(structure.edge_index, structure.edge_offsets).astype(np.int64)

    @cached_property
    def instructions(self) -> "pl.DataFrame":
        """A program's rows of `instructions`, one for each of `node_ids`. Any other graph raises GraphlakeError."""
        import polars as pl  # Datasets of TPU graphs do without it, and it is slow to import.

        rows = rows_with_graph_key(self._instruction_rows(), self.collection, self.split)
        return pl.DataFrame(rows.cast(INSTRUCTIONS.stored_schema))

    @cached_property
    def node_config_ids(self) -> Ints:
        """int64: the row of each configurable node, in the order of a batch's second axis. Empty for tile."""
        return self._shard.structure().node_config_ids.copy()

    @cached_property
    def node_splits(self) -> Ints | None:
        """int64: the source's `node_splits`, flattened, as rows of the view. None if it has none."""
        in_source = self._shard.structure().node_splits[self._position].as_py()
        return None if in_source is None else np.searchsorted(self.node_ids, in_source).astype(np.int64)

    @cached_property
    def config_ids(self) -> Ints:
        """int64, ascending: the configs that dedup leaves, which is the lowest id of each group."""
        return self._population.config_ids()

    @cached_property
    def config_group(self) -> Ints:
        """int64, for each of `config_ids`: the lowest id with the same features."""
        return self._population.groups()

    @cached_property
    def runtime_ns(self) -> Array:
        """The runtime of each of `config_ids`, as in `Batch`. No features are read for it."""
        return self._population.runtime_ns()

    @cached_property
    def normalizer_ns(self) -> Ints | None:
        """The normalizer of each of `config_ids`, as in `Batch`."""
        return self._population.normalizer_ns()

    @cached_property
    def target(self) -> Floats:
        """The target of each of `config_ids`, as in `Batch`."""
        population = self._population
        return population.target(population.runtime_ns(), population.normalizer_ns())

    @property
    def is_labelled(self) -> bool:
        """Whether any runtime was measured."""
        return self._population.is_labelled

    def configs(self, ids: ArrayLike) -> Batch:
        """Return some configs. With dedup, each has the runtime of its group.

        Args:
            ids: Their positions in the source file.

        Raises:
            TypeError: `ids` is not a flat sequence of integers.
            IndexError: The graph has no such config.
        """
        return self._batch(self._checked(ids), self._population)

    def config_summary(self, ids: ArrayLike | None = None) -> dict[str, Array]:
        """Sum what some layout configs do to their nodes' outputs, without decoding their features.

        Each column has one number for each config. They are those of the SQL view `config_summary`: `padded_bytes`,
        `padding_share`, `num_changed`, `changed_bytes` and `num_unknown`.

        Args:
            ids: The configs' positions in the source file. By default they are `config_ids`.

        Raises:
            GraphlakeError: The graph has tile configs.
            TypeError: `ids` is not a flat sequence of integers.
            IndexError: The graph has no such config.

        Example:
            features = np.column_stack(list(graph.config_summary(ids).values()))
        """
        wanted = self._population.config_ids() if ids is None else self._checked(ids)
        if not isinstance(layouts := self._shard.configs(), MappedLayouts):
            raise GraphlakeError(
                f"{self.graph_key} has tile configs, and config_summary is for layouts. "
                "The features of tile configs are flat already: graph.configs(ids).features"
            )
        return summary_of(layouts, self._shard.layout_features(), wanted, self._slots)

    def sample_configs(self, count: int, rng: np.random.Generator, *, prefer_fast: bool = False) -> Batch:
        """Draw different configs among `config_ids`, in random order. A labelled graph gives only measured ones.

        Args:
            count: How many. A graph with fewer gives all that it has.
            rng: The source of randomness.
            prefer_fast: Whether the fastest eighth of the configs should make up about half of a small batch.

        Raises:
            ValueError: `count` is negative.
        """
        if count < 0:
            raise ValueError(f"count must be at least 0, not {count}")
        population = self._population
        return self._batch(population.draw(count, rng, prefer_fast=prefer_fast), population)

    def segments(self, max_nodes: int) -> list["Segment"]:
        """Cut the graph into graphs that together hold every node once. The same graph is always cut the same way.

        A computation stays in one segment if it fits, and few edges are cut. An edge that is cut is in no segment.

        Args:
            max_nodes: The most nodes that a segment may have.

        Raises:
            GraphlakeError: `max_nodes` is not a positive integer.

        Example:
            total = sum(model(part, part.configs(ids)) for part in graph.segments(1000))
        """
        require_whole("max_nodes", max_nodes, 1)
        whole = self._untouched()
        part: Ints = np.zeros(len(whole.node_ids), np.int64)
        if len(part) > max_nodes:
            part = partition(whole._computations(), whole.edge_index, int(max_nodes))
        return [Segment(self._place, piece) for piece in whole._as_piece().split(part)]

    def _untouched(self) -> "Graph":
        """Return this graph anew, since the caller may have changed its arrays."""
        return Graph(self._place)

    def _as_piece(self) -> Piece:
        nodes, slots = np.arange(len(self.node_ids)), np.arange(len(self.node_config_ids))
        return Piece(nodes, self.edge_index, slots, self.node_config_ids)

    def _computations(self) -> Ints:
        """Return a number for each node's computation."""
        if self._shard.recipe.has_features and INSTRUCTIONS.name not in self._shard.stored.files:
            return guessed_computations(self._shard, self._position)[self.node_ids]
        names = self._instruction_rows()["computation"].cast(pa.string()).combine_chunks()
        numbered: Ints = names.dictionary_encode().indices.to_numpy()
        return numbered

    def _instruction_rows(self) -> pa.Table:
        with self._shard.stored.open(INSTRUCTIONS) as reader:
            rows = rows_of(reader, INSTRUCTIONS, self.graph_id)
        if not rows.num_rows:
            raise GraphlakeError(
                f"{self.graph_id} has no instructions here. Only programs have them, and in a graph_table they come "
                "with reads=['instructions']."
            )
        return rows.take(self.node_ids)

    def _checked(self, ids: ArrayLike) -> Ints:
        wanted = np.asarray(ids)
        if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iu"):
            raise TypeError(f"{self.graph_id}: expected a sequence of config ids, not {wanted.dtype} {wanted.shape}")
        if wanted.size and (wanted.min() < 0 or wanted.max() >= self.num_configs):
            outside = wanted[(wanted < 0) | (wanted >= self.num_configs)][0]
            held = f"configs 0 to {self.num_configs - 1}, but" if self.num_configs else "no configs, so"
            raise IndexError(f"{self.graph_id} has {held} not {outside}")
        return wanted.astype(np.int64)

    @property
    def _population(self) -> Population:
        return self._shard.population(self._config_rows)

    def _with_features(self) -> Structure:
        if not self._shard.recipe.has_features:
            raise GraphlakeError(
                f"The graphs of {self.collection} are not HLO, so they have no node_feat and no node_opcode. "
                "`graph.instructions` has their operations. A graph_table with reads=['nodes'] is built for HLO alone."
            )
        return self._shard.structure()

    def _batch(self, ids: Ints, population: Population) -> Batch:
        if isinstance(configs := self._shard.configs(), MappedLayouts):
            features = configs.features(ids, self._slots)
        else:
            features = configs.features(self._config_rows, ids)
        runtimes, normalizers = population.runtime_ns(ids), population.normalizer_ns(ids)
        return Batch(ids, features, runtimes, normalizers, population.target(runtimes, normalizers))

    def _of_nodes(self, values: Array, dtype: type[np.generic]) -> Array:
        """Copy this graph's rows of an array that has one for each node of the shard."""
        return self._own(values, self._shard.structure().node_offsets).astype(dtype)

    def _own(self, values: Array, offsets: Ints) -> Array:
        return values[offsets[self._position] : offsets[self._position + 1]]


class Segment(Graph):
    """A segment is a graph with some of another's nodes, and the edges among them. `Graph.segments` makes them.

    It has the same configs and runtimes as the whole graph. Their layouts and summaries cover only its own slots.
    """

    def __init__(self, place: Place, piece: Piece) -> None:
        super().__init__(place)
        self._piece, self._slots = piece, piece.slots

    def __repr__(self) -> str:
        return f"<Segment of {self.graph_id!r}, {len(self._piece.nodes):,} nodes>"

    @cached_property
    def edge_index(self) -> Ints:
        """int64, (edges, 2): the rows of the consumer and of the producer in this segment."""
        return self._piece.edges.copy()

    @cached_property
    def node_config_ids(self) -> Ints:
        """int64: the row of each of its configurable nodes, in the order of a batch's second axis."""
        return self._piece.slot_nodes.copy()

    @cached_property
    def slots(self) -> Ints:
        """int64, ascending: the position of each of its configurable nodes among those of the whole graph."""
        return self._piece.slots.copy()

    def _untouched(self) -> "Segment":
        return Segment(self._place, self._piece)

    def _as_piece(self) -> Piece:
        return self._piece

    def _of_nodes(self, values: Array, dtype: type[np.generic]) -> Array:
        return self._own(values, self._shard.structure().node_offsets)[self._piece.nodes].astype(dtype, copy=False)
