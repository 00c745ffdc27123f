"""What a request would change in a lake. Nothing here writes, but for caches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import msgspec

from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.observer import Observer
from graphlake.lake.planner import Planner
from graphlake.lake.settings import Settings, Source
from graphlake.lake.stage import Stage, Stages
from graphlake.naming import COLLECTIONS, SPLITS
from graphlake.sources.catalog import Catalog, load_catalog
from graphlake.sources.reconcile import Reconciler
from graphlake.sources.scan import Scan, scan_sources
from graphlake.stages.sourcing import notes_in
from graphlake.storage import absolute, is_under, storage_for


@dataclass(frozen=True)
class Request:
    sources: Sequence[str] = ()
    with_remembered: bool = True
    """Also look at the sources of earlier runs."""
    split: str | None = None
    """For files of `sources` whose folder names none."""
    options: Mapping[str, object] = field(default_factory=dict)
    """Changes to the options that the lake remembers."""
    allow_delete: bool = False
    settle_seconds: float = 0

    def require_a_source(self) -> None:
        """Catch a mistyped path before a lake is made for it."""
        for path in map(absolute, self.sources):
            if not storage_for(path).exists(path):
                raise GraphlakeError(f"The source {path} does not exist.")


class Survey:
    def __init__(self, lake: LakeFolder, stages: Stages, request: Request, observer: Observer | None = None) -> None:
        self.lake, self.stages, self._request, self._observer = lake, stages, request, observer or Observer()
        stored = lake.settings()
        self.options = msgspec.structs.replace(stored.options, **request.options)
        self._named = [_source(absolute(path), request.split, stored.sources) for path in request.sources]
        self._others = [old for old in stored.sources if not any(_replaces(new, old) for new in self._named)]
        self._planners: dict[str, Planner] = {}
        self._catalogs: dict[str, Catalog] = {}

    @cached_property
    def scan(self) -> Scan:
        """Raises unless at least one source holds something."""
        others = self._others
        if not self._request.with_remembered:  # Those inside still say which split their files have.
            others = [old for old in others if any(is_under(old.path, new.path) for new in self._named)]
        if not (sources := self._named + others):
            raise GraphlakeError(f"{self.lake.root} remembers no source. Name one, or set GRAPHLAKE_SOURCE.")
        scan = scan_sources(self.lake, sources, self._request.settle_seconds)
        if not scan.roots:
            raise GraphlakeError("\n".join([*scan.errors, "Nothing in the lake was changed."]))
        for warning in scan.warnings:
            self._observer.warn(warning)
        return scan

    @property
    def settings(self) -> Settings:
        """What the lake should remember from now on."""
        found = [source for source in self._named if source.path in self.scan.roots]
        kept = [old for old in self.lake.settings().sources if not any(_replaces(new, old) for new in found)]
        return Settings(sorted({*kept, *found}, key=lambda source: source.path), self.options)

    def collections(self, only: Sequence[str] = ()) -> list[str]:
        """Those in the sources or in the lake."""
        present = {*self.lake.collections(), *(c for c in COLLECTIONS if self.scan.files[c] or self.scan.refused[c])}
        return [collection for collection in COLLECTIONS if collection in present and collection in (only or present)]

    def planner(self, collection: str) -> Planner:
        if collection not in self._planners:
            catalog = partial(self.catalog, collection)
            self._planners[collection] = Planner(self.lake, self.stages, collection, self.options, catalog)
        return self._planners[collection]

    def stale(self, only: Sequence[str] = ()) -> dict[str, list[Stage]]:
        """The stages to build, for each collection that has any."""
        return {c: stages for c in self.collections(only) if (stages := self.planner(c).stale_stages())}

    def catalog(self, collection: str) -> Catalog:
        if collection not in self._catalogs:
            manifests = [self.planner(collection).manifest(stage) for stage in self.stages.all if not stage.reads]
            with_rows = {(split, id_) for m in manifests for split, notes in notes_in(m) for id_ in notes.held}
            reconciler = Reconciler(self.scan, self._named + self._others, self._request.allow_delete)
            catalog, warnings = reconciler.reconcile(collection, load_catalog(self.lake, collection), with_rows)
            self._catalogs[collection] = catalog
            for warning in warnings:
                self._observer.warn(warning)
        return self._catalogs[collection]


def _source(path: str, split: str | None, remembered: Sequence[Source]) -> Source:
    """Without a split of its own, a source has that of the innermost remembered one around it."""
    around = sorted((old for old in remembered if is_under(path, old.path)), key=lambda old: len(old.path))
    return Source(path, split or (around[-1].split if around else SPLITS[0]))


def _replaces(new: Source, old: Source) -> bool:
    return new.path == old.path or (is_under(old.path, new.path) and new.split == old.split)
