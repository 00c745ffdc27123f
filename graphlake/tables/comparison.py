"""What has changed between two programs: their peaks, their costs and their arguments."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from graphlake.ir.assumed_sizes import ASSUMED_SIZES, AssumedSize, assumed_sizes_in, sentences_on
from graphlake.ir.shapes import shape_text
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.short_paths import ShortPaths
from graphlake.ir.tables import INSTRUCTIONS, TENSORS
from graphlake.lake.parquet import ShardReader
from graphlake.tables.blame import Grouping, short_paths_in
from graphlake.tables.peak import PEAK_QUESTION, Peak, peak_in
from graphlake.tables.step_cost import COST_QUESTION, StepCost, step_cost_in
from graphlake.util.columns import numbers, texts

DIFF_QUESTION = COST_QUESTION._replace(tables=[*COST_QUESTION.tables, *PEAK_QUESTION.tables, TENSORS])


@dataclass(frozen=True)
class Change:
    """A figure of the old program and of the new one. None is unknown."""

    old: int | None
    new: int | None

    @property
    def difference(self) -> int:
        return (self.new or 0) - (self.old or 0)

    @property
    def growth(self) -> Fraction | float | None:
        """The difference as a share of the old figure. From 0, any growth is infinite."""
        if self.old is None or self.new is None:
            return None
        return Fraction(self.difference, self.old) if self.old else math.inf if self.new else 0


@dataclass(frozen=True)
class ChangedShare:
    """The figures of one source line or module."""

    label: str
    peak_bytes: Change
    flops: Change
    collective_bytes: Change


@dataclass(frozen=True)
class ChangedArgument:
    """An argument with another shape or type. Its shape is None in a program that lacks it."""

    name: str
    old: str | None
    new: str | None


class Side(NamedTuple):
    """What is compared of one program."""

    peak: Peak
    cost: StepCost
    arguments: Mapping[str, str]
    """The shape of each, by its name."""
    short: ShortPaths
    assumed_sizes: list[AssumedSize]

    @classmethod
    def read(cls, reader: ShardReader, graph_id: str, by: Grouping) -> "Side":
        peak, cost = peak_in(reader, graph_id, by), step_cost_in(reader, graph_id, by)
        sizes = assumed_sizes_in(rows_of(reader, ASSUMED_SIZES, graph_id))
        return cls(peak, cost, _arguments_in(reader, graph_id), short_paths_in(reader, graph_id), sizes)

    def shares(self) -> tuple[Counter[str], Counter[str], Counter[str]]:
        """Return the bytes at the peak, the FLOPs and the bytes of collectives, each by label.

        Paths are shortened, so that two checkouts of one project have the same labels.
        """
        short, held, flops, sent = self.short, Counter[str](), Counter[str](), Counter[str]()
        for share in self.peak.totals:
            held[short(share.label)] += share.bytes
        for total in self.cost.totals:
            flops[short(total.label)] += total.flops
            sent[short(total.label)] += total.collective_bytes
        return held, flops, sent


@dataclass(frozen=True)
class Comparison:
    """Two programs, side by side."""

    old: Side
    new: Side

    @property
    def peak_bytes(self) -> Change:
        return Change(self.old.peak.peak_bytes, self.new.peak.peak_bytes)

    @property
    def flops(self) -> Change:
        """As in `graph_costs`, where they are null if a trip count is unknown."""
        return Change(self.old.cost.summary["flops"], self.new.cost.summary["flops"])

    @property
    def comparable_flops(self) -> Change:
        """The FLOPs, or if both programs have loops of unknown trip count, the FLOPs with each of those run once."""
        if self.flops != Change(None, None):
            return self.flops
        return Change(*(side.cost.whole.flops if side.cost.has_flops else None for side in (self.old, self.new)))

    @property
    def collectives(self) -> dict[str, Change]:
        """The bytes of each kind of collective in one step."""
        old, new = (Counter({t.operation: t.bytes for t in side.cost.collectives}) for side in (self.old, self.new))
        return {operation: Change(old[operation], new[operation]) for operation in {**old, **new}}

    @property
    def totals(self) -> list[ChangedShare]:
        """Every label's figures. Those whose peak changed most come first, and then those whose FLOPs did."""
        measures = list(zip(self.old.shares(), self.new.shares(), strict=True))
        labels = sorted({label for sides in measures for side in sides for label in side})
        totals = [ChangedShare(label, *(Change(old[label], new[label]) for old, new in measures)) for label in labels]
        return sorted(totals, key=lambda total: (-abs(total.peak_bytes.difference), -abs(total.flops.difference)))

    @property
    def arguments(self) -> list[ChangedArgument]:
        old, new = self.old.arguments, self.new.arguments
        changed = (name for name in {**old, **new} if old.get(name) != new.get(name))
        return [ChangedArgument(name, old.get(name), new.get(name)) for name in changed]

    @property
    def sizes_left_out(self) -> list[AssumedSize]:
        """The sizes that were set for the old program, while the new one was read with another value by default."""
        defaults = {each.name: each.size for each in self.new.assumed_sizes if each.origin == "default"}
        return [each for each in self.old.assumed_sizes if defaults.get(each.name, each.size) != each.size]

    @property
    def notes(self) -> list[str]:
        """The sentences that say where the comparison is not whole."""
        sides = {"old": self.old, "new": self.new}
        shared = [each for each in self.old.assumed_sizes if each in self.new.assumed_sizes]
        notes = list(sentences_on(shared))
        for which, side in sides.items():
            own = sentences_on(each for each in side.assumed_sizes if each not in shared)
            notes += [f"Of the {which} program: {note}" for note in (*own, *side.cost.notes)]
        if self.old.peak.kind != self.new.peak.kind:
            which = "old" if self.old.peak.kind == "estimate" else "new"
            notes.append(f"The {which} peak is an estimate and the other is scheduled, so they do not compare well.")
        for which, side in sides.items():
            if side.peak.num_unsized_buffers:
                notes.append(f"The {which} peak leaves out buffers of unknown size: {side.peak.num_unsized_buffers:,}.")
        return notes


def _arguments_in(reader: ShardReader, graph_id: str) -> dict[str, str]:
    """Read each argument's type and sizes. Its layout is the compiler's choice, and is left out."""
    inputs = rows_of(reader, INSTRUCTIONS, graph_id, ["node_id", "argument"]).drop_null()
    names = dict(zip(inputs["node_id"].to_pylist(), texts(inputs, "argument"), strict=True))
    tensors = rows_of(reader, TENSORS, graph_id, ["node_id", "dtype", "dims"])
    shapes = defaultdict(list)
    for row in tensors.filter(np.isin(numbers(tensors, "node_id"), list(names))).to_pylist():
        shapes[names[row["node_id"]]].append(shape_text(row["dtype"], row["dims"]))
    return {name: each[0] if len(each) == 1 else f"({', '.join(each)})" for name, each in shapes.items()}
