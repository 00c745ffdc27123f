"""Where the calls of a batch run.

The *driver* is the process that holds the lake's lock, plans and publishes. It sends calls to one *executor* of local
worker processes, which loky starts afresh and without running the user's script. `cluster.py` puts Dask in its place.
With a single worker there is no executor, and the driver makes each call itself when it needs the result.
"""

import itertools
import logging
import os
import queue
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self, TypeVar

from graphlake.engine.batch import Batch, Calls
from graphlake.engine.observer import Observer
from graphlake.engine.worker_process import call_in_worker, load_libraries, prepare_worker
from graphlake.errors import GraphlakeError
from graphlake.util.process import WORKER_ENVIRONMENT
from graphlake.util.progress import listening

T = TypeVar("T")

# In bytes of source.
_COST_OF_A_FILE, _WORTH_A_PROCESS = 100 << 10, 12 << 20


class Workers:
    """The workers of a run serve all its stages and collections. They start at their first use."""

    def __init__(self, count: int | None = None, observer: Observer | None = None) -> None:
        self._count, self._most = count, sys.maxsize
        self._observer = observer or Observer()
        self._executor: Any = None
        self._held_back: list[Batch[Any]] = []
        self._sent: dict[int, tuple[Batch[Any], int, Any]] = {}
        """The batch, index and future of each call whose outcome is not recorded yet, by its ticket, oldest first."""
        self._pickled: dict[Callable[..., object], bytes] = {}
        self._tickets = itertools.count(1)
        self._ended: queue.SimpleQueue[int] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def expect(self, files: int, size: int) -> None:
        """Say how many source files and bytes there are. A process takes a second to start, so little work gets few."""
        self._most = 1 + (files * _COST_OF_A_FILE + size) // _WORTH_A_PROCESS

    def warm_up(self, files: int, size: int) -> None:
        """Start the workers during the scan, if it is about to read so much that the run may need every core."""
        if self._count != 1 and not self._executor and files * _COST_OF_A_FILE + size > 8 * _WORTH_A_PROCESS:
            for _ in range(self._size):
                self._running_executor().submit(load_libraries)

    def map(
        self, label: str, function: Callable[..., T], calls: Calls, if_out_of_memory: Callable[..., T] | None = None
    ) -> list[T]:
        """Submit a batch, wait for it, and return what `Batch.results` returns."""
        batch = self.submit(label, function, calls)
        self.wait(batch)
        return batch.results(if_out_of_memory)

    def submit(
        self, label: str, function: Callable[..., T], calls: Calls, *, may_run_in_driver: bool = False
    ) -> Batch[T]:
        """Begin to call a function with each of these arguments, largest first.

        Args:
            label: What progress bars and errors call this work.
            function: It must survive pickling, and may be called twice with the same arguments.
            calls: The arguments and the size of each call.
            may_run_in_driver: The calls need not queue behind work that keeps every worker busy. The driver may make
                them itself then, when it waits for them.
        """
        batch = Batch(label, function, calls, self._observer, may_run_in_driver=may_run_in_driver)
        self._held_back.append(batch)
        self._dispatch()
        return batch

    def wait(self, batch: Batch[Any], when_any_is_done: Callable[[], None] = lambda: None) -> None:
        """Return when a batch is done. Meanwhile, record the outcomes of all batches, and tell when one is done."""
        while not (batch.is_done and self._ended.empty()):
            if batch.waiting and self._ended.empty():
                self._call_in_driver(batch, batch.waiting.popleft())
                continue
            ticket = self._next_ended()
            if ticket in self._sent:  # Otherwise its executor broke, and it has been sent again under a new ticket.
                other = self._sent[ticket][0]
                self._receive(ticket)
                self._dispatch()
                if other.is_done:
                    when_any_is_done()

    def _dispatch(self) -> None:
        for batch in self._held_back:
            while batch.waiting and not self._is_held_back(batch):
                self._send(batch, batch.waiting.popleft())
        self._held_back = [batch for batch in self._held_back if batch.waiting]

    def _is_held_back(self, batch: Batch[Any]) -> bool:
        if self._count == 1:
            return True
        if not batch.may_run_in_driver or len(self._sent) < self._size:
            return False
        last_in_the_queue, _, _ = next(reversed(self._sent.values()))
        return not last_in_the_queue.may_run_in_driver

    def _call_in_driver(self, batch: Batch[Any], index: int) -> None:
        try:
            with listening(partial(batch.report_progress, index)):
                outcome = batch.function(*batch.arguments[index])
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the shard's arrays.
            outcome = error
        batch.record(index, outcome)

    def _send(self, batch: Batch[Any], index: int) -> int:
        ticket = next(self._tickets)
        try:
            future = self._future_of(ticket, batch, index)
        except (GraphlakeError, BrokenExecutor) as error:  # These take the way of an error that the call meets later.
            future = Future()
            future.set_exception(error)
        self._sent[ticket] = batch, index, future
        future.add_done_callback(lambda _: self._ended.put(ticket))
        return ticket

    def _future_of(self, ticket: int, batch: Batch[Any], index: int) -> Any:
        return self._running_executor().submit(
            call_in_worker, ticket, self._pickled_function(batch), batch.arguments[index]
        )

    def _pickled_function(self, batch: Batch[Any]) -> bytes:
        """Pickle each function once. With a stage of hundreds of columns, that costs more than a small shard."""
        import cloudpickle  # A stage may hold a lambda, or a function of a plugin file that the workers do not have.

        if batch.function not in self._pickled:
            try:
                self._pickled[batch.function] = cloudpickle.dumps(batch.function)
            except Exception as error:
                raise GraphlakeError(
                    f"{batch.label} cannot be sent to workers: its function uses a global that cannot be pickled, such "
                    "as an open file. Make that inside the function, or run with --workers 1."
                ) from error
        return self._pickled[batch.function]

    def _next_ended(self) -> int:
        return self._ended.get()

    def _receive(self, ticket: int) -> None:
        if isinstance(self._sent[ticket][2].exception(), BrokenExecutor):
            self._recover()
        else:
            batch, index, future = self._sent.pop(ticket)
            batch.record(index, future.exception() or future.result())

    def _recover(self) -> None:
        """One killed worker breaks the whole executor. Try each call that was running alone, and then send the rest."""
        lost, self._sent = list(self._sent.values()), {}
        self._stop()
        for place, (batch, index, _) in enumerate(lost):
            ticket = self._send(batch, index)
            if place < self._size and isinstance(error := self._sent[ticket][2].exception(), BrokenExecutor):
                del self._sent[ticket]
                self._stop()
                batch.record(index, MemoryError(str(error)))

    @property
    def _size(self) -> int:
        return self._count or min(self._most, _num_cores())

    def _running_executor(self) -> Any:
        if not self._executor:
            import loky

            # loky replaces a worker that has grown by 300 MB, and warns of a leak. But one large graph does that, and
            # replacing the worker is just what gives the memory back.
            warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while some jobs", module="loky")
            from_workers, self._to_driver = Pipe(duplex=False)
            arguments = os.getpid(), self._to_driver, logging.getLogger("graphlake").getEffectiveLevel()
            self._executor = loky.ProcessPoolExecutor(
                self._size, initializer=prepare_worker, initargs=arguments, env=WORKER_ENVIRONMENT
            )
            self._relay = threading.Thread(target=self._relay_messages, args=[from_workers], daemon=True)
            self._relay.start()
        return self._executor

    def _relay_messages(self, from_workers: Connection) -> None:
        with from_workers, suppress(EOFError, OSError):
            while True:
                match from_workers.recv():
                    case (logger, level, text):
                        logging.getLogger(logger).log(level, "%s", text)
                    case (ticket, share) if call := self._sent.get(ticket):
                        call[0].report_progress(call[1], share)

    def _stop(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)
            self._to_driver.close()
            self._relay.join(timeout=1)  # It passes on the last messages. A plugin's child may keep the pipe open.
            self._executor = None


@cache
def _num_cores() -> int:
    """Count the cores that this process may use. loky reads several files to do so."""
    import loky

    return int(loky.cpu_count())
