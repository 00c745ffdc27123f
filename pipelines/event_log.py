"""Making Dagster's SQLite event log quick enough that recording a run does not cost more than the run."""

import functools
from typing import Any

import dagster as dg
import sqlalchemy

_INDEX = "index"


def keep_connections_open(instance: dg.DagsterInstance) -> None:
    """For each event, Dagster makes new engines, compiles its SQL again and checkpoints the database.

    The files and their content stay as Dagster makes them. Any other kind of event log is left alone.
    """
    log: Any = instance.event_log_storage
    if not hasattr(log, "conn_string_for_shard"):
        return
    connect_once = log.run_connection

    @functools.cache
    def engine_for(shard: str) -> sqlalchemy.Engine:
        with connect_once(shard):  # Dagster creates a database at its first connection.
            engine = sqlalchemy.create_engine(log.conn_string_for_shard(shard), connect_args={"timeout": 60})
        # With a write-ahead log, a power cut may then lose the last events, but cannot damage the database.
        sqlalchemy.event.listen(
            engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=NORMAL")
        )
        return engine

    log.has_table = functools.cache(log.has_table)
    log.run_connection = lambda run_id=None: engine_for(run_id).begin()
    log.index_connection = lambda: engine_for(_INDEX).begin()
