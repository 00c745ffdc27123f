"""The calls that are given to the workers together, and what became of each."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from graphlake.engine.observer import Observer
from graphlake.errors import GraphlakeError

T = TypeVar("T")

Calls = Sequence[tuple[tuple[Any, ...], int]]
"""The arguments of each call of a function, with the bytes of input that the call works on."""


class Batch(Generic[T]):
    """A batch calls one function many times, such as once for each due shard of a stage. Calls go by their index."""

    def __init__(
        self, label: str, function: Callable[..., T], calls: Calls, observer: Observer, *, may_run_in_driver: bool
    ) -> None:
        self.label, self.function, self.may_run_in_driver = label, function, may_run_in_driver
        self.arguments = [arguments for arguments, _ in calls]
        self._sizes = [size for _, size in calls]
        self.waiting = deque(sorted(range(len(calls)), key=lambda index: -self._sizes[index]))
        """The calls that have not begun, largest first."""
        self.error: BaseException | None = None
        """The first exception that a call raised, other than a MemoryError. It ends the batch."""
        self._outcomes: dict[int, Any] = {}
        self._bytes_done, self._progress_lock = [0] * len(calls), threading.Lock()
        if calls:
            self._advance = observer.begin(label, sum(self._sizes))

    @property
    def is_done(self) -> bool:
        return self.error is not None or len(self._outcomes) == len(self.arguments)

    def report_progress(self, index: int, share: float) -> None:
        """Note how much of a call is done, from any thread. Progress never goes back, though a call may run twice."""
        with self._progress_lock:
            done = int(self._sizes[index] * share)
            if done > self._bytes_done[index]:
                self._advance(done - self._bytes_done[index])
                self._bytes_done[index] = done

    def record(self, index: int, outcome: object) -> None:
        """Keep what a call returned, or the exception that it raised."""
        if isinstance(outcome, BaseException) and not isinstance(outcome, MemoryError):
            self.error = self.error or outcome
            self.waiting.clear()
        else:
            self._outcomes[index] = outcome
            self.report_progress(index, 1)

    def results(self, if_out_of_memory: Callable[..., T] | None = None) -> list[T]:
        """Return the results of a batch that is done, in the order of its calls, or raise the error that ended it.

        Args:
            if_out_of_memory: Given the arguments of a call that did not fit in memory, it returns a result for it.

        Raises:
            GraphlakeError: A call did not fit in memory, and `if_out_of_memory` was not given.
        """
        if self.error is not None:
            raise self.error
        results = []
        for index, outcome in sorted(self._outcomes.items()):
            if not isinstance(outcome, MemoryError):
                results.append(outcome)
            elif if_out_of_memory:
                results.append(if_out_of_memory(*self.arguments[index]))
            else:
                raise GraphlakeError(
                    f"{self.label}: a shard does not fit in a worker's memory, or its workers died for another reason. "
                    "Finished shards are kept; run again with more memory for each worker."
                ) from outcome
        return results
