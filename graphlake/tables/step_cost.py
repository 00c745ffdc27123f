"""What one step of one program costs, read back from the tables and added up by source line or by module."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from graphlake.ir.costs import COPY, COSTS, FIGURES, GRAPH_COSTS
from graphlake.ir.explanation import NodeLabel
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.tables import GRAPHS, INSTRUCTIONS, PROGRAMS
from graphlake.lake.parquet import ShardReader
from graphlake.reader.found import Question
from graphlake.reader.programs import labels_of
from graphlake.tables.blame import NO_MODULE, Grouping
from graphlake.util.text import counted, listed

COST_QUESTION = Question("program", [GRAPHS], [INSTRUCTIONS, COSTS, GRAPH_COSTS], holds=PROGRAMS)

_Row = dict[str, Any]
_MOST_NAMES = 3


@dataclass(frozen=True)
class CostShare:
    """The known cost of some instructions in one step. A loop of unknown trip count is counted once."""

    label: str
    flops: int = 0
    matmul_flops: int = 0
    transcendentals: int = 0
    bytes_accessed: int = 0
    collective_bytes: int = 0
    num_unknown: int = 0
    """How many of the instructions have an unknown cost, and are left out."""


@dataclass(frozen=True)
class Transfers:
    """The collectives of one kind, or the copies. A loop of unknown trip count is counted once."""

    operation: str
    count: int
    runs: int
    bytes: int
    """Of their results on one device, in one step."""
    is_exact: bool

    def as_json(self) -> dict[str, Any]:
        runs, size = (self.runs, self.bytes) if self.is_exact else (None, None)
        return {"operation": self.operation, "count": self.count, "runs": runs, "bytes": size}


@dataclass(frozen=True)
class StepCost:
    """A program's row of `graph_costs`, and where that cost lies."""

    summary: dict[str, Any]
    whole: CostShare
    """The sum of the totals."""
    totals: list[CostShare]
    """These and the transfers are sorted, dearest first."""
    collectives: list[Transfers]
    copies: Transfers
    of_unknown_cost: list[NodeLabel]
    num_with_unknown_runs: int
    is_stored: bool
    """False if an earlier release read the program, and its source has been away since."""

    @property
    def intensity(self) -> float | None:
        """The arithmetic intensity: the FLOPs for each byte that is read or written."""
        return self.whole.flops / self.whole.bytes_accessed if self.has_flops and self.whole.bytes_accessed else None

    @property
    def has_flops(self) -> bool:
        """Whether the program says anything of its arithmetic."""
        return self.summary["flops_loops_once"] is not None

    @property
    def notes(self) -> list[str]:
        """The sentences that say what the figures leave out."""
        if not self.is_stored:
            return ["An earlier release read it, and stored no costs. A run that can read its file adds them."]
        notes = []
        if self.of_unknown_cost:
            kinds = sorted({_kind_of(label) for label in self.of_unknown_cost})
            count = counted(len(self.of_unknown_cost), "instruction")
            notes.append(f"The figures leave out {count} of unknown cost: {listed(kinds, _MOST_NAMES)}.")
        if self.num_with_unknown_runs:
            notes.append(
                f"The cost of a step is unknown, because {self.num_with_unknown_runs:,} of its instructions are in "
                "loops without a known trip count. The figures count each such loop once."
            )
        return notes


def step_cost_in(reader: ShardReader, graph_id: str, by: Grouping = "line") -> StepCost:
    """Read the cost of one of a shard's programs."""
    [summary], labels = rows_of(reader, GRAPH_COSTS, graph_id).to_pylist(), labels_of(reader, graph_id)
    rows = rows_of(reader, COSTS, graph_id).to_pylist()
    by_label, by_transfer = defaultdict[str, list[_Row]](list), defaultdict[str, list[_Row]](list)
    for row in rows:
        label = labels[row["node_id"]]
        by_label[(label.module or NO_MODULE) if by == "module" else label.source or label.operation].append(row)
        if row["transfer"]:
            by_transfer[row["transfer"]].append(row)
    totals = [share for share in map(_share, by_label, by_label.values()) if share != CostShare(share.label)]
    copies = _transfers(COPY, by_transfer.pop(COPY, []))
    return StepCost(
        summary,
        whole=_share("", rows),
        totals=sorted(totals, key=lambda share: (-share.flops, -share.bytes_accessed, share.label)),
        collectives=sorted(map(_transfers, by_transfer, by_transfer.values()), key=lambda each: -each.bytes),
        copies=copies,
        of_unknown_cost=[labels[row["node_id"]] for row in rows if _lacks(row, *FIGURES)],
        num_with_unknown_runs=sum(row["runs"] is None for row in rows),
        is_stored=any(row["runs"] is not None for row in rows),
    )


def _share(label: str, rows: list[_Row]) -> CostShare:
    collectives = [row for row in rows if row["transfer"] not in (None, COPY)]
    return CostShare(
        label,
        **{figure: _in_a_step(rows, figure) for figure in FIGURES},
        collective_bytes=_in_a_step(collectives, "transfer_bytes"),
        num_unknown=sum(_lacks(row, *FIGURES) for row in rows),
    )


def _transfers(operation: str, rows: list[_Row]) -> Transfers:
    runs = sum(row["assumed_runs"] or 0 for row in rows)
    is_exact = not any(_lacks(row, "runs", "transfer_bytes") for row in rows)
    return Transfers(operation, len(rows), runs, _in_a_step(rows, "transfer_bytes"), is_exact)


def _in_a_step(rows: list[_Row], column: str) -> int:
    return sum((row[column] or 0) * (row["assumed_runs"] or 0) for row in rows)


def _lacks(row: _Row, *columns: str) -> bool:
    return None in map(row.__getitem__, columns)


def _kind_of(label: NodeLabel) -> str:
    """`custom-call` says nothing, so the framework's name for the op is added."""
    op = (label.op_name or "").rpartition("/")[2].partition("[")[0]
    return (
        f"{label.operation} ({op})"
        if label.operation == "custom-call" and op not in ("", label.operation)
        else label.operation
    )
