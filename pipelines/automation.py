"""Running unattended: a schedule and a sensor, which both ask only for what is out of date."""

import time
import zoneinfo
from collections.abc import Iterator
from datetime import datetime

import dagster as dg
import msgspec

from graphlake.assets.history import History
from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import LakeAccess, LakeResource
from graphlake.engine.session import create_if_absent
from graphlake.errors import GraphlakeError
from graphlake.pipelines.jobs import BUILD_LAKE
from graphlake.pipelines.runs import ABANDONED_TAG, LakeRuns
from graphlake.pipelines.tick import TickEvaluation
from graphlake.util.digest import digest_of
from graphlake.util.text import printable

DEFAULT_CRON = "0 3 * * *"

_RETRY_SECONDS = 600
_REPORTING_SECONDS = 20

Ticks = Iterator[dg.RunRequest | dg.SkipReason]


class _Cursor(msgspec.Struct):
    """What the sensor remembers from one tick to the next."""

    asked: dict[str, float] = {}
    """When a run was requested, by the state of the collection that called for it."""
    reported: str = ""
    """The state of the lake when the history last caught up with it."""
    checked: str = ""
    """The state of the runs when the check results were last corrected."""


def require_schedule(cron: str | None, timezone: str | None) -> None:
    """Raise GraphlakeError if the cron schedule or the time zone is not valid. None stands for the default."""
    try:
        zoneinfo.ZoneInfo(timezone or "UTC")
    except (KeyError, ValueError, OSError):
        raise GraphlakeError(f"'{timezone}' is not a time zone. Give one such as Europe/Paris or UTC.") from None
    try:
        dg.ScheduleDefinition(job_name="trial", cron_schedule=cron or DEFAULT_CRON)
    except dg.DagsterInvalidDefinitionError:
        raise GraphlakeError(f"'{cron}' is not a cron schedule. Every day at 03:00 is '{DEFAULT_CRON}'.") from None


def daily_schedule(lake: LakeResource, lineage: Lineage, cron: str, timezone: str) -> dg.ScheduleDefinition:
    """Make the schedule, which builds every collection that is out of date, whatever became of its last run."""

    @dg.schedule(
        name=lineage.name("daily_build"),
        job_name=lineage.name(BUILD_LAKE),
        cron_schedule=cron,
        execution_timezone=timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def daily_build(context: dg.ScheduleEvaluationContext) -> Ticks:
        """Builds each collection that is out of date."""
        try:
            access = _access_to(lake)
            if context.instance_ref:
                LakeRuns(context.instance, lineage, access.folder).end_abandoned()
            tick = TickEvaluation(access, lineage, context.log)
        except GraphlakeError as error:
            yield _skip(context, error)
            return
        yield from (tick.run_request(collection, run_key=collection) for collection in tick.due)
        if not tick.due:
            yield tick.skip_reason([])

    return daily_build


def source_sensor(lake: LakeResource, lineage: Lineage, interval_seconds: int, timezone: str) -> dg.SensorDefinition:
    """Make the sensor, which builds what is out of date and keeps the history in step with the lake."""

    @dg.sensor(
        name=lineage.name("source_changes"),
        job_name=lineage.name(BUILD_LAKE),
        minimum_interval_seconds=interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def source_changes(context: dg.SensorEvaluationContext) -> Ticks:
        """Notices new, changed and deleted source files, and damage to the lake."""
        cursor = msgspec.json.decode(context.cursor or "{}", type=_Cursor)
        try:
            access = _access_to(lake)
            runs = LakeRuns(context.instance, lineage, access.folder)
            if runs.end_abandoned():
                cursor.asked = {}  # What a killed run left undone is due at once.
                context.update_cursor(msgspec.json.encode(cursor).decode())
            if under_way := runs.under_way(getattr(context.code_location_origin, "location_name", None)):
                yield dg.SkipReason(under_way)
                return
            tick = TickEvaluation(access, lineage, context.log)
            # Other assets may load a table as soon as it is reported, even an empty one, and that needs a lake.
            create_if_absent(access.folder, tick)
        except GraphlakeError as error:
            yield _skip(context, error)
            return
        states = {collection: tick.state_of(collection) for collection in lineage.registry.collections}
        history = History(context.instance, lineage, tick.update_plan, in_tick=True)
        _report(history, cursor, digest_of(states), runs.last_change())

        asked, reasons_to_wait = {}, []
        for collection in tick.due:
            earlier = cursor.asked.get(states[collection], 0)
            if reason := _reason_to_wait(tick, runs, collection, earlier, zoneinfo.ZoneInfo(timezone)):
                reasons_to_wait.append(reason)
            else:
                yield tick.run_request(collection)
            asked[states[collection]] = earlier if reason else time.time()
        context.update_cursor(msgspec.json.encode(_Cursor(asked, cursor.reported, cursor.checked)).decode())
        if len(reasons_to_wait) == len(tick.due):
            yield tick.skip_reason(reasons_to_wait)

    return source_changes


def _report(history: History, cursor: _Cursor, lake_state: str, runs_state: str) -> None:
    """Tell the instance what it does not know of the lake, as far as the time allows, and note that in the cursor."""
    deadline = time.monotonic() + _REPORTING_SECONDS
    if cursor.reported != lake_state:
        cursor.checked = ""
        cursor.reported = lake_state if history.catch_up(deadline=deadline) else ""
    # A run that was cancelled or killed may leave the lake as it was, and its checks without results.
    if cursor.reported and cursor.checked != runs_state:
        history.show_rows_in_overviews()
        cursor.checked = runs_state if history.checks.correct(None, deadline=deadline) else ""


def _reason_to_wait(
    tick: TickEvaluation, runs: LakeRuns, collection: str, asked: float, zone: zoneinfo.ZoneInfo
) -> str | None:
    """Say why no run should be launched for a collection that is out of date, or return None if one should.

    Args:
        asked: When the sensor last requested a run for the collection in its present state, or 0.
    """
    since, why = asked, "it was requested, but is still out of date"
    last = runs.last_of(collection)
    if last and tick.last_change(collection) <= last.create_timestamp.timestamp():
        run = last.dagster_run
        if run.status == dg.DagsterRunStatus.CANCELED:
            return f"The run of {collection} was cancelled, so it waits for the schedule, or a new or changed file."
        if run.is_failure and ABANDONED_TAG not in run.tags and (asked or not tick.has_lost_files(collection)):
            since = last.end_time or last.update_timestamp.timestamp()
            why = f"run {run.run_id[:8]} failed: {runs.cause_of_failure(run)}"
    if time.time() >= since + _RETRY_SECONDS:
        return None
    moment = datetime.fromtimestamp(since + _RETRY_SECONDS, zone)
    return f"Waiting to try {collection} again at {moment:%H:%M %Z}: {printable(why.rstrip('.'))}."


def _access_to(lake: LakeResource) -> LakeAccess:
    """Return the resource's value, with its environment variables filled in."""
    with lake.process_config_and_initialize_cm() as access:
        return access


def _skip(context: dg.SensorEvaluationContext | dg.ScheduleEvaluationContext, error: GraphlakeError) -> dg.SkipReason:
    context.log.warning(str(error))
    return dg.SkipReason(str(error))
