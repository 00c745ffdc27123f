"""Running Dagster's webserver and daemon for one lake."""

import contextlib
import http.client
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import filelock
from sqlalchemy.exc import DBAPIError

from graphlake.engine.registry import Registry
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.pipelines.home import dagster_home, open_instance
from graphlake.pipelines.retention import prune_history, rotate_log

_HOST = "127.0.0.1"
_STOP_SECONDS = 30
_PRUNING_SECONDS = 60


def serve(
    lake: LakeFolder, registry: Registry, port: int, settings: Mapping[str, str], tell: Callable[[str], None]
) -> None:
    """Serve the UI and run the daemon. Return after Ctrl-C or SIGTERM, once all that was started has ended.

    Args:
        lake: The lake whose Dagster home the server uses.
        registry: The lake's formats and stages, for pruning its history.
        port: The webserver's port on 127.0.0.1.
        settings: The environment variables that `graphlake.pipelines.definitions` reads.
        tell: Shows a message to the user.

    Raises:
        GraphlakeError: If the port is taken, the lake has a server already, or Dagster stops by itself.
    """
    _require_free(port)
    home = dagster_home(lake)
    log_path, stop = home / "server.log", threading.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, lambda *_: stop.set())
    command = ["dagster", "dev", "--host", _HOST, "--port", str(port), "-m", "graphlake.pipelines.definitions"]
    try:
        with filelock.FileLock(home / "server.lock", blocking=False), log_path.open("ab") as log:
            log.truncate(0)  # It is opened for appending, so that it can be emptied while the server writes to it.
            server = subprocess.Popen(
                [sys.executable, "-m", *command],
                env={**os.environ, **settings, "DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
            try:
                is_up, next_pruning = False, 0.0
                while not stop.wait(0.3):
                    if server.poll() is not None:
                        raise GraphlakeError(f"Dagster stopped by itself. Its log is {log_path}")
                    if not is_up and _answers(port):
                        is_up = True
                        tell(f"Lineage: http://{_HOST}:{port}/asset-groups\nLog: {log_path}\nPress Ctrl-C to stop.")
                    if is_up and time.monotonic() >= next_pruning:
                        _prune(home, registry, log_path, tell)
                        next_pruning = time.monotonic() + _PRUNING_SECONDS
                tell("Stopping …")
            finally:
                _stop(server)
    except filelock.Timeout:
        raise GraphlakeError(f"graphlake ui is already running for {lake.root}.") from None


def _prune(home: Path, registry: Registry, log_path: Path, tell: Callable[[str], None]) -> None:
    """Bound the log and the history. A failure, as on a full disk or a busy database, must not stop the server."""
    try:
        rotate_log(log_path)
        with open_instance(home) as instance:
            prune_history(instance, home, registry)
    except (OSError, DBAPIError, sqlite3.Error) as error:
        tell(f"Old runs could not be removed from {home}, which will be tried again: {getattr(error, 'orig', error)}")


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise GraphlakeError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another --port."
        ) from None


def _answers(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(_HOST, port, timeout=2)) as connection:
        try:
            connection.request("GET", "/server_info")
            return connection.getresponse().status == 200
        except OSError:
            return False


def _stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        server.wait(_STOP_SECONDS)
    # Dagster's code servers and runs linger after it. A run may be killed at any moment without harm.
    with contextlib.suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()
