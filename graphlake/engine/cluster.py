"""Running shards on a `dask.distributed` cluster. Workers are sent paths, and answer with a manifest's records."""

import contextlib
import itertools
import logging
import operator
import pickle
import queue
import socket
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from graphlake.engine.observer import Observer
from graphlake.engine.update_plan import Update
from graphlake.engine.workers import Pending, Work, Workers
from graphlake.errors import GraphlakeError, require_extra
from graphlake.lake.folder import LakeFolder
from graphlake.storage import absolute, storage_for
from graphlake.util.release import code_digest

CONNECT_SECONDS = 10.0
NO_WORKERS_SECONDS = 120.0
_TOKEN = "cluster-run.json"

T = TypeVar("T")


class ClusterError(OSError):
    """Unlike a GraphlakeError, it ends the whole run: the next collection would fare no better."""


def workers_for(
    lake: LakeFolder, request: Update, count: int | None, scheduler: str | None, observer: Observer
) -> Workers:
    if not scheduler:
        return Workers(count, observer)
    require_extra("dask", "distributed")
    return ClusterWorkers(scheduler, lake, request.sources, observer)


@dataclass(frozen=True)
class _Surroundings:
    """What a worker must share with the driver. Checked before every shard, since workers come and go."""

    lake: LakeFolder
    token: str
    sources: list[str]
    release: str

    def require(self) -> None:
        try:
            lack = self._lack()
        except (GraphlakeError, OSError) as error:
            lack = f"cannot use the lake or a source ({error})"
        if lack:
            raise ClusterError(
                f"A Dask worker on {socket.gethostname()} {lack}. Every worker needs the same graphlake, "
                "and the lake and the sources on S3 or on a shared disk, at the same paths."
            )

    def _lack(self) -> str | None:
        if code_digest() != self.release:
            return "has another release of graphlake"
        if self.lake.load(_TOKEN, str) != self.token:
            return f"does not see the lake {self.lake.root}"
        unseen = (path for path in self.sources if not storage_for(path).exists(path))
        return next((f"does not see the source {path}" for path in unseen), None)


class ClusterWorkers(Workers):
    """Connects at its first use, so a run that finds nothing to do needs no cluster."""

    def __init__(self, address: str, lake: LakeFolder, sources: Sequence[str], observer: Observer) -> None:
        super().__init__(observer=observer)
        self._address, self._lake, self._sources = address, lake, sources
        self._connection: tuple[Any, _Surroundings] | None = None
        self._turns = itertools.count(1)

    def __exit__(self, *error: object) -> None:
        if self._connection:
            self._connection[0].close()
            self._connection = None
            with contextlib.suppress(OSError):  # Without it, what is left of this run on the workers does not start.
                self._lake.storage.remove(self._lake.private(_TOKEN))

    def warm_up(self, files: int, size: int) -> None:
        """Its workers are there already."""

    def start(self, label: str, work: Sequence[Work[T]], *, ahead: bool = False) -> Pending[T]:
        """The cluster gets all of it: what is needed now first, then what was started `ahead`, largest first."""
        if not work:
            return Pending(list)
        client, surroundings = self._connection = self._connection or self._connect()
        advance = self._observer.begin(label, sum(piece.size for piece in work))
        ended: queue.SimpleQueue[int] = queue.SimpleQueue()

        def submit(index: int) -> Any:
            def finished(future: Any) -> None:
                if future.status == "finished":
                    advance(work[index].size)
                ended.put(index)

            call, turn = _sealed(partial(_attempt, surroundings, work[index].call)), next(self._turns)
            key = f"{label}-{uuid.uuid4().hex}"  # Of its own, so that Dask never reuses a result.
            future = client.submit(operator.call, call, key=key, priority=-turn if ahead else 1 / turn)
            future.add_done_callback(finished)
            return future

        self._require_scheduler(client)
        futures = {index: submit(index) for index in sorted(range(len(work)), key=lambda index: -work[index].size)}

        def collect() -> list[T]:
            results = self._gather(client, [futures[index] for index in range(len(work))], ended)
            return [
                piece.give_up(label, result) if isinstance(result, MemoryError) else result
                for piece, result in zip(work, results, strict=True)
            ]

        return Pending(collect, lambda: all(future.done() for future in futures.values()))

    def _connect(self) -> tuple[Any, _Surroundings]:
        import distributed

        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs tracebacks of what is reported here.
        sources = map(absolute, self._sources or [source.path for source in self._lake.settings().sources])
        present = [path for path in sources if storage_for(path).exists(path)]
        surroundings = _Surroundings(self._lake, uuid.uuid4().hex, present, code_digest())
        try:
            client = distributed.Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterError(f"Cannot reach a Dask scheduler at {self._address}: {error}") from error
        self._connection = client, surroundings
        self._lake.save(_TOKEN, surroundings.token)
        return self._connection

    def _gather(self, client: Any, futures: list[Any], ended: queue.SimpleQueue[int]) -> list[Any]:
        results: dict[int, Any] = {}
        try:
            while len(results) < len(futures):
                try:
                    index = ended.get(timeout=1)
                    results[index] = self._result_of(futures[index])
                except queue.Empty:
                    self._wait_for_a_worker(client)
                except TimeoutError:  # The result died with its worker, and is being computed again.
                    ended.put(index)
                    self._wait_for_a_worker(client)
                else:
                    futures[index].release()
                    if isinstance(results[index], Exception) and not isinstance(results[index], MemoryError):
                        raise results[index]
        finally:
            for future in futures:
                future.release()
        return [results[index] for index in range(len(futures))]

    def _result_of(self, future: Any) -> object:
        """What went wrong in a shard is returned. What is raised went wrong in the cluster."""
        from distributed import KilledWorker

        try:
            return future.result(timeout=CONNECT_SECONDS)
        except KilledWorker:  # Again and again, on this one shard.
            return MemoryError()
        except CancelledError as error:
            raise self._lost() from error
        except (AttributeError, ImportError, TypeError) as error:
            raise ClusterError(
                f"A Dask worker cannot load this run's code ({error}). Install the same graphlake for every worker."
            ) from error

    def _wait_for_a_worker(self, client: Any) -> None:
        if self._has_workers(client):
            return
        none = f"The Dask scheduler at {self._address} has no workers"
        self._observer.warn(f"{none}. Waiting up to {NO_WORKERS_SECONDS:.0f} s for one.")
        deadline = time.monotonic() + NO_WORKERS_SECONDS
        while not self._has_workers(client):
            if time.monotonic() > deadline:
                raise ClusterError(f"{none}. Start some with: dask worker {self._address} --nthreads 1")
            time.sleep(0.2)

    def _has_workers(self, client: Any) -> bool:
        self._require_scheduler(client)
        try:
            return bool(client.sync(client.scheduler.ncores, callback_timeout=6 * CONNECT_SECONDS))
        except OSError as error:
            raise self._lost() from error

    def _require_scheduler(self, client: Any) -> None:
        if client.status != "running":
            raise self._lost()

    def _lost(self) -> ClusterError:
        return ClusterError(f"Lost the Dask scheduler at {self._address}. Finished shards are kept; run again.")


def _attempt(surroundings: _Surroundings, call: Callable[[], object]) -> object:
    """Failures are returned, and bare: Dask waits for ever on a traceback or a cause that it cannot pickle."""
    try:
        surroundings.require()
        return call()
    except MemoryError:
        return MemoryError()
    except (GraphlakeError, OSError) as error:
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    except Exception:
        return RuntimeError(f"A shard failed on {socket.gethostname()}:\n{traceback.format_exc()}")


def _sealed(call: Callable[[], object]) -> object:
    """Unpickled by the task itself: a worker that cannot unpickle a message dies, whereas a task only fails."""
    import cloudpickle  # As the local pool does: a stage may hold a lambda.
    from dask.task_spec import Task

    return Task(None, pickle.loads, cloudpickle.dumps(call))
