"""A lake in somebody's Dagster, without a daemon."""

import asyncio
import os

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from graphlake.pipelines.definitions import LakeResource, collections, definitions_for, defs
from tests.lakes import STAGES, save

TABLES = [table.name for table in STAGES.public_tables]
COLLECTIONS = collections.get_partition_keys()


class Deployment:
    """Evaluates ticks as Dagster's daemon would, but launches only what a test asks for."""

    def __init__(self, folder, instance, timezone="UTC", **settings):
        self.source, self.lake, self.instance, self._cursor = folder / "source", folder / "lake", instance, None
        usual = {"path": str(self.lake), "source": str(self.source), "settle_seconds": 3600, "workers": 1}
        self.definitions = definitions_for(LakeResource(**usual | settings), cron="5 4 * * *", timezone=timezone)
        self.requests = []

    def drop(self, name, arrays):
        """A file that has settled."""
        os.utime(save(self.source / name, arrays), (1, 1))

    def sense(self):
        context = dg.build_sensor_context(self.instance, self._cursor, definitions=self.definitions)
        tick = self.definitions.resolve_sensor_def("source_changes").evaluate_tick(context)
        self._cursor = tick.cursor
        return self._answer(tick)

    def strike(self):
        context = dg.build_schedule_context(repository_def=self.definitions.get_repository_def())
        return self._answer(self.definitions.resolve_schedule_def("daily_build").evaluate_tick(context))

    def _answer(self, tick):
        self.requests = tick.run_requests or self.requests
        return [request.partition_key for request in tick.run_requests] or tick.skip_message

    def materialize(self, *names, partition="layout-custom", job="build_lake", **options):
        selection = [dg.AssetKey(name) for name in names] or None
        return self.definitions.resolve_job_def(job).execute_in_process(
            instance=self.instance, partition_key=partition, asset_selection=selection, **options
        )

    def launch(self):
        """The runs of the latest tick that asked for any, with the selections that the daemon would give them."""
        for request in self.requests:
            selection = {
                "asset_selection": set(request.asset_selection),
                "asset_check_selection": set(request.asset_check_keys),
            }
            job = self.definitions.resolve_job_def("build_lake").get_subset(**selection)
            job.execute_in_process(None, self.instance, request.partition_key, tags=request.tags, raise_on_error=False)

    def execute_checks(self, name):
        """As the button Execute all does."""
        checks = {
            key for key in self.definitions.resolve_asset_graph().asset_check_keys if key.asset_key.path == [name]
        }
        job = self.definitions.resolve_job_def("build_lake").get_subset(
            asset_selection=set(), asset_check_selection=checks
        )
        return job.execute_in_process(instance=self.instance, raise_on_error=False)

    def add_run(self, status, job="build_lake", **fields):
        """As the latest request would start it."""
        return self.instance.add_run(dg.DagsterRun(job, status=status, **{"tags": self.requests[-1].tags} | fields))

    def latest(self, name, partition="layout-custom"):
        return latest(self.instance, name, partition)

    def not_fresh(self):
        return not_fresh(self.instance, self.definitions)


def latest(instance, name, partition):
    """The metadata of an asset's partition."""
    fetch = (
        instance.fetch_observations
        if name.endswith("_files") and name not in TABLES
        else instance.fetch_materializations
    )
    [record] = fetch(dg.AssetRecordsFilter(dg.AssetKey(name), [partition]), limit=1).records
    return {key: value.value for key, value in record.asset_event.metadata.items()}


def not_fresh(instance, definitions):
    """The partitions of tables that Dagster's UI calls stale or missing."""
    graph = definitions.resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    tables = graph.materializable_asset_keys - {dg.AssetKey("ranker")}
    places = [(key, collection) for key in tables for collection in graph.get(key).partitions_def.get_partition_keys()]
    states = {(key.path[0], collection): resolver.get_status(key, collection).value for key, collection in places}
    return {place: state for place, state in states.items() if state != "FRESH"}


def shown(instance, name, check):
    """A check's status on its asset's overview, and the partitions in which it fails."""
    key, loading = dg.AssetCheckKey(dg.AssetKey(name), check), LoadingContextForTest(instance)
    record = instance.get_latest_asset_check_evaluation_record(key)
    is_shown = record and asyncio.run(record.targets_latest_materialization(loading))
    state = instance.event_log_storage.get_asset_check_state([(key, collections)])[key]
    [failed] = (subset.value for status, subset in state.subsets.items() if status.value == "FAILED")
    return record.status.value if is_shown else "NOT_EVALUATED", sorted(failed.get_partition_keys())


def all_shown(instance):
    """By asset and check."""
    keys = defs.resolve_asset_graph().asset_check_keys
    return {(key.asset_key.path[0], key.name): shown(instance, key.asset_key.path[0], key.name) for key in keys}


def runs_of_check_results(instance):
    """The ids of the runs that any check result is filed under."""
    keys = defs.resolve_asset_graph().asset_check_keys
    histories = (instance.event_log_storage.get_asset_check_execution_history(key, 10_000) for key in keys)
    return {record.run_id for history in histories for record in history} - {""}


def overview(instance, name):
    """The metadata of an asset's latest materialization."""
    event = instance.get_latest_materialization_event(dg.AssetKey(name)).asset_materialization
    return {key: value.value for key, value in event.metadata.items()}


def history_of(lake):
    return dg.DagsterInstance.from_config(str(lake / "_graphlake/dagster"))
