"""Swapping two folders in one step, which the standard library does not offer."""

import ctypes
import errno
import os

_CURRENT_FOLDER = -100  # AT_FDCWD on Linux
_SWAP = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)

# These are looked up in advance, since a reader could begin a listing in the time that it takes.
_libc = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
_renameat2, _renamex_np = getattr(_libc, "renameat2", None), getattr(_libc, "renamex_np", None)


def exchange(first: str, second: str) -> bool:
    """Swap two paths. Return False, having done nothing, where the system or the file system cannot."""
    if _renameat2:
        failed = _renameat2(_CURRENT_FOLDER, os.fsencode(first), _CURRENT_FOLDER, os.fsencode(second), _SWAP)
    elif _renamex_np:
        failed = _renamex_np(os.fsencode(first), os.fsencode(second), _SWAP)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in _UNSUPPORTED:
        raise OSError(code, os.strerror(code), second)
    return not failed
