"""Keeping Dagster's history in step with the lake, whoever changed that and wherever the history began."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import dagster as dg

from graphlake.assets.check_results import CheckResults
from graphlake.assets.lineage import Lineage
from graphlake.assets.results import NO_INPUT, Metadata, facts_of, observation_of, totals_of, views_in, views_of
from graphlake.engine.format import Format
from graphlake.engine.stage import Stage
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.manifest import version_of
from graphlake.lake.schema import Table
from graphlake.util.digest import digest_of

Send = Callable[[dg.AssetMaterialization | dg.AssetObservation], None]

_VERSION_TAG = "dagster/data_version"
_STATE_TAG = "graphlake/state"
_EMPTY_VERSION = version_of([])


class _Told(NamedTuple):
    version: str = ""
    state: str = ""
    """Of all that would call for another event."""


class History:
    """Reports the lake's sources and tables to a Dagster instance. Its `checks` report the check results."""

    def __init__(self, instance: dg.DagsterInstance, lineage: Lineage, update_plan: UpdatePlan) -> None:
        self._instance, self._lineage, self._update_plan = instance, lineage, update_plan
        self._partitions_of = cache(instance.get_materialized_partitions)
        self._observation_of = cache(partial(observation_of, update_plan))
        self._totals_of = cache(partial(totals_of, update_plan))
        self._send: Send = instance.report_runless_asset_event
        self._told: dict[tuple[str, str], _Told] = {}
        self._pointer, self._newer_than_pointer = "0", set[str]()
        self.checks = CheckResults(instance, lineage, update_plan, self._is_current)

    def catch_up(self, collections: Iterable[str], tables: Sequence[Table] | None = None) -> None:
        """Report, outside any run, the sources and those current tables of which the history says something else."""
        self.report(self._behind(list(collections), tables), self._send)

    def catch_up_briefly(self, deadline: float) -> bool:
        """Catch up without reading a table, as a tick must. Return whether that was done by the deadline."""
        for table, collection in self._behind(self._update_plan.registry.collections):
            if time.monotonic() > deadline:
                return False
            self.report([(table, collection)], self._send, may_read=False)
        return True

    def show_rows_in_overviews(self, *, in_tick: bool) -> None:
        """Where a table's latest event is of a collection without rows, report its largest collection again.

        An asset's overview shows only the latest event, and would have no sample and a row count of 0. A tick may be
        in an instance where other assets follow each event, so it does this only for a collection without input.
        """
        state, tables = self._update_plan.state, {self._lineage.key(t.name): t for t in self._lineage.tables}
        stale = cache(lambda collection: self._update_plan.planner(collection).stale_stages())
        for key, event in self._instance.get_latest_materialization_events(tables).items():
            metadata = event.asset_materialization.metadata if event and event.asset_materialization else {}
            is_empty = "dagster/row_count" in metadata and metadata["dagster/row_count"].value == 0
            if not (NO_INPUT in metadata if in_tick else is_empty):
                continue
            table = tables[key]
            rows = {
                name: manifest.rows(table.name)
                for name in self._update_plan.registry.collections
                if (manifest := state.manifest_of(name, table.name))
                and manifest.rows(table.name)
                and self._writer_is_current(table, name, stale(name))
            }
            if rows:
                self.report([(table, max(rows, key=rows.__getitem__))], self._send, may_read=not in_tick)

    def report_what_has_no_input(self) -> None:
        """Before the runs, since an asset's overview shows its latest event."""
        self.report(self._behind(self._update_plan.registry.collections, if_current=False), self._send)

    def _behind(
        self, collections: list[str], tables: Sequence[Table] | None = None, *, if_current: bool = True
    ) -> Iterator[tuple[Table, str]]:
        """After observing the sources. Whether a table is behind depends on what was reported before it."""
        update_plan = self._update_plan
        stale = cache(lambda collection: update_plan.planner(collection).stale_stages())

        def is_current(table: Table, collection: str) -> bool:
            return if_current and self._writer_is_current(table, collection, stale(collection))

        for its_format in update_plan.registry.formats:
            for collection in sorted(collections, key=lambda name: self._has_input(its_format.graphs, name)):
                self.observe(its_format, collection, self._send)
        for table in self._lineage.tables if tables is None else tables:
            for name in sorted(collections, key=lambda name: self._has_input(table, name)):
                is_behind = self._due(table, name) != self._last(table.name, name)
                if is_behind and (not self._has_input(table, name) or is_current(table, name)):
                    yield table, name

    def _is_current(self, table: Table, collection: str) -> bool:
        return self._writer_is_current(table, collection, self._update_plan.planner(collection).stale_stages())

    def _writer_is_current(self, table: Table, collection: str, stale: list[Stage]) -> bool:
        writer = self._update_plan.registry.stage_graphs[collection].writer_of(table)
        return not self._update_plan.unread(collection) and writer not in stale

    def _has_input(self, table: Table, collection: str) -> bool:
        update_plan, stage_graph = self._update_plan, self._update_plan.registry.stage_graphs[collection]
        has_files = collection in update_plan.collections(wanted=False) or bool(update_plan.unread(collection))
        return has_files and stage_graph.writer_of(table) in stage_graph.stages

    def observe(self, its_format: Format, collection: str, send: Send, *, again: bool = False) -> None:
        version, metadata = self._observation_of(its_format, collection)
        told = _Told(version, digest_of(metadata))
        if again or told != self._last(its_format.source, collection):
            key, tags = self._lineage.key(its_format.source), {_VERSION_TAG: version, _STATE_TAG: told.state}
            # The Partitions tab knows nothing of observations, and would call the files missing.
            if told != self._last(its_format.source, collection):
                self._instance.report_runless_asset_event(
                    dg.AssetMaterialization(key, None, metadata, collection, tags)
                )
            send(dg.AssetObservation(key, None, metadata | self._totals_of(its_format), collection, tags))
            self._note(its_format.source, collection, told)

    def report(self, tables: Iterable[tuple[Table, str]], send: Send, *, may_read: bool = True) -> None:
        """Report each table of a collection as the lake has it."""
        for table, collection in tables:
            key, metadata = self._lineage.key(table.name), self.metadata(table, collection, may_read=may_read)
            send(dg.AssetMaterialization(key, None, metadata, collection, self.tags(table, collection)))

    def metadata(self, table: Table, collection: str, *, may_read: bool = True) -> Metadata:
        """Without `may_read`, the sample and the plots are those of the last event, if the rows are still the same."""
        facts, home = facts_of(self._update_plan, collection, table), self._lineage.home_of(table)
        if not self._has_input(table, collection):
            return facts
        if may_read:
            return facts | views_of(self._update_plan.state, collection, table, home)
        if self._last(table.name, collection).version != self._due(table, collection).version:
            return facts
        wanted = dg.AssetRecordsFilter(self._lineage.key(table.name), [collection])
        [last] = self._instance.fetch_materializations(wanted, limit=1).records
        return facts | views_in(last.asset_materialization) if last.asset_materialization else facts

    def has_event(self, table: Table, collection: str) -> bool:
        return self._last(table.name, collection) != _Told()

    def tags(self, table: Table, collection: str) -> dict[str, str]:
        """For a table's next event: its version, and that it is as fresh as all that the history has of its inputs.

        Dagster would note the inputs itself, but only for a step's own outputs, and as of before the step.
        """
        told, inputs = self._due(table, collection), self._input_versions(table, collection)
        if not self._newer_than_pointer.isdisjoint(inputs):  # Asking ends a batch of events.
            self._pointer = str(self._instance.event_log_storage.get_maximum_record_id() or 0)
            self._newer_than_pointer.clear()
        self._note(table.name, collection, told)
        tags = {
            _VERSION_TAG: told.version,
            _STATE_TAG: told.state,
            "dagster/data_version_is_user_provided": "true",
            "dagster/code_version": str(self._lineage.home_of(table).version),
        }
        for name, version in inputs.items():
            key = self._lineage.key(name).to_user_string()
            tags |= {f"dagster/input_data_version/{key}": version, f"dagster/input_event_pointer/{key}": self._pointer}
        return tags

    def _due(self, table: Table, collection: str) -> _Told:
        manifest = self._update_plan.state.manifest_of(collection, table.name)
        state = digest_of(self._lineage.home_of(table).version, self._input_versions(table, collection))
        return _Told(manifest.version if manifest else _EMPTY_VERSION, state)

    def _input_versions(self, table: Table, collection: str) -> dict[str, str]:
        home = self._lineage.home_of(table)
        partitions = sorted({collection, *home.related_collections(collection)})
        return {
            name: "+".join(self._last(name, partition).version for partition in partitions)
            for name in self._lineage.input_names(home)
        }

    def _last(self, asset: str, collection: str) -> _Told:
        if (asset, collection) not in self._told:
            is_source = any(each.source == asset for each in self._update_plan.registry.formats)
            fetch = self._instance.fetch_observations if is_source else self._instance.fetch_materializations
            key = self._lineage.key(asset)
            is_known = collection in self._partitions_of(key)
            records = fetch(dg.AssetRecordsFilter(key, [collection]), limit=1).records if is_known else []
            tags = next((record.event_log_entry.tags for record in records), None) or {}
            self._note(asset, collection, _Told(tags.get(_VERSION_TAG, ""), tags.get(_STATE_TAG, "")))
        return self._told[asset, collection]

    def _note(self, asset: str, collection: str, told: _Told) -> None:
        self._told[asset, collection] = told
        self._newer_than_pointer.add(asset)
