"""What a request would change in a lake. Nothing here writes, but for caches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from graphlake.engine.observer import Observer
from graphlake.engine.planner import Planner
from graphlake.engine.registry import Registry
from graphlake.engine.repair import held_versions, stored_catalog
from graphlake.engine.stage import Stage
from graphlake.errors import GraphlakeError, require_choice
from graphlake.lake.folder import DamagedRecordError, LakeFolder
from graphlake.lake.settings import LakeSettings, Source
from graphlake.lake.splits import DEFAULT_SPLIT
from graphlake.lake.state import LakeState
from graphlake.sources.catalog import Catalog, CollectionFiles, load_catalog
from graphlake.sources.finder import BeforeReading
from graphlake.sources.gaps import SourceGaps, forget_command, load_gaps, unavailable_source_advice
from graphlake.sources.id_collisions import IdChooser
from graphlake.sources.moves import Moves, load_moves
from graphlake.sources.reconcile import reconcile
from graphlake.sources.scan import Scan, scan_sources
from graphlake.storage import absolute, is_under, storage_for
from graphlake.util.text import listed


@dataclass(frozen=True)
class Update:
    """An update is what the user asks of a run: which sources to read, and with which options."""

    sources: Sequence[str] = ()
    with_remembered: bool = True
    """Also look at the sources of earlier runs."""
    split: str | None = None
    """For files of `sources` whose folder names none."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Changes to the options that the lake remembers."""
    allow_delete: bool = False
    """Remove the graphs whose source files are missing."""
    settle_seconds: float = 0
    may_read: bool = True
    """If false, the scan goes by what runs have learnt of the files, and nothing can be built from the plan."""
    only: Sequence[str] = ()
    """The collections whose sources count. By default, all."""
    forgotten: str | None = None
    """A source to stop looking at."""
    drop_rows: bool = False
    """Whether its graphs and rejections go too. It may then be any path that some came from."""

    @property
    def only_forgets(self) -> bool:
        """Whether the update looks at no source and drops no rows, so that it builds nothing."""
        return not (self.sources or self.with_remembered or self.drop_rows)

    def require_sources(self, lake: LakeFolder) -> None:
        """Catch a mistyped path before a lake is made or changed for it. One that the lake knows is merely away."""
        for path in map(absolute, self.sources):
            if not storage_for(path).exists(path) and all(path != old.path for old in lake.settings().sources):
                raise GraphlakeError(f"The source {path} does not exist.")


class UpdatePlan:
    """An update plan compares a lake with its sources, and gives each collection its planner.

    The sources are scanned once, when that is first needed.

    Raises:
        GraphlakeError: The request names an unknown option or collection, or a source that cannot be forgotten.
    """

    def __init__(
        self,
        state: LakeState,
        registry: Registry,
        request: Update,
        observer: Observer | None = None,
        before_reading: BeforeReading = lambda files, size: None,
    ) -> None:
        self.state, self.lake, self.registry = state, state.lake, registry
        self._request, self._observer = request, observer or Observer()
        self._before_reading, stored = before_reading, self.lake.settings()
        self._remembered = [source for source in stored.sources if source.path != request.forgotten]
        for name in request.options:
            require_choice("An option", name, sorted({name for stage in registry.stages for name in stage.options}))
        for name in request.only:
            require_choice("A collection", name, registry.collections)
        self.options = stored.options_after(request.options)
        self._named = [_source(absolute(path), request.split, stored.sources) for path in request.sources]
        self._others = [old for old in self._remembered if not any(_replaces(new, old) for new in self._named)]
        self._planners: dict[str, Planner] = {}
        if request.forgotten:
            self._require_forgettable(request.forgotten, stored.sources)

    @cached_property
    def scan(self) -> Scan:
        """The scan of the sources. Raises GraphlakeError if neither they nor the lake hold anything."""
        others = self._others
        if not self._request.with_remembered:  # Those inside still say which split their files have.
            others = [old for old in others if any(is_under(old.path, new.path) for new in self._named)]
        finders = [each.finder for each in self.registry.formats]
        sources, request = list(dict.fromkeys(self._named + others)), self._request
        scan = scan_sources(
            self.lake, sources, finders, request.settle_seconds, request.may_read, self._before_reading, self._others
        )
        for warning in scan.warnings:
            self._observer.warn(warning)
        if not (scan.roots or self.state.collections or self._request.forgotten):
            lacking = f"{self.lake.root} remembers no source. Name one, or set GRAPHLAKE_SOURCE."
            raise GraphlakeError("\n".join([*(scan.errors.values() or [lacking]), "Nothing was published."]))
        return scan

    @property
    def source_errors(self) -> list[str]:
        """An error for each source that is away or empty, or that needs a plugin, with what to do about it."""
        remembered = {source.path for source in self._remembered}
        errors = {
            path: unavailable_source_advice(self.lake, path, error) if path in remembered else error
            for path, error in self.scan.errors.items()
        }
        return [*(errors | self._lacking_plugins).values()]

    @cached_property
    def _lacking_plugins(self) -> dict[str, str]:
        """An error for each scanned source, by its path, that has filled a collection whose format is not loaded."""
        errors, request = {}, self._request
        roots = [*self.scan.roots, *self.scan.errors, request.forgotten if request.drop_rows else None]
        for collection in sorted(set(self.state.collections).difference(self.registry.collections)):
            files = [] if request.only else (load_catalog(self.lake, collection) or Catalog()).files
            for root in (root for root in roots if root and any(is_under(file.path, root) for file in files)):
                errors[root] = (
                    f"{collection} cannot follow {root}, because the plugin of its format is not loaded. Run with "
                    f"--plugin FILE_OR_MODULE, or remove its rows with: graphlake forget --collection {collection}"
                )
        return errors

    @cached_property
    def _reconciled(self) -> tuple[dict[str, CollectionFiles], Moves]:
        stored, allow_delete = {}, self._request.allow_delete
        for collection, its_format in self.registry.format_of.items():
            catalog = self.stored_catalog(collection).without(self._is_dropped)
            held = held_versions(self.state.manifest_of(collection, its_format.graphs.name))
            stored[collection] = CollectionFiles(catalog, held, self.scan.files[collection])
            if its_format.possible_ids:
                chooser = IdChooser(self.scan, its_format.possible_ids, allow_delete)
                stored[collection] = chooser.with_chosen_ids(stored[collection])
        return reconcile(self.scan, stored, load_moves(self.lake), allow_delete=allow_delete)

    @property
    def moves(self) -> Moves:
        """The moves of source files that the lake should remember from now on."""
        return self._reconciled[1]

    @property
    def new_ids(self) -> dict[str, str]:
        """The new id of each file whose id changes, by the id that its rows have."""
        return {old: new for name in self.collections() for (_, new), old in self.source_files(name).former_ids.items()}

    def warnings(self) -> list[str]:
        """Say which files are missing, and which ids change."""
        warnings = self.gaps.missing_files_advice(self.lake)
        if changes := [f"{old} becomes {new}" for old, new in sorted(self.new_ids.items())]:
            warnings.append(f"Ids change, so that folders tell files of the same name apart: {listed(changes, 3)}.")
        return warnings

    @property
    def num_moved(self) -> int:
        """How many files have moved to another name, split or collection."""
        return len(self.new_ids) + sum(len(self.source_files(collection).moved) for collection in self.collections())

    @cached_property
    def gaps(self) -> SourceGaps:
        """What this scan found, with what earlier ones found in the sources and collections that it leaves out."""
        scan, sources = self.scan, [source.path for source in self.settings.sources]
        try:
            earlier = load_gaps(self.lake)
        except DamagedRecordError:
            earlier = SourceGaps()

        def is_followed(path: str) -> bool:
            return any(is_under(path, source) for source in sources)

        missing = {}
        for collection in self.collections(wanted=False):
            paths = set(filter(is_followed, earlier.missing.get(collection, [])))
            if collection in self.wanted:
                paths = {path for path in paths if not scan.root_of(path)} | set(self.source_files(collection).missing)
            if paths:  # Only then is the catalog worth loading and going through.
                paths &= {file.path for file in self.source_files(collection).catalog.files}
            if paths:
                missing[collection] = sorted(paths)
        errors = {path: error for path, error in earlier.unavailable.items() if path not in scan.roots}
        errors |= {path: error for path, error in scan.errors.items() if path not in self._lacking_plugins}
        skipped = {path: why for path, why in earlier.skipped.items() if is_followed(path) and not scan.is_gone(path)}
        return SourceGaps(missing, {path: errors[path] for path in sources if path in errors}, skipped | scan.skipped)

    @property
    def settings(self) -> LakeSettings:
        """What the lake should remember from now on."""
        found = [source for source in self._named if source.path in self.scan.roots]
        kept = [old for old in self._remembered if not any(_replaces(new, old) for new in found)]
        tables = [table.name for table in self.registry.public_tables]
        if self._request.only_forgets:  # A table that this release adds is not owed until a run has seen it.
            tables = [name for name in self.lake.settings().tables if name in tables]
        return LakeSettings(sorted({*kept, *found}, key=lambda source: source.path), self.options, tables)

    @property
    def wanted(self) -> list[str]:
        """The collections whose sources count in this request."""
        return [name for name in self.registry.collections if name in (self._request.only or [name])]

    def collections(self, *, wanted: bool = True) -> list[str]:
        """Name the collections that are in the sources or in the lake: the wanted ones, or else all."""
        names, published = self.wanted if wanted else self.registry.collections, self.state.collections
        return [name for name in names if self.scan.has(name) or name in published]

    def require_wanted_collections(self) -> None:
        if self._request.only and not self.collections():
            only, found = ", ".join(self._request.only), ", ".join(self.collections(wanted=False))
            raise GraphlakeError(f"There are no files of {only}; the sources and the lake have {found}.")

    def planner(self, collection: str) -> Planner:
        if collection not in self._planners:
            stage_graph, source_files = self.registry.stage_graphs[collection], partial(self.source_files, collection)
            self._planners[collection] = Planner(
                self.state, stage_graph, collection, self.options, source_files, self._request.may_read
            )
        return self._planners[collection]

    def stale(self) -> dict[str, list[Stage]]:
        """Return the stages to build, for each collection that has any."""
        return {c: stages for c in self.collections() if (stages := self.planner(c).stale_stages())}

    def unread(self, collection: str) -> list[str]:
        """List the files that may change a collection, though only a run can tell by reading them.

        A file that the lake knows is taken to stay in its collection.
        """
        unread = self.scan.unread if collection in self.wanted else {}
        homes = {file.path: (c,) for c in self.collections() if unread for file in self.source_files(c).catalog.files}
        return sorted(
            path for path, suspects in unread.items() if collection in (homes.get(path, suspects) or [collection])
        )

    def stored_catalog(self, collection: str) -> Catalog:
        return stored_catalog(self.state, self.registry.format_of[collection], collection)

    def source_files(self, collection: str) -> CollectionFiles:
        """Return the files that a collection should hold. One that is not wanted keeps those that it has."""
        if collection in self.wanted:
            return self._reconciled[0][collection]
        return CollectionFiles(self.stored_catalog(collection))

    def _is_dropped(self, path: str) -> bool:
        dropped = self._request.drop_rows and self._request.forgotten
        return bool(dropped and is_under(path, dropped) and not any(is_under(path, s.path) for s in self._others))

    def _require_forgettable(self, path: str, remembered: list[Source]) -> None:
        around = next((source.path for source in self._remembered if is_under(path, source.path)), None)
        if around and self._request.drop_rows:
            raise GraphlakeError(
                f"{path} lies in the source {around}, so the next run would bring its graphs back. "
                f"Delete its files and run with --allow-delete, or first run: {forget_command(self.lake, around)}"
            )
        if self._request.drop_rows and path in self._lacking_plugins:
            raise GraphlakeError(self._lacking_plugins[path])
        catalogs = map(self.stored_catalog, self.collections())
        if remembered == self._remembered and all(c == c.without(self._is_dropped) for c in catalogs):
            known = ", ".join(source.path for source in remembered) or "none"
            raise GraphlakeError(f"{path} is not a source of {self.lake.root}. Its sources: {known}.")


def _source(path: str, split: str | None, remembered: Sequence[Source]) -> Source:
    """Without a split of its own, a source has that of the innermost remembered one around it."""
    if split:
        return Source(path, split, is_split_chosen=True)
    around = sorted((old for old in remembered if is_under(path, old.path)), key=lambda old: len(old.path))
    return Source(path, around[-1].split, around[-1].is_split_chosen) if around else Source(path, DEFAULT_SPLIT)


def _replaces(new: Source, old: Source) -> bool:
    return new.path == old.path or new.covers(old)
