"""Compiled loops."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from graphlake.util.arrays import Array
from graphlake.util.kernel_cache import drop_damaged, save_checksums
from graphlake.util.user_folders import folder_for_code

P = ParamSpec("P")
R = TypeVar("R")

# The last release whose private parts `_load_without_the_compiler` was tested with.
_KNOWN_NUMBA = (0, 68)

_configuring_numba = threading.Lock()


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function with Numba at its first call, and keep the machine code on disk if there is a safe place.

    Commands that run no kernel thus never import Numba. The price is that one kernel cannot call another.
    """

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


def read_only(array: Array) -> Array:
    """A view for a kernel's input. Numba would compile twice for arrays that are only sometimes writable."""
    view = array.view()
    view.flags.writeable = False
    return view


def _compile(function: Callable[P, R], *, keep: bool) -> Callable[P, R]:
    import numba

    # Numba takes the folder from a global setting, which the user's own functions share.
    with _configuring_numba:
        chosen, beside_the_code = numba.config.CACHE_DIR, Path(__file__).with_name("__pycache__")
        folder = folder_for_code(Path(chosen) if chosen else beside_the_code) if keep else None
        # A folder for each kernel, so that it checks only its own files.
        numba.config.CACHE_DIR = str(folder / function.__name__) if folder else chosen
        try:
            machine_code: Callable[P, R] = numba.njit(cache=bool(folder), nogil=True)(function)
        finally:
            numba.config.CACHE_DIR = chosen
    if not folder or numba.config.DISABLE_JIT:
        return machine_code
    if numba.version_info.short <= _KNOWN_NUMBA:
        _load_without_the_compiler(machine_code)
    return _with_checked_cache(machine_code)


def _with_checked_cache(dispatcher: Any) -> Callable[..., Any]:
    """Let Numba load only the files that are as it wrote them."""
    folder = Path(dispatcher.stats.cache_path)
    # Numba counts here each signature that it had to compile.
    compiled_signatures = dispatcher.stats.cache_misses
    drop_damaged(folder)

    def call(*args: Any, **kwargs: Any) -> Any:
        known = len(compiled_signatures)
        try:
            return dispatcher(*args, **kwargs)
        finally:
            if len(compiled_signatures) > known:
                save_checksums(folder)

    return call


def _load_without_the_compiler(dispatcher: Any) -> None:
    """Numba sets up all that it can compile before it looks in its cache, which doubles the time to the first call.

    Loops over numbers need only its runtime. If the cache has nothing, the compiler still sets itself up.
    """
    from numba.core.runtime import rtsys

    def load(signature: object, context: object) -> object:
        rtsys.initialize(context)
        return dispatcher._cache._load_overload(signature, context)

    dispatcher._cache.load_overload = load
