"""How the layout of each slot bears on a graph's runtime."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import expm1
from typing import NamedTuple

import numpy as np

from graphlake.hlo.names import LAYOUT_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS
from graphlake.ir.shard_graphs import rows_of
from graphlake.lake.parquet import ShardReader
from graphlake.util.arrays import Floats, Ints, Mask
from graphlake.util.columns import matrix, numbers, rows_of_graphs

_OPERANDS = ("output", "input", "kernel")
_CHANCE, _LEAST_EXPLAINED = 0.05, 0.01


class MeasuredChoice(NamedTuple):
    layout: str
    num_configs: int
    change: float
    """Their geometric mean runtime ÷ the graph's, less 1."""


@dataclass(frozen=True)
class SlotEffects:
    """The first four have an entry for each slot and choice."""

    slot: Ints
    layouts: Ints
    num_measured: Ints
    effect: Floats
    """The mean log runtime of the measured configs that take it, less that of all. 0 if there are none."""
    node_ids: Ints
    """Of each slot."""
    explained: Floats
    """For each slot, the share of the variance in log runtime that lies between its choices, less what chance
    gives to so many choices: the adjusted R². It may be negative."""

    @property
    def that_matter(self) -> list[list[int]]:
        """The slots that explain more than chance would, best first. Those that always change together share a list."""
        ranked = [slot for slot in np.argsort(-self.explained, kind="stable").tolist() if self._matters[slot]]
        return [list(tied) for _, tied in groupby(ranked, self.explained.item)]

    @cached_property
    def _matters(self) -> Mask:
        """Test all slots at once, so that with random runtimes only about one graph in twenty has one that passes.

        By chance, the statistic of the likelihood ratio is about a χ² variable less its mean. The limit is the bound of
        Laurent and Massart on that variable's tail.
        """
        freedom = (np.bincount(self.slot, self.num_measured > 0) - 1).clip(0)
        num_configs = np.bincount(self.slot, self.num_measured)
        surprise = np.log(max(1, int(np.count_nonzero(freedom))) / _CHANCE)
        statistic = -np.log((1 - self.explained).clip(1e-12)) * (num_configs - 1 - freedom)
        is_real = statistic > 2 * np.sqrt(freedom * surprise) + 2 * surprise
        matters: Mask = is_real & (self.explained >= _LEAST_EXPLAINED)
        return matters

    def choices_of(self, slot: int) -> list[MeasuredChoice]:
        """Fastest first."""
        entries = np.flatnonzero((self.slot == slot) & (self.num_measured > 0))
        return [
            MeasuredChoice(_layout_text(self.layouts[entry]), self.num_measured.item(entry), expm1(self.effect[entry]))
            for entry in entries[np.argsort(self.effect[entries], kind="stable")]
        ]


def slot_effects(reader: ShardReader, graph_id: str) -> SlotEffects:
    """Holds one row group of configs at a time."""
    choices = rows_of(reader, LAYOUT_CHOICES, graph_id)
    slot, first = numbers(choices, "slot"), np.flatnonzero(numbers(choices, "choice") == 0)
    runtimes = rows_of(reader, LAYOUT_CONFIGS, graph_id, ["runtime_ns"]).drop_null()
    logs = np.log(numbers(runtimes, "runtime_ns"))
    counts, sums, explained = np.zeros(len(slot), np.int64), np.zeros(len(slot)), np.zeros(len(first))
    if len(first) and len(logs) and np.ptp(logs):
        mean = logs.mean()
        for batch in reader.batches(LAYOUT_CONFIGS, ["graph_id", "runtime_ns", "choices"]):
            measured = rows_of_graphs(batch, graph_id.__eq__).drop_null()
            taken = measured["choices"].combine_chunks().flatten().to_numpy()
            entries = (taken.reshape(-1, len(first)) + first).ravel()
            counts += np.bincount(entries, minlength=len(slot))
            sums += np.bincount(
                entries, np.repeat(np.log(numbers(measured, "runtime_ns")) - mean, len(first)), len(slot)
            )
        unexplained = 1 - np.bincount(slot, sums**2 / counts.clip(1)) / (len(logs) * logs.var())
        freedom = (len(logs) - np.bincount(slot, counts > 0)).clip(1)
        explained = (1 - unexplained * (len(logs) - 1) / freedom).round(10)  # Slots that change together must tie.
    layouts, node_ids = matrix(choices, LAYOUT_FEATURES), numbers(choices, "node_id")[first]
    return SlotEffects(slot, layouts, counts, sums / counts.clip(1), node_ids, explained)


def _layout_text(features: Ints) -> str:
    axes = (",".join(str(axis) for axis in each if axis >= 0) for each in features.reshape(len(_OPERANDS), -1))
    named = [f"{operand} {{{text}}}" for operand, text in zip(_OPERANDS, axes, strict=True) if text]
    return " ".join(named) or "none given"
