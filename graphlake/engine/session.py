"""One run's hold on a lake: its lock, its view of the sources and its workers."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from graphlake.engine.builder import Build, Builder
from graphlake.engine.changes import Changes, graphs_by_file
from graphlake.engine.format import Format
from graphlake.engine.observer import Observer
from graphlake.engine.registry import Registry
from graphlake.engine.repair import repaired
from graphlake.engine.sourcing import notes_in
from graphlake.engine.stage import Stage
from graphlake.engine.staging import remove_retired
from graphlake.engine.superseding import has_superseded_tables, supersede_old_recipes
from graphlake.engine.update_plan import Update, UpdatePlan
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.card import renew_card
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import refuse_links_in_bookkeeping, refuse_misleading_path
from graphlake.lake.migrations.manifests import migrate
from graphlake.lake.replacing import remove_folder
from graphlake.lake.schema import Table
from graphlake.sources.catalog import save_catalog
from graphlake.sources.gaps import save_gaps
from graphlake.sources.moves import save_moves

_MOST_WARNINGS = 20

Due = Iterator[tuple[str, list[Stage]]]
"""Collections, each with stages to build in order. What comes next depends on what was built meanwhile."""


class Session:
    def __init__(self, update_plan: UpdatePlan, workers: Workers, observer: Observer) -> None:
        self.lake, self.update_plan, self.workers, self._observer = update_plan.lake, update_plan, workers, observer
        self._succeeded: dict[tuple[str, Stage], bool] = {}
        self._ingested: dict[str, Build] = {}
        self._builders: dict[str, Builder] = {}
        self._remembered: set[str] = set()
        self._has_saved_update_plan = False
        self.changes = Changes()
        """What this session has done to the lake's graphs so far."""

    @property
    def has_built(self) -> bool:
        return bool(self._succeeded) and all(self._succeeded.values())

    def due(self) -> Due:
        """All that brings the lake up to date. A current collection is left alone."""
        update_plan = self.update_plan
        stale = update_plan.stale()
        self.save_update_plan()
        for collection in update_plan.collections():
            self._remember(collection)
        # The workers never wait for the bookkeeping: that of small collections happens while they read the large ones.
        sizes = {name: [file.blob.size for file in update_plan.intake(name).catalog.files] for name in stale}
        order = sorted(stale, key=lambda name: sum(sizes[name]))
        self.workers.expect(sum(map(len, sizes.values())), sum(map(sum, sizes.values())))
        for collection in order:
            self.expect(collection, stale[collection])
            if (its_format := update_plan.registry.format_of[collection]) in stale[collection]:
                self._builder(collection).start_ahead(its_format)
        for collection in order:
            yield from self._to_report(collection, stale[collection])
        yield from self.left_behind(order)

    def save_update_plan(self) -> None:
        """Record the sources and options, and what the scan found to be missing, moved or skipped."""
        if not self._has_saved_update_plan:
            self._has_saved_update_plan, gaps = True, self.update_plan.gaps
            self.lake.save_settings(self.update_plan.settings)
            save_moves(self.lake, self.update_plan.moves)
            save_gaps(self.lake, gaps)
            for warning in self.update_plan.warnings():
                self._observer.warn(warning)

    def expect(self, collection: str, stages: Collection[Stage]) -> None:
        """Say which stages will be built, so that they can share their work."""
        self._builder(collection).expect(stages)

    def left_behind(self, tried: Sequence[str] = ()) -> Due:
        """Collections that must follow the others, so that no table has two schemas or mixes rows of two recipes."""
        for collection in self.update_plan.state.collections:
            if (
                collection not in tried
                and collection in self.update_plan.registry.stage_graphs
                and self._is_behind(collection)
            ):
                yield from self._to_report(collection, self.update_plan.planner(collection).stale_stages())

    def build(self, stage: Stage, collection: str) -> Build:
        """Bring a stage's tables up to date in a collection. If checks fail, the result says so."""
        self._succeeded[collection, stage] = False
        self._remember(collection)
        self._keep_workers_busy()
        build = self._ingest(collection) if isinstance(stage, Format) else self._builder(collection).build(stage)
        if not build.failures:
            if isinstance(stage, Format) and not any(self._reading_ahead().values()):
                self._builder(collection).start_passes(ahead=False)
            self._fill_unused_tables(collection)
            self._succeeded[collection, stage] = True
            self._update_related(stage, collection)
        return build

    def remove_table(self, name: str) -> None:
        """One that a stage derived which this session does not know."""
        state, declared = self.update_plan.state, {table.name for table in self.update_plan.registry.tables}
        derived = {
            table.name: table
            for manifests in state.all_manifests().values()
            for manifest in manifests.values()
            for table in manifest.tables.values()
            if manifest.inputs and table.name not in declared
        }
        if name not in derived:
            known = ", ".join(derived) or "none"
            raise GraphlakeError(f"{name} is no table of a plugin that is not loaded. Those are: {known}.")
        remove_folder(self.lake.storage, self.lake.table_folder(derived[name]), self.lake.private("retired/removed"))
        for collection in state.collections:
            if stage := state.writer_of(collection, name):
                state.save(collection, stage, state.manifests(collection)[stage].without({name}))

    def _keep_workers_busy(self) -> None:
        """Once all files are read, the collections whose turn has not come go on too."""
        ahead = self._reading_ahead()
        for collection in () if any(ahead.values()) else ahead:
            with suppress(GraphlakeError):  # Its own turn meets the same error.
                if not self._ingest(collection).failures:
                    self._builders[collection].start_passes(ahead=True)

    def _reading_ahead(self) -> dict[str, bool]:
        """By each collection whose ingest has begun and is not published, whether the workers are still at it."""
        started = {name: each.ahead(self.update_plan.registry.format_of[name]) for name, each in self._builders.items()}
        return {name: not pending.is_done() for name, pending in started.items() if pending}

    def _ingest(self, collection: str) -> Build:
        """Once for a session, since the sources are scanned once."""
        if collection not in self._ingested:
            its_format = self.update_plan.registry.format_of[collection]
            before = self.update_plan.planner(collection).manifest(its_format)
            graphs_before = graphs_by_file(self.update_plan.state, its_format, collection)
            build = self._ingested[collection] = self._builder(collection).build(its_format)
            changes = Changes.between(graphs_before, graphs_by_file(self.update_plan.state, its_format, collection))
            self.changes += changes
            self._observer.note(f"{collection}: {changes}.")
            notes = [notes for _, notes in notes_in(build.manifest)]
            waiting = {quarantine.name for each in notes for quarantine in each.quarantines}
            for quarantine in (quarantine for _, each in notes_in(before) for quarantine in each.quarantines):
                if quarantine.name not in waiting and not build.failures:
                    self.lake.storage.remove(quarantine.folder(self.lake))
            warnings = [warning for each in notes for warning in each.warnings if build.executed]
            for warning in warnings[:_MOST_WARNINGS]:
                self._observer.warn(warning)
            if warnings[_MOST_WARNINGS:]:
                self._observer.warn(f"{len(warnings) - _MOST_WARNINGS:,} more files have such warnings.")
        return self._ingested[collection]

    def _update_related(self, stage: Stage, collection: str) -> None:
        for related in (name for name in stage.related_collections(collection) if name != collection):
            planner = self.update_plan.planner(related)
            if stage not in planner.stage_graph.stages or not planner.manifest(stage):
                continue
            if (
                all(map(planner.is_usable, planner.stage_graph.upstream_of(stage)))
                and not planner.plan(stage).is_current
            ):
                with suppress(GraphlakeError):  # One that is not ready for it gets there with its own next run.
                    self._builder(related).build(stage)

    def _to_report(self, collection: str, stages: list[Stage]) -> Due:
        """The stages; and after one has failed, those of the rest that are not behind it."""
        stage_graph = self.update_plan.registry.stage_graphs[collection]
        if not (rest := [stage for stage in stages if stage in stage_graph.stages]):
            self._fill_unused_tables(collection)  # That is not worth a run of its own.
        while any(stage.public_tables for stage in rest):
            yield collection, rest
            if not (blocked := {stage for stage in rest if self._succeeded.get((collection, stage)) is False}):
                return
            for stage in rest:
                if not blocked.isdisjoint(stage_graph.upstream_of(stage)):
                    blocked.add(stage)
            rest = [stage for stage in rest if stage not in blocked and (collection, stage) not in self._succeeded]

    def _is_behind(self, collection: str) -> bool:
        """Whether it has a table in an earlier shape or recipe, while another collection has it in the present one."""
        state = self.update_plan.state
        if has_superseded_tables(self.update_plan.planner(collection)):
            return True

        def is_as_declared(table: Table, name: str) -> bool | None:
            manifest = state.manifest_of(name, table.name)
            return manifest.tables[table.name].is_like(table) if manifest else None

        return any(
            is_as_declared(table, collection) is False and any(is_as_declared(table, c) for c in state.collections)
            for table in self.update_plan.registry.public_tables
        )

    def _remember(self, collection: str) -> None:
        if collection not in self._remembered:
            self.save_update_plan()
            save_catalog(self.lake, collection, self.update_plan.intake(collection).catalog)
            self._remembered.add(collection)

    def _fill_unused_tables(self, collection: str) -> None:
        builder = self._builder(collection)
        for filler in builder.planner.stage_graph.fillers:
            if not builder.planner.plan(filler).is_current:
                builder.build(filler)

    def _builder(self, collection: str) -> Builder:
        if collection not in self._builders:
            split = self.update_plan.registry.format_of[collection].usual_split
            supersede = partial(supersede_old_recipes, self.update_plan, collection)
            self._builders[collection] = Builder(self.update_plan.planner(collection), self.workers, split, supersede)
        return self._builders[collection]


@contextmanager
def locked(lake: LakeFolder, observer: Observer) -> Iterator[None]:
    """Wait for other runs."""
    refuse_links_in_bookkeeping(lake)
    with lake.lock(lambda: observer.warn(f"Waiting for another run on {lake.root} to end.")):
        try:
            yield
        finally:
            remove_retired(lake)


def create_if_absent(lake: LakeFolder, observer: Observer) -> None:
    """Make an empty lake, which readers can open before its first run."""
    if not lake.exists:
        refuse_misleading_path(lake)
        with locked(lake, observer):
            migrate(lake)


@contextmanager
def open_session(
    lake: LakeFolder, registry: Registry, request: Update, workers: Workers, observer: Observer | None = None
) -> Iterator[Session]:
    observer = observer or Observer()
    refuse_misleading_path(lake)
    with locked(lake, observer), workers:
        state = repaired(lake, registry, observer.warn)
        try:
            yield Session(UpdatePlan(state, registry, request, observer, workers.warm_up), workers, observer)
        except Exception:
            with suppress(GraphlakeError, OSError):  # A failed run has published some tables too, and has its error.
                renew_card(state, registry.public_tables)
            raise
        renew_card(state, registry.public_tables)
