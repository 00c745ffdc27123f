"""Reading the descriptions of a table and of its columns from its files, which needs no stage and no plugin."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.graph_key import schema_with_graph_key
from graphlake.lake.state import LakeState
from graphlake.util.text import printable


def described_schema(state: LakeState, table: str) -> pa.Schema:
    """Return a table's schema with its descriptions, from its smallest file. It is empty if that cannot be read."""
    files = (file for collection in state.collections for file in state.files(collection, table))
    if smallest := min(files, key=lambda file: file.record.size, default=None):
        with suppress(OSError, pa.ArrowException), state.lake.storage.open(smallest.path) as file:
            return schema_with_graph_key(pq.read_schema(file))
    return pa.schema([])


def description_in(described: pa.Schema | pa.Field) -> str:
    """Return the description of a table or of a column as one line, which is empty if it has none."""
    stored = (described.metadata or {}).get(b"description", b"")
    return printable(" ".join(str(stored, "utf-8", "replace").split()))
