"""Renewing the `dagster.yaml` that an earlier release wrote into a lake's Dagster home."""

import hashlib
from pathlib import Path

from graphlake.lake.folder import LakeFolder

_EARLIER_CONFIGS = {
    "253b64666127834745b1f378ccd5f628b8247898892d5504fa281ca5af555eb0",  # It lacks `run_monitoring` and `retention`.
    "219a5275fcbf113fd271672d3aa862fa901b1ccc2f89a78d304991d97876b5cd",  # It lacks `retention`.
}
"""The SHA-256 of each such file."""


def remove_outdated_config(lake: LakeFolder) -> None:
    """Remove the file unless the user has edited it. Today's is written when Dagster next opens the home."""
    config = Path(lake.local("dagster/dagster.yaml"))
    if config.exists() and hashlib.sha256(config.read_bytes()).hexdigest() in _EARLIER_CONFIGS:
        config.unlink()
