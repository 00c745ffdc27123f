"""Batches of several graphs for PyTorch Geometric. Needs the `torch` extra."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from graphlake.errors import GraphlakeError, require_extra
from graphlake.reader.batches import Batches, Ticket
from graphlake.reader.dataset import Dataset
from graphlake.training.defaults import TORCH_MODULES

require_extra("torch", *TORCH_MODULES)

import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402
from torch_geometric.data import Data  # noqa: E402

__all__ = ["loader"]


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

    A batch is a PyTorch Geometric `Data` with the arrays of `Dataset.batches` as tensors, and `num_graphs`.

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
    batches = data.batches(
        graphs_per_batch,
        configs_per_graph,
        seed=seed,
        shuffle=shuffle,
        prefer_fast=prefer_fast,
        integer_layouts=integer_layouts,
    )
    if taken := sorted(options.keys() & {"batch_size", "batch_sampler", "sampler", "collate_fn", "drop_last"}):
        raise GraphlakeError(
            f"The loader makes its own batches, of graphs_per_batch graphs, so it takes no {taken[0]}."
        )
    # With a generator of its own, it leaves torch's global one alone.
    options = {"generator": torch.Generator().manual_seed(int(seed))} | options
    return EpochLoader(_Tensors(batches), batch_size=None, sampler=batches.tickets, collate_fn=_as_it_is, **options)


@dataclass(frozen=True)
class _Tensors(torch.utils.data.Dataset[Data]):
    """This dataset gives the batch of a ticket, as tensors."""

    batches: Batches

    def __getitem__(self, ticket: Ticket) -> Data:
        arrays = self.batches.batch_for(ticket)
        # A `Batch` takes longer to make than all the arrays of small graphs.
        batch = Data(num_graphs=len(arrays["position"]))
        for name, array in arrays.items():
            batch[name] = torch.from_numpy(array)
        return batch


class EpochLoader(DataLoader[Data]):
    """The `DataLoader` that `loader` returns. It counts its epochs."""

    dataset: _Tensors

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
        self.dataset.batches.set_epoch(epoch)


def _as_it_is(batch: Data) -> Data:
    return batch
