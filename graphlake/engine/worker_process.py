"""What happens inside a local worker process: its set-up, its calls, and its messages to the driver.

All workers of an executor share one pipe to the driver, for progress and for log records. A message of less than
4 KB reaches a pipe whole, so the workers need no lock, which a killed one might hold for ever.
"""

import functools
import importlib
import logging
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from graphlake.util.process import collect_garbage_rarely, freeze_new_imports, keep_freed_memory
from graphlake.util.progress import listening

_MOST_LOGGED_CHARACTERS = 900

_to_driver: Connection


class _LogToDriver(logging.Handler):
    """This handler passes a worker's log records on to the driver, where `--verbose` shows them."""

    def emit(self, record: logging.LogRecord) -> None:
        _to_driver.send((record.name, record.levelno, record.getMessage()[:_MOST_LOGGED_CHARACTERS]))


def prepare_worker(driver_pid: int, to_driver: Connection, log_level: int) -> None:
    """Set up a new worker, and make it end when the driver does, even if the driver is killed."""

    def end_with_driver() -> None:
        while os.getppid() == driver_pid:
            time.sleep(0.2)
        os._exit(1)

    global _to_driver
    _to_driver = to_driver
    logging.getLogger("graphlake").setLevel(log_level)
    logging.getLogger("graphlake").addHandler(_LogToDriver())
    collect_garbage_rarely()
    keep_freed_memory()
    os.nice(3)  # What the driver does is serial, so it must not wait for a core.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the driver answers for all.
    threading.Thread(target=end_with_driver, daemon=True).start()


def load_libraries() -> None:
    """Import what every shard needs, while the driver is still scanning."""
    for module in ("graphlake.engine.execution", "numba"):
        importlib.import_module(module)


def call_in_worker(ticket: int, function: bytes, arguments: tuple[Any, ...]) -> object:
    """Call a pickled function, and report its progress to the driver under the call's ticket."""
    with listening(lambda share: _to_driver.send((ticket, share))):
        result = unpickled(function)(*arguments)
    _to_driver.send((ticket, 1))
    freeze_new_imports()
    return result


@functools.lru_cache(maxsize=64)
def unpickled(function: bytes) -> Callable[..., object]:
    """Load a batch's function once. A stage then works out its tables' schemas only once too."""
    loaded: Callable[..., object] = pickle.loads(function)
    return loaded
