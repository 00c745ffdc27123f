"""A table from one function of other tables, which is called for each collection and split."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from graphlake.engine.stage import Task, per_split
from graphlake.errors import GraphlakeError
from graphlake.lake.schema import Column, Table
from graphlake.storage import storage_for
from graphlake.tables.user_table import UserCheck, UserTable, converted_rows, returned_columns, stage_fields

if TYPE_CHECKING:
    import polars as pl


def table(
    *,
    columns: Sequence[Column],
    key: Sequence[str] = (),
    reads: Sequence[str],
    checks: Sequence[UserCheck] = (),
    version: int = 1,
) -> Callable[[Callable[..., Any]], UserTable]:
    """Make a table of a function that is called once for each collection and split.

    The function's name is the table's, and its docstring the description. It is given a Polars LazyFrame for each of
    `reads`, and returns a Polars or Arrow table, a dict of columns, or None for no rows.

    Args:
        columns: The table's columns. If `graph_id` is among them, `graph_key` is added after them.
        key: The columns that identify a row within a split. Leave it out for one row for each split.
        reads: The names of tables, built in or of plugins. The table is built in each collection that has them all.
        checks: Functions that are given one split's rows as a DataFrame, and return those that are wrong, or else
            whether all are right. Nothing is published for a collection in which one fails.
        version: Raise it when something outside the plugin's file, such as a library or a data file, changes the rows.
            A change of the file itself redoes the table without that.

    Raises:
        GraphlakeError: The declaration cannot be used.

    Example:
        @graphlake.table(columns=[graphlake.Column("nodes", pa.int64(), "The number of nodes.")], reads=["graphs"])
        def split_sizes(graphs):
            return graphs.select(nodes=pl.col("num_nodes").sum())
    """

    def declare(function: Callable[..., Any]) -> UserTable:
        fields = stage_fields(function, [], columns, key, reads, checks)
        if not reads:
            raise GraphlakeError(f"The table {function.__name__}: `reads` must name at least one table.")
        return UserTable(**fields, version=version, plan=per_split, execute=_execute)

    return declare


def _execute(task: Task) -> None:
    stage = cast(UserTable, task.stage)
    frames = {given.name: _scan(task, given) for given in stage.given_tables}
    with stage.blamed_on(f"{task.collection}/{task.split}"):
        if (result := stage.call([], frames)) is None:
            return
        rows = stage.table.rows(converted_rows(stage.table, [returned_columns(result, stage.table.columns)]))
        if not stage.table.key and rows.num_rows > 1:
            raise ValueError(f"it returned {rows.num_rows:,} rows, so it needs a `key` that tells them apart")
    # Polars gives groups in any order. In key order, equal rows make an equal file, and nothing behind it is redone.
    task.output.write(
        stage.table, rows.sort_by([(name, "ascending") for name in stage.table.key]) if stage.table.key else rows
    )


def _scan(task: Task, given: Table) -> "pl.LazyFrame":
    """Return the split's rows of a table, with `collection` and `split` at the end as in `Lake.table`."""
    import polars as pl  # Only plugins need it, and it is slow to import.

    paths = list(dict.fromkeys(part.files[given.name].path for part in task.payload if given.name in part.files))
    if paths:
        options = storage_for(paths[0]).polars_options()
        rows = pl.scan_parquet(paths, glob=False, hive_partitioning=False, storage_options=options)
    else:
        rows = pl.DataFrame(given.stored_schema.empty_table()).lazy()
    return rows.with_columns(collection=pl.lit(task.collection), split=pl.lit(task.split))
