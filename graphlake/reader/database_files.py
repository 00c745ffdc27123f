"""How DuckDB gets at a lake's files."""

import re
import threading
from datetime import UTC, datetime
from typing import IO, Any

import duckdb
from fsspec import AbstractFileSystem

from graphlake.lake.state import LakeState
from graphlake.storage import is_url
from graphlake.storage.local import native
from graphlake.util.text import is_unicode

_SCHEME = "graphlake"
_ROOT = "lake"


def root_for(connection: duckdb.DuckDBPyConnection, state: LakeState) -> str:
    """DuckDB needs an extension for S3, and takes some characters for patterns or partitions. Then we read for it."""
    root = state.lake.root
    if is_url(root) or re.search(r"[*?\[=]", root) or not is_unicode(root) or native(root) != root:
        connection.register_filesystem(_PublishedFiles(state))
        return f"{_SCHEME}://{_ROOT}"
    return root


class _PublishedFiles(AbstractFileSystem):  # type: ignore[misc]
    """The manifests know all but the content, which spares an object store many requests."""

    protocol = _SCHEME
    cachable = False

    def __init__(self, state: LakeState) -> None:
        super().__init__()
        self._storage = state.lake.storage
        self._files = {
            _ROOT + file.path.removeprefix(state.lake.root): file
            for table in state.tables()
            for collection in state.collections
            for file in state.files(collection, table)
        }

    def info(self, path: str, **_: object) -> dict[str, Any]:
        if not (file := self._files.get(name := self._strip_protocol(path))):
            raise FileNotFoundError(path)
        return {"name": name, "type": "file", "size": file.record.size}

    def modified(self, path: str) -> datetime:
        """A file never changes."""
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", **_: object) -> "_SharedFile":
        return _SharedFile(self._storage.open(self._files[self.info(path)["name"]].path))


class _SharedFile:
    """DuckDB's threads seek and read in one file at once, so each needs a position of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._positions: dict[int, int] = {}

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, position: int) -> None:
        self._positions[threading.get_ident()] = position

    def read(self, size: int) -> bytes:
        with self._lock:
            self._file.seek(self.tell())
            content = self._file.read(size)
        self.seek(self.tell() + len(content))
        return content

    def close(self) -> None:
        self._file.close()
