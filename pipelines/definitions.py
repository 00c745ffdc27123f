"""graphlake's Dagster definitions: for a project of your own, and as the code location that `graphlake ui` loads.

Importing this module makes `defs` from the `GRAPHLAKE_*` environment variables, and raises GraphlakeError if one of
them is not valid.
"""

import os
from collections.abc import Iterable, Sequence

import click
import dagster as dg

from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import LakeResource
from graphlake.errors import GraphlakeError
from graphlake.pipelines.automation import DEFAULT_CRON, daily_schedule, require_schedule, source_sensor
from graphlake.pipelines.jobs import build_defs
from graphlake.registry import Plugin, load_registry
from graphlake.storage import absolute

__all__ = ["LakeResource", "collections", "definitions_for", "defs"]


def definitions_for(
    lake: LakeResource,
    *,
    key_prefix: str | Sequence[str] = (),
    cron: str = DEFAULT_CRON,
    timezone: str = "UTC",
    sensor_seconds: int = 30,
    plugins: Iterable[Plugin] = (),
) -> dg.Definitions:
    """Make the assets, checks, jobs, schedule and sensor of one lake, to merge with your own definitions.

    Args:
        lake: The lake, its sources and its options.
        key_prefix: Goes before every asset key, and before the names of the jobs, the groups, the sensor, the schedule
            and the resources. Each lake in one code location needs its own.
        cron: When the schedule `daily_build` looks for collections that are out of date.
        timezone: The schedule's time zone, such as `Europe/Paris`.
        sensor_seconds: The least time between two ticks of the sensor `source_changes`.
        plugins: Tables and formats of your own, beside those of `lake.plugins`: files, modules or decorated functions.

    Raises:
        GraphlakeError: If `cron` or `timezone` is not valid, or a plugin cannot be loaded.

    Example:
        >>> ours = definitions_for(LakeResource(path="lake", source="data"), key_prefix="graphs")
        >>> defs = dg.Definitions.merge(ours, dg.Definitions(assets=[]))
    """
    require_schedule(cron, timezone)
    named = [plugins] if isinstance(plugins, str) else plugins
    lineage = Lineage(load_registry([*lake.plugins, *named]), key_prefix)
    return build_defs(
        lineage,
        lake,
        schedules=[daily_schedule(lake, lineage, cron, timezone)],
        sensors=[source_sensor(lake, lineage, sensor_seconds, timezone)],
    )


def _is_set(variable: str) -> bool:
    """Read a yes or a no as the command line does."""
    try:
        return bool(click.BOOL(os.environ.get(variable) or "no"))
    except click.BadParameter:
        raise GraphlakeError(f"{variable} must be 1 or 0, not {os.environ[variable]!r}.") from None


def _from_environment() -> dg.Definitions:
    source = os.environ.get("GRAPHLAKE_SOURCE")
    lake = LakeResource(
        path=absolute(os.environ.get("GRAPHLAKE_LAKE") or "lake"),
        source=absolute(source) if source else None,
        scheduler=os.environ.get("GRAPHLAKE_SCHEDULER") or None,
        allow_delete=_is_set("GRAPHLAKE_ALLOW_DELETE"),
        settle_seconds=float(os.environ.get("GRAPHLAKE_SETTLE_SECONDS", 10)),
    )
    ours = definitions_for(
        lake,
        cron=os.environ.get("GRAPHLAKE_CRON") or DEFAULT_CRON,
        timezone=os.environ.get("GRAPHLAKE_TIMEZONE") or "UTC",
        sensor_seconds=int(os.environ.get("GRAPHLAKE_SENSOR_SECONDS", 30)),
    )
    # The location is graphlake's alone, so what the UI launches may run as its jobs do.
    return dg.Definitions.merge(ours, dg.Definitions(executor=dg.in_process_executor))


defs = _from_environment()
"""The definitions of the lake `GRAPHLAKE_LAKE`, by default `lake`. docs/dagster.md lists the other variables.

Example:
    dagster dev -m graphlake.pipelines.definitions
"""
collections = Lineage(load_registry()).partitions
"""The partitions of every table, for assets that follow them: the collections of the built-in formats, and those of the
plugins in `GRAPHLAKE_PLUGINS`.

Example:
    >>> @dg.asset(partitions_def=collections)
    ... def num_graphs(graphs: pl.DataFrame) -> int:
    ...     return len(graphs)
"""
