"""Keeping a lake's own Dagster history bounded.

Dagster can delete a run, but that leaves the run's database file, its logs and its check results behind, and nothing
deletes an event that belongs to no run. So this module also works on the history's SQLite files and folders.

An event is *needed* if the UI's picture of the present depends on it. A run that holds one is kept, however old.
"""

import json
import logging
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import dagster as dg
import filelock

from graphlake.engine.registry import Registry

KEPT_RUNS = 20
KEPT_RUNLESS_EVENTS = 100
KEPT_TICK_LOGS = 3000
"""A day's, at the sensor's default pace."""
LOG_BYTES = 2_000_000

_POINTER_TAG = "dagster/input_event_pointer/"
_MATERIALIZATION, _OBSERVATION = "ASSET_MATERIALIZATION", "ASSET_OBSERVATION"
_LEAST_BYTES_TO_VACUUM = 4_000_000
_COMPACT_PAGE_BYTES = 1024

_log = logging.getLogger(__name__)


def prune_history(instance: dg.DagsterInstance, home: Path, registry: Registry) -> None:
    """Delete the old runs, events and logs that nothing on the screens depends on.

    Args:
        instance: The instance in `home`. If its `dagster.yaml` names a storage elsewhere, nothing is deleted.
        home: The lake's own Dagster home.
        registry: Says which collections are built from each other's tables.
    """
    databases = home / "history/runs"
    path_for_shard = getattr(instance.event_log_storage, "path_for_shard", None)
    if path_for_shard is None or Path(path_for_shard("index")).parent.resolve() != databases.resolve():
        return
    with suppress(filelock.Timeout), filelock.FileLock(home / "pruning.lock", blocking=False):
        _delete_old_runs(instance, databases, registry)
        _delete_copies_of_check_events(databases)
        # Files are listed before runs, so that those of a run which begins meanwhile do not look abandoned.
        files = [*databases.iterdir(), *home.glob("storage/*")]
        run_ids = set(instance.get_run_ids())
        for path in files:
            if _is_run_id(name := path.name.partition(".")[0]) and name not in run_ids:
                _remove(path)
        for run in instance.get_runs():
            if run.is_finished:
                _compact(databases / f"{run.run_id}.db")
        for folder in home.glob("storage/__repository__/*"):
            for path in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime)[:-KEPT_TICK_LOGS]:
                _remove(path)


def rotate_log(path: Path) -> None:
    """Move a long log's text to `<name>.1`. Its writers must have opened it for appending."""
    if path.stat().st_size > LOG_BYTES:
        shutil.copyfile(path, f"{path}.1")
        path.write_bytes(b"")


def _delete_old_runs(instance: dg.DagsterInstance, databases: Path, registry: Registry) -> None:
    with _database(databases / "index.db") as index:
        filed_under = {run_id for (run_id,) in index.execute("SELECT DISTINCT run_id FROM asset_check_executions")}
        runs = instance.get_runs()
        old = [run for run in runs[KEPT_RUNS:] if run.is_finished and not _is_in_running_backfill(instance, run)]
        old_runless = _old_runless_events(index)
        gone = filed_under - {"", *(run.run_id for run in runs)}
        if not (old or old_runless or gone):
            return
        needed = _needed_events(index, registry)
        holders = set(needed.values())
        for run in old:
            if run.run_id not in holders:
                _log.debug("Deleting the old run %s from Dagster's history.", run.run_id)
                instance.delete_run(run.run_id)
                gone.add(run.run_id)
        with index:
            for run_id in gone - holders:
                index.execute("DELETE FROM asset_check_executions WHERE run_id = ?", [run_id])
                index.execute("DELETE FROM event_logs WHERE run_id = ?", [run_id])
            unneeded = [[event_id] for event_id in old_runless if event_id not in needed]
            index.executemany("DELETE FROM event_logs WHERE id = ?", unneeded)
            index.executemany("DELETE FROM asset_event_tags WHERE event_id = ?", unneeded)
            index.executemany("DELETE FROM asset_check_executions WHERE evaluation_event_storage_id = ?", unneeded)
        _shrink(index)
    if old_runless:
        # This database repeats the events without a run. The UI reads them from the index.
        with _database(databases / ".db") as copies:
            with copies:
                copies.executemany(
                    "DELETE FROM event_logs WHERE id = ?", [[id_] for id_ in _old_runless_events(copies)]
                )
            _shrink(copies)


def _delete_copies_of_check_events(databases: Path) -> None:
    """The UI reads a check's events from its run's database and from the table of results, never from the index."""
    with _database(databases / "index.db") as index, index:
        index.execute("""
            DELETE FROM event_logs
            WHERE dagster_event_type IN ('ASSET_CHECK_EVALUATION', 'ASSET_CHECK_EVALUATION_PLANNED')
            AND run_id != '' AND id < (SELECT max(id) FROM event_logs)""")


def _is_in_running_backfill(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    backfill = instance.get_backfill(run.tags["dagster/backfill"]) if "dagster/backfill" in run.tags else None
    return backfill is not None and backfill.status.value in ("REQUESTED", "CANCELING", "FAILING")


def _old_runless_events(database: sqlite3.Connection) -> list[int]:
    query = "SELECT id FROM event_logs WHERE run_id = '' ORDER BY id DESC LIMIT -1 OFFSET ?"
    return [event_id for (event_id,) in database.execute(query, [KEPT_RUNLESS_EVENTS])]


def _needed_events(index: sqlite3.Connection, registry: Registry) -> dict[int, str]:
    """The id of each needed event's run, by the event's id."""
    of_partitions = """
        SELECT max(id), run_id FROM event_logs WHERE dagster_event_type IN (?, ?, 'ASSET_MATERIALIZATION_PLANNED')
        GROUP BY asset_key, dagster_event_type, partition"""
    of_checks = """
        SELECT evaluation_event_storage_id, run_id FROM asset_check_executions WHERE id IN (
            SELECT max(id) FROM asset_check_executions WHERE partition IS NOT NULL
            GROUP BY asset_key, check_name, partition
            UNION SELECT max(id) FROM asset_check_executions GROUP BY asset_key, check_name)"""
    # SQLite would give the last event's id to the next one, which Dagster's cursors would then pass over.
    last = "SELECT id, run_id FROM event_logs ORDER BY id DESC LIMIT 1"
    return {
        **dict(index.execute(of_partitions, [_MATERIALIZATION, _OBSERVATION])),
        **dict(index.execute(of_checks)),
        **dict(index.execute(last)),
        **dict(_input_events(index, registry)),
    }


def _input_events(index: sqlite3.Connection, registry: Registry) -> Iterator[tuple[int, str]]:
    """The events of its inputs that each latest materialization was built on. Without them, it would show as stale."""
    latest = """
        SELECT partition, json_extract(event, '$.dagster_event.event_specific_data.materialization.tags')
        FROM event_logs WHERE id IN (
            SELECT max(id) FROM event_logs WHERE dagster_event_type = ? GROUP BY asset_key, partition)"""
    as_of = """
        SELECT id, run_id FROM event_logs WHERE asset_key = ? AND dagster_event_type = ? AND partition = ? AND id <= ?
        ORDER BY id DESC LIMIT 1"""
    related = {
        collection: {
            collection,
            *(related for stage in registry.stages for related in stage.related_collections(collection)),
        }
        for collection in registry.collections
    }
    pointers = {
        (json.dumps(tag.removeprefix(_POINTER_TAG).split("/")), partition, int(value))
        for collection, tags in index.execute(latest, [_MATERIALIZATION]).fetchall()
        for tag, value in json.loads(tags or "{}").items()
        if tag.startswith(_POINTER_TAG) and value.isdigit()
        for partition in related.get(collection, ())
    }
    for asset_key, partition, pointer in pointers:
        for kind in (_MATERIALIZATION, _OBSERVATION):
            yield from index.execute(as_of, [asset_key, kind, partition, pointer]).fetchall()


def _compact(path: Path) -> None:
    """Rewrite a finished run's database without a write-ahead log, and in small pages, which saves a third."""
    # A database that another process has open is left for the next time.
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=0, uri=True)) as database,
    ):
        if database.execute("PRAGMA page_size").fetchone()[0] != _COMPACT_PAGE_BYTES:
            database.executescript(f"PRAGMA journal_mode=DELETE; PRAGMA page_size={_COMPACT_PAGE_BYTES}; VACUUM")


def _shrink(database: sqlite3.Connection) -> None:
    """New events reuse the room of deleted ones, so rewriting the file pays only if most of it is free."""
    pages, free, page_size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    if free > pages / 2 and free * page_size > _LEAST_BYTES_TO_VACUUM:
        database.execute("VACUUM")


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=60)) as connection:
        yield connection


def _is_run_id(name: str) -> bool:
    try:
        return str(uuid.UUID(name)) == name
    except ValueError:
        return False


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
