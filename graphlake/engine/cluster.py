"""Running shards on a `dask.distributed` cluster. Workers are sent paths, and answer with a manifest's records."""

import contextlib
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
from functools import partial
from typing import Any

from graphlake.engine.batch import Batch
from graphlake.engine.observer import Observer
from graphlake.engine.update_plan import Update
from graphlake.engine.worker_process import unpickled
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError, require_extra
from graphlake.lake.folder import LakeFolder
from graphlake.storage import absolute, storage_for
from graphlake.util.release import code_digest

CONNECT_SECONDS = 10.0
NO_WORKERS_SECONDS = 120.0
_TOKEN = "cluster-run.json"


class ClusterError(OSError):
    """The cluster cannot be used. This ends the whole run, since the next collection would fare no better."""


def workers_for(
    lake: LakeFolder, request: Update, count: int | None, scheduler: str | None, observer: Observer
) -> Workers:
    """Return the workers of the Dask `scheduler` at this address, or else `count` local ones."""
    if not scheduler:
        return Workers(count, observer)
    require_extra("dask", "distributed")
    return ClusterWorkers(scheduler, lake, request.sources, observer)


class ClusterWorkers(Workers):
    """These workers are a Dask cluster's. The driver connects at their first use, so a run without work needs none."""

    def __init__(self, address: str, lake: LakeFolder, sources: Sequence[str], observer: Observer) -> None:
        super().__init__(observer=observer)
        self._address, self._lake, self._sources = address, lake, sources

    def warm_up(self, files: int, size: int) -> None:
        """A cluster's workers are there already."""

    def _stop(self) -> None:
        if self._executor:
            self._executor.close()
            self._executor = None
            with contextlib.suppress(OSError):  # Without it, what is left of this run on the workers does not start.
                self._lake.storage.remove(self._lake.private(_TOKEN))

    def _is_held_back(self, batch: Batch[Any]) -> bool:
        return False  # The cluster has priorities instead, and the driver runs no shard.

    def _future_of(self, ticket: int, batch: Batch[Any], index: int) -> Any:
        import cloudpickle
        from dask.task_spec import Task

        client = self._running_executor()
        call = partial(_attempt, self._check_worker, self._pickled_function(batch), batch.arguments[index])
        # The task unpickles the call itself: a worker that cannot unpickle a message dies, whereas a task only fails.
        unpickling = Task(None, pickle.loads, cloudpickle.dumps(call))
        key = f"{batch.label}-{uuid.uuid4().hex}"  # It is unique, so that Dask never reuses a result.
        priority = 1 / ticket if batch.may_run_in_driver else -ticket
        return client.submit(operator.call, unpickling, key=key, priority=priority)

    def _next_ended(self) -> int:
        while True:
            try:
                return self._ended.get(timeout=1)
            except queue.Empty:
                self._wait_for_a_worker()

    def _receive(self, ticket: int) -> None:
        """What went wrong in a shard is recorded. What is raised went wrong in the cluster."""
        from distributed import KilledWorker

        batch, index, future = self._sent[ticket]
        try:
            outcome = future.result(timeout=CONNECT_SECONDS)
        except TimeoutError:  # The result died with its worker, and is being computed again.
            self._ended.put(ticket)
            self._wait_for_a_worker()
            return
        except KilledWorker:  # This one shard has killed workers again and again.
            outcome = MemoryError()
        except GraphlakeError as error:  # The call could not be pickled.
            outcome = error
        except CancelledError as error:
            raise self._lost() from error
        except (AttributeError, ImportError, TypeError) as error:
            raise ClusterError(
                f"A Dask worker cannot load this run's code ({error}). Install the same graphlake for every worker."
            ) from error
        del self._sent[ticket]
        batch.record(index, outcome)

    def _running_executor(self) -> Any:
        if not self._executor:
            import distributed

            logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs tracebacks of what is reported here.
            sources = map(absolute, self._sources or [source.path for source in self._lake.settings().sources])
            present, token = [path for path in sources if storage_for(path).exists(path)], uuid.uuid4().hex
            self._check_worker = partial(_require_same_setting, self._lake, token, present, code_digest())
            try:
                self._executor = distributed.Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise ClusterError(f"Cannot reach a Dask scheduler at {self._address}: {error}") from error
            self._lake.save(_TOKEN, token)
        if self._executor.status != "running":
            raise self._lost()
        return self._executor

    def _wait_for_a_worker(self) -> None:
        if self._has_workers():
            return
        none = f"The Dask scheduler at {self._address} has no workers"
        self._observer.warn(f"{none}. Waiting up to {NO_WORKERS_SECONDS:.0f} s for one.")
        deadline = time.monotonic() + NO_WORKERS_SECONDS
        while not self._has_workers():
            if time.monotonic() > deadline:
                raise ClusterError(f"{none}. Start some with: dask worker {self._address} --nthreads 1")
            time.sleep(0.2)

    def _has_workers(self) -> bool:
        client = self._running_executor()
        try:
            return bool(client.sync(client.scheduler.ncores, callback_timeout=6 * CONNECT_SECONDS))
        except OSError as error:
            raise self._lost() from error

    def _lost(self) -> ClusterError:
        return ClusterError(f"Lost the Dask scheduler at {self._address}. Finished shards are kept; run again.")


def _require_same_setting(lake: LakeFolder, token: str, sources: list[str], release: str) -> None:
    """Check that this worker has the driver's code, lake and sources. Workers come and go, so each shard does it."""
    try:
        if code_digest() != release:
            lack = "has another release of graphlake"
        elif lake.load(_TOKEN, str) != token:
            lack = f"does not see the lake {lake.root}"
        elif unseen := [path for path in sources if not storage_for(path).exists(path)]:
            lack = f"does not see the source {unseen[0]}"
        else:
            return
    except (GraphlakeError, OSError) as error:
        lack = f"cannot use the lake or a source ({error})"
    raise ClusterError(
        f"A Dask worker on {socket.gethostname()} {lack}. Every worker needs the same graphlake, "
        "and the lake and the sources on S3 or on a shared disk, at the same paths."
    )


def _attempt(check_worker: Callable[[], None], function: bytes, arguments: tuple[Any, ...]) -> object:
    """Failures are returned, and bare: Dask waits for ever on a traceback or a cause that it cannot pickle."""
    try:
        check_worker()
        return unpickled(function)(*arguments)
    except MemoryError:
        return MemoryError()
    except (GraphlakeError, OSError) as error:
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    except Exception:
        return RuntimeError(f"A shard failed on {socket.gethostname()}:\n{traceback.format_exc()}")
