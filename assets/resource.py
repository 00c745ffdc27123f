"""The one resource: which lake, from which source, on which workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg
from pydantic import Field

from graphlake.lake.folder import LakeFolder
from graphlake.lake.observer import Observer
from graphlake.runs.cluster import workers_for
from graphlake.runs.session import Session, open_session
from graphlake.runs.survey import Request

LakeSession = dg.ResourceParam[Session]
"""What assets are given. It holds the lake's lock from the first step of a run to the last."""


class LakeResource(dg.ConfigurableResource[Session]):
    """A graphlake lake."""

    path: str = Field(description="The lake's folder or s3:// URL.")
    source: str | None = Field(default=None, description="A path or s3:// URL to read, beside the remembered sources.")
    workers: int | None = Field(
        default=None, ge=1, description="Local worker processes. By default, one for each core."
    )
    scheduler: str | None = Field(
        default=None, description="A Dask scheduler's address. Its workers replace the local ones."
    )
    allow_delete: bool = Field(default=False, description="Remove the graphs of a split that has vanished as a whole.")
    settle_seconds: float = Field(
        default=0, ge=0, description="Leave files that were modified this recently for a later run."
    )

    def request(self) -> Request:
        sources = [self.source] if self.source else []
        return Request(sources, allow_delete=self.allow_delete, settle_seconds=self.settle_seconds)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Session]:
        lake, request, observer = LakeFolder.at(self.path), self.request(), LogObserver(context.log)
        workers = workers_for(lake, request, self.workers, self.scheduler, observer)
        with open_session(lake, request, workers, observer) as session:
            yield session


class LogObserver(Observer):
    def __init__(self, log: Any) -> None:
        self._log = log

    def warn(self, message: str) -> None:
        self._log.warning(message)
