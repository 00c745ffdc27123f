"""Records as JSON that shows damage, even if it still parses: one changed letter could cost a graph its rows."""

from typing import TypeVar

import msgspec
import xxhash

_OPENING = b'{"seal":"'

T = TypeVar("T")


def encode(record: object, *, with_checksum: bool = True) -> bytes:
    """An object gets a digest of its fields as the first of them."""
    content = msgspec.json.encode(record)
    return (
        _OPENING + _checksum(content[1:]) + b'",' + content[1:]
        if with_checksum and content.startswith(b'{"')
        else content
    )


def decode(content: bytes, record_type: type[T]) -> T:
    """Raises ValueError."""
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
