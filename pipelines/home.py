"""A lake's own Dagster home: the folder with the instance's configuration and its run history."""

import contextlib
from importlib import resources
from pathlib import Path

import dagster as dg
import yaml

from graphlake.assets.dagster_internals import NO_COMPUTE_LOGS, OpenEventLogStorage, OpenRunStorage
from graphlake.lake.folder import LakeFolder
from graphlake.storage import storage_for
from graphlake.util.digest import digest_of
from graphlake.util.user_folders import cache_folder

# Dagster takes its home for a glob and for part of a URL. With one of these, it would miss its configuration.
_MISREAD_CHARACTERS = frozenset("*?[]%#")
_STORAGE_SETTINGS = frozenset({"storage", "run_storage", "event_log_storage"})


def dagster_home(lake: LakeFolder) -> Path:
    """Return the lake's Dagster home, and write its `dagster.yaml` if it has none. Users may edit that file."""
    home = Path(lake.local("dagster"))
    config = home / "dagster.yaml"
    if not config.exists():
        storage_for(str(config)).write(str(config), resources.files(__package__).joinpath(config.name).read_bytes())
    if _MISREAD_CHARACTERS.isdisjoint(str(home)):
        return home
    link = cache_folder() / f"dagster-{digest_of(str(home))}"
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(home)
    return link


def open_instance(home: Path) -> dg.DagsterInstance:
    """Open the instance in a lake's Dagster home for a command. Dispose of it to close its databases.

    Unless `dagster.yaml` names a storage, the instance gets classes that keep Dagster's usual files open. They are not
    named in that file, so a server or any other Dagster reads the history without them.
    """
    # A command's output is the terminal's. To capture it, Dagster starts watchers, which Ctrl-C ends with tracebacks.
    overrides: dict[str, object] = {"compute_logs": NO_COMPUTE_LOGS}
    if _STORAGE_SETTINGS.isdisjoint(yaml.safe_load((home / "dagster.yaml").read_bytes()) or {}):
        overrides["run_storage"] = _storage_setting(OpenRunStorage, home / "history")
        overrides["event_log_storage"] = _storage_setting(OpenEventLogStorage, home / "history/runs")
    return dg.DagsterInstance.local_temp(str(home), overrides)


def _storage_setting(storage: type, folder: Path) -> dict[str, object]:
    return {"module": storage.__module__, "class": storage.__name__, "config": {"base_dir": str(folder)}}
