"""Making Dagster's SQLite event log quick enough that recording a run does not cost more than the run.

For each event, Dagster makes new engines, builds its SQL again and checkpoints two databases, and each step reads back
what the last ones wrote. Here, the files and their content stay as Dagster makes them. It is for runs that have a
partition, in a process that holds the lake's lock. Any other kind of event log is left alone.
"""

import functools
import os
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log.base import AssetEntry, AssetRecord

from graphlake.pipelines.event_rows import INDEXED, INSERT_EVENT, IndexEntry, write_to_index

_INDEX = "index"
# Each is followed by a wait, or by nothing, so others must see the log up to there.
_PAUSES = {"STEP_START", "PIPELINE_SUCCESS", "PIPELINE_FAILURE", "PIPELINE_CANCELED"}


class QuickEventLog:
    def __init__(self, instance: dg.DagsterInstance) -> None:
        log: Any = instance.event_log_storage
        self._log, self._stock = log, type(log)
        self._by_run: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        self._for_index: list[IndexEntry] = []
        self._latest: dict[dg.AssetKey, dict[str | None, dg.EventLogRecord]] = defaultdict(dict)
        """The materializations that were written here, by partition, with the latest last."""
        self._blank: sqlite3.Connection | None = None
        self._engines: dict[str, sqlalchemy.Engine] = {}
        if hasattr(self._log, "conn_string_for_shard"):
            log.has_table = functools.cache(log.has_table)
            log.index_connection, log.run_connection = functools.partial(self._connection, _INDEX), self._connection
            for name in ("store_event", "fetch_materializations", "get_asset_records", "get_latest_tags_by_partition"):
                setattr(log, name, getattr(self, f"_{name}"))

    def flush(self) -> None:
        while self._by_run:
            run_id, rows = self._by_run.popitem()
            with self._engine_for(run_id).begin() as connection:
                connection.execute(INSERT_EVENT, rows)
        self._flush_index()

    def close(self) -> None:
        """Write what is held and close the databases, which removes their `-wal` files. Later use opens them again."""
        self.flush()
        while self._engines:
            self._engines.popitem()[1].dispose()

    def _flush_index(self) -> None:
        entries, self._for_index = self._for_index, []
        if entries:
            with self._engine_for(_INDEX).begin() as connection:
                for record in write_to_index(connection, entries):
                    if made := record.asset_materialization:
                        self._latest[made.asset_key].pop(made.partition, None)
                        self._latest[made.asset_key][made.partition] = record

    def _store_event(self, event: dg.EventLogEntry) -> None:
        self._by_run[event.run_id].append(row := self._log._event_to_row(event))
        if event.dagster_event_type in INDEXED:
            self._for_index.append(IndexEntry(event, row, self._log._tags_for_asset_event(event)))
        if not event.dagster_event or event.dagster_event.event_type_value in _PAUSES:
            self.flush()

    def _written(self, key: dg.AssetKey) -> dict[str | None, dg.EventLogRecord]:
        if any(entry.event.asset_materialization for entry in self._for_index):
            self._flush_index()
        return self._latest[key]

    def _fetch_materializations(self, wanted: Any, limit: int, cursor: Any = None, ascending: bool = False) -> Any:
        partitions: Any = getattr(wanted, "asset_partitions", None) or ()
        is_latest_of_one = len(partitions) == limit == 1 and not (cursor or ascending)
        is_plain = is_latest_of_one and wanted == dg.AssetRecordsFilter(wanted.asset_key, partitions)
        if is_plain and (record := self._written(wanted.asset_key).get(partitions[0])):
            return dg.EventRecordsResult([record], "", False)
        return self._stock.fetch_materializations(self._log, wanted, limit, cursor, ascending)

    def _get_asset_records(self, asset_keys: Sequence[dg.AssetKey] | None = None) -> Any:
        if not (asset_keys and all(map(self._written, asset_keys))):
            return self._stock.get_asset_records(self._log, asset_keys)
        latest = {key: [*self._latest[key].values()][-1] for key in asset_keys}
        return [
            AssetRecord(storage_id=0, asset_entry=AssetEntry(asset_key=key, last_materialization_record=record))
            for key, record in latest.items()
        ]

    def _get_latest_tags_by_partition(self, key: dg.AssetKey, kind: Any, names: Sequence[str], **where: Any) -> Any:
        partitions, written = where.get("asset_partitions"), self._written(key)
        is_plain = kind == dg.DagsterEventType.ASSET_MATERIALIZATION and len(where) == 1
        if not (is_plain and partitions and written.keys() >= set(partitions)):
            return self._stock.get_latest_tags_by_partition(self._log, key, kind, names, **where)
        tags = {partition: written[partition].event_log_entry.tags or {} for partition in partitions}
        return {partition: {name: tags[partition][name] for name in names} for partition in partitions}

    def _connection(self, shard: str) -> AbstractContextManager[sqlalchemy.Connection]:
        self._flush_index() if shard == _INDEX else self.flush()
        return self._engine_for(shard).begin()

    def _engine_for(self, shard: str) -> sqlalchemy.Engine:
        if shard not in self._engines:
            self._engines[shard] = self._new_engine(shard)
        return self._engines[shard]

    def _new_engine(self, shard: str) -> sqlalchemy.Engine:
        if not os.path.exists(self._log.path_for_shard(shard)):
            self._create(shard)
        engine = sqlalchemy.create_engine(self._log.conn_string_for_shard(shard), connect_args={"timeout": 60})
        # With a write-ahead log, a power cut may then lose the last events, but cannot damage the database.
        sqlalchemy.event.listen(engine, "connect", lambda opened, _: opened.execute("PRAGMA synchronous=NORMAL"))
        return engine

    def _create(self, shard: str) -> None:
        """Dagster makes the first run's database. The others are copies of that while it was blank."""
        if self._blank:
            with closing(sqlite3.connect(self._log.path_for_shard(shard))) as copy:
                self._blank.backup(copy)
                copy.execute("PRAGMA journal_mode=WAL")
            return
        with self._stock.run_connection(self._log, shard) as connection:
            self._blank = sqlite3.connect(":memory:", check_same_thread=False)
            connection.connection.driver_connection.backup(self._blank)
