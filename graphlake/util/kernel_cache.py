"""Checksums for the files in which Numba keeps machine code.

Numba neither syncs nor checks them. After a power cut, an empty one fails every call, and one with a hole can crash.
"""

from contextlib import suppress
from pathlib import Path

from graphlake.util.digest import content_digest


def drop_damaged(folder: Path) -> None:
    """Delete each file that has no matching checksum, so that Numba compiles again. Raises OSError."""
    for path in _cache_files(folder):
        try:
            is_intact = _checksum_file(path).read_bytes() == _checksum_of(path)
        except OSError:
            is_intact = False
        if not is_intact:
            path.unlink(missing_ok=True)


def save_checksums(folder: Path) -> None:
    """For the files that Numba has just written. A checksum that cannot be saved costs only another compilation."""
    with suppress(OSError):
        for path in _cache_files(folder):
            _checksum_file(path).write_bytes(_checksum_of(path))


def _cache_files(folder: Path) -> list[Path]:
    """Numba's indexes end in .nbi, and its machine code in .nbc."""
    return list(folder.glob("*.nb[ic]"))


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.checksum")


def _checksum_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return content_digest(file).encode()
