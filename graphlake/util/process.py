"""Settings for processes that are graphlake's own: the command line and its workers."""

import atexit
import ctypes
import functools
import gc
import sys

KEEP_FREED_ARROW_MEMORY = {"MIMALLOC_PURGE_DELAY": "60000"}  # In milliseconds.
WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | KEEP_FREED_ARROW_MEMORY

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def collect_garbage_rarely() -> None:
    """Keep the collector from walking the million lasting objects of Dagster and Numba again and again."""
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)


def freeze_new_imports() -> None:
    """Hide what has been imported from the garbage collector, which loky runs every second in a worker."""
    _freeze(len(sys.modules))


@functools.cache
def _freeze(num_modules: int) -> None:
    gc.collect(1)  # Recent garbage would otherwise stay for good.
    gc.freeze()


def keep_freed_memory() -> None:
    """Make malloc keep freed memory for the next rows. Handing it back to the system doubles the page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting, megabytes in ((_TRIM_THRESHOLD, 128), (_TOP_PAD, 16), (_MMAP_THRESHOLD, 32)):
            mallopt(setting, megabytes << 20)


def give_back_freed_memory() -> None:
    """Free all garbage, and return to the system what malloc and Arrow have kept. Neither can reuse the other's."""
    import pyarrow as pa

    gc.collect()
    pa.default_memory_pool().release_unused()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
