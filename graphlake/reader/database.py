"""A lake's tables as views in DuckDB."""

import re

import duckdb
import pyarrow as pa

from graphlake.lake.state import LakeState
from graphlake.reader.database_files import root_for
from graphlake.reader.lagging import split_by_lag
from graphlake.reader.layout_views import LAYOUT_SOURCES, LAYOUT_VIEWS
from graphlake.util.text import printable, sql_string

_PARTITIONS = ("collection", "split")


def connect(state: LakeState) -> duckdb.DuckDBPyConnection:
    """Rows that cannot be trusted fail the queries that would read them, and no others."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    root = root_for(connection, state)
    tables = state.public_tables()
    for table in tables:
        schemas = [schema for name in state.collections if (schema := state.schema_of(name, table))]
        create = f"CREATE VIEW {_quoted(table)} AS "
        current, reasons = split_by_lag(state, table)
        # The refusals come first, so that a query fails before it has given any rows.
        parts = [_refusal(connection, schemas, reason, collection) for collection, reason in reasons.items()]
        if current:
            parts.append(_scan(state, table, current, root, schemas))
        try:
            connection.execute(create + " UNION ALL BY NAME ".join(parts))
        except duckdb.Error as error:
            connection.execute(create + _refusal(connection, schemas, cause_of(error).partition("\n")[0]))
    for name, query in LAYOUT_VIEWS.items() if LAYOUT_SOURCES.issubset(tables) else ():
        connection.execute(f"CREATE VIEW IF NOT EXISTS {name} AS {query}")  # A plugin's table keeps its name.
    return connection


def cause_of(error: Exception) -> str:
    """DuckDB's message is a whole traceback if a file failed that we read for it."""
    return re.sub(r"Traceback \(most recent call last\):\n(  .*\n)*", "", str(error))


def _scan(state: LakeState, table: str, collections: list[str], root: str, schemas: list[pa.Schema]) -> str:
    """Of the files that the manifests list, so that a later run's are never mixed in."""
    files = (file for collection in collections for file in state.files(collection, table))
    paths = ", ".join(sql_string(root + file.path.removeprefix(state.lake.root)) for file in files)
    # An interrupted upgrade leaves two schemas. Uniting them opens every file, so it is done only then.
    is_mixed = not all(schema.equals(schemas[0]) for schema in schemas)
    return (
        f"FROM read_parquet([{paths}], hive_partitioning = true, hive_types_autocast = false, "
        f"union_by_name = {is_mixed})"
    )


def _refusal(
    connection: duckdb.DuckDBPyConnection, schemas: list[pa.Schema], reason: str, collection: str | None = None
) -> str:
    """A query that fails with the reason, in place of the rows of one collection or of all.

    It has the table's columns, so that a query gets as far as the reason. Only the collection is a constant, so
    DuckDB drops this part for a filter that rules out that collection, and for no other filter.
    """
    fields = {field.name: field.type for schema in schemas for field in schema}
    empty = connection.from_arrow(pa.schema(fields | dict.fromkeys(_PARTITIONS, pa.string())).empty_table())
    values = {name: f"failure::{type_}" for name, type_ in zip(empty.columns, empty.types, strict=True)}
    if collection is not None:
        values["collection"] = sql_string(collection)
    columns = (f"{value} AS {_quoted(name)}" for name, value in values.items())
    failure = f"error({sql_string(printable(reason))})"
    return f"SELECT {', '.join(columns)} FROM (SELECT {failure} AS failure) WHERE {failure}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
