"""Graphs of one kind, from any collections and splits, prepared alike."""

import difflib
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import SupportsIndex, get_args

import numpy as np

from graphlake.errors import GraphlakeError, require_choice, require_whole
from graphlake.lake.state import StoredShard
from graphlake.reader.batches import Batches, Tickets
from graphlake.reader.cache import ConfigCache
from graphlake.reader.fitting import fit_configs, fit_nodes
from graphlake.reader.graph import Graph
from graphlake.reader.joining import BatchSize, Joiner
from graphlake.reader.normalization import Normalizer
from graphlake.reader.places import FullId, Place, places_in
from graphlake.reader.recent import RECENT
from graphlake.reader.scaling import Method
from graphlake.reader.shards import Recipe, ShardLoader
from graphlake.reader.views import View
from graphlake.util.digest import digest_of

GraphChoice = str | FullId | SupportsIndex
"""An id, a graph key, a full id or a position."""


class Dataset:
    """A dataset holds graphs that you can index by id or position, or iterate over. `Lake.dataset` makes one."""

    def __init__(
        self, collections: Sequence[str], splits: Sequence[str], recipe: Recipe, places: Iterable[Place]
    ) -> None:
        self.collection, self.split = "+".join(collections), "+".join(splits)
        """For messages. Each graph has its own."""
        self.node_feature_names = recipe.nodes.names
        """The columns of `node_feat`."""
        self.config_feature_names = recipe.config_names
        """The last axis of a batch's `features`."""
        self.recipe, self.places = recipe, tuple(places)
        self.graph_ids = tuple(place.graph_id for place in self.places)
        """An id repeats where collections or splits share it."""
        self._positions: dict[str | FullId, list[int]] = defaultdict(list)
        for position, place in enumerate(self.places):
            self._positions[place.graph_id].append(position)
            self._positions[place.full_id].append(position)
            self._positions[place.graph_key].append(position)

    def __repr__(self) -> str:
        return f"<Dataset {self._name}, {len(self):,} graphs>"

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Graph]:
        return map(Graph, self.places)

    def __contains__(self, graph_id: object) -> bool:
        return graph_id in self._positions

    def __getitem__(self, choice: GraphChoice) -> Graph:
        first, *others = (self.places[position] for position in self._find(choice))
        if others:
            ways = " or ".join(f"data[{place.graph_key!r}]" for place in (first, *others))
            raise KeyError(f"{len(others) + 1} graphs have the id {choice!r}. Choose one: {ways}")
        return Graph(first)

    def subset(self, choices: Iterable[GraphChoice]) -> "Dataset":
        """Return a dataset of some of the graphs, in the given order and each once.

        Args:
            choices: Positions, ids, graph keys, or `(collection, split, graph_id)`. An id that several graphs share
                gives them all.

        Raises:
            KeyError: No graph has one of the ids.
            IndexError: A position is out of range.
            TypeError: `choices` is one id, or a mask.
        """
        if isinstance(choices, str):
            raise TypeError(f"subset takes a list, as in subset([{choices!r}])")
        choices = list(choices)
        if any(isinstance(choice, bool | np.bool_) for choice in choices):
            raise TypeError("subset takes no mask. Give it np.flatnonzero(mask).")
        positions = dict.fromkeys(position for choice in choices for position in self._find(choice))
        return Dataset([self.collection], [self.split], self.recipe, (self.places[each] for each in positions))

    def batches(
        self,
        graphs_per_batch: int = 4,
        configs_per_graph: int = 32,
        *,
        seed: int = 0,
        shuffle: bool = True,
        prefer_fast: bool = False,
        integer_layouts: bool = False,
        pad: bool = False,
    ) -> Batches:
        """Return batches of several graphs, each as a dict of NumPy arrays.

        Every iteration over the result is the next epoch: each graph once, with newly sampled configs.

        Args:
            graphs_per_batch: How many graphs a batch joins. The last may have fewer.
            configs_per_graph: How many configs are sampled of each.
            seed: Batches depend only on this and the epoch.
            shuffle: Whether each epoch has the graphs in a new order.
            prefer_fast: As in `Graph.sample_configs`.
            integer_layouts: Whether `config_x` is int64, for an embedding. The configs must then not be scaled.
            pad: Whether every batch has the same shapes, so that JAX compiles once.

        Raises:
            GraphlakeError: A count is not a positive integer, or an option does not suit the graphs.

        Example:
            for batch in data.batches(graphs_per_batch=4, configs_per_graph=32, pad=True):
                loss = step(batch["x"], batch["config_x"], batch["target"], batch["mask"])
        """
        require_whole("graphs_per_batch", graphs_per_batch, 1)
        require_whole("configs_per_graph", configs_per_graph, 1)
        require_whole("seed", seed, 0)
        if not self.recipe.has_features:
            raise GraphlakeError(f"{self._name} is not HLO, so it has no node features to make batches of.")
        size = BatchSize.for_any_of(self.places, int(graphs_per_batch)) if pad else None
        joiner = Joiner(self.recipe, configs_per_graph, prefer_fast, integer_layouts, size)
        return Batches(self.places, joiner, Tickets(len(self), graphs_per_batch, seed, shuffle))

    @cached_property
    def version(self) -> str:
        """A digest of the graphs, their order and the options. It does not depend on where or when they were read."""
        graphs = [(place.full_id, place.fingerprint, place.shard.derivation) for place in self.places]
        return digest_of(self.recipe.digest, graphs)

    def fit_normalizer(self, method: Method = "standard", *, nodes: bool = True, configs: bool = True) -> Normalizer:
        """Fit on exactly these graphs in this view, before the dataset's own `normalize`, `drop_constant` and `dedup`.

        Args:
            method: "standard", "minmax" or "log".
            nodes: Whether to scale the node features.
            configs: Whether to scale the config features.

        Raises:
            GraphlakeError: The method is unknown, or there is nothing to fit on.
        """
        require_choice("method", method, get_args(Method))
        if not (nodes or configs):
            raise GraphlakeError("With nodes=False and configs=False there is nothing to fit.")
        if not self.places:
            raise GraphlakeError(f"This subset of {self._name} has no graphs to fit on.")
        if not self.recipe.has_features:
            raise GraphlakeError(f"{self._name} is not HLO, so it has no features to fit on.")
        if configs and not any(graph.num_configs for graph in self):
            raise GraphlakeError(f"{self._name} has no configs to fit on. Use fit_normalizer(configs=False).")
        raw = self.recipe.unscaled()
        return Normalizer(
            method,
            raw.repair_padding,
            fit_nodes(self.places, raw, method) if nodes else (),
            fit_configs(self.places, raw, method) if configs else (),
        )

    @property
    def _name(self) -> str:
        return f"{self.collection}/{self.split}"

    def _find(self, choice: GraphChoice) -> list[int]:
        if isinstance(choice, str | tuple):
            if choice not in self._positions:
                raise KeyError(f"{self._name} has no graph {choice!r}{self._hint_for(choice)}")
            return self._positions[choice]
        try:
            position = operator.index(choice)
        except TypeError:
            raise TypeError(
                f"Expected a graph's id or position, not {type(choice).__name__}. For several, use data.subset([…])."
            ) from None
        if not -len(self) <= position < len(self):
            raise IndexError(f"{self._name} has graphs 0 to {len(self) - 1}, but not {position}")
        return [position % len(self)]

    def _hint_for(self, missing: str | FullId) -> str:
        if isinstance(missing, tuple):
            return "; the form is data[collection, split, graph_id]"
        similar = difflib.get_close_matches(missing, dict.fromkeys(self.graph_ids))
        return f"; similar: {', '.join(similar)}" if similar else ""


def transient_graphs(collection: str, holds: Collection[str], stored: StoredShard, view: View) -> Iterator[Graph]:
    """Yield a shard's graphs, for one pass that leaves nothing behind."""
    shard = ShardLoader(collection, stored, Recipe.raw(holds, view), ConfigCache(()))
    try:
        yield from map(Graph, places_in(shard))
    finally:
        RECENT.forget(lambda key: key[0] == shard.key)
