"""The checksums that Google Cloud Storage states in the header `x-goog-hash`, as in `crc32c=n03x6A==, md5=…`."""

import base64
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import google_crc32c

HEADER = "x-goog-hash"

_ALGORITHMS: dict[str, Callable[[], Any]] = {
    "crc32c": google_crc32c.Checksum,
    "md5": lambda: hashlib.md5(usedforsecurity=False),
}
_BLOCK_BYTES = 1 << 20

Checksums = dict[str, str]
"""In base64, by the algorithm's name."""


def checksums_in(header: str) -> Checksums:
    """Those of the algorithms that are known here."""
    entries = (entry.strip().partition("=") for entry in header.split(","))
    return {name.lower(): value for name, _, value in entries if name.lower() in _ALGORITHMS}


def mismatches(path: Path, expected: Checksums) -> list[str]:
    """The names of the checksums that the file does not have."""
    states = {name: _ALGORITHMS[name]() for name in expected}
    with path.open("rb") as file:
        while states and (block := file.read(_BLOCK_BYTES)):
            for state in states.values():
                state.update(block)
    return [name for name, state in states.items() if base64.b64encode(state.digest()).decode() != expected[name]]
