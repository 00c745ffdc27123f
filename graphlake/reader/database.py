"""A lake's tables as views in DuckDB."""

import re
from collections.abc import Container, Iterator

import duckdb
import pyarrow as pa

from graphlake.lake.descriptions import described_schema, description_in
from graphlake.lake.graph_key import GRAPH_KEY, schema_with_graph_key
from graphlake.lake.state import LakeState
from graphlake.reader.database_files import root_for
from graphlake.reader.lagging import split_by_lag
from graphlake.reader.layout_views import LAYOUT_VIEWS
from graphlake.util.text import printable, sql_string

_PARTITIONS = {
    "collection": "The collection, such as `layout-xla-default`. Several collections can have the same `graph_id`.",
    "split": "`train`, `valid` or `test`; `none` for graphs that are not for training.",
}


def connect(state: LakeState) -> duckdb.DuckDBPyConnection:
    """Rows that cannot be trusted fail the queries that would read them, and no others."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    root = root_for(connection, state)
    tables = state.public_tables()
    for table in tables:
        schemas = [schema_with_graph_key(each) for name in state.collections if (each := state.schema_of(name, table))]
        create = f"CREATE VIEW {_quoted(table)} AS "
        current, reasons = split_by_lag(state, table)
        # The refusals come first, so that a query fails before it has given any rows.
        parts = [_refusal(connection, schemas, reason, collection) for collection, reason in reasons.items()]
        try:
            connection.execute(create + " UNION ALL BY NAME ".join([*parts, *_scans(state, table, current, root)]))
        except duckdb.Error as error:
            connection.execute(create + _refusal(connection, schemas, cause_of(error).partition("\n")[0]))
        _describe(connection, table, described_schema(state, table), {name for each in schemas for name in each.names})
    for view in LAYOUT_VIEWS:
        # A plugin's table keeps its name.
        if view.table.name not in tables and all(each.name in tables for each in view.reads):
            connection.execute(f"CREATE VIEW {view.table.name} AS {view.query}")
            _describe(connection, view.table.name, view.table.stored_schema, view.table.stored_schema.names)
    return connection


def cause_of(error: Exception) -> str:
    """DuckDB's message is a whole traceback if a file failed that we read for it."""
    return re.sub(r"Traceback \(most recent call last\):\n(  .*\n)*", "", str(error))


def _scans(state: LakeState, table: str, collections: list[str], root: str) -> Iterator[str]:
    """Yield queries for the files that the manifests list, so that a later run's are never mixed in."""
    too_old = state.collections_without_graph_key(table)
    if with_key := [name for name in collections if name not in too_old]:
        yield _scan(state, table, with_key, root)
    if without_key := [name for name in collections if name in too_old]:
        # A migration that met a lost file has given the key to the table's other files, so `*` could have it twice.
        schemas = filter(None, (state.schema_of(name, table) for name in without_key))
        stored = ", ".join(dict.fromkeys(_quoted(name) for schema in schemas for name in schema.names))
        key = f"collection || '/' || split || '/' || graph_id AS {GRAPH_KEY}"
        yield f"SELECT {stored}, {key}, collection, split {_scan(state, table, without_key, root)}"


def _scan(state: LakeState, table: str, collections: list[str], root: str) -> str:
    files = (file for collection in collections for file in state.files(collection, table))
    paths = ", ".join(sql_string(root + file.path.removeprefix(state.lake.root)) for file in files)
    # An interrupted upgrade leaves two schemas. Uniting them opens every file, so it is done only then.
    first, *others = (state.schema_of(collection, table) for collection in collections)
    is_mixed = any(schema != first for schema in others)
    return (
        f"FROM read_parquet([{paths}], hive_partitioning = true, hive_types_autocast = false, "
        f"union_by_name = {is_mixed})"
    )


def _describe(connection: duckdb.DuckDBPyConnection, view: str, schema: pa.Schema, columns: Container[str]) -> None:
    """Give a view and its columns the descriptions in a schema, as comments."""
    descriptions = {field.name: description_in(field) for field in schema if field.name in columns} | _PARTITIONS
    comments = {f"VIEW {_quoted(view)}": description_in(schema)}
    comments |= {f"COLUMN {_quoted(view)}.{_quoted(name)}": text for name, text in descriptions.items()}
    statements = (f"COMMENT ON {subject} IS {sql_string(text)};" for subject, text in comments.items() if text)
    connection.execute(" ".join(statements))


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
