"""The bytes of a source file, wherever they are: on their own, or inside an archive."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec

from graphlake.errors import BadFileError
from graphlake.storage import storage_for
from graphlake.storage.zips import MemberStream, ZipMember

_MEMORY_BYTES = 32 << 20
_COPY_BYTES = 1 << 20


class Blob(msgspec.Struct, frozen=True, array_like=True):
    file: str
    size: int
    tar_offset: int | None = None
    zip_member: ZipMember | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with storage_for(self.file).open(self.file) as file, self.within(file) as content:
            yield content

    @contextmanager
    def within(self, file: IO[bytes]) -> Iterator[IO[bytes]]:
        """The content, given the open file. A member is copied out: into memory if it is small."""
        if self.tar_offset is None and self.zip_member is None:
            yield file
            return
        with io.BytesIO() if self.size <= _MEMORY_BYTES else tempfile.TemporaryFile() as copy:
            file.seek(self.tar_offset or 0)
            read = MemberStream(file, self.zip_member).read if self.zip_member else file.read
            for start in range(0, self.size, _COPY_BYTES):
                copy.write(read(min(_COPY_BYTES, self.size - start)))
            if copy.tell() != self.size:
                raise BadFileError("its archive ends in the middle of it; copy or download the archive again")
            copy.seek(0)
            yield copy
