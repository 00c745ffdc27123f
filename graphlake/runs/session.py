"""One run's hold on a lake: its lock, its view of the sources and its workers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from graphlake.lake.builder import Build, Builder
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import set_aside, stray_files
from graphlake.lake.observer import Observer
from graphlake.lake.stage import Stage, Stages
from graphlake.lake.staging import recover, remove_retired
from graphlake.lake.workers import Workers
from graphlake.runs.survey import Request, Survey
from graphlake.sources.catalog import save_catalog
from graphlake.stages.registry import STAGES
from graphlake.stages.sourcing import notes_in


class Session:
    def __init__(self, survey: Survey, workers: Workers, observer: Observer) -> None:
        self.lake, self.survey, self._workers, self._observer = survey.lake, survey, workers, observer
        self._builders: dict[str, Builder] = {}

    def start_ahead(self, collection: str, stages: Iterable[Stage]) -> None:
        """Let the workers begin on those of the stages that read sources, which is most of the work."""
        for stage in stages:
            if not stage.reads and collection in stage.collections:
                self._builder(collection).start_ahead(stage)

    def build(self, stage: Stage, collection: str) -> Build:
        """Bring a stage's tables up to date in a collection. If checks fail, the result says so."""
        self.fill_unused_tables(collection)
        if not stage.reads:
            self.remember()
            save_catalog(self.lake, collection, self.survey.catalog(collection))
        build = self._builder(collection).build(stage)
        if not stage.reads and build.executed:
            self._warn_briefly([warning for _, notes in notes_in(build.manifest) for warning in notes.warnings])
        return build

    def remember(self) -> None:
        self.lake.save_settings(self.survey.settings)

    def fill_unused_tables(self, collection: str) -> None:
        """Give a file without rows to the tables that this kind of collection never has, so that they can be read."""
        builder = self._builder(collection)
        for stage in self.survey.stages.all:
            if collection not in stage.collections and not builder.planner.plan(stage).is_current:
                builder.build(stage)

    def _builder(self, collection: str) -> Builder:
        if collection not in self._builders:
            self._builders[collection] = Builder(self.survey.planner(collection), self._workers)
        return self._builders[collection]

    def _warn_briefly(self, warnings: list[str]) -> None:
        for warning in warnings[:3]:
            self._observer.warn(warning)
        if warnings[3:]:
            self._observer.warn(f"{len(warnings) - 3:,} more files have such warnings.")


@contextmanager
def locked(lake: LakeFolder, observer: Observer, stages: Stages = STAGES) -> Iterator[None]:
    """Wait for other runs, and finish any publication that one of them was killed in."""
    with lake.lock(lambda: observer.warn(f"Waiting for another run on {lake.root} to end.")):
        lake.create()
        recover(lake, {stage.name: stage.writes for stage in stages.all})
        try:
            yield
        finally:
            remove_retired(lake)


@contextmanager
def open_session(
    lake: LakeFolder, request: Request, workers: Workers, observer: Observer | None = None, stages: Stages = STAGES
) -> Iterator[Session]:
    observer = observer or Observer()
    with locked(lake, observer, stages), workers:
        for path in list(stray_files(lake, stages)):
            observer.warn(f"{path} is no part of the lake; moved to {set_aside(lake, path)}")
        yield Session(Survey(lake, stages, request, observer), workers, observer)
