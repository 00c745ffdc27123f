"""The bytes of a source file, wherever they are: on their own, or inside an archive."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec

from graphlake.storage import storage_for
from graphlake.storage.window import window
from graphlake.storage.zips import MemberStream, ZipMember, data_offset
from graphlake.util.scratch import scratch_file

_SMALL_BYTES = 1 << 20
_MEMORY_BYTES = 32 << 20
_COPY_BYTES = 1 << 20


class Blob(msgspec.Struct, frozen=True, array_like=True):
    """Where the bytes of a source file lie: in a file of their own, or in a tar or zip file."""

    file: str
    """The file on the disk or on S3. It is empty if no source offers the content."""
    size: int
    tar_offset: int | None = None
    zip_member: ZipMember | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Give the content as a seekable file. Raises OSError, or BadFileError if its archive is damaged."""
        with storage_for(self.file).open(self.file) as file, self.within(file) as content:
            yield content

    @contextmanager
    def within(self, file: IO[bytes]) -> Iterator[IO[bytes]]:
        """Give the content, out of the open `file`. Raises BadFileError if its archive is damaged.

        Only a compressed member is copied out, into memory unless it is large.
        """
        member = self.zip_member
        if member and member.method != zipfile.ZIP_STORED:
            stream = MemberStream(file, member)
            with io.BytesIO() if self.size <= _MEMORY_BYTES else scratch_file() as copy:
                while stream.remaining:
                    copy.write(stream.read(min(_COPY_BYTES, stream.remaining)))
                copy.seek(0)
                yield copy
            return
        offset = data_offset(file, member) if member else self.tar_offset
        content = file if offset is None else window(file, offset, self.size)
        # One read of a small file replaces the dozens that its reader would make. The extra byte shows growth.
        whole = content.read(self.size + 1) if self.size <= _SMALL_BYTES else None
        content.seek(0)
        yield content if whole is None or len(whole) > self.size else io.BytesIO(whole)
