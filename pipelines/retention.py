"""Keeping a lake's own Dagster history bounded.

An event is *needed* if the UI's picture of the present depends on it. A run that holds one is kept, however old.
Dagster's `delete_run` leaves the run's database, its logs and its check results behind, so those are deleted here.
"""

import itertools
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import dagster as dg
import filelock

from graphlake.assets import dagster_internals
from graphlake.assets.history import INPUT_POINTER_TAG
from graphlake.engine.registry import Registry
from graphlake.storage.local import LocalStorage, portable

KEPT_RUNS = 20
KEPT_RUNLESS_EVENTS = 100
KEPT_TICK_LOGS = 3000
"""The sensor writes about this many in a day."""
LOG_BYTES = 2_000_000

_RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ASSET_EVENTS = (dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION)

_log = logging.getLogger(__name__)


def prune_history(instance: dg.DagsterInstance, home: Path, registry: Registry) -> None:
    """Delete the old runs, events and logs that nothing on the screens depends on.

    Args:
        instance: The instance in `home`. If its `dagster.yaml` names a storage elsewhere, nothing is deleted.
        home: The lake's own Dagster home.
        registry: Says which collections are built from each other's tables.
    """
    if dagster_internals.event_log_folder(instance) != (home / "history/runs").resolve():
        return
    with suppress(filelock.Timeout), filelock.FileLock(home / "pruning.lock", blocking=False):
        _delete_old_runs(instance, registry)
        dagster_internals.delete_copies_of_check_events(instance)
        # Files are listed before runs, so that those of a run which begins meanwhile do not look abandoned.
        files = [*home.glob("history/runs/*"), *home.glob("storage/*")]
        run_ids = set(instance.get_run_ids())
        for path in files:
            if _RUN_ID.fullmatch(path.stem) and path.stem not in run_ids:
                LocalStorage().remove(portable(str(path)))
        for folder in home.glob("storage/__repository__/*"):
            for path in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime)[:-KEPT_TICK_LOGS]:
                LocalStorage().remove(portable(str(path)))


def rotate_log(path: Path) -> None:
    """Move a long log's text to `<name>.1`. Its writers must have opened it for appending."""
    if path.stat().st_size > LOG_BYTES:
        shutil.copyfile(path, f"{path}.1")
        path.write_bytes(b"")


def _delete_old_runs(instance: dg.DagsterInstance, registry: Registry) -> None:
    old = [run for run in instance.get_runs()[KEPT_RUNS:] if run.is_finished and not _is_in_backfill(instance, run)]
    if not old:
        return
    needed = dagster_internals.latest_plans_and_check_results(instance)
    needed |= {event.storage_id: event.run_id for event in _needed_asset_events(instance, registry)}
    for run_id in {run.run_id for run in old} - set(needed.values()):
        _log.debug("Deleting the old run %s from Dagster's history.", run_id)
        instance.delete_run(run_id)
    dagster_internals.delete_leftovers(instance, needed, KEPT_RUNLESS_EVENTS)


def _is_in_backfill(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Return whether the run belongs to a backfill that has not ended, and so still counts its runs."""
    backfill = instance.get_backfill(run.tags["dagster/backfill"]) if "dagster/backfill" in run.tags else None
    return backfill is not None and backfill.status.value in ("REQUESTED", "CANCELING", "FAILING")


def _needed_asset_events(instance: dg.DagsterInstance, registry: Registry) -> Iterator[dg.EventLogRecord]:
    """Yield each partition's latest events, and the events of the inputs that these were built on.

    Without the latter, Dagster would show the partition as stale.
    """
    newest_first: dict[tuple[str, str | None, dg.DagsterEventType], list[dg.EventLogRecord]] = defaultdict(list)
    for key in instance.get_asset_keys():
        for event in _events_of(instance, key):
            newest_first[key.to_user_string(), event.partition_key, event.event_type].append(event)
    for latest, *_ in newest_first.values():
        yield latest
        collection = latest.partition_key or ""
        related = {collection, *(name for stage in registry.stages for name in stage.related_collections(collection))}
        for tag, pointer in (latest.event_log_entry.tags or {}).items():
            if tag.startswith(INPUT_POINTER_TAG) and pointer.isdigit():
                for partition, kind in itertools.product(related, _ASSET_EVENTS):
                    events = newest_first.get((tag.removeprefix(INPUT_POINTER_TAG), partition, kind), [])
                    yield from [event for event in events if event.storage_id <= int(pointer)][:1]


def _events_of(instance: dg.DagsterInstance, key: dg.AssetKey) -> Iterator[dg.EventLogRecord]:
    """Yield all materializations of an asset and then all its observations, each from the newest to the oldest."""
    for fetch in (instance.fetch_materializations, instance.fetch_observations):
        cursor, has_more = None, True
        while has_more:
            records, cursor, has_more = fetch(key, limit=1000, cursor=cursor)
            yield from records
