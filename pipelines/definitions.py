"""The code location that `workspace.yaml` and `graphlake ui` load."""

import os

import dagster as dg

from graphlake.assets.model import ranker
from graphlake.assets.registry import SOURCE_ASSETS, TABLE_ASSETS
from graphlake.assets.resource import LakeResource
from graphlake.pipelines.automation import daily_schedule, source_sensor
from graphlake.pipelines.jobs import build_lake, train_ranker
from graphlake.storage import absolute

__all__ = ["LakeResource", "definitions_for", "defs"]


def definitions_for(lake: LakeResource, *, cron: str = "0 3 * * *", sensor_seconds: int = 30) -> dg.Definitions:
    """All assets, jobs, the schedule and the sensor, for one lake."""
    return dg.Definitions(
        assets=[*SOURCE_ASSETS, *TABLE_ASSETS, ranker],
        jobs=[build_lake, train_ranker],
        schedules=[daily_schedule(lake, cron)],
        sensors=[source_sensor(lake, sensor_seconds)],
        resources={"lake": lake},
        # Shards are what runs in parallel. A process for each step would cost seconds and gain nothing.
        executor=dg.in_process_executor,
    )


def _from_environment() -> dg.Definitions:
    source = os.environ.get("GRAPHLAKE_SOURCE")
    lake = LakeResource(
        path=absolute(os.environ.get("GRAPHLAKE_LAKE") or "lake"),
        source=absolute(source) if source else None,
        scheduler=os.environ.get("GRAPHLAKE_SCHEDULER") or None,
        settle_seconds=float(os.environ.get("GRAPHLAKE_SETTLE_SECONDS", 10)),
    )
    cron, seconds = os.environ.get("GRAPHLAKE_CRON", "0 3 * * *"), int(os.environ.get("GRAPHLAKE_SENSOR_SECONDS", 30))
    return definitions_for(lake, cron=cron, sensor_seconds=seconds)


defs = _from_environment()
