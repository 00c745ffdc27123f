"""Answering the many small questions about a lake from one listing, since each request costs a round trip."""

import bisect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from graphlake.storage.base import FileInfo
from graphlake.util.digest import digest_of


class ListingCache:
    """The cached listing of one folder on S3. It is made at the first question, and serves until the first write.

    Contents are also kept on disk, each under its ETag, for later runs. Losing them costs only time.
    """

    def __init__(self, list_all: Callable[[], dict[str, FileInfo]], folder: str) -> None:
        self.is_current = True
        self._list_all, self._folder = list_all, Path(folder)
        self._files: dict[str, FileInfo] | None = None
        self._urls: list[str] = []

    @property
    def files(self) -> dict[str, FileInfo]:
        if self._files is None:
            listed = self._list_all()
            self._urls, self._files = sorted(listed), listed
        return self._files

    def below(self, folder: str) -> dict[str, FileInfo]:
        files = self.files
        start, stop = (bisect.bisect_left(self._urls, folder + edge) for edge in "/0")  # "0" follows "/".
        return {url: files[url] for url in self._urls[start:stop]}

    def recall(self, url: str) -> bytes | None:
        with suppress(OSError):
            checksum, _, content = self._path_of(url).read_bytes().partition(b"\n")
            if checksum == _checksum(self.files[url].signature, content):
                return content
        return None

    def remember(self, url: str, etag: str, content: bytes) -> None:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path_of(url).write_bytes(_checksum(etag, content) + b"\n" + content)

    def forget(self, url: str) -> None:
        with suppress(OSError):
            self._path_of(url).unlink()

    def _path_of(self, url: str) -> Path:
        return self._folder / digest_of(url)


def _checksum(etag: str, content: bytes) -> bytes:
    """Covers the content too, which a crash or another process may have left half written."""
    return digest_of(etag, content).encode()
