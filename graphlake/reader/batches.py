"""Epochs of batches as NumPy arrays. An *epoch* has each graph of a dataset once, with newly sampled configs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphlake.errors import require_whole
from graphlake.reader.joining import Joiner
from graphlake.reader.places import Place
from graphlake.util.arrays import Array

Ticket = tuple[list[int], int]
"""A batch's positions in the dataset, and the seed of its configs. So no worker of a loader has a state of its own."""


@dataclass
class Tickets:
    """Each iteration over this gives the tickets of the next epoch."""

    num_graphs: int
    graphs_per_batch: int
    seed: int
    shuffle: bool
    epoch: int = 0

    def __len__(self) -> int:
        return -(-self.num_graphs // self.graphs_per_batch)

    def __iter__(self) -> Iterator[Ticket]:
        """The epoch advances only at the first ticket, since PyTorch makes iterators that it never uses."""
        rng = np.random.default_rng((self.seed, self.epoch))
        self.epoch += 1
        positions = (rng.permutation if self.shuffle else np.arange)(self.num_graphs).tolist()
        for start in range(0, self.num_graphs, self.graphs_per_batch):
            yield positions[start : start + self.graphs_per_batch], rng.bit_generator.random_raw()


class Batches:
    """Each iteration over this gives the batches of the next epoch. `Dataset.batches` makes one."""

    def __init__(self, places: tuple[Place, ...], joiner: Joiner, tickets: Tickets) -> None:
        self._places, self._joiner, self.tickets = places, joiner, tickets

    def __repr__(self) -> str:
        return f"<Batches, {len(self):,} in an epoch>"

    def __len__(self) -> int:
        return len(self.tickets)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self.batch_for, self.tickets)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, as after a checkpoint.

        Args:
            epoch: Its number, from 0.

        Raises:
            GraphlakeError: The epoch is negative or no integer.
        """
        require_whole("epoch", epoch, 0)
        self.tickets.epoch = epoch

    def batch_for(self, ticket: Ticket) -> dict[str, Array]:
        positions, seed = ticket
        return self._joiner.join([self._places[each] for each in positions], positions, np.random.default_rng(seed))
