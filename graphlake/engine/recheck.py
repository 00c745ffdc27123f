"""Checks of what is published: what the manifests record of them, and running them again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from graphlake.engine.checks import Check, findings_in, named_findings
from graphlake.engine.planner import Planner
from graphlake.engine.rejections import REJECTED_FILES
from graphlake.engine.stage import Stage
from graphlake.engine.update_plan import UpdatePlan
from graphlake.engine.workers import Workers
from graphlake.lake.manifest import ShardRecord
from graphlake.lake.schema import Table
from graphlake.lake.splits import NO_SPLIT


@dataclass(frozen=True, eq=False)
class StateCheck:
    """A state check goes by the manifests and the scan of a collection. A `Check` reads a shard's rows instead."""

    table: Table
    name: str
    description: str
    find: Callable[[UpdatePlan, str], list[str]]
    """Given the update plan and a collection, it returns the findings."""
    is_error: bool = False
    """Whether a finding is shown as an error, rather than as a warning."""
    blocking: ClassVar[bool] = False


TableCheck = Check | StateCheck


def state_checks_of(table: Table) -> list[StateCheck]:
    """Return the checks that a table has beside those of its stage."""
    description = "The table was built from what its inputs now hold, by the present version of its stage."
    checks = [StateCheck(table, "does_not_lag", description, partial(_lag, table), is_error=True)]
    if table.name == REJECTED_FILES.name:
        checks.append(StateCheck(table, "no_missing_files", "Every graph's file is still in its source.", _missing))
    return checks


def recorded_findings(update_plan: UpdatePlan, collection: str, check: TableCheck) -> list[str]:
    """Return what is known of a check in a collection without reading a table."""
    if isinstance(check, StateCheck):
        return check.find(update_plan, collection)
    manifest = update_plan.state.manifest_of(collection, check.table.name)
    return named_findings(update_plan.lake, collection, manifest.shards if manifest else [], check)


def recheck(
    update_plan: UpdatePlan, collection: str, checks: Sequence[TableCheck], workers: Workers
) -> dict[TableCheck, list[str]]:
    """Run the checks on a collection's published files."""
    findings: dict[TableCheck, list[str]] = {
        check: check.find(update_plan, collection) for check in checks if isinstance(check, StateCheck)
    }
    planner = update_plan.planner(collection)
    of_rows, writer_of = [check for check in checks if isinstance(check, Check)], planner.stage_graph.writer_of
    for stage in dict.fromkeys(writer_of(check.table) for check in of_rows):
        its_checks = [check for check in of_rows if writer_of(check.table) is stage]
        # Several writers of a table may have a check of one name, each for its own kind of rows.
        keys = {check.key for check in its_checks}
        shards = _checked_shards(planner, stage, [check for check in stage.all_checks if check.key in keys], workers)
        for check in its_checks:
            findings[check] = named_findings(planner.state.lake, planner.collection, shards, check)
    return findings


def _missing(update_plan: UpdatePlan, collection: str) -> list[str]:
    return [
        f"{path}: it is missing; its graphs stay until --allow-delete"
        for path in update_plan.gaps.missing.get(collection, [])
    ]


def _lag(table: Table, update_plan: UpdatePlan, collection: str) -> list[str]:
    planner = update_plan.planner(collection)
    can_have_rows = table.name in planner.stage_graph.table_names and update_plan.state.manifests(collection)
    lag = planner.lag_of(table) if can_have_rows else None
    return [f"{table.name} was {lag}. Materialize it, or run: graphlake run"] if lag else []


def _checked_shards(planner: Planner, stage: Stage, checks: Sequence[Check], workers: Workers) -> list[ShardRecord]:
    """Return a stage's shards, with what the checks find in their files now.

    Files that are damaged fail every check. Where only the inputs have moved on, the findings stay as they were.
    """
    manifest, state = planner.manifest(stage), planner.state
    if faults := [f"{path} is {fault}" for path, fault in planner.faults_of(stage).items()]:
        return [ShardRecord(NO_SPLIT, "", "", {}, {check.key: faults for check in checks})]
    if not manifest or not all(map(planner.is_usable, [stage, *planner.stage_graph.upstream_of(stage)])):
        return manifest.shards if manifest else []
    planned = () if stage.reads_sources else planner.plan(stage).shards.values()
    inputs = {(shard.split, shard.name): shard.inputs for shard in planned}
    shards = state.shards(planner.collection, manifest.tables)
    calls = [(({**inputs.get((s.split, s.name), {}), **s.paths},), s.size) for s in shards]
    found = workers.map(f"{planner.collection}: checks", partial(findings_in, checks=checks), calls)
    return [ShardRecord(shard.split, shard.name, "", {}, each) for shard, each in zip(shards, found, strict=True)]
