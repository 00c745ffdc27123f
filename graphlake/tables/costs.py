"""The cost of each kept instruction, how often it runs, and the cost of one step of each program."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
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
from graphlake.util.arrays import Ints, Mask, offsets_of
from graphlake.util.columns import numbers
from graphlake.util.text import in_units


def _execute(task: Task) -> None:
    graphs, stated = ShardGraphs(task.inputs), task.inputs.read(NODE_COSTS)
    kept, costs, totals = stored_kept(task.inputs, graphs), [], []
    for number, (graph_id, own_rows) in enumerate(graphs.slices(stated)):
        nodes = np.flatnonzero(kept[graphs.node_offsets[number] : graphs.node_offsets[number + 1]])
        # An earlier release stored no costs, and its rows stay for as long as their source is away.
        rows = stated[own_rows].take(nodes) if own_rows.stop > own_rows.start else None
        columns, total = _costs_of(rows) if rows else _unknown_costs(len(nodes))
        costs.append(COSTS.rows(columns | {"graph_id": pa.repeat(graph_id, len(nodes)), "node_id": nodes}))
        totals.append(total | {"graph_id": graph_id, "num_unknown": int(_is_unknown(costs[-1]).sum())})
    task.output.write(COSTS, pa.concat_tables(costs))
    task.output.write(GRAPH_COSTS, GRAPH_COSTS.from_records(totals))


def _costs_of(rows: pa.Table) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return one graph's columns of `costs` and its figures in `graph_costs`, from its kept rows of `node_costs`."""
    computations, number_of = np.unique(numbers(rows, "computation"), return_inverse=True)
    calling = rows.select(["computation", "calls", "times", "are_branches"]).drop_null()
    callers = [Caller(where, Calls(*calls)) for where, *calls in zip(*calling.to_pydict().values(), strict=True)]
    step = Step(dict(zip(computations.tolist(), _sums(rows, number_of), strict=True)), callers)
    columns = columns_of(rows)
    for name, runs in (("runs", step.runs), ("assumed_runs", step.assumed_runs)):
        columns[name] = pa.array(storable([runs[each] for each in computations.tolist()]), pa.int64()).take(number_of)

    once = step.total_with_loops_once()
    totals = {name: step.total(position) for position, name in enumerate(FIGURES)}
    totals |= {f"{name}_loops_once": count for name, count in zip(FIGURES, once, strict=True)}
    # Where nothing that is known has any, a sum of 0 would only hide what is unknown.
    if rows["flops"].null_count and not any(once[:-1]):
        totals = {name: count for name, count in totals.items() if name.startswith("bytes")}
    if rows["bytes_accessed"].null_count and not once[-1]:
        totals = {name: count for name, count in totals.items() if not name.startswith("bytes")}
    return columns, dict(zip(totals, storable(list(totals.values())), strict=True))


def _sums(rows: pa.Table, group_of: Ints) -> list[Figures]:
    """Add up the known figures of each group of rows. Python's integers cannot overflow."""
    order, starts = np.argsort(group_of, kind="stable"), offsets_of(np.bincount(group_of))[:-1]
    counts = (rows[name].fill_null(0).to_numpy()[order].astype(object) for name in FIGURES)
    return [list(sums) for sums in zip(*(np.add.reduceat(each, starts) for each in counts), strict=True)]


def _unknown_costs(num_nodes: int) -> tuple[dict[str, Any], dict[str, Any]]:
    return {name: pa.nulls(num_nodes) for name in COSTS.schema.names}, {}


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
        histogram_of(GRAPH_COSTS.name, "flops", "flops", "Programs by FLOPs of a step", partial(in_units, unit="FLOP")),
        Plot(COSTS.name, "transfers", "Bytes of collectives and copies in a step of each program", _transferred_bytes),
    ),
)
