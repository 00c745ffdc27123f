"""The *portable digest* of a file whose rows name source files. It does not depend on where those lie.

The lake's version uses it in place of the file's checksum, so that the same sources give the same version anywhere.
"""

import re

import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.schema import SOURCE_PATH
from graphlake.util.digest import digest_of

_COLUMNS_WITH_PATHS = (SOURCE_PATH.name, "model_path", "cause")
# A folder's name may hold any character, so this runs from the start of the first path to the last slash.
_FOLDERS = re.compile(r"(?<!\w)(s3:/)?/(.*/)?", re.DOTALL)


def holds_paths(schema: pa.Schema) -> bool:
    """Return whether a table's rows name source files, so that its files need a portable digest."""
    return bool(schema.get_all_field_indices(SOURCE_PATH.name))


def portable_digest_of(file: pq.ParquetFile) -> str:
    """Digest a file's rows without the folders in their paths, and without their order, which may follow the paths.

    A file that names no source file needs no such digest, and gets an empty string.
    """
    if not (file.metadata.num_rows and holds_paths(file.schema_arrow)):
        return ""
    total = 0
    for group in range(file.num_row_groups):
        for row in file.read_row_group(group, use_threads=False).to_pylist():
            for name in _COLUMNS_WITH_PATHS:
                if isinstance(text := row.get(name), str):
                    row[name] = _FOLDERS.sub("", text)
            total += int(digest_of(repr(row)), 16)  # JSON would not tell a null from a NaN.
    return digest_of(hex(total))
