"""From the cost of one run of each instruction to the cost of a step: how often each computation runs, and the sums."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from graphlake.ir.costs import FIGURES, Calls

Figures = list[int]
"""A count for each of FIGURES."""

# No count above this can be stored. Without a cap, deeply nested loops would make numbers of any length.
_CAP = 1 << 64


class Caller(NamedTuple):
    """A kept instruction that calls computations."""

    computation: int
    """The one that holds it."""
    calls: Calls


class Step:
    """One step of a program.

    Args:
        own: By computation, the known figures of one run of each of its kept instructions, added up.
        callers: In the order of their nodes, so each comes after all the callers in the computations that it calls.
    """

    def __init__(self, own: Mapping[int, Figures], callers: Sequence[Caller]) -> None:
        self._own, self._callers = own, callers
        called = {computation for caller in callers for computation in caller.calls.computations}
        self._entries = [computation for computation in own if computation not in called]
        self._totals = self._totals_with(_assumed)
        self.runs = self._runs_with(lambda times: times)
        """How often each computation runs, or None where that depends on an unknown trip count."""
        self.assumed_runs = self._runs_with(_assumed)
        """The same, if each loop of unknown trip count ran once."""

    def total(self, figure: int) -> int | None:
        """Return one of the figures for a step, or None if it depends on an unknown trip count."""
        terms = [(self._own[each][figure], runs) for each, runs in self.runs.items() if each in self._own]
        if any(count and runs is None for count, runs in terms):
            return None
        return sum(count * (runs or 0) for count, runs in terms)

    def total_with_loops_once(self) -> Figures:
        """Count as XLA does: each loop's body once, and of a conditional's branches the largest of each figure."""
        totals = self._totals_with(lambda times: min(_assumed(times), 1))
        return _combined(sum, (totals[entry] for entry in self._entries))

    def _runs_with(self, count: Callable[[int | None], int | None]) -> dict[int, int | None]:
        """Count each computation's runs, from the callers down. `count` replaces the times."""
        runs: dict[int, int | None] = dict.fromkeys(self._own, 0)
        runs.update(dict.fromkeys(self._entries, 1))
        for computation, calls in reversed(self._callers):
            for called, times in zip(calls.computations, map(count, self._times_taken(calls)), strict=True):
                before, around = runs.get(called, 0), runs[computation] if times != 0 else 0
                if before is None or around is None or times is None:
                    runs[called] = None
                else:
                    runs[called] = min(before + around * times, _CAP)
        return runs

    def _times_taken(self, calls: Calls) -> Sequence[int | None]:
        """A step takes the dearest branch of a conditional, and no other."""
        if not calls.are_branches:
            return calls.times
        costs = [self._totals[called] for called in calls.computations]
        dearest = costs.index(max(costs))
        return [times if position == dearest else 0 for position, times in enumerate(calls.times)]

    def _totals_with(self, count: Callable[[int | None], int]) -> dict[int, Figures]:
        """Return the figures of one run of each computation with all that it calls. `count` replaces the times."""
        totals = defaultdict(lambda: [0] * len(FIGURES), self._own)
        for computation, calls in self._callers:
            parts = (
                [min(figure * count(times), _CAP) for figure in totals[called]]
                for called, times in zip(calls.computations, calls.times, strict=True)
            )
            inside = _combined(max if calls.are_branches else sum, parts)
            totals[computation] = _combined(sum, [totals[computation], inside])
        return totals


def _assumed(times: int | None) -> int:
    return 1 if times is None else times


def _combined(combine: Callable[[Iterable[int]], int], parts: Iterable[Figures]) -> Figures:
    return [combine(counts) for counts in zip([0] * len(FIGURES), *parts, strict=True)]
