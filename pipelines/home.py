"""Dagster's home for a lake: its configuration and its run history."""

from importlib import resources
from pathlib import Path

from graphlake.lake.folder import LakeFolder
from graphlake.storage import storage_for


def dagster_home(lake: LakeFolder) -> Path:
    """Made at first use. A `dagster.yaml` that is already there is the user's to keep."""
    home = Path(lake.local("dagster"))
    if not (config := home / "dagster.yaml").exists():
        storage_for(str(config)).write(str(config), resources.files(__package__).joinpath(config.name).read_bytes())
    return home
