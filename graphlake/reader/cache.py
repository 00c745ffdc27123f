"""Configs, decoded once into files that all processes map into memory.

Parquet cannot give a few random rows quickly. An entry is named after the digest of the file that it was decoded from,
so it is never stale, only unused.
"""

import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from graphlake.errors import GraphlakeError
from graphlake.hlo.tables import LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.storage import storage_for
from graphlake.util.arrays import Array
from graphlake.util.digest import digest_of
from graphlake.util.user_folders import cache_folder

Arrays = Mapping[str, Array]
"""Each of one dimension."""

_SUFFIX = ".v1.arrow"
_ABANDONED_AFTER_SECONDS = 3600


@dataclass(frozen=True)
class ConfigCache:
    folders: tuple[str, ...]
    """An entry goes to the first that can be written. Without any, nothing is kept."""

    @classmethod
    def of(cls, lake: LakeFolder) -> Self:
        return cls((lake.local("reader"), f"{cache_folder()}/reader/{digest_of(lake.root)}"))

    def arrays(self, digest: str, decode: Callable[[], Arrays]) -> Arrays:
        """Mapped from an entry, which is written first if it is missing or cut short."""
        if not self.folders:
            return decode()
        paths = [f"{folder}/{digest}{_SUFFIX}" for folder in self.folders]
        for path in paths:
            with suppress(OSError, pa.ArrowInvalid):
                return _mapped(path)
        try:
            arrays = decode()
            for path in paths:
                with suppress(OSError):
                    return _stored(path, arrays)
            with tempfile.TemporaryDirectory() as for_this_process:
                return _stored(f"{for_this_process}/{digest}", arrays)
        except OSError as error:
            raise GraphlakeError(f"The reader needs room in the folder for temporary files: {error}") from error

    def drop_outdated(self, state: LakeState) -> None:
        """A process that has an entry mapped keeps it until it lets go."""
        entries = {
            path: info for folder in self.folders for path, info in storage_for(folder).walk(folder).files.items()
        }
        if not entries:
            return
        current = {
            file.record.digest
            for collection in state.collections
            for table in (TILE_CONFIGS, LAYOUT_CONFIGS)
            for file in state.files(collection, table.name)
        }
        for path, info in entries.items():
            name = path.rpartition("/")[2]
            is_being_written = name.startswith(".") and time.time() - info.modified < _ABANDONED_AFTER_SECONDS
            # The folder may be a link to one that holds other things too.
            if name.endswith((_SUFFIX, ".unfinished")) and name[:32] not in current and not is_being_written:
                with suppress(OSError):
                    storage_for(path).remove(path)


def _stored(path: str, arrays: Arrays) -> Arrays:
    """As one row of lists, since the arrays differ in length."""
    row = pa.record_batch({name: pa.LargeListArray.from_arrays([0, len(v)], v) for name, v in arrays.items()})
    with storage_for(path).create(path) as file, pa.ipc.new_file(file, row.schema) as writer:
        writer.write_batch(row)
    return _mapped(path)


def _mapped(path: str) -> Arrays:
    # Unlike NumPy's, Arrow's maps outlive their file descriptor, of which a process has few.
    with pa.memory_map(path) as file:
        row = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(0)
    return {name: np.asarray(row[name].values) for name in row.schema.names}
