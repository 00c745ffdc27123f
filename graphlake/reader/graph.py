"""One graph of a dataset, and batches of its configs."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from graphlake.errors import GraphlakeError
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.tables import INSTRUCTIONS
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

    def __len__(self) -> int:
        return len(self.config_ids)


class Graph:
    """One graph of a dataset. Each array is read at its first use, and is the caller's to change."""

    def __init__(self, place: Place) -> None:
        self.collection, self.split, self.graph_id = place.full_id
        self.num_configs: int = place.config_rows.stop - place.config_rows.start
        """In the source file, duplicates included."""
        self._shard, self._position, self._config_rows = place.shard, place.position, place.config_rows

    def __repr__(self) -> str:
        return f"<Graph {self.graph_id!r}, {self.num_configs:,} configs>"

    @cached_property
    def node_feat(self) -> Floats:
        """float32, (nodes, features). Only HLO has them: for another program, this raises GraphlakeError."""
        structure = self._with_features()
        return self._own(structure.node_feat, structure.node_offsets, np.float32)

    @cached_property
    def node_opcode(self) -> Ints:
        """int64, (nodes,). Only HLO has them: for another program, this raises GraphlakeError."""
        structure = self._with_features()
        return self._own(structure.node_opcode, structure.node_offsets, np.int64)

    @cached_property
    def node_ids(self) -> Ints:
        """int64, (nodes,): each row's position in the source file, ascending."""
        structure = self._shard.structure()
        return self._own(structure.node_ids, structure.node_offsets, np.int64)

    @cached_property
    def edge_index(self) -> Ints:
        """int64, (edges, 2): the rows of the consumer and of the producer, so against the flow of data."""
        structure = self._shard.structure()
        return self._own(structure.edge_index, structure.edge_offsets, np.int64)

    @cached_property
    def instructions(self) -> "pl.DataFrame":
        """A program's rows of `instructions`, one for each of `node_ids`. Any other graph raises GraphlakeError."""
        import polars as pl  # Datasets of TPU graphs do without it, and it is slow to import.

        with self._shard.stored.open(INSTRUCTIONS) as reader:
            rows = rows_of(reader, INSTRUCTIONS, self.graph_id)
        if not rows.num_rows:
            raise GraphlakeError(
                f"{self.graph_id} has no instructions here. Only programs have them, and in a graph_table they come "
                "with reads=['instructions']."
            )
        return pl.DataFrame(rows.take(self.node_ids).cast(INSTRUCTIONS.schema))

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
        """Of `config_ids`, as in a batch."""
        return self._population.runtime_ns()

    @cached_property
    def normalizer_ns(self) -> Ints | None:
        """Of `config_ids`, as in a batch."""
        return self._population.normalizer_ns()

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
        wanted = np.asarray(ids)
        if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iu"):
            raise TypeError(f"{self.graph_id}: expected a sequence of config ids, not {wanted.dtype} {wanted.shape}")
        if wanted.size and (wanted.min() < 0 or wanted.max() >= self.num_configs):
            outside = wanted[(wanted < 0) | (wanted >= self.num_configs)][0]
            held = f"configs 0 to {self.num_configs - 1}, but" if self.num_configs else "no configs, so"
            raise IndexError(f"{self.graph_id} has {held} not {outside}")
        return self._batch(wanted.astype(np.int64), self._population)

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
        features = self._shard.configs().features(self._config_rows, ids)
        return Batch(ids, features, population.runtime_ns(ids), population.normalizer_ns(ids))

    def _own(self, values: Array, offsets: Ints, dtype: type[np.generic]) -> Array:
        return values[offsets[self._position] : offsets[self._position + 1]].astype(dtype)
