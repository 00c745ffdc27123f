"""Streaming the members of a zip file through ISA-L, which inflates several times faster than `zipfile`."""

import errno
import struct
import zipfile
from typing import IO

import msgspec
from isal import igzip_lib, isal_zlib

from graphlake.errors import BadFileError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_BEST_DEFLATE_RATIO = 1032
_READ_BYTES = 1 << 16


class ZipMember(msgspec.Struct, frozen=True, array_like=True):
    name: str
    header_offset: int
    packed_size: int
    size: int
    method: int
    crc: int
    is_encrypted: bool


def zip_members(file: IO[bytes]) -> list[ZipMember]:
    try:
        with zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
        if isinstance(error.__context__, OSError) and error.__context__.errno != errno.EINVAL:
            raise error.__context__ from None  # zipfile takes a failed read for a bad file.
        raise BadFileError("it is not a zip file, or it is truncated; copy or download it again") from error
    return [
        ZipMember(
            i.filename, i.header_offset, i.compress_size, i.file_size, i.compress_type, i.CRC, bool(i.flag_bits & 1)
        )
        for i in infos
    ]


class MemberStream:
    """One member's bytes, in order. Several streams may share a file."""

    def __init__(self, file: IO[bytes], member: ZipMember) -> None:
        self._file, self._member = file, member
        if member.is_encrypted or member.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadFileError(f"{member.name} is encrypted, or compressed by a method other than deflate")
        is_deflated = member.method == zipfile.ZIP_DEFLATED
        self._inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE) if is_deflated else None
        file_size = file.seek(0, 2)
        if not 0 <= member.header_offset <= file_size - _LOCAL_HEADER.size - member.packed_size:
            raise self._corrupt("it lies outside the file")
        if member.size > member.packed_size * (_BEST_DEFLATE_RATIO if is_deflated else 1):
            raise self._corrupt(f"it claims {member.size:,} bytes, which {member.packed_size:,} cannot hold")
        file.seek(member.header_offset)
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        if magic != b"PK\x03\x04":
            raise self._corrupt("its zip header is damaged")
        self._position: int = member.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        self._end = self._position + member.packed_size
        self._crc = 0
        self.remaining = member.size

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes. The read that reaches the end verifies the checksum."""
        if size > self.remaining:
            raise self._corrupt("it ends early")
        parts, missing = [], size
        while missing:
            parts.append(self._some(missing))
            missing -= len(parts[-1])
        data = b"".join(parts)
        self._crc = isal_zlib.crc32(data, self._crc)
        self.remaining -= size
        if not self.remaining and self._crc != self._member.crc:
            raise self._corrupt("it fails its CRC check")
        return data

    def _some(self, most: int) -> bytes:
        if self._inflater is None:
            return self._packed(most)
        try:
            packed = self._packed(_READ_BYTES) if self._inflater.needs_input else b""
            inflated: bytes = self._inflater.decompress(packed, most)
        except (igzip_lib.IsalError, EOFError) as error:
            raise self._corrupt("it cannot be inflated") from error
        return inflated

    def _packed(self, most: int) -> bytes:
        self._file.seek(self._position)
        data = self._file.read(min(most, self._end - self._position))
        if not data:
            raise self._corrupt("it ends early")
        self._position += len(data)
        return data

    def _corrupt(self, how: str) -> BadFileError:
        return BadFileError(f"{self._member.name} is corrupt: {how}; copy or download the file again")
