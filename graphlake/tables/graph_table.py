"""A table from one function of a graph."""

import inspect
import os
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from graphlake.engine.plugin_code import PluginCode
from graphlake.engine.stage import Stage, Task, per_shard
from graphlake.errors import GraphlakeError
from graphlake.hlo.tables import EDGES, GRAPH_ID, GRAPHS, LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, TILE_CONFIGS
from graphlake.lake.parquet import columns_of
from graphlake.lake.parquet_file import ROW_GROUP_ROWS
from graphlake.lake.schema import Column, Table
from graphlake.reader.dataset import transient_graphs
from graphlake.reader.graph import Graph
from graphlake.tables.pruning import PRUNED_NODES

GraphFunction = Callable[[Graph], Any]
_Values = dict[str, Any]

_INPUTS = {"reads": (GRAPHS, NODES, EDGES, PRUNED_NODES), "also_reads": (LAYOUT_CHOICES, TILE_CONFIGS, LAYOUT_CONFIGS)}
_TABLE_NAME = re.compile(r"[a-z][a-z0-9_]*")
_ADDED_COLUMNS = (GRAPH_ID.name, "collection", "split")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GraphTable(Stage):
    """Calling it calls the function."""

    function: GraphFunction

    def __call__(self, graph: Graph) -> Any:
        return self.function(graph)


def graph_table(
    *, columns: Sequence[Column], key: Sequence[str] = (), version: int = 1, **stage: Any
) -> Callable[[GraphFunction], GraphTable]:
    """Make a table of a function's name, described by its docstring, with `graph_id` as its first column.

    The function is given each graph in the pruned view. It returns the values of each column, or None for no rows.
    key: the columns that identify a row within a graph; none for one row per graph.
    version: raise it when something outside the plugin's file, such as a library or a data file, changes the rows.
        A change of the file itself redoes the table without that.
    """

    def declare(function: GraphFunction) -> GraphTable:
        name, plugin = function.__name__, os.path.realpath(inspect.getfile(inspect.unwrap(function)))
        if fault := _fault_in(name, columns, key):
            raise GraphlakeError(f"The table {name}: {fault}.")
        description = " ".join((inspect.getdoc(function) or f"From {os.path.basename(plugin)}.").split())
        table = Table(name, description, (GRAPH_ID.name, *key), (GRAPH_ID, *columns))
        usual: dict[str, Any] = {"name": f"table_{name}", "description": description, "plugin": plugin}
        usual |= {"code": PluginCode.of(function), "plan": per_shard} | ({} if "reads" in stage else _INPUTS)
        execute = partial(_execute, function, table, plugin)
        return GraphTable(function=function, writes=(table,), version=version, execute=execute, **usual | stage)

    return declare


def _fault_in(name: str, columns: Sequence[Column], key: Sequence[str]) -> str | None:
    if not _TABLE_NAME.fullmatch(name):
        return "its name must be a small letter, and then small letters, digits and underscores"
    if not columns or not all(
        isinstance(column, Column) and isinstance(column.type, pa.DataType) for column in columns
    ):
        return "give `columns` as a list such as [graphlake.Column('size', pa.int32(), 'What it means.')]"
    names = [*_ADDED_COLUMNS, *(column.name.lower() for column in columns)]
    if taken := [each for position, each in enumerate(names) if each in names[:position]]:
        return f"the column name {taken[0]!r} is taken; {', '.join(_ADDED_COLUMNS)} are added to every table"
    usable = [column.name for column in columns if not pa.types.is_nested(column.type)]
    if isinstance(key, str) or not set(key) <= set(usable) or len(set(key)) < len(key):
        return f"`key` must be a list of some of its plain columns ({', '.join(usable)}), not {key!r}"
    return None


def _execute(function: GraphFunction, table: Table, plugin: str, task: Task) -> None:
    def blamed(graph_id: str, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (MemoryError, GraphlakeError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            its_file = inspect.unwrap(function).__code__.co_filename  # Pickling may have replaced the path.
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == its_file]
            raise GraphlakeError(
                f"{plugin}{lines[-1] if lines else ''}: the table {table.name} fails on the graph "
                f"{task.collection}/{task.split}/{graph_id}: {type(error).__name__}: {error}"
            ) from error

    def flush() -> None:
        try:
            task.output.write(table, _rows(table, waiting))
        except (pa.ArrowException, ValueError, TypeError, OverflowError):  # Converting all at once names no graph.
            for values in waiting:
                blamed(values[GRAPH_ID.name][0], partial(_rows, table, [values]))
            raise
        waiting.clear()

    waiting: list[_Values] = []
    num_rows = 0
    for graph in chain.from_iterable(transient_graphs(task.collection, shard) for shard in task.payload):
        if values := blamed(graph.graph_id, partial(_values_of, function, table, graph)):
            waiting.append(values)
            num_rows += len(values[GRAPH_ID.name])
        if num_rows >= ROW_GROUP_ROWS:
            flush()
            num_rows = 0
    flush()


def _values_of(function: GraphFunction, table: Table, graph: Graph) -> _Values | None:
    """A sequence for each column, or None for no rows."""
    if (result := function(graph)) is None:
        return None
    given = result if isinstance(result, Mapping) else columns_of(pa.table(result))
    columns = table.columns[1:]
    if given.keys() != {column.name for column in columns}:
        raise ValueError(f"it returned the columns {list(given)}, but declares {[column.name for column in columns]}")
    values = {name: [value] if _is_single(value) else value for name, value in given.items()}
    if len(lengths := set(map(len, values.values()))) > 1:
        raise ValueError(f"its columns differ in length: { ({name: len(each) for name, each in values.items()}) }")
    length = lengths.pop()
    return values | {GRAPH_ID.name: [graph.graph_id] * length} if length else None


def _is_single(value: object) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _rows(table: Table, graphs: list[_Values]) -> dict[str, pa.ChunkedArray]:
    rows = {}
    for column in table.columns:
        parts = [graph[column.name] for graph in graphs]
        if all(isinstance(part, list | tuple) for part in parts):  # One conversion for thousands of short lists.
            values = [value for part in parts for value in part]
            # Told the type, Arrow would cut fractions off without a word.
            parts = [pa.array(values) if pa.types.is_integer(column.type) else values]
        rows[column.name] = pa.chunked_array([column.array(part) for part in parts], column.type)
        if rows[column.name].null_count and not column.nullable:
            raise ValueError(f"{column.name} holds a null; declare it with nullable=True")
    return rows
