"""One run's hold on a lake: its lock, its view of the sources and its workers."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from graphlake.engine.build import Build
from graphlake.engine.changes import Changes, graphs_by_file
from graphlake.engine.format import Format
from graphlake.engine.observer import Observer
from graphlake.engine.publishing import publish
from graphlake.engine.registry import Registry
from graphlake.engine.repair import repaired
from graphlake.engine.scheduler import Scheduler
from graphlake.engine.source_notes import notes_in
from graphlake.engine.stage import Stage
from graphlake.engine.superseding import is_left_behind
from graphlake.engine.update_plan import Update, UpdatePlan
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.card import renew_card
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import refuse_links_in_bookkeeping, refuse_misleading_path
from graphlake.lake.migrations.manifests import migrate
from graphlake.lake.replacing import remove_folder
from graphlake.sources.catalog import save_catalog
from graphlake.sources.gaps import save_gaps
from graphlake.sources.moves import save_moves

_MOST_WARNINGS = 20

Due = Iterator[tuple[str, list[Stage]]]
"""Collections, each with stages to build in order. What comes next depends on what was built meanwhile."""


class Session:
    """A session builds the stages that it is asked for, under one hold of the lock and from one scan of the sources.

    `graphlake run` asks it what is `due`. Dagster's steps tell it what to `expect`, and then call `build`.
    """

    def __init__(self, update_plan: UpdatePlan, workers: Workers, observer: Observer) -> None:
        self.lake, self.update_plan, self.workers, self._observer = update_plan.lake, update_plan, workers, observer
        self.scheduler = Scheduler(update_plan, workers, self._publish)
        self._succeeded: dict[tuple[str, Stage], bool] = {}
        self._remembered: set[str] = set()
        self._has_saved_update_plan = False
        self.changes = Changes()
        """What this session has done to the lake's graphs so far."""

    @property
    def has_built(self) -> bool:
        """Whether the session was asked for any stage, and published every one that it was asked for."""
        return bool(self._succeeded) and all(self._succeeded.values())

    def due(self) -> Due:
        """Start to read the sources of all stale collections, and yield the stages to build in each, smallest first."""
        update_plan = self.update_plan
        stale = update_plan.stale()
        self.save_update_plan()
        for collection in update_plan.collections():
            self._remember(collection)
        # The workers never wait for the bookkeeping: that of small collections happens while they read the large ones.
        sizes = {name: [file.blob.size for file in update_plan.source_files(name).catalog.files] for name in stale}
        order = sorted(stale, key=lambda name: sum(sizes[name]))
        self.workers.expect(sum(map(len, sizes.values())), sum(map(sum, sizes.values())))
        for collection in order:
            self.expect(collection, stale[collection])
            if (its_format := update_plan.registry.format_of[collection]) in stale[collection]:
                self.scheduler.start(its_format, collection)
        for collection in order:
            yield from self._to_report(collection, stale[collection])
        yield from self.left_behind(order)

    def save_update_plan(self) -> None:
        """Record the sources and options, and what the scan found to be missing, moved or skipped."""
        if not self._has_saved_update_plan:
            self._has_saved_update_plan = True
            gaps = self.update_plan.gaps  # Work these out before the settings change.
            self.lake.save_settings(self.update_plan.settings)
            save_moves(self.lake, self.update_plan.moves)
            save_gaps(self.lake, gaps)
            for warning in self.update_plan.warnings():
                self._observer.warn(warning)

    def expect(self, collection: str, stages: Collection[Stage]) -> None:
        """Say which stages will be built, so that the workers can begin each as soon as its inputs are published."""
        self.scheduler.expect(collection, stages)

    def left_behind(self, tried: Sequence[str] = ()) -> Due:
        """Yield the collections that must follow the others, so that no table mixes two schemas or two recipes."""
        for collection in self.update_plan.state.collections:
            is_known = collection in self.update_plan.registry.stage_graphs
            if is_known and collection not in tried and is_left_behind(self.update_plan, collection):
                yield from self._to_report(collection, self.update_plan.planner(collection).stale_stages())

    def build(self, stage: Stage, collection: str) -> Build:
        """Bring a stage's tables up to date in a collection. If checks fail, the result has `failures`.

        Raises:
            GraphlakeError: A table that the stage reads is missing, damaged or out of date.
            Exception: Whatever planning, a shard or publishing raised, even if that was before this call.
        """
        self._succeeded[collection, stage] = False
        self._remember(collection)
        self.scheduler.finish(stage, collection)
        build = self.scheduler.result(stage, collection)
        if not build.failures:
            self._fill_unused_tables(collection)
            self._succeeded[collection, stage] = True
            self._update_related(stage, collection)
        return build

    def remove_table(self, name: str) -> None:
        """Remove a derived table that no loaded stage declares. Raises GraphlakeError for any other name."""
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

    def remove_collection(self, name: str) -> None:
        """Remove a collection that no loaded format declares. Raises GraphlakeError for any other name."""
        state = self.update_plan.state
        if name not in (known := sorted(set(state.collections).difference(self.update_plan.registry.collections))):
            raise GraphlakeError(
                f"{name} is no collection of a plugin that is not loaded. Those are: {', '.join(known) or 'none'}."
            )
        for table in state.tables().values():
            remove_folder(
                self.lake.storage, self.lake.collection_folder(table, name), self.lake.private("retired/gone")
            )
        self.lake.storage.remove(self.lake.private(f"catalogs/{name}.json"))
        for stage, manifest in list(state.manifests(name).items()):
            state.save(name, stage, manifest.without(set(manifest.tables)))

    def _publish(self, build: Build) -> None:
        """Publish a build whose shards are done. If it read the sources, also tell what changed in them."""
        state, stage, collection = build.state, build.stage, build.collection
        if not isinstance(stage, Format):
            publish(self.update_plan, build)
            return
        before, graphs_before = state.manifests(collection).get(stage.name), graphs_by_file(state, stage, collection)
        publish(self.update_plan, build)
        changes = Changes.between(graphs_before, graphs_by_file(state, stage, collection))
        self.changes += changes
        self._observer.note(f"{collection}: {changes}.")
        notes = [notes for _, notes in notes_in(build.manifest)]
        waiting = {quarantine.name for each in notes for quarantine in each.quarantines}
        for quarantine in (quarantine for _, each in notes_in(before) for quarantine in each.quarantines):
            if quarantine.name not in waiting and not build.failures:
                self.lake.storage.remove(quarantine.folder(self.lake))
        warnings = [warning for each in notes for warning in each.warnings] if build.executed else []
        for warning in warnings[:_MOST_WARNINGS]:
            self._observer.warn(warning)
        if len(warnings) > _MOST_WARNINGS:
            self._observer.warn(f"{len(warnings) - _MOST_WARNINGS:,} more files have such warnings.")

    def _update_related(self, stage: Stage, collection: str) -> None:
        """Build the stage and its readers again in the collections that must agree, unless their own run is to come."""
        for related in stage.related_collections(collection):
            planner = self.update_plan.planner(related)
            if related == collection or stage not in planner.stage_graph.stages:
                continue
            for each in filter(planner.manifest, [stage, *planner.stage_graph.downstream_of(stage)]):
                has_inputs = all(map(planner.is_usable, planner.stage_graph.upstream_of(each)))
                if has_inputs and self.scheduler.is_ready(each, related) and not planner.plan(each).is_current:
                    self.scheduler.finish(each, related)

    def _to_report(self, collection: str, stages: list[Stage]) -> Due:
        """Yield the stages. After one of them has failed, yield those of the rest that do not depend on it."""
        stage_graph = self.update_plan.registry.stage_graphs[collection]
        if not (rest := [stage for stage in stages if stage in stage_graph.stages]):
            self._fill_unused_tables(collection)  # That is not worth a run of its own.
        while any(stage.public_tables for stage in rest):
            yield collection, rest
            if not (blocked := {stage for stage in rest if self._succeeded.get((collection, stage)) is False}):
                return
            blocked.update(*map(stage_graph.downstream_of, blocked))
            rest = [stage for stage in rest if stage not in blocked and (collection, stage) not in self._succeeded]

    def _remember(self, collection: str) -> None:
        if collection not in self._remembered:
            self.save_update_plan()
            save_catalog(self.lake, collection, self.update_plan.source_files(collection).catalog)
            self._remembered.add(collection)

    def _fill_unused_tables(self, collection: str) -> None:
        planner = self.update_plan.planner(collection)
        for filler in planner.stage_graph.fillers:
            if not planner.plan(filler).is_current:
                self.scheduler.finish(filler, collection)
                self.scheduler.result(filler, collection)


@contextmanager
def locked(lake: LakeFolder, observer: Observer) -> Iterator[None]:
    """Hold the lake's lock, after waiting for other runs."""
    refuse_links_in_bookkeeping(lake)
    with lake.lock(lambda: observer.warn(f"Waiting for another run on {lake.root} to end.")):
        try:
            yield
        finally:
            # Replaced folders are deleted only now, so that a reader who is listing one sees all of it.
            if not lake.unfinished_commits():
                lake.storage.remove(lake.private("retired"))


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
    """Take the lake's lock, finish or repair what earlier runs left, and yield a session for this request.

    At its end the workers stop, and the dataset card is renewed.
    """
    observer = observer or Observer()
    refuse_misleading_path(lake)
    with locked(lake, observer), workers:
        state = repaired(lake, registry, observer.warn)
        session = Session(UpdatePlan(state, registry, request, observer, workers.warm_up), workers, observer)
        try:
            yield session
        except Exception:
            with suppress(GraphlakeError, OSError):  # A failed run has published some tables too, and has its error.
                renew_card(state, registry.public_tables)
            raise
        finally:
            for failure in session.scheduler.unreported_failures():
                observer.warn(failure)
        renew_card(state, registry.public_tables)
