"""Collecting what the instructions of a `Program` say of their cost, one at a time."""

import operator
from collections.abc import Sequence

import numpy as np

from graphlake.ir.costs import Calls, NodeCosts


class CostLedger:
    """The cost of each instruction that has been added so far."""

    def __init__(self) -> None:
        self._figures: list[tuple[int | None, ...]] = []
        self._computations: list[int] = []
        self._calls: dict[int, Calls] = {}

    def add(
        self, name: str, arithmetic: Sequence[int | None], accessed: int | None, computation: int, calls: Calls
    ) -> None:
        """Add the next instruction.

        Args:
            name: The instruction's name, for errors.
            arithmetic: Its FLOPs, those of them in products, and its transcendentals.
            accessed: The bytes that it reads and writes.
            computation: The number of the computation that holds it.
            calls: What it calls.

        Raises:
            TypeError: A count is no integer.
            ValueError: A count is negative, or the FLOPs in products are not a part of all FLOPs.
        """
        flops, matmul_flops, transcendentals = (_count(name, each) for each in arithmetic)
        times = [_count(name, each) for each in calls.times]
        if (matmul_flops or 0) > (flops or 0) or (transcendentals and flops is None):
            raise ValueError(f"{name!r} needs `flops` too, and they must include its `matmul_flops`")
        if flops is None:
            matmul_flops = transcendentals = None
        if calls.computations:
            self._calls[len(self._figures)] = calls._replace(times=times)
        self._figures.append((flops, matmul_flops, transcendentals, _count(name, accessed)))
        self._computations.append(computation)

    def node_costs(self) -> NodeCosts:
        flops, matmul_flops, transcendentals, accessed = zip(*self._figures, strict=True)
        return NodeCosts(flops, matmul_flops, transcendentals, accessed, np.array(self._computations), self._calls)


def _count(name: str, given: int | None) -> int | None:
    try:
        count = None if given is None else operator.index(given)
    except TypeError:
        raise TypeError(
            f"the FLOPs, the bytes and the trip count of {name!r} must be integers, not {given!r}"
        ) from None
    if count is not None and count < 0:
        raise ValueError(f"{name!r} cannot have a count of {count}; give None for one that is unknown")
    return count
