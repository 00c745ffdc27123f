"""Reading the members of a zip file, never unpacking more than was asked for.

The standard library reads the directory, and the members in bzip2 and lzma. ISA-L and libdeflate inflate the deflated
ones, several times faster than `zipfile`.
"""

import errno
import stat
import struct
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import deflate
import msgspec
from isal import igzip_lib

from graphlake.errors import BadFileError
from graphlake.storage.window import window

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DIRECTORY_ENTRY = b"PK\x01\x02"
_LZMA_HEADER = struct.Struct("<4xBI")
_BEST_RATIOS = {
    zipfile.ZIP_STORED: 1,
    zipfile.ZIP_DEFLATED: 1032,
    zipfile.ZIP_LZMA: 1 << 13,
    zipfile.ZIP_BZIP2: 1 << 22,
}
_READ_BYTES = 1 << 18
_SMALL_BYTES = 1 << 21


class ZipMember(msgspec.Struct, frozen=True, array_like=True):
    """What a zip directory says of one member. That is enough to read it without the directory."""

    name: str
    header_offset: int
    packed_size: int
    size: int
    method: int
    crc: int
    is_encrypted: bool
    is_link: bool = False
    """A symbolic link, whose content is its target."""


def zip_members(file: IO[bytes]) -> list[ZipMember]:
    """Read a zip file's directory. Raises BadFileError if it is no zip file or is damaged."""
    try:
        with zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
        if isinstance(error.__context__, OSError) and error.__context__.errno != errno.EINVAL:
            raise error.__context__ from None  # zipfile takes a failed read for a bad file.
        raise BadFileError("it is not a zip file, or it is truncated; copy or download it again") from error
    # A damaged length makes one entry swallow the next, which would look like a missing member.
    if any(_DIRECTORY_ENTRY in info.extra + info.comment for info in infos):
        raise BadFileError("its zip directory is damaged; copy or download it again")
    return [
        ZipMember(
            i.filename,
            i.header_offset,
            i.compress_size,
            i.file_size,
            i.compress_type,
            i.CRC,
            is_encrypted=bool(i.flag_bits & 1),
            is_link=stat.S_ISLNK(i.external_attr >> 16),
        )
        for i in infos
    ]


def data_offset(file: IO[bytes], member: ZipMember) -> int:
    """Return where a member's packed bytes start. Raises BadFileError if it is unreadable or claims too much."""
    if member.is_encrypted or member.method not in _BEST_RATIOS:
        raise BadFileError(f"{member.name} is encrypted, or compressed by a method other than deflate, bzip2 and lzma")
    if member.size > member.packed_size * _BEST_RATIOS[member.method]:
        raise _corrupt(member, f"it claims {member.size:,} bytes, which {member.packed_size:,} cannot hold")
    return member.header_offset + _LOCAL_HEADER.size + sum(_local_lengths(file, member))


def verify_name(file: IO[bytes], member: ZipMember) -> None:
    """Raise BadFileError if a member's name is damaged. No checksum covers a name, but it is stored twice."""
    name = file.read(_local_lengths(file, member)[0])
    if member.name not in (name.decode(errors="replace"), name.decode("cp437")):
        raise _corrupt(member, "its name is damaged")


def _local_lengths(file: IO[bytes], member: ZipMember) -> tuple[int, int]:
    """Return the lengths of the name and the extra field in the member's own header. Leave the file at the name."""
    if not 0 <= member.header_offset <= file.seek(0, 2) - _LOCAL_HEADER.size - member.packed_size:
        raise _corrupt(member, "it lies outside the file")
    file.seek(member.header_offset)
    magic, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if magic != b"PK\x03\x04":
        raise _corrupt(member, "its zip header is damaged")
    return name_length, extra_length


def small_member(file: IO[bytes], member: ZipMember) -> memoryview | None:
    """Inflate and verify a small deflated member in one step. For any other, return None, and use a stream."""
    if member.method != zipfile.ZIP_DEFLATED or max(member.size, member.packed_size) > _SMALL_BYTES:
        return None
    file.seek(data_offset(file, member))
    try:
        content = deflate.deflate_decompress(file.read(member.packed_size), member.size)
    except (deflate.DeflateError, ValueError):
        return None
    is_intact = len(content) == member.size and deflate.crc32(content) == member.crc
    return memoryview(content).toreadonly() if is_intact else None


class MemberStream:
    """One member's bytes, read in order and verified. Several streams may share a file.

    Raises:
        BadFileError: The member cannot be read, or is not what the zip directory claims. So may every `read`.
    """

    def __init__(self, file: IO[bytes], member: ZipMember) -> None:
        self._member, self._crc = member, 0
        self.remaining = member.size
        """How many bytes have not been read yet."""
        packed = window(file, data_offset(file, member), member.packed_size)
        try:
            self._read_some, self._data_error = _unpacker(packed, member)
        except ImportError as error:
            raise BadFileError(f"{member.name} needs the module {error.name}, which this Python lacks") from error

    def read(self, size: int) -> bytes:
        """Return exactly `size` bytes. The read that reaches the end verifies the checksum."""
        if size > self.remaining:
            raise _corrupt(self._member, "it ends early")
        parts, missing = [], size
        while missing:
            parts.append(self._some(missing))
            missing -= len(parts[-1])
        data = b"".join(parts)
        self._crc = deflate.crc32(data, self._crc)
        self.remaining -= size
        if not self.remaining and self._crc != self._member.crc:
            raise _corrupt(self._member, "it fails its CRC check")
        return data

    def _some(self, most: int) -> bytes:
        try:
            data = self._read_some(most)
        except (self._data_error, EOFError) as error:
            if getattr(error, "errno", None):  # bz2 raises OSError for bad data too, but without a number.
                raise
            raise _corrupt(self._member, "it cannot be inflated") from error
        if not data:
            raise _corrupt(self._member, "it ends early")
        return data


def _unpacker(packed: IO[bytes], member: ZipMember) -> tuple[Callable[[int], bytes], type[Exception]]:
    """Return a function that unpacks at most so many bytes, and what it raises for bad data.

    `zipfile` will not do here. It unpacks all that it has read of a bzip2 or lzma member, whatever size the member
    claims, and a few hundred bytes can hold a gigabyte. The imports wait, since Python may be built without them.
    """
    if member.method == zipfile.ZIP_DEFLATED:
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
        return partial(_inflate_some, inflater, packed), igzip_lib.IsalError
    if member.method == zipfile.ZIP_BZIP2:
        import bz2

        return bz2.open(packed).read1, OSError
    if member.method == zipfile.ZIP_LZMA:
        import lzma

        try:
            bits, dictionary_size = _LZMA_HEADER.unpack(packed.read(_LZMA_HEADER.size))
            options = {"id": lzma.FILTER_LZMA1, "lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45}
            # The dictionary is allocated at once, and need not be larger than the content.
            options["dict_size"] = min(dictionary_size, member.size)
            return lzma.open(packed, format=lzma.FORMAT_RAW, filters=[options]).read1, lzma.LZMAError
        except (struct.error, lzma.LZMAError) as error:
            raise _corrupt(member, "its lzma header is damaged") from error
    return packed.read, EOFError


def _inflate_some(inflater: Any, packed: IO[bytes], most: int) -> bytes:
    """Inflate at least one byte and at most `most`, or none if the packed bytes have run out."""
    data = b""
    while not data:
        more = packed.read(_READ_BYTES) if inflater.needs_input else b""
        if inflater.needs_input and not more:
            break
        data = inflater.decompress(more, most)
    return data


def _corrupt(member: ZipMember, how: str) -> BadFileError:
    return BadFileError(f"{member.name} is corrupt: {how}; copy or download the file again")
