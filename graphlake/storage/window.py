"""Reading a stretch of a file as a file of its own."""

import errno
import io
import os
from typing import IO, cast

from graphlake.errors import BadFileError


def window(file: IO[bytes], start: int, size: int) -> IO[bytes]:
    """Return `size` bytes of a file, from `start` on, as a file.

    Nothing is copied. Several windows may share a file, which stays open when they close.
    """
    return cast(IO[bytes], _Stretch(file, start, size))


class Seekable(io.IOBase):
    """The base of files that are only read. It keeps the position, and a subclass sets `_size` and reads."""

    _position = _size = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position


class _Stretch(Seekable, io.BufferedIOBase):
    """The file that `window` returns. It raises BadFileError if the outer file ends within it."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        wanted = left if size is None or size < 0 else min(size, left)
        if wanted <= 0:
            return b""
        self._file.seek(self._start + self._position)
        data = self._file.read(wanted)
        if len(data) < wanted:
            raise BadFileError("its archive ends in the middle of it; copy or download the archive again")
        self._position += wanted
        return data
