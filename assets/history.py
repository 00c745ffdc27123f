"""Keeping Dagster's history in step with the lake, whoever changed the lake and wherever the history began.

Each event carries two tags: the partition's *data version*, and a digest of all else that would call for a new event,
such as the versions of its inputs. A partition is *behind* if its latest event has other tags than a new one would.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import dagster as dg

from graphlake.assets.check_results import CheckResults
from graphlake.assets.dagster_internals import last_event_id
from graphlake.assets.lineage import Lineage, has_input, up_to_date_test
from graphlake.assets.metadata import NO_INPUT, Metadata, observation_of, previews_of, source_totals, table_metadata
from graphlake.engine.format import Format
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.manifest import version_of
from graphlake.lake.schema import Table
from graphlake.util.digest import digest_of

LogEvent = Callable[[dg.AssetMaterialization | dg.AssetObservation], None]
"""A step's `context.log_event`, which files an event under the step's run."""

INPUT_POINTER_TAG = "dagster/input_event_pointer/"
"""With an input's asset key after it, this tag holds the id of the last event that a materialization knew of."""
_VERSION_TAG = "dagster/data_version"
_STATE_TAG = "graphlake/state"


class _Versions(NamedTuple):
    """The two tags of a partition's event. Both are empty if the partition has no event."""

    data: str = ""
    state: str = ""


class History:
    """Reports the lake's sources and tables to a Dagster instance. Its `checks` report the check results.

    Args:
        instance: The instance to report to.
        lineage: The names of the lake's assets.
        update_plan: The lake and its sources, as the run or the tick sees them.
        in_tick: Whether a sensor's tick is reporting. A tick must not read a table.
    """

    def __init__(
        self, instance: dg.DagsterInstance, lineage: Lineage, update_plan: UpdatePlan, *, in_tick: bool = False
    ) -> None:
        self._instance, self._lineage, self._update_plan, self._in_tick = instance, lineage, update_plan, in_tick
        self._partitions_of = cache(instance.get_materialized_partitions)
        self._observation_of = cache(partial(observation_of, update_plan))
        self._totals_of = cache(partial(source_totals, update_plan))
        self._reported: dict[tuple[str, str], _Versions] = {}
        self.checks = CheckResults(instance, lineage, update_plan)

    def catch_up(
        self,
        collections: Sequence[str] | None = None,
        tables: Sequence[Table] | None = None,
        *,
        only_without_input: bool = False,
        log_event: LogEvent | None = None,
        deadline: float = math.inf,
    ) -> bool:
        """Observe the sources, and report the tables that are behind in the history but up to date in the lake.

        Args:
            collections: The partitions to report. By default, all.
            tables: The tables to report, each after its inputs. By default, all.
            only_without_input: Whether to leave out the partitions that have input.
            log_event: Takes the events of tables whose rows have changed. All others are reported outside any run.
            deadline: The value of `time.monotonic` at which to stop.

        Returns:
            Whether all was reported by the deadline.
        """
        update_plan, is_up_to_date = self._update_plan, up_to_date_test(self._update_plan)
        collections = update_plan.registry.collections if collections is None else collections
        # Partitions without input go first, since an asset's overview shows its latest event.
        for its_format in update_plan.registry.formats:
            for collection in sorted(collections, key=partial(has_input, update_plan, its_format.graphs)):
                self.observe(its_format, collection)
        for table in self._lineage.tables if tables is None else tables:
            for collection in sorted(collections, key=partial(has_input, update_plan, table)):
                if not self.is_behind(table, collection):
                    continue
                if time.monotonic() > deadline:
                    return False
                if not has_input(update_plan, table, collection):
                    self.report(table, collection)
                elif not only_without_input and is_up_to_date(table, collection):
                    self.report(table, collection, None if self._has_same_rows(table, collection) else log_event)
        return True

    def show_rows_in_overviews(self) -> None:
        """Where a table's latest event is of a collection without rows, report its largest collection again.

        An asset's overview shows only the latest event, and would have no sample and a row count of 0. A tick may be
        in an instance where other assets follow each event, so it does this only for a collection without input.
        """
        state, is_up_to_date = self._update_plan.state, up_to_date_test(self._update_plan)
        tables = {self._lineage.key(table.name): table for table in self._lineage.tables}
        for key, event in self._instance.get_latest_materialization_events(tables).items():
            metadata = event.asset_materialization.metadata if event and event.asset_materialization else {}
            is_empty = "dagster/row_count" in metadata and metadata["dagster/row_count"].value == 0
            if NO_INPUT in metadata or (is_empty and not self._in_tick):
                table = tables[key]
                manifests = {name: state.manifest_of(name, table.name) for name in self._lineage.registry.collections}
                rows = {name: manifest.rows(table.name) for name, manifest in manifests.items() if manifest}
                if with_rows := [name for name in rows if rows[name] and is_up_to_date(table, name)]:
                    self.report(table, max(with_rows, key=lambda name: rows[name]))

    def observe(self, its_format: Format, collection: str, log_event: LogEvent | None = None) -> str:
        """Report a format's files in a collection if they have changed, and return their data version.

        With `log_event`, they are observed through that even if they have not changed.
        """
        version, metadata = self._observation_of(its_format, collection)
        versions = _Versions(version, digest_of(metadata))
        key, tags = self._lineage.key(its_format.source), {_VERSION_TAG: version, _STATE_TAG: versions.state}
        has_changed = versions != self._last(its_format.source, collection)
        if has_changed:  # The Partitions tab knows nothing of observations, and would call the files missing.
            self._instance.report_runless_asset_event(dg.AssetMaterialization(key, None, metadata, collection, tags))
            self._reported[its_format.source, collection] = versions
        if log_event or (has_changed and collection in its_format.collections):
            send = log_event or self._instance.report_runless_asset_event
            send(dg.AssetObservation(key, None, metadata | self._totals_of(its_format), collection, tags))
        return version

    def is_behind(self, table: Table, collection: str) -> bool:
        """Return whether a new event of the partition would have other versions than its latest."""
        return self._last(table.name, collection) != self._current(table, collection)

    def has_reported_rows(self, table: Table) -> bool:
        """Return whether the table has an event in any collection that has input for it."""
        with_input = filter(partial(has_input, self._update_plan, table), self._lineage.registry.collections)
        return any(self._last(table.name, collection).data for collection in with_input)

    def report(self, table: Table, collection: str, log_event: LogEvent | None = None) -> None:
        """Report a table of a collection as the lake has it, through `log_event` or else outside any run."""
        key, metadata = self._lineage.key(table.name), self.metadata(table, collection)
        send = log_event or self._instance.report_runless_asset_event
        send(dg.AssetMaterialization(key, None, metadata, collection, self.next_tags(table, collection)))

    def metadata(self, table: Table, collection: str) -> Metadata:
        """Return an event's metadata. A tick repeats the last event's sample and plots, if the rows are the same."""
        metadata = table_metadata(self._update_plan, collection, table)
        if not has_input(self._update_plan, table, collection):
            return metadata
        if not self._in_tick:
            return metadata | previews_of(self._update_plan.state, collection, table, self._lineage.owner_of(table))
        if not self._has_same_rows(table, collection):
            return metadata
        latest = self._latest_event(table.name, collection)
        earlier = latest.metadata if latest else {}
        return metadata | {name: each for name, each in earlier.items() if isinstance(each, dg.MarkdownMetadataValue)}

    def next_tags(self, table: Table, collection: str) -> dict[str, str]:
        """Return the tags of an event that the caller is about to report, and count that event as reported.

        They give the table's version, and say that it was built on all that the history has of its inputs. Dagster
        would note the inputs itself, but only for a step's own outputs, and as of before the step.
        """
        versions = self._reported[table.name, collection] = self._current(table, collection)
        tags = {
            _VERSION_TAG: versions.data,
            _STATE_TAG: versions.state,
            "dagster/data_version_is_user_provided": "true",
            "dagster/code_version": str(self._lineage.owner_of(table).version),
        }
        pointer = str(last_event_id(self._instance))
        for name, version in self._input_versions(table, collection).items():
            key = self._lineage.key(name).to_user_string()
            tags |= {f"dagster/input_data_version/{key}": version, f"{INPUT_POINTER_TAG}{key}": pointer}
        return tags

    def _has_same_rows(self, table: Table, collection: str) -> bool:
        return self._last(table.name, collection).data == self._current(table, collection).data

    def _current(self, table: Table, collection: str) -> _Versions:
        """Return the versions that a new event of the partition would have."""
        manifest = self._update_plan.state.manifest_of(collection, table.name)
        state = digest_of(self._lineage.owner_of(table).version, self._input_versions(table, collection))
        return _Versions(manifest.version if manifest else version_of([]), state)

    def _input_versions(self, table: Table, collection: str) -> dict[str, str]:
        """Return the data version that the history has of each of the table's inputs, by the input's name."""
        owner = self._lineage.owner_of(table)
        partitions = sorted({collection, *owner.related_collections(collection)})
        return {
            name: "+".join(self._last(name, partition).data for partition in partitions)
            for name in self._lineage.inputs_of(table)
        }

    def _last(self, asset: str, collection: str) -> _Versions:
        """Return the versions of the partition's latest event."""
        if (asset, collection) not in self._reported:
            is_known = collection in self._partitions_of(self._lineage.key(asset))
            latest = self._latest_event(asset, collection) if is_known else None
            tags = (latest and latest.tags) or {}
            self._reported[asset, collection] = _Versions(tags.get(_VERSION_TAG, ""), tags.get(_STATE_TAG, ""))
        return self._reported[asset, collection]

    def _latest_event(self, asset: str, collection: str) -> dg.AssetMaterialization | None:
        wanted = dg.AssetRecordsFilter(self._lineage.key(asset), [collection])
        records = self._instance.fetch_materializations(wanted, limit=1).records
        return records[0].asset_materialization if records else None
