"""Records as JSON with a checksum, which shows damage even if the text still parses.

One changed letter in a manifest could cost a graph its rows. The checksum is the object's first field, and covers the
bytes of the others. Its key is part of the lake's format.
"""

from typing import TypeVar

import msgspec
import xxhash

_OPENING = b'{"seal":"'

T = TypeVar("T")


def encode(record: object, *, with_checksum: bool = True) -> bytes:
    """Return a record as JSON. Only an object with fields can have a checksum."""
    content = msgspec.json.encode(record)
    if with_checksum and content.startswith(b'{"'):
        return _OPENING + _checksum(content[1:]) + b'",' + content[1:]
    return content


def decode(content: bytes, record_type: type[T]) -> T:
    """Read a record, with or without a checksum. Raises ValueError if it is damaged or of another type."""
    if content.startswith(_OPENING):
        checksum, _, fields = content.removeprefix(_OPENING).partition(b'",')
        if checksum != _checksum(fields):
            raise ValueError("it is not as it was written")
        content = b"{" + fields
    try:
        return msgspec.json.decode(content, type=record_type)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error


def _checksum(content: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(content).encode()
