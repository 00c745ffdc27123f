"""Batches of several graphs for PyTorch Geometric. Needs the `torch` extra."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from graphlake.errors import GraphlakeError, require_extra
from graphlake.reader.dataset import Dataset
from graphlake.reader.joining import Joiner
from graphlake.reader.places import Place
from graphlake.training.defaults import TORCH_MODULES

require_extra("torch", *TORCH_MODULES)

import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402
from torch_geometric.data import Data  # noqa: E402

__all__ = ["loader"]

_Ticket = tuple[list[int], int]
"""A batch's positions in the dataset, and the seed of its configs. So no worker has a state of its own."""


def loader(
    data: Dataset,
    graphs_per_batch: int = 4,
    configs_per_graph: int = 32,
    *,
    seed: int = 0,
    shuffle: bool = True,
    prefer_fast: bool = False,
    integer_layouts: bool = False,
    **options: Any,
) -> "EpochLoader":
    """Make a PyTorch `DataLoader` whose every iteration is the next epoch: each graph once, with newly sampled configs.

    A batch has the attributes of `to_pyg` for all its graphs, and:
    mask: (graphs, configs), False where a graph has too few configs. There, `y` is 0 and `config_ids` is −1.
    batch, ptr, num_graphs: as in PyTorch Geometric.
    position: (graphs,), where each graph is in `data`.

    Args:
        data: The graphs.
        graphs_per_batch: How many graphs a batch joins. The last may have fewer.
        configs_per_graph: How many configs are sampled of each.
        seed: Batches depend on this and the epoch, but not on the workers.
        shuffle: Whether each epoch has the graphs in a new order.
        prefer_fast: As in `Graph.sample_configs`.
        integer_layouts: Whether `config_x` is int64, for an embedding. The configs must then not be scaled.
        **options: Arguments for `DataLoader`, such as `num_workers`.

    Raises:
        GraphlakeError: A count is not a positive integer, or an option would make the batches in another way.
    """
    _require_whole("graphs_per_batch", graphs_per_batch, 1)
    _require_whole("configs_per_graph", configs_per_graph, 1)
    _require_whole("seed", seed, 0)
    if taken := sorted(options.keys() & {"batch_size", "batch_sampler", "sampler", "collate_fn", "drop_last"}):
        raise GraphlakeError(
            f"The loader makes its own batches, of graphs_per_batch graphs, so it takes no {taken[0]}."
        )
    batches = _Batches(data.places, Joiner(data.recipe, configs_per_graph, prefer_fast, integer_layouts))
    # With a generator of its own, it leaves torch's global one alone.
    options = {"generator": torch.Generator().manual_seed(int(seed))} | options
    tickets = _Tickets(len(data), graphs_per_batch, seed, shuffle)
    return EpochLoader(batches, batch_size=None, sampler=tickets, collate_fn=_as_it_is, **options)


@dataclass
class _Tickets:
    num_graphs: int
    graphs_per_batch: int
    seed: int
    shuffle: bool
    epoch: int = 0

    def __len__(self) -> int:
        return -(-self.num_graphs // self.graphs_per_batch)

    def __iter__(self) -> Iterator[_Ticket]:
        """The epoch advances only at the first ticket: `DataLoader` makes iterators that it never uses."""
        rng = np.random.default_rng((self.seed, self.epoch))
        self.epoch += 1
        positions = (rng.permutation if self.shuffle else np.arange)(self.num_graphs).tolist()
        for start in range(0, self.num_graphs, self.graphs_per_batch):
            yield positions[start : start + self.graphs_per_batch], rng.bit_generator.random_raw()


@dataclass(frozen=True)
class _Batches(torch.utils.data.Dataset[Data]):
    places: tuple[Place, ...]
    joiner: Joiner

    def __getitem__(self, ticket: _Ticket) -> Data:
        positions, seed = ticket
        arrays = self.joiner.join([self.places[position] for position in positions], np.random.default_rng(seed))
        batch = Data(num_graphs=len(positions))  # A `Batch` takes longer to make than all the arrays of small graphs.
        for name, array in (arrays | {"position": np.array(positions)}).items():
            batch[name] = torch.from_numpy(array)
        return batch


class EpochLoader(DataLoader[Data]):
    """The `DataLoader` that `loader` returns. It counts its epochs."""

    sampler: _Tickets

    def __iter__(self) -> Iterator[Data]:  # type: ignore[override]
        if self.num_workers or self.pin_memory:
            return super().__iter__()
        # With nothing else to do, `DataLoader` would still add a fifth to the cost of a small batch.
        return map(self.dataset.__getitem__, self.sampler)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, as after a checkpoint.

        Args:
            epoch: Its number, from 0.

        Raises:
            GraphlakeError: The epoch is negative or no integer.
        """
        _require_whole("epoch", epoch, 0)
        self.sampler.epoch = epoch


def _as_it_is(batch: Data) -> Data:
    return batch


def _require_whole(name: str, value: object, lowest: int) -> None:
    if not isinstance(value, Integral) or int(value) < lowest:
        raise GraphlakeError(f"{name} must be a whole number from {lowest}, not {value!r}.")
