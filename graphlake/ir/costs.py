"""What a program computes and moves: the tables of costs, and the form in which a format hands its costs over.

A *step* is one run of the whole program. A format knows the cost of one *run* of each instruction, and how many times
an instruction runs each computation that it calls. The stage `costs` multiplies these out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphlake.ir.tables import GRAPH_ID, INSTRUCTIONS, NODE_ID
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Column, Table, list_of
from graphlake.util.arrays import Ints
from graphlake.util.columns import repeated

FIGURES = ("flops", "matmul_flops", "transcendentals", "bytes_accessed")
COPY = "copy"
"""The one `transfer` that is no collective."""
_LARGEST_COUNT = (1 << 63) - 1

_count = partial(Column, type=pa.int64(), nullable=True)

_OF_ONE_RUN = (
    _count(
        "flops",
        description="The FLOPs of one run of the node, as its framework counts them; null if unknown. A fusion, a "
        "loop or a call has 0, because the instructions inside it are counted.",
    ),
    _count(
        "matmul_flops",
        description="The part of `flops` that is in products, convolutions and attention: two for each multiply-add.",
    ),
    _count(
        "transcendentals",
        description="The number of exponentials, roots and the like in one run. `flops` leaves them out.",
    ),
    _count(
        "bytes_accessed",
        description="The bytes that one run reads and writes; null if unknown. A node inside a fusion has 0, "
        "because the bytes are counted for the fusion.",
    ),
)
_OF_A_TRANSFER = (
    Column(
        "transfer",
        pa.string(),
        "The kind of collective, such as `all-reduce`, or `copy` for a copy outside a fusion. Null for other nodes.",
        nullable=True,
    ),
    _count("transfer_bytes", description="The size of a transfer's result on one device; null if unknown."),
    Column(
        "group_size", pa.int32(), "The number of devices in each group of a collective; null if unknown.", nullable=True
    ),
)

NODE_COSTS = Table(
    "node_costs",
    "What a program's format says of the cost of each node.",
    key=("graph_id", "node_id"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        *_OF_ONE_RUN,
        *_OF_A_TRANSFER,
        Column("computation", pa.int32(), "The number of the computation that holds it.", repetitive=False),
        Column("calls", list_of(pa.int32()), "As `Calls.computations`.", nullable=True, repetitive=False),
        Column("times", pa.list_(pa.field("element", pa.int64())), "As `Calls.times`.", nullable=True),
        Column("are_branches", pa.bool_(), "As `Calls.are_branches`.", nullable=True),
    ),
    internal=True,
)

COSTS = Table(
    "costs",
    "One row for each kept node of a program. Multiply a figure by `runs` to get the node's share of one step.",
    key=("graph_id", "node_id"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        *_OF_ONE_RUN,
        _count(
            "runs",
            description="How often the node runs in one step; null in a loop whose trip count is unknown. It is 0 "
            "inside a reducer, because its caller has the cost. Of a conditional's branches, only the one with the "
            "most FLOPs runs.",
        ),
        _count(
            "assumed_runs",
            description="How often the node runs in one step, if each loop of unknown trip count runs once.",
        ),
        *_OF_A_TRANSFER,
    ),
)

GRAPH_COSTS = Table(
    "graph_costs",
    "One row for each program, with the cost of one step on one device. Instructions of unknown cost are left out. "
    "A figure is null if it depends on an unknown trip count, or if no instruction with arithmetic has a known cost.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        *(
            _count(name, description=f"The sum of `{name}` times `runs` in `costs`.", repetitive=False)
            for name in FIGURES
        ),
        *(
            _count(
                f"{name}_loops_once",
                description=f"`{name}` with each loop's body counted only once, as in XLA's `cost_analysis()`.",
                repetitive=False,
            )
            for name in ("flops", "transcendentals", "bytes_accessed")
        ),
        Column("num_unknown", pa.int32(), "The number of nodes whose cost or number of runs is unknown."),
    ),
)


class Calls(NamedTuple):
    """The computations that an instruction calls."""

    computations: Sequence[int]
    times: Sequence[int | None]
    """How often one run of the instruction runs each. None is unknown, and 0 is for one whose cost the caller has."""
    are_branches: bool = False
    """Whether it runs only one of them."""


class Transfer(NamedTuple):
    """An instruction that moves an array between devices, or copies it on one."""

    operation: str
    bytes: int | None
    group_size: int | None


@dataclass(frozen=True)
class NodeCosts:
    """One program's rows in `node_costs`. The sequences have an entry for each node, and the mappings are by node."""

    flops: Sequence[int | None]
    matmul_flops: Sequence[int | None]
    transcendentals: Sequence[int | None]
    bytes_accessed: Sequence[int | None]
    computation: Ints
    """The nodes of a called computation come before its caller."""
    calls: Mapping[int, Calls]
    transfers: Mapping[int, Transfer] = field(default_factory=dict)

    def columns(self, graph_id: str) -> dict[str, Any]:
        size, calls, transfers = len(self.computation), self.calls.values(), self.transfers.values()

        def spread(nodes: Mapping[int, object], values: list[Any], column: str) -> pa.Array:
            if not nodes:
                return pa.nulls(size, NODE_COSTS.schema.field(column).type)
            rows = np.full(size, -1)
            rows[list(nodes)] = np.arange(len(nodes))
            return pa.array(values, NODE_COSTS.schema.field(column).type).take(pa.array(rows, mask=rows < 0))

        return {
            "graph_id": repeated(graph_id, size),
            "node_id": np.arange(size),
            **{name: storable(getattr(self, name)) for name in FIGURES},
            "transfer": spread(self.transfers, [each.operation for each in transfers], "transfer"),
            "transfer_bytes": spread(self.transfers, storable([each.bytes for each in transfers]), "transfer_bytes"),
            "group_size": spread(self.transfers, [each.group_size for each in transfers], "group_size"),
            "computation": self.computation,
            "calls": spread(self.calls, [each.computations for each in calls], "calls"),
            "times": spread(self.calls, [storable(each.times) for each in calls], "times"),
            "are_branches": spread(self.calls, [each.are_branches for each in calls], "are_branches"),
        }


def implied_cost_tables(collection: str, shard: ShardReader) -> Iterator[Table]:
    """Yield `node_costs` if a shard must have rows in it. Those came with the roles of inputs, in one release."""
    if shard.read(INSTRUCTIONS, ["role"]).drop_null().num_rows:
        yield NODE_COSTS


def flops_to_rank_by(row: Mapping[str, Any]) -> int:
    """Return the FLOPs of a row of `graph_costs`. If those are unknown, count each loop once, or else give 0."""
    return int(row["flops"] or row["flops_loops_once"] or 0)


def storable(counts: Sequence[int | None]) -> list[int | None]:
    """Return the counts, with None for each that is negative or does not fit in 64 bits."""
    return [count if count is None or 0 <= count <= _LARGEST_COUNT else None for count in counts]
