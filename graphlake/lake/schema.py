"""How a table is declared. Its one declaration drives its files, its checks and its documentation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from graphlake.lake.graph_key import GRAPH_KEY, GRAPH_KEY_DESCRIPTION, lacks_graph_key, schema_with_graph_key
from graphlake.util.digest import digest_of


@dataclass(frozen=True)
class Column:
    """One column of a table.

    Args:
        name: The column's name.
        type: Its Arrow type, such as `pa.int64()`.
        description: What it holds, for the lake's schemas and for the documentation.
        nullable: Whether it may hold nulls. A column that is added to a table of source rows must allow them.
        repetitive: Whether it has few distinct values, so that Parquet's dictionary encoding pays.
        is_bulky: Whether a value may be so long that the column is only ever read in parts.
    """

    name: str
    type: pa.DataType
    description: str
    nullable: bool = False
    repetitive: bool = True
    is_bulky: bool = False

    @property
    def type_name(self) -> str:
        return _type_name(self.type)

    def array(self, values: Any) -> pa.Array | pa.ChunkedArray:
        """Convert a NumPy array, an Arrow array or a list to the column's type."""
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return values if values.type == self.type else values.cast(self.type)
        return pa.array(values, self.type)


@dataclass(frozen=True)
class Table:
    """The declaration of a table. Its `collection` and `split` are folder names, and so are not among its columns."""

    name: str
    description: str
    key: tuple[str, ...]
    """The columns that identify a row within a collection and a split."""
    columns: tuple[Column, ...]
    internal: bool = False
    """Whether it is only passed between stages. It then lies under `_graphlake/`, and is no asset and not public."""

    @cached_property
    def schema(self) -> pa.Schema:
        fields = [pa.field(c.name, c.type, c.nullable, {"description": c.description}) for c in self.columns]
        return pa.schema(fields, {"description": self.description})

    @cached_property
    def gets_graph_key(self) -> bool:
        """Whether its files have the column `graph_key` after the declared ones."""
        return not self.internal and lacks_graph_key(self.schema)

    @cached_property
    def stored_schema(self) -> pa.Schema:
        """The schema of its files."""
        return schema_with_graph_key(self.schema) if self.gets_graph_key else self.schema

    @property
    def stored_columns(self) -> tuple[Column, ...]:
        """The columns of its files."""
        if not self.gets_graph_key:
            return self.columns
        field = self.stored_schema.field(GRAPH_KEY)
        return *self.columns, Column(field.name, field.type, GRAPH_KEY_DESCRIPTION, field.nullable)

    @cached_property
    def signature(self) -> str:
        """A digest of the table's name and of its columns' names and types."""
        return digest_of(self.name, [(column.name, str(column.type), column.nullable) for column in self.columns])

    def columns_named(self, *names: str) -> tuple[Column, ...]:
        """Return some of its columns, for the declaration of a table that has them too."""
        return tuple(self.columns[self.schema.names.index(name)] for name in names)

    def rows(self, columns: Mapping[str, Any]) -> pa.Table:
        """Make rows of this table from the values of each column, by name. Other names are ignored."""
        return pa.Table.from_arrays([c.array(columns[c.name]) for c in self.columns], schema=self.schema)

    def rows_to_write(self, columns: Mapping[str, Any]) -> pa.Table:
        """Do as `rows`, but leave a first column that comes as a dictionary, which spares encoding it again."""
        first, *others = self.columns
        if not isinstance(ids := columns[first.name], pa.DictionaryArray):
            return self.rows(columns)
        schema = self.schema.set(0, self.schema.field(0).with_type(ids.type))
        return pa.Table.from_arrays([ids, *(column.array(columns[column.name]) for column in others)], schema=schema)

    def from_records(self, records: Iterable[Mapping[str, Any]]) -> pa.Table:
        """Make rows of this table from one mapping for each row."""
        return pa.Table.from_pylist(list(records), schema=self.schema)


SOURCE_PATH = Column(
    "source_path",
    pa.string(),
    "The path of the source file. For a file in an archive, it looks like `data.tar/train/name`.",
)


def list_of(element: pa.DataType) -> pa.DataType:
    """Return the type of a list that holds no nulls."""
    return pa.list_(pa.field("element", element, nullable=False))


def _type_name(data_type: pa.DataType) -> str:
    if pa.types.is_list(data_type):
        return f"list of {_type_name(data_type.value_type)}"
    return f"float{data_type.bit_width}" if pa.types.is_floating(data_type) else str(data_type)
