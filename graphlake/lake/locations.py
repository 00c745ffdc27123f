"""Digests of rows that say where a source file lies, which must not depend on that place."""

import re

import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.schema import SOURCE_PATH
from graphlake.util.digest import digest_of

_COLUMNS_WITH_PATHS = (SOURCE_PATH.name, "model_path", "cause")
# A folder's name may hold any character, so this runs from the start of the first path to the last slash.
_FOLDERS = re.compile(r"(?<!\w)(s3:/)?/(.*/)?", re.DOTALL)


def holds_paths(schema: pa.Schema) -> bool:
    return bool(schema.get_all_field_indices(SOURCE_PATH.name))


class PortableDigest:
    """A digest of rows without the folders in their paths. It ignores the rows' order, which may follow the paths."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, rows: pa.Table) -> None:
        for row in rows.to_pylist():
            for name in _COLUMNS_WITH_PATHS:
                if isinstance(text := row.get(name), str):
                    row[name] = _FOLDERS.sub("", text)
            self._sum += int(digest_of(repr(row)), 16)  # JSON would not tell a null from a NaN.

    def hexdigest(self) -> str:
        return digest_of(hex(self._sum))


def portable_digest_of(file: pq.ParquetFile) -> str:
    digest = PortableDigest()
    for group in range(file.num_row_groups):
        digest.add(file.read_row_group(group, use_threads=False))
    return digest.hexdigest()
