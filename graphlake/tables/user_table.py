"""What users' tables have in common: their declaration, the tables that they read, and their checks."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from graphlake.engine.checks import Check
from graphlake.engine.plugin_code import PluginCode
from graphlake.engine.stage import Stage
from graphlake.errors import GraphlakeError
from graphlake.lake.graph_key import GRAPH_KEY
from graphlake.lake.parquet import ShardReader, columns_of
from graphlake.lake.schema import Column, Table
from graphlake.util.text import counted
from graphlake.util.user_functions import declaration_of, failure_in

if TYPE_CHECKING:
    import polars as pl

UserCheck = Callable[["pl.DataFrame"], Any]
"""Is given some of a table's rows. It returns those that are wrong, or whether all are right."""

_PARTITION_COLUMNS = ("collection", "split")
_LONGEST_ROW = 200


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class UserTable(Stage):
    """A stage that makes one table with one function. Calling it calls the function."""

    function: Callable[..., Any]
    named_reads: tuple[str, ...] = ()
    """The tables that the function is given. They join `reads` once the registry knows all tables."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    @property
    def table(self) -> Table:
        return self.writes[0]

    @property
    def given_tables(self) -> list[Table]:
        """The declarations of `named_reads`."""
        by_name = {table.name: table for table in self.reads}
        return [by_name[name] for name in self.named_reads]

    def resolved(self, stages: Sequence[Stage]) -> Self:
        """Return the stage with the tables that it names among its `reads`.

        Raises:
            GraphlakeError: None of the stages writes one of them.
        """
        known = {table.name: table for stage in stages for table in stage.public_tables}
        for name in self.named_reads:
            if name not in known:
                raise GraphlakeError(
                    f"{self}: the table {self.table.name} reads {name!r}, which is no table. If a plugin declares it, "
                    f"load that too. The tables are: {', '.join(sorted(known))}."
                )
        reads = {table.name: table for table in (*self.reads, *(known[name] for name in self.named_reads))}
        also_reads = tuple(table for table in self.also_reads if table.name not in reads)
        return replace(self, reads=tuple(reads.values()), also_reads=also_reads)

    def call(self, leading: Sequence[Any], frames: Mapping[str, Any]) -> Any:
        """Call the function with the tables that it reads: by name, or in order if it has other names for them."""
        if frames and _takes_by_name(self.function, self.named_reads):
            return self.function(*leading, **frames)
        return self.function(*leading, *frames.values())

    @contextmanager
    def blamed_on(self, subject: str) -> Iterator[None]:
        """Turn a failure into an error that names the plugin's line, the table and the subject."""
        try:
            yield
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, GraphlakeError) and not self.code.digest:
                raise
            place, cause = failure_in(self.function, self.plugin, error)
            raise GraphlakeError(f"{place}: the table {self.table.name} fails on {subject}: {cause}") from error


def stage_fields(
    function: Callable[..., Any],
    added: Sequence[Column],
    columns: Sequence[Column],
    key: Sequence[str],
    reads: Sequence[str],
    checks: Sequence[UserCheck],
) -> dict[str, Any]:
    """Check a table's declaration, and return the fields of its UserTable that follow from it.

    Args:
        function: Computes the rows. It takes one argument for each of `added`, and then the tables that it reads.
        added: The columns that go in front of the user's, and of the key. Checks see their groups one by one.
        columns: The user's columns.
        key: The user's part of the key.
        reads: The names of the tables that the function is given.
        checks: The user's checks.

    Raises:
        GraphlakeError: The declaration cannot be used.
    """
    name, description, plugin = declaration_of(function, "table")
    added_names = [column.name for column in added]
    fault = _fault_in_columns(added_names, columns, key) or _fault_in_reads(function, len(added), reads)
    if fault := fault or _fault_in_checks(checks):
        raise GraphlakeError(f"The table {name}: {fault}.")
    table = Table(name, description, (*added_names, *key), (*added, *columns))
    return {
        "function": function,
        "name": f"table_{name}",
        "description": description,
        "plugin": plugin,
        "code": PluginCode.of(function, *checks),
        "writes": (table,),
        "named_reads": tuple(reads),
        "checks": tuple(_as_check(table, added_names, check) for check in checks),
    }


def _fault_in_columns(added: list[str], columns: Sequence[Column], key: Sequence[str]) -> str | None:
    if not columns or not all(isinstance(each, Column) and isinstance(each.type, pa.DataType) for each in columns):
        return "give `columns` as a list such as [graphlake.Column('size', pa.int32(), 'What it means.')]"
    reserved = [*added, *_PARTITION_COLUMNS]
    names = [*reserved, *(column.name.lower() for column in columns)]
    if taken := [each for position, each in enumerate(names) if each in names[:position]]:
        return f"the column name {taken[0]!r} is taken; {', '.join(reserved)} are added to the table"
    usable = [column.name for column in columns if not pa.types.is_nested(column.type)]
    if isinstance(key, str) or not set(key) <= set(usable) or len(set(key)) < len(key):
        return f"`key` must be a list of some of its plain columns ({', '.join(usable)}), not {key!r}"
    return None


def _fault_in_reads(function: Callable[..., Any], num_leading: int, reads: Sequence[str]) -> str | None:
    if isinstance(reads, str) or not all(isinstance(name, str) for name in reads) or len(set(reads)) < len(reads):
        return f"`reads` must be a list of tables' names, such as ['instructions'], not {reads!r}"
    leading = ["graph"] * num_leading
    try:
        if _takes_by_name(function, reads):
            inspect.signature(function).bind(*leading, **dict.fromkeys(reads))
        else:
            inspect.signature(function).bind(*leading, *reads)
    except TypeError:
        return f"its function must take ({', '.join([*leading, *reads])}), to match `reads`"
    return None


def _takes_by_name(function: Callable[..., Any], reads: Sequence[str]) -> bool:
    parameters = inspect.signature(function).parameters
    return any(name in reads or each.kind is each.VAR_KEYWORD for name, each in parameters.items())


def _fault_in_checks(checks: Sequence[UserCheck]) -> str | None:
    if not isinstance(checks, Sequence) or not all(map(inspect.isfunction, checks)):
        return "`checks` must be a list of functions, each of which takes rows and returns the wrong ones"
    names = ["unique_key", "does_not_lag"]
    for check in checks:
        if not (check.__name__.isidentifier() and check.__name__.isascii()) or check.__name__ in names:
            return f"a check cannot be named {check.__name__!r}; define it with `def`, under a name of its own"
        names.append(check.__name__)
    return None


def _as_check(table: Table, group_by: list[str], check: UserCheck) -> Check:
    description = " ".join((inspect.getdoc(check) or f"The check {check.__name__} passes.").split())
    return Check(table, check.__name__, description, partial(_findings, table, group_by, check))


def _findings(table: Table, group_by: list[str], check: UserCheck, shard: ShardReader) -> Iterator[str]:
    rows = frame_of(shard.read(table), table.schema)
    groups = rows.partition_by(group_by, as_dict=True) if group_by else {("its rows",): rows}
    for (subject, *_), group in groups.items():
        if fault := _fault_found_by(check, group):
            yield f"{subject}: {fault}"


def _fault_found_by(check: UserCheck, rows: "pl.DataFrame") -> str | None:
    import numpy as np
    import polars as pl

    try:
        result = check(rows)
        if isinstance(result, bool | np.bool_):
            return None if result else "the check returned False"
        if not isinstance(result, pl.DataFrame | pl.LazyFrame):
            raise TypeError(
                f"a check must return the rows that are wrong, or True or False, not {type(result).__name__}"
            )
        wrong = result.lazy().collect()
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        place, cause = failure_in(check, inspect.unwrap(check).__code__.co_filename, error)
        return f"{cause} ({place})"
    if wrong.is_empty():
        return None
    first = ", ".join(f"{name} {value}" for name, value in wrong.row(0, named=True).items())
    return f"{counted(wrong.height, 'wrong row')}, the first with {first[:_LONGEST_ROW]}"


def frame_of(rows: pa.Table, schema: pa.Schema) -> "pl.DataFrame":
    """Convert a table's rows to Polars, with the types of its schema."""
    import polars as pl  # Only plugins need it, and it is slow to import.

    return pl.DataFrame(rows.cast(schema))


def returned_columns(result: Any, declared: Sequence[Column]) -> dict[str, Any]:
    """Return a sequence for each column, from what a user's function returned.

    Raises:
        ValueError: Those are other columns than the declared ones, or differ in length.
    """
    if hasattr(result, "collect"):
        result = result.collect()
    given = result if isinstance(result, Mapping) else columns_of(pa.table(result))
    names = [column.name for column in declared]
    # The tables that it reads have the graph key, so it may pass that on without meaning to.
    if not set(names) <= given.keys() <= {*names, GRAPH_KEY}:
        raise ValueError(f"it returned the columns {list(given)}, but declares {names}")
    values = {name: [given[name]] if _is_single(given[name]) else given[name] for name in names}
    lengths = {name: len(each) for name, each in values.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"its columns differ in length: {lengths}")
    return values


def _is_single(value: object) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def converted_rows(table: Table, results: Sequence[Mapping[str, Any]]) -> dict[str, pa.ChunkedArray]:
    """Join some results of `returned_columns`, and give them the declared types. No value may change on the way."""
    rows = {}
    for column in table.columns:
        parts = [result[column.name] for result in results]
        if all(isinstance(part, list | tuple) for part in parts):  # One conversion for thousands of short lists.
            values = [value for part in parts for value in part]
            # Told the type, Arrow would cut fractions off without a word.
            parts = [pa.array(values) if pa.types.is_integer(column.type) else values]
        rows[column.name] = pa.chunked_array([column.array(part) for part in parts], column.type)
        if rows[column.name].null_count and not column.nullable:
            raise ValueError(f"{column.name} holds a null; declare it with nullable=True")
    return rows
