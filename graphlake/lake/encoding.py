"""How the columns of a Parquet file are encoded, and which values delta encoding can hold for every reader.

Columns are named by their path in Parquet, which for a list is `<name>.list.element`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from graphlake.lake.graph_key import GRAPH_KEY

DELTA = "DELTA_BINARY_PACKED"
_LIST_SUFFIX = ".list.element"
# fastparquet overflows, with no error, on a block whose differences take more bits than this.
_MOST_DELTA_BITS = 28


@dataclass(frozen=True)
class Encoding:
    """The choices that were made for one file. A column in neither `dictionary` nor `delta` is plain."""

    compression: str
    dictionary: frozenset[str]
    delta: frozenset[str]
    statistics: frozenset[str]

    def delta_columns(self, schema: pa.Schema) -> list[str]:
        """Return the names of the schema's columns that are delta-encoded."""
        return [field.name for field in schema if path_of(field.name, field.type) in self.delta]

    def with_graph_key(self) -> Self:
        """Return this encoding for a table that also has the graph key. With statistics, a filter on it skips rows."""
        return replace(self, dictionary=self.dictionary | {GRAPH_KEY}, statistics=self.statistics | {GRAPH_KEY})

    def safe_for(self, row_groups: Iterable[pa.Table]) -> Self:
        """Return this encoding, but plain for each column that some reader would get wrong as differences."""
        unsafe = {
            path_of(name, rows[name].type)
            for rows in row_groups
            for name in self.delta_columns(rows.schema)
            if not _suits_delta(rows[name])
        }
        return replace(self, delta=self.delta - unsafe)


def path_of(name: str, data_type: pa.DataType) -> str:
    """Return a column's path in Parquet."""
    return name + _LIST_SUFFIX if pa.types.is_list(data_type) else name


def _suits_delta(column: pa.ChunkedArray) -> bool:
    """Return whether the differences are narrow and every page has a value.

    On a page without one, fastparquet corrupts memory.
    """
    if pa.types.is_list(column.type):
        # Lists can take several pages, so each of them must have a value. Any other column takes one page.
        lists = [chunk for chunk in column.chunks if len(chunk)]
        parts = [chunk.flatten() for chunk in lists]
        has_gaps = column.null_count or any(part.null_count for part in parts)
        if has_gaps or not all(np.diff(chunk.offsets.to_numpy()).all() for chunk in lists):
            return False
    else:
        parts = [chunk for chunk in (column.drop_null() if column.null_count else column).chunks if len(chunk)]
    if not parts:
        return False
    if parts[0].type.bit_width < _MOST_DELTA_BITS:
        return True
    values = parts[0].to_numpy() if len(parts) == 1 else np.concatenate([part.to_numpy() for part in parts])
    if int(values.max()) - int(values.min()) < 1 << (_MOST_DELTA_BITS - 1):
        return True
    differences = np.diff(values)  # They wrap around, as Parquet's do.
    return int(differences.max()) - int(differences.min()) < 1 << _MOST_DELTA_BITS
