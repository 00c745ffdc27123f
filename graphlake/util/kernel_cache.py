"""Checksums for the files in which Numba keeps machine code.

Numba neither syncs nor checks them. After a power cut, an empty one fails every call, and one with a hole can crash.
"""

from contextlib import suppress
from pathlib import Path

from graphlake.util.digest import content_digest


def drop_damaged(folder: Path) -> None:
    """Delete each file that has no matching checksum, so that Numba compiles again. Raises OSError."""
    for path in _unverified_files(folder):
        path.unlink(missing_ok=True)


def save_checksums(folder: Path) -> None:
    """Save checksums for the files that Numba has just written. One that is not saved only costs a compilation."""
    with suppress(OSError):
        for path in _unverified_files(folder):
            _checksum_file(path).write_bytes(_checksum_of(path))


def _unverified_files(folder: Path) -> list[Path]:
    """List Numba's indexes (.nbi) and machine code (.nbc) that have no matching checksum."""
    return [path for path in folder.rglob("*.nb[ic]") if not _is_intact(path)]


def _is_intact(path: Path) -> bool:
    try:
        return _checksum_file(path).read_bytes() == _checksum_of(path)
    except OSError:
        return False


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.checksum")


def _checksum_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return content_digest(file).encode()
