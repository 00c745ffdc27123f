"""A table from one function of a graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import pyarrow as pa

from graphlake.engine.format import Format
from graphlake.engine.stage import Planning, Shard, Stage, Task, per_pool, shard_of
from graphlake.errors import require_choice
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, TILE_CONFIGS
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.tables import EDGES, GRAPH_ID, GRAPHS
from graphlake.lake.parquet_file import ROW_GROUP_ROWS
from graphlake.lake.schema import Column
from graphlake.reader.dataset import transient_graphs
from graphlake.reader.graph import Graph
from graphlake.reader.views import NamedView
from graphlake.tables.user_table import UserCheck, UserTable, converted_rows, frame_of, returned_columns, stage_fields

_VIEWS = ("pruned", "full")
_FEATURE_TABLES = (NODES, LAYOUT_CHOICES, TILE_CONFIGS, LAYOUT_CONFIGS)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GraphTable(UserTable):
    """A table whose function is called for each graph."""

    view: NamedView = "pruned"
    split_wide: frozenset[str] = frozenset()
    """Those of the tables that it is given whose files each cover a whole split, and not one shard's graphs."""

    def resolved(self, stages: Sequence[Stage]) -> Self:
        by_shard = (per_pool, _plan)
        split_wide = {
            table.name
            for stage in stages
            for table in stage.writes
            if not isinstance(stage, Format) and stage.plan not in by_shard
        }
        return replace(super().resolved(stages), split_wide=frozenset(split_wide.intersection(self.named_reads)))


def graph_table(
    *,
    columns: Sequence[Column],
    key: Sequence[str] = (),
    view: NamedView = "pruned",
    reads: Sequence[str] = (),
    checks: Sequence[UserCheck] = (),
    version: int = 1,
) -> Callable[[Callable[..., Any]], GraphTable]:
    """Make a table of a function that is called for each TPU graph and each program.

    The function's name is the table's, and its docstring the description. It is given the graph, and then a Polars
    DataFrame for each of `reads`. It returns the values of each column, or None for no rows.

    Args:
        columns: The table's columns. `graph_id` is added in front of them, and `graph_key` after them.
        key: The columns that identify a row within a graph. Leave it out for one row for each graph.
        view: `pruned` for the kept nodes, or `full` for all.
        reads: The names of tables, built in or of plugins. The function gets that graph's rows of each.
        checks: Functions that are given one graph's rows as a DataFrame, and return those that are wrong, or else
            whether all are right. Nothing is published for a collection in which one fails.
        version: Raise it when something outside the plugin's file, such as a library or a data file, changes the rows.
            A change of the file itself redoes the table without that.

    Raises:
        GraphlakeError: The declaration cannot be used.

    Example:
        @graphlake.graph_table(columns=[graphlake.Column("lines", pa.int32(), "Source lines.")], reads=["instructions"])
        def line_counts(graph, instructions):
            return {"lines": instructions["source_line"].drop_nulls().n_unique()}
    """

    def declare(function: Callable[..., Any]) -> GraphTable:
        fields = stage_fields(function, [GRAPH_ID], columns, key, reads, checks)
        require_choice(f"The view of the table {function.__name__}", view, _VIEWS)
        return GraphTable(
            **fields,
            view=view,
            version=version,
            reads=(GRAPHS, EDGES, REMOVED_NODES) if view == "pruned" else (GRAPHS, EDGES),
            also_reads=_FEATURE_TABLES,
            plan=_plan,
            execute=_execute,
        )

    return declare


def _plan(planning: Planning) -> list[Shard]:
    """Keep the shards of the source files. A user's function may be slow, so it is not rerun for a whole pool."""
    stage, state, collection = cast(GraphTable, planning.stage), planning.state, planning.collection
    by_shard = [table for table in stage.inputs if table.name not in stage.split_wide]
    shards = []
    for stored in state.shards(collection, [table.name for table in by_shard]):
        shard = shard_of(stored.name, [stored], by_shard)
        files = {name: [stored.files[name]] for name in stage.named_reads if name in stored.files}
        for name in stage.split_wide:
            files[name] = [file for file in state.files(collection, name) if file.split == stored.split]
        digests = {name: [file.record.digest for file in each] for name, each in files.items()}
        paths = {name: [file.path for file in each] for name, each in files.items()}
        identity = state.contents(collection, stored), digests
        shards.append(replace(shard, identity=identity, inputs={**shard.inputs, **paths}))
    return shards


def _execute(task: Task) -> None:
    stage = cast(GraphTable, task.stage)
    waiting: list[dict[str, Any]] = []
    num_rows = 0
    for graph, frames in _arguments(stage, task):
        with stage.blamed_on(_subject(task, graph.graph_id)):
            if (result := stage.call([graph], frames)) is None:
                continue
            values = returned_columns(result, stage.table.columns[1:])
        if length := len(next(iter(values.values()))):
            waiting.append(values | {GRAPH_ID.name: [graph.graph_id] * length})
            num_rows += length
        if num_rows >= ROW_GROUP_ROWS:
            _write(stage, task, waiting)
            waiting, num_rows = [], 0
    _write(stage, task, waiting)


def _arguments(stage: GraphTable, task: Task) -> Iterator[tuple[Graph, dict[str, Any]]]:
    """Yield each graph with its rows of the tables that are given. One without graph ids is given whole."""
    whole = {
        table.name: frame_of(task.inputs.read(table, table.stored_schema.names), table.stored_schema)
        for table in stage.given_tables
    }
    by_graph = {
        name: rows.partition_by(GRAPH_ID.name, as_dict=True) for name, rows in whole.items() if GRAPH_ID.name in rows
    }
    for stored in task.payload:
        for graph in transient_graphs(task.collection, task.holds, stored, stage.view):
            own = {name: groups.get((graph.graph_id,), whole[name].clear()) for name, groups in by_graph.items()}
            yield graph, {name: own.get(name, rows).clone() for name, rows in whole.items()}


def _write(stage: GraphTable, task: Task, results: list[dict[str, Any]]) -> None:
    try:
        task.output.write(stage.table, converted_rows(stage.table, results))
    except (pa.ArrowException, ValueError, TypeError, OverflowError):  # Converting all at once names no graph.
        for result in results:
            with stage.blamed_on(_subject(task, result[GRAPH_ID.name][0])):
                converted_rows(stage.table, [result])
        raise


def _subject(task: Task, graph_id: str) -> str:
    return f"the graph {task.collection}/{task.split}/{graph_id}"
