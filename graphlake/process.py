"""Settings for processes that are graphlake's own: the command line and its workers."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Dagster and Numba make a million lasting objects, which the collector would walk again and again, and at exit."""
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
