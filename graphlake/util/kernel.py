"""*Kernels*: loops over arrays that Numba compiles to machine code.

The machine code is kept in Numba's cache, in a folder that only this user can write. Even with a full cache, Numba
takes most of a second to start. So it is imported only when a kernel is first called, and small graphs are walked
without it.
"""

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from graphlake.util.arrays import Array
from graphlake.util.kernel_cache import drop_damaged, save_checksums
from graphlake.util.user_folders import folder_for_code

P = ParamSpec("P")
R = TypeVar("R")

_configuring_numba = threading.Lock()
_elements_left_to_interpret = 2_000_000
"""Python gets through this many array elements in a fraction of the time that Numba takes to start."""


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function with Numba at its first call. One kernel cannot call another."""

    @functools.cache
    def compiled(*, keep: bool) -> Callable[P, R]:
        return _compile(function, keep=keep)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return compiled(keep=True)(*args, **kwargs)
        except OSError:  # Kernels touch no files, so it is the cache that failed, perhaps on a full disk.
            return compiled(keep=False)(*args, **kwargs)

    return call


def graph_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Make a kernel that runs as plain Python for as long as the process has had too little work to start Numba for.

    The function's time must be linear in the size of its arrays, and it may only index them and ask for their length.
    Its integers must never overflow. A walk over a graph meets these conditions, and a hash function does not.
    """
    compiled = kernel(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        global _elements_left_to_interpret
        _elements_left_to_interpret -= sum(each.size for each in args if isinstance(each, np.ndarray))
        if _elements_left_to_interpret <= 0:
            return compiled(*args, **kwargs)
        # Python indexes a memoryview several times faster than an array.
        views: Any = [each.data if isinstance(each, np.ndarray) else each for each in args]
        return function(*views, **kwargs)

    return call


def read_only(array: Array) -> Array:
    """Return a view for a kernel's input. Numba would compile twice for arrays that are only sometimes writable."""
    view = array.view()
    view.flags.writeable = False
    return view


def _compile(function: Callable[P, R], *, keep: bool) -> Callable[P, R]:
    """Hand a function to Numba. With `keep`, its machine code is cached if there is a safe place for it."""
    import numba

    global _elements_left_to_interpret
    _elements_left_to_interpret = 0  # Once Numba has started, machine code is the quicker way for any input.
    # Numba takes the folder from a global setting, which the user's own functions share.
    with _configuring_numba:
        chosen, beside_the_code = numba.config.CACHE_DIR, Path(__file__).with_name("__pycache__")
        parent = folder_for_code(Path(chosen) if chosen else beside_the_code) if keep else None
        # Each kernel has a folder, so that it checks only its own files.
        folder = parent / function.__name__ if parent else None
        numba.config.CACHE_DIR = str(folder or chosen)
        try:
            dispatcher: Callable[P, R] = numba.njit(cache=folder is not None, nogil=True)(function)
        finally:
            numba.config.CACHE_DIR = chosen
    return _with_checked_cache(dispatcher, folder) if folder and not numba.config.DISABLE_JIT else dispatcher


def _with_checked_cache(dispatcher: Any, folder: Path) -> Callable[..., Any]:
    """Let Numba load only the files that are as it wrote them."""
    drop_damaged(folder)

    def call(*args: Any, **kwargs: Any) -> Any:
        known = len(dispatcher.overloads)
        try:
            return dispatcher(*args, **kwargs)
        finally:
            if len(dispatcher.overloads) > known:
                save_checksums(folder)

    return call
