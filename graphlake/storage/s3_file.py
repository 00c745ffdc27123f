"""Reading an object as a seekable file."""

import errno
import io
from collections import OrderedDict
from typing import TYPE_CHECKING

from graphlake.storage.s3_client import download
from graphlake.storage.window import Seekable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK_BYTES = 1 << 20
_MOST_BLOCKS_AT_ONCE = 8
# A source file is read twice, for its fingerprint and for its arrays. Most fit in these.
_BLOCKS_KEPT = 32


class ObjectFile(Seekable, io.RawIOBase):
    """An object on S3 as a file, which is downloaded in blocks as it is read.

    All bytes come from the version that was opened. Once that is gone, a read raises FileNotFoundError.
    """

    def __init__(self, url: str) -> None:
        self.name = url
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._etag = ""
        self._last_fetch = range(0)
        try:
            self._fetch(0, 1)
        except OSError as error:
            if error.errno != errno.ERANGE:  # An empty object has no first block.
                raise

    def readinto(self, buffer: "WriteableBuffer") -> int:
        """Fill the buffer, up to the end of a block."""
        if self._position >= self._size:
            return 0
        target = memoryview(buffer).cast("B")
        index, start = divmod(self._position, BLOCK_BYTES)
        if index not in self._blocks:
            wanted = -(-(start + len(target)) // BLOCK_BYTES)
            ahead = 2 * len(self._last_fetch) if index == self._last_fetch.stop else 1
            self._fetch(index, min(max(wanted, ahead), _MOST_BLOCKS_AT_ONCE))
        self._blocks.move_to_end(index)
        data = memoryview(self._blocks[index])[start : start + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._blocks.clear()
        super().close()

    def _fetch(self, first: int, count: int) -> None:
        byte_range = f"bytes={first * BLOCK_BYTES}-{(first + count) * BLOCK_BYTES - 1}"
        try:
            data, response = download(self.name, Range=byte_range)
        except OSError as error:
            if self._etag and error.errno == errno.ERANGE:
                raise self._replaced() from error
            raise
        # Not by If-Match, for which stores want the ETag spelled in different ways.
        if self._etag not in ("", response["ETag"]):
            raise self._replaced()
        self._etag = response["ETag"]
        self._size = int(response.get("ContentRange", f"/{len(data)}").rpartition("/")[2])
        self._last_fetch = range(first, first + count)
        for index, start in enumerate(range(0, len(data), BLOCK_BYTES), first):
            self._blocks[index] = data[start : start + BLOCK_BYTES]
        while len(self._blocks) > _BLOCKS_KEPT:
            self._blocks.popitem(last=False)

    def _replaced(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "S3: the object was replaced while open", self.name)
