"""Every use of Dagster for which it has no public call. No other module may use its private parts or its storage.

Dagster documents its storage classes for `dagster.yaml`, but exports them only from private modules. Its instance has
no call that reads check results by partition, or that deletes a check result or an event outside a run. If a new
release of Dagster breaks graphlake, look here first.

The SQLite event log has a database for each run, and an *index* that repeats the events of assets and checks.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Self

import dagster as dg
import sqlalchemy as sql
from dagster._core.definitions.asset_checks import asset_check_evaluation
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.runs import SqliteRunStorage

NO_COMPUTE_LOGS = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
"""The value of `compute_logs` in an instance's configuration with which Dagster captures no step's output."""

CheckTarget = asset_check_evaluation.AssetCheckEvaluationTargetMaterializationData
"""The materialization that a check result is about."""


class OpenRunStorage(SqliteRunStorage):
    """Dagster's SQLite run storage, with a connection that stays open until the instance is disposed of."""

    def __init__(self, conn_string: str, inst_data: Any = None) -> None:
        self._open_engine = _engine_for(conn_string)
        super().__init__(conn_string, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls.from_local(inst_data=inst_data, **config_value)

    def connect(self) -> Any:
        return self._open_engine.begin()

    def dispose(self) -> None:
        self._open_engine.dispose()


class OpenEventLogStorage(SqliteEventLogStorage):
    """Dagster's SQLite event log, with connections that stay open until the instance is disposed of.

    Dagster's own class opens a database, inspects its schema and syncs it to the disk for each event. This class
    changes only how the databases are opened. Dagster still writes every row, so its own class reads the same files.
    """

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._connections: dict[str, sql.Connection] = {}
        self._connections_lock = threading.Lock()
        self._found_in_schema: set[str] = set()
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    def index_connection(self) -> AbstractContextManager[sql.Connection]:
        return self.run_connection("index")

    @contextmanager
    def run_connection(self, run_id: str | None = None) -> Iterator[sql.Connection]:
        name = run_id or ""
        with self._connections_lock:
            if name not in self._connections:
                self._create_if_absent(self.path_for_shard(name))
                self._connections[name] = _engine_for(self.conn_string_for_shard(name)).connect()
            with self._connections[name].begin():
                yield self._connections[name]

    def has_table(self, table_name: str) -> bool:
        return self._schema_has(super().has_table, table_name)

    def has_asset_key_col(self, column_name: str) -> bool:
        return self._schema_has(super().has_asset_key_col, column_name)

    def has_secondary_index(self, name: str) -> bool:
        return self._schema_has(super().has_secondary_index, name)

    def dispose(self) -> None:
        while self._connections:
            self._connections.popitem()[1].invalidate()  # `close` would only hand it back to its pool.
        super().dispose()

    def _create_if_absent(self, path: str) -> None:
        """Copy a blank database that Dagster fills with its tables once, since that loads all of its migrations."""
        with closing(sqlite3.connect(path, timeout=60)) as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'event_logs'").fetchall():
                with closing(sqlite3.connect(self.path_for_shard("blank"), timeout=60)) as blank:
                    blank.executescript("PRAGMA page_size=1024; PRAGMA journal_mode=WAL")  # Small pages save a third.
                    with super().run_connection("blank"):
                        blank.backup(database)

    def _schema_has(self, look_for: Callable[[str], bool], name: str) -> bool:
        """Remember only what was found, since a migration may add the rest."""
        if name not in self._found_in_schema and look_for(name):
            self._found_in_schema.add(name)
        return name in self._found_in_schema


def _engine_for(url: str) -> sql.Engine:
    engine = sql.create_engine(url, connect_args={"timeout": 60})
    # With a write-ahead log, a power cut may then lose the last events, but cannot damage the database.
    sql.event.listen(engine, "connect", lambda opened, _: opened.execute("PRAGMA synchronous=NORMAL"))
    return engine


def requested_backfills(instance: dg.DagsterInstance) -> Sequence[PartitionBackfill]:
    """Return the backfills that are still launching runs."""
    return instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))


def last_event_id(instance: dg.DagsterInstance) -> int:
    """Return the storage id of the latest event, or 0 if there is none."""
    return instance.event_log_storage.get_maximum_record_id() or 0


def latest_check_results(instance: dg.DagsterInstance, keys: list[dg.AssetCheckKey]) -> Sequence[Any]:
    """Return an `AssetCheckPartitionInfo` for each partition in which one of the checks has a result."""
    return instance.event_log_storage.get_asset_check_partition_info(keys) if keys else []


def shown_check_results(instance: dg.DagsterInstance, keys: list[dg.AssetCheckKey]) -> Mapping[dg.AssetCheckKey, Any]:
    """Return each check's latest `AssetCheckExecutionRecord`, which is the one that its asset's overview shows."""
    return instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)


def event_log_folder(instance: dg.DagsterInstance) -> Path | None:
    """Return the folder of the event log's databases, or None if the instance has another kind of event log."""
    log = instance.event_log_storage
    return Path(log.path_for_shard("index")).parent.resolve() if isinstance(log, SqliteEventLogStorage) else None


def latest_plans_and_check_results(instance: dg.DagsterInstance) -> dict[int, str]:
    """Return the run of each partition's latest planned materialization and check results, by the event's id.

    The last event of all is among them too. SQLite would give its id to the next one, which cursors would then skip.
    """
    log: Any = instance.event_log_storage
    query = """
        SELECT max(id), run_id FROM event_logs WHERE dagster_event_type = 'ASSET_MATERIALIZATION_PLANNED'
        GROUP BY asset_key, partition
        UNION SELECT evaluation_event_storage_id, run_id FROM asset_check_executions
        WHERE id IN (SELECT max(id) FROM asset_check_executions GROUP BY asset_key, check_name, partition)
        UNION SELECT id, run_id FROM event_logs WHERE id = (SELECT max(id) FROM event_logs)"""
    with log.index_connection() as index:
        return dict(index.exec_driver_sql(query).all())


def delete_copies_of_check_events(instance: dg.DagsterInstance) -> None:
    """Delete the index's copies of the check events of runs. The UI reads those from the run's own database."""
    log: Any = instance.event_log_storage
    with log.index_connection() as index:
        index.exec_driver_sql("""
            DELETE FROM event_logs WHERE run_id != '' AND id < (SELECT max(id) FROM event_logs)
            AND dagster_event_type IN ('ASSET_CHECK_EVALUATION', 'ASSET_CHECK_EVALUATION_PLANNED')""")


def delete_leftovers(instance: dg.DagsterInstance, needed: Mapping[int, str], kept_runless_events: int) -> None:
    """Delete from a SQLite event log the check results of deleted runs, and the old events outside runs.

    Args:
        instance: An instance with a SQLite event log.
        needed: The events to keep, each with its run's id, by the event's id.
        kept_runless_events: How many of the latest events outside runs to keep beside those.
    """
    log: Any = instance.event_log_storage
    old = f"SELECT id FROM event_logs WHERE run_id = '' ORDER BY id DESC LIMIT -1 OFFSET {kept_runless_events}"
    with log.index_connection() as index:
        with_results = set(index.exec_driver_sql("SELECT DISTINCT run_id FROM asset_check_executions").scalars())
        for run_id in with_results - {"", *instance.get_run_ids(), *needed.values()}:
            index.exec_driver_sql("DELETE FROM asset_check_executions WHERE run_id = ?", (run_id,))
        unneeded = ",".join(str(id_) for id_ in index.exec_driver_sql(old).scalars() if id_ not in needed)
        index.exec_driver_sql(f"DELETE FROM event_logs WHERE id IN ({unneeded})")
        index.exec_driver_sql(f"DELETE FROM asset_event_tags WHERE event_id IN ({unneeded})")
        index.exec_driver_sql(f"DELETE FROM asset_check_executions WHERE evaluation_event_storage_id IN ({unneeded})")
    with log.run_connection("") as copies:  # The UI reads these events from the index.
        copies.exec_driver_sql(f"DELETE FROM event_logs WHERE id IN ({old})")
