"""Several graphs as one batch, each with the same number of sampled configs. Every large array is copied only once.

A *padded* batch has the same shapes whichever graphs it holds. Its last node is always padding, and all padding edges
and slots lead to that node, so they send nothing to a real one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from graphlake.errors import GraphlakeError
from graphlake.hlo.costs import costs_of, targets_of
from graphlake.hlo.names import TILE_FEATURES
from graphlake.reader.places import Place, by_shard
from graphlake.reader.shards import Recipe, Structure
from graphlake.util.arrays import Array, Ints
from graphlake.util.recycling import ZeroPaddedArrays


class BatchSize(NamedTuple):
    """How many graphs, nodes, edges and slots a batch's arrays have room for."""

    graphs: int
    nodes: int
    edges: int
    slots: int

    @classmethod
    def for_any_of(cls, places: Sequence[Place], graphs: int) -> Self:
        """Return the size that holds any choice of so many of the graphs, and one node of padding."""
        parts = [shard.view_sizes()[[place.position for place in own]] for shard, own in by_shard(places)]
        sizes = np.concatenate([np.empty((0, 3), np.int64), *parts])
        nodes, edges, slots = np.sort(sizes, axis=0)[-graphs:].sum(axis=0).tolist()
        return cls(graphs, nodes + 1, edges, slots)


@dataclass(frozen=True)
class Joiner:
    """A joiner makes the arrays of a batch. With a `padded_size`, it pads them to that size."""

    recipe: Recipe
    configs_per_graph: int
    prefer_fast: bool
    integer_layouts: bool
    padded_size: BatchSize | None
    _padded_arrays: dict[str, ZeroPaddedArrays] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.integer_layouts and self.recipe.kind == "tile":
            raise GraphlakeError("integer_layouts is for layout collections, but these graphs have tile configs.")
        if self.integer_layouts and self.recipe.configs.method:
            raise GraphlakeError(
                "integer_layouts needs configs that are not scaled. Normalize with fit_normalizer(configs=False)."
            )
        if self.integer_layouts and self.recipe.with_layout_features:
            raise GraphlakeError("integer_layouts cannot be used with layout_features, which are no whole numbers.")

    def join(self, places: Sequence[Place], positions: Sequence[int], rng: np.random.Generator) -> dict[str, Array]:
        """Return the arrays of the graphs at these places, which have these positions in their dataset."""
        structures = [place.shard.structure() for place in places]
        parts = [_Part.of(structure, place.position) for structure, place in zip(structures, places, strict=True)]
        node_offsets = [0, *accumulate(len(part.opcodes) for part in parts)]
        slot_offsets = [0, *accumulate(len(part.slots) for part in parts)]
        used = BatchSize(len(parts), node_offsets[-1], sum(len(part.edges) for part in parts), slot_offsets[-1])
        size = self.padded_size or used

        arrays = self._nodes_and_edges(parts, node_offsets, used, size) | self._draw(places, size.graphs, rng)
        arrays["position"] = np.array([*positions, *[-1] * (size.graphs - used.graphs)])
        # Padding repeats a graph's first config, so its features are valid for any model.
        ids = np.where(arrays["mask"], arrays["config_ids"], arrays["config_ids"][:, :1])
        if self.recipe.kind == "tile":
            arrays["config_x"] = self._tiles(places, ids)
        else:
            arrays["config_x"] = self._layouts(places, ids, slot_offsets, size.slots)
            arrays["config_node_index"] = self._node_rows(
                [part.slots for part in parts], node_offsets, size.slots, size
            )
        if not self.padded_size:
            return arrays
        arrays["x"].flags.writeable = arrays["config_x"].flags.writeable = False
        return arrays | self._masks(used, size)

    @property
    def _index_type(self) -> type[np.integer[Any]]:
        """PyTorch needs int64. Padding is for JAX, which would convert that to int32 in every step."""
        return np.int32 if self.padded_size else np.int64

    def _allocate(self, name: str, shape: tuple[int, ...], num_used: int, dtype: type[np.generic]) -> Array:
        """Return the memory for one of the two large arrays. Its rows beyond those in use are 0."""
        if self.padded_size:
            return self._padded_arrays.setdefault(name, ZeroPaddedArrays(shape, dtype)).make(num_used)
        # NumPy's allocator gives large blocks back at once, and faulting them in again doubles a batch's cost.
        return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize))

    def _nodes_and_edges(
        self, parts: Sequence["_Part"], node_offsets: list[int], used: BatchSize, size: BatchSize
    ) -> dict[str, Array]:
        features = self._allocate("x", (size.nodes, parts[0].features.shape[1]), used.nodes, np.float32)
        np.concatenate([part.features for part in parts], out=features[: used.nodes])
        opcodes = np.zeros(size.nodes, self._index_type)
        np.concatenate([part.opcodes for part in parts], out=opcodes[: used.nodes])
        graph_of_node = np.empty(size.nodes, self._index_type)
        for graph, (start, end) in enumerate(pairwise(node_offsets)):
            graph_of_node[start:end] = graph
        graph_of_node[used.nodes :] = size.graphs
        return {
            "x": features,
            "opcode": opcodes,
            "edge_index": self._node_rows([part.edges.T for part in parts], node_offsets, size.edges, size),
            "batch": graph_of_node,
            "ptr": np.array(node_offsets + [used.nodes] * (size.graphs - used.graphs)),
        }

    def _node_rows(self, parts: Sequence[Ints], node_offsets: Sequence[int], length: int, size: BatchSize) -> Ints:
        """Join the graphs' node rows along the last axis, as rows of the batch. Padding leads to the last node."""
        joined, start = np.empty((*parts[0].shape[:-1], length), self._index_type), 0
        for rows, offset in zip(parts, node_offsets, strict=False):
            np.add(rows, offset, out=joined[..., start : (start := start + rows.shape[-1])])
        joined[..., start:] = size.nodes - 1
        return joined

    def _draw(self, places: Sequence[Place], num_rows: int, rng: np.random.Generator) -> dict[str, Array]:
        shape = num_rows, self.configs_per_graph
        config_ids, runtimes, normalizers = np.full(shape, -1, np.int64), np.zeros(shape), np.ones(shape, np.int64)
        fastest = np.ones((num_rows, 1))
        for row, place in enumerate(places):
            population = place.shard.population(place.config_rows)
            ids = population.draw(self.configs_per_graph, rng, prefer_fast=self.prefer_fast)
            filled = row, slice(len(ids))
            config_ids[filled], runtimes[filled], fastest[row] = ids, population.runtime_ns(ids), population.fastest
            if (of_tiles := population.normalizer_ns(ids)) is not None:
                normalizers[filled] = of_tiles
        costs = costs_of(runtimes, normalizers)
        return {"config_ids": config_ids, "y": costs, "target": targets_of(costs, fastest), "mask": config_ids >= 0}

    def _tiles(self, places: Sequence[Place], ids: Ints) -> Array:
        raw = np.zeros((*ids.shape, len(TILE_FEATURES)), np.float32)
        for row, place in enumerate(places):
            place.shard.configs().fill(raw[row], ids[row] + place.config_rows.start)
        scaler = self.recipe.configs
        scaled = scaler.apply(raw.reshape(ids.size, -1)).reshape(*ids.shape, len(scaler.names))
        scaled[len(places) :] = 0
        return scaled

    def _layouts(self, places: Sequence[Place], ids: Ints, slot_offsets: Sequence[int], num_rows: int) -> Array:
        shape = num_rows, self.configs_per_graph, len(self.recipe.config_names)
        joined = self._allocate("config_x", shape, slot_offsets[-1], np.int64 if self.integer_layouts else np.float32)
        for row, (start, stop) in enumerate(pairwise(slot_offsets)):
            if stop > start:
                places[row].shard.configs().fill(joined[start:stop], ids[row])
        return joined

    def _masks(self, used: BatchSize, size: BatchSize) -> dict[str, Array]:
        masks = {"node_mask": _first(used.nodes, size.nodes), "edge_mask": _first(used.edges, size.edges)}
        return masks if self.recipe.kind == "tile" else masks | {"slot_mask": _first(used.slots, size.slots)}


class _Part(NamedTuple):
    """One graph's share of its shard's arrays. They are not copied."""

    features: Array
    opcodes: Ints
    edges: Ints
    slots: Ints

    @classmethod
    def of(cls, structure: Structure, position: int) -> Self:
        bounds = slice(position, position + 2)
        nodes, edges = slice(*structure.node_offsets[bounds].tolist()), slice(*structure.edge_offsets[bounds].tolist())
        features, opcodes = structure.node_feat[nodes], structure.node_opcode[nodes]
        return cls(features, opcodes, structure.edge_index[edges], structure.node_config_ids)


def _first(count: int, length: int) -> Array:
    mask = np.zeros(length, bool)
    mask[:count] = True
    return mask
