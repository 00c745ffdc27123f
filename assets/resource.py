"""The one resource: which lake, from which sources, with which options, on which workers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import dagster as dg
from pydantic import ConfigDict, Field

from graphlake.assets.history import History
from graphlake.assets.lineage import Lineage
from graphlake.engine.cluster import workers_for
from graphlake.engine.observer import Observer
from graphlake.engine.overview import overview_of
from graphlake.engine.session import Session, open_session
from graphlake.engine.update_plan import Update
from graphlake.errors import GraphlakeError, require_choice
from graphlake.ir.shapes import MAX_SIZE
from graphlake.lake.folder import LakeFolder
from graphlake.lake.splits import SPLITS
from graphlake.util.text import printable

LAKE = "lake"
"""The resource's key."""
LAKE_TAG = "graphlake/lake"
UNATTENDED_TAG = "graphlake/unattended"


@dataclass(frozen=True)
class LakeAccess:
    """The value that a `LakeResource` gives to steps and ticks."""

    folder: LakeFolder
    request: Update = field(default_factory=Update)
    open: Callable[[Lineage], tuple[Session, History]] | None = None
    """Takes the lake's lock, which the process keeps until its last step ends. None where the lake is only read."""
    fail_on_rejected: bool = False


class LakeResource(dg.ConfigurableResource[LakeAccess]):
    """A graphlake lake, with its sources and the options of `graphlake run`. Pass it to `definitions_for`.

    Any value but `plugins` may be a `dagster.EnvVar`.

    Args:
        path: The lake's folder or `s3://` URL.
        source: A path or `s3://` URL to read, beside the sources that the lake remembers.
        sources: Further sources.
        split: The split of files whose folder names none. By default, train.
        collections: The collections whose sources are read. By default, all.
        plugins: Files or modules with tables and formats, which are loaded with the definitions.
        workers: The number of local worker processes. By default, one for each core.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.
        allow_delete: Whether runs remove the graphs whose source files are missing.
        keep_unused_inputs: Whether pruning keeps unused inputs. By default, as the lake remembers.
        folds: The number of cross-validation folds. By default, as the lake remembers.
        dims: Symbolic sizes of ONNX models, by name. Those that are left out stay as the lake remembers them.
        fail_on_rejected: Whether a run fails, after it has published all else, if files are rejected.
        settle_seconds: The sensor and the schedule leave a file for later if it was modified this recently.

    Raises:
        pydantic.ValidationError: If an argument is unknown, has the wrong type or is out of range. A wrong `split`,
            `folds`, `dims` or `collections` is found later: it fails the run, or is the tick's reason for skipping.

    Example:
        >>> lake = LakeResource(path="lake", source="data", folds=3)
    """

    model_config = ConfigDict(extra="forbid")

    path: str = Field(description="The lake's folder or s3:// URL.")
    source: str | None = Field(default=None, description="A path or s3:// URL to read, beside the remembered sources.")
    sources: list[str] = Field(default=[], description="More of them.")
    split: str | None = Field(default=None, description="For files whose folder names none. By default, train.")
    collections: list[str] = Field(default=[], description="Read the sources of only these. By default, of all.")
    plugins: list[str] = Field(default=[], description="Files or modules with tables, loaded with the definitions.")
    workers: int | None = Field(default=None, ge=1, description="Worker processes. By default, one for each core.")
    scheduler: str | None = Field(default=None, description="The address of a Dask scheduler to run shards on.")
    allow_delete: bool = Field(default=False, description="Remove the graphs whose source files are missing.")
    keep_unused_inputs: bool | None = Field(default=None, description="For pruning. By default, as the lake remembers.")
    folds: int | None = Field(default=None, description="Cross-validation folds. By default, as the lake remembers.")
    dims: dict[str, int] = Field(default={}, description="Symbolic sizes of ONNX models, beside the remembered ones.")
    fail_on_rejected: bool = Field(default=False, description="Fail a run, after publishing, if files are rejected.")
    settle_seconds: float = Field(default=10, ge=0, description="Ticks leave files this fresh, which may still grow.")

    def request(self, *, unattended: bool) -> Update:
        """Return the update that the fields ask for. Only an unattended one waits for files to settle.

        Raises:
            GraphlakeError: If `split`, `folds` or `dims` is not valid.
        """
        require_choice("split", self.split, (None, *SPLITS))
        if self.folds is not None and self.folds < 2:
            raise GraphlakeError(f"folds must be at least 2, not {self.folds}.")
        if not all(0 <= size <= MAX_SIZE for size in self.dims.values()):
            raise GraphlakeError(f"dims must be sizes from 0 up, not {self.dims}.")
        options = {"keep_unused_inputs": self.keep_unused_inputs, "folds": self.folds, "dims": self.dims or None}
        return Update(
            [source for source in (self.source, *self.sources) if source],
            split=self.split,
            options={name: value for name, value in options.items() if value is not None},
            allow_delete=self.allow_delete,
            settle_seconds=self.settle_seconds if unattended else 0,
            only=self.collections,
        )

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[LakeAccess]:
        """Give a run or a tick its access to the lake. Dagster calls this. A tick counts as unattended."""
        lake, observer, run = LakeFolder.at(self.path), LogObserver(context.log), context.run
        request = self.request(unattended=run is None or UNATTENDED_TAG in run.tags)

        @contextmanager
        def opened(lineage: Lineage) -> Iterator[tuple[Session, History]]:
            assert context.instance, "only steps open the lake"
            if run and LAKE_TAG not in run.tags:
                context.instance.add_run_tags(run.run_id, tags_of(lake))
            workers = workers_for(lake, request, self.workers, self.scheduler, observer)
            with open_session(lake, lineage.registry, request, workers, observer) as session:
                history = History(context.instance, lineage, session.update_plan)
                try:
                    yield session, history
                    if session.has_built:
                        _finish(session, history, observer)
                finally:
                    history.checks.correct(run)

        with ExitStack() as stack:
            open_once = cache(lambda lineage: stack.enter_context(opened(lineage)))
            yield LakeAccess(lake, request, open_once, self.fail_on_rejected)


def _finish(session: Session, history: History, observer: Observer) -> None:
    """End a run that succeeded: build the collections that must follow, and warn of what it could not mend."""
    for collection, stages in session.left_behind():
        for stage in stages:
            session.build(stage, collection).raise_if_failed()
        history.catch_up([collection])
    update_plan = session.update_plan
    for warning in (*update_plan.source_errors, *overview_of(update_plan.state, update_plan.registry).orphans.values()):
        observer.warn(warning)


def tags_of(lake: LakeFolder) -> dict[str, str]:
    """Return the tags of every run that opens the lake. The instance may be shared with other lakes and other code."""
    return {LAKE_TAG: printable(lake.root)}


def access_in(context: Any, lineage: Lineage) -> LakeAccess:
    """Return the value of the lake's resource in a step's or another resource's context."""
    access: LakeAccess = getattr(context.resources, lineage.name(LAKE))
    return access


class LogObserver(Observer):
    """Passes the engine's notes and warnings to the log of a run."""

    def __init__(self, log: Any) -> None:
        self._log = log

    def note(self, message: str) -> None:
        self._log.info(message)

    def warn(self, message: str) -> None:
        self._log.warning(message)
