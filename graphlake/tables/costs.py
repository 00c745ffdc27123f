"""The cost of each kept instruction, how often it runs, and the cost of one step of each program."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check
from graphlake.engine.plots import Plot, histogram_of, largest
from graphlake.engine.stage import Stage, Task
from graphlake.ir.costs import COSTS, FIGURES, GRAPH_COSTS, NODE_COSTS, Calls, storable
from graphlake.ir.pruned_tables import REMOVED_NODES, stored_kept
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.steps import Caller, Figures, Step
from graphlake.ir.tables import GRAPHS
from graphlake.lake.parquet import ShardReader, columns_of
from graphlake.util.arrays import Ints, Mask, offsets_of, positions_within, run_starts
from graphlake.util.columns import labels
from graphlake.util.text import in_units

_Counts = list[int | None]


def _execute(task: Task) -> None:
    graphs, stated = ShardGraphs(task.inputs), task.inputs.read(NODE_COSTS)
    kept = stored_kept(task.inputs, graphs)
    # An earlier release stored no costs, and its rows stay for as long as their source is away.
    row_of_node = np.full(len(kept), -1)
    row_of_node[graphs.node_of(stated)] = np.arange(stated.num_rows)
    rows = stated.take(pa.array(row_of_node[kept], mask=row_of_node[kept] < 0))
    offsets = offsets_of(kept)[graphs.node_offsets]
    graph_of_row = np.repeat(np.arange(len(graphs.ids)), np.diff(offsets))

    runs, assumed_runs, totals = _steps_of(rows, offsets)
    keys = {"graph_id": labels(graphs.ids, graph_of_row), "node_id": positions_within(graphs.num_nodes)[kept]}
    costs = COSTS.rows(columns_of(rows) | keys | {"runs": runs, "assumed_runs": assumed_runs})
    num_unknown = np.bincount(graph_of_row[_is_unknown(costs)], minlength=len(graphs.ids)).tolist()
    records = (
        total | {"graph_id": graph_id, "num_unknown": count}
        for total, graph_id, count in zip(totals, graphs.ids, num_unknown, strict=True)
    )
    task.output.write(COSTS, costs)
    task.output.write(GRAPH_COSTS, GRAPH_COSTS.from_records(records))


def _steps_of(rows: pa.Table, offsets: Ints) -> tuple[_Counts, _Counts, list[dict[str, Any]]]:
    """Return `runs` and `assumed_runs` of each kept row of `node_costs`, and each graph's figures in `graph_costs`.

    Args:
        rows: The rows of all graphs. They are null for a graph without stated costs.
        offsets: Where each graph's rows start, and then where the last one's end.
    """
    computation = rows["computation"].fill_null(-1).to_numpy()
    figures = np.column_stack([rows[name].fill_null(0).to_numpy() for name in FIGURES])
    lacks_flops, lacks_bytes = (rows[name].is_null().to_numpy() for name in ("flops", "bytes_accessed"))
    calling = np.flatnonzero(rows["calls"].is_valid().to_numpy())
    calls = rows.select(["computation", "calls", "times", "are_branches"]).take(calling).to_pydict().values()
    callers = [Caller(where, Calls(*each)) for where, *each in zip(*calls, strict=True)]
    caller_offsets = np.searchsorted(calling, offsets).tolist()
    runs, assumed_runs, totals = _Counts(), _Counts(), list[dict[str, Any]]()
    for (start, end), (first_caller, last_caller) in zip(pairwise(offsets), pairwise(caller_offsets), strict=True):
        own = computation[start:end]
        if not len(own) or own[0] < 0:
            runs += [None] * len(own)
            assumed_runs += [None] * len(own)
            totals.append({})
            continue
        step = Step(_sums(figures[start:end], own), callers[first_caller:last_caller])
        runs += storable(list(map(step.runs.get, own.tolist())))
        assumed_runs += storable(list(map(step.assumed_runs.get, own.tolist())))
        totals.append(_totals_of(step, bool(lacks_flops[start:end].any()), bool(lacks_bytes[start:end].any())))
    return runs, assumed_runs, totals


def _totals_of(step: Step, lacks_flops: bool, lacks_bytes: bool) -> dict[str, Any]:
    """Return a graph's figures in `graph_costs`, given whether any of its instructions lacks FLOPs or bytes."""
    once = step.total_with_loops_once()
    totals = {name: step.total(position) for position, name in enumerate(FIGURES)}
    totals |= {f"{name}_loops_once": count for name, count in zip(FIGURES, once, strict=True)}
    # Where nothing that is known has any, a sum of 0 would only hide what is unknown.
    if lacks_flops and not any(once[:-1]):
        totals = {name: count for name, count in totals.items() if name.startswith("bytes")}
    if lacks_bytes and not once[-1]:
        totals = {name: count for name, count in totals.items() if not name.startswith("bytes")}
    return dict(zip(totals, storable(list(totals.values())), strict=True))


def _sums(figures: Ints, computation: Ints) -> dict[int, Figures]:
    """Add up the known figures of each computation's rows. Python's integers cannot overflow."""
    order = np.argsort(computation, kind="stable")
    starts = run_starts(computation[order])
    sums = np.add.reduceat(figures[order].astype(object), starts)
    return dict(zip(computation[order[starts]].tolist(), sums.tolist(), strict=True))


def _is_unknown(costs: pa.Table) -> Mask:
    """Mark the rows of `costs` that lack a figure or their runs."""
    unknown: Mask = np.any([costs[name].is_null().to_numpy() for name in (*FIGURES, "runs")], axis=0)
    return unknown


def _uncovered_nodes(shard: ShardReader) -> Iterator[str]:
    graphs = ShardGraphs(shard)
    listed = np.bincount(graphs.node_of(shard.read(COSTS, COSTS.key)), minlength=graphs.num_nodes.sum())
    is_wrong = listed != stored_kept(shard, graphs)
    for graph in np.unique(np.searchsorted(graphs.node_offsets, np.flatnonzero(is_wrong), side="right") - 1):
        yield f"{graphs.ids[graph]}: its rows in costs are not those of its kept nodes"


def _wrong_totals(shard: ShardReader) -> Iterator[str]:
    graphs, costs, totals = ShardGraphs(shard), shard.read(COSTS), shard.read(GRAPH_COSTS)
    graph, runs = graphs.graph_of(costs), costs["runs"].fill_null(0).to_numpy().astype(float)
    for name in FIGURES:
        sums = np.bincount(graph, costs[name].fill_null(0).to_numpy() * runs, len(graphs.ids))
        for graph_id, total, found in zip(graphs.ids, totals[name].to_pylist(), sums, strict=True):
            if total is not None and abs(total - found) > 1e-9 * total:
                yield f"{graph_id}: {name} is {total:,}, but its instructions add up to {found:,.0f}"


def _transferred_bytes(rows: ShardReader) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for batch in rows.batches(COSTS, ["transfer", "transfer_bytes", "runs"]):
        for transfer, size, runs in zip(*batch.drop_null().to_pydict().values(), strict=True):
            sizes[transfer] += size * runs
    return largest(sizes)


STEP_COSTS = Stage(
    name="costs",
    description="The FLOPs and bytes of each instruction, how often it runs, and the cost of one step of each program.",
    group="analysis",
    reads=(GRAPHS, NODE_COSTS, REMOVED_NODES),
    writes=(COSTS, GRAPH_COSTS),
    execute=_execute,
    checks=(
        Check(COSTS, "cover_kept_nodes", "Each kept node has one row, and no other node has any.", _uncovered_nodes),
        Check(GRAPH_COSTS, "totals_agree", "Each figure of a step is the sum over its instructions.", _wrong_totals),
    ),
    plots=(
        histogram_of(GRAPH_COSTS, "flops", "flops", "Programs by FLOPs of a step", partial(in_units, unit="FLOP")),
        Plot(COSTS.name, "transfers", "Bytes of collectives and copies in a step of each program", _transferred_bytes),
    ),
)
