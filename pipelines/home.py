"""Dagster's home for a lake: its configuration and its run history."""

import contextlib
from importlib import resources
from pathlib import Path

from graphlake.lake.folder import LakeFolder
from graphlake.storage import storage_for
from graphlake.util.digest import digest_of
from graphlake.util.user_folders import cache_folder

# Dagster takes its home for a glob and for part of a URL. With one of these, it would miss its configuration.
_MISREAD = frozenset("*?[]%#")


def dagster_home(lake: LakeFolder) -> Path:
    """Made at first use. A `dagster.yaml` that was edited is the user's to keep."""
    home = Path(lake.local("dagster"))
    config, ours = home / "dagster.yaml", resources.files(__package__).joinpath("dagster.yaml").read_bytes()
    # Each release has added settings at the end.
    earlier_releases = [ours.partition(start)[0] for start in (b"run_monitoring", b"retention")]
    if not config.exists() or config.read_bytes() in earlier_releases:
        storage_for(str(config)).write(str(config), ours)
    return home if _MISREAD.isdisjoint(str(home)) else _plainly_named_link(home)


def _plainly_named_link(home: Path) -> Path:
    link = cache_folder() / f"dagster-{digest_of(str(home))}"
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(home)
    return link
