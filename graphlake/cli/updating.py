"""Updating a lake from the terminal, and the summary that follows."""

import time
from collections import defaultdict
from itertools import chain

import click
from rich.filesize import decimal

from graphlake.cli.layout import print_sentences
from graphlake.cli.next_steps import print_next_steps
from graphlake.cli.terminal import Terminal, print_briefly
from graphlake.engine.changes import Changes
from graphlake.engine.cluster import workers_for
from graphlake.engine.dry_run import forecast
from graphlake.engine.overview import Overview, overview_of
from graphlake.engine.registry import Registry
from graphlake.engine.session import Session, open_session
from graphlake.engine.update_plan import Update, UpdatePlan
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.ir.assumed_sizes import DIMS, assumed_sizes_of, sentences_on, unused_dims
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.sources.catalog import Rejection
from graphlake.util.text import counted, listed, printable


def update_and_report(
    lake: LakeFolder,
    registry: Registry,
    request: Update,
    workers: int | None,
    scheduler: str | None = None,
) -> None:
    """Bring a lake up to date, and print a summary.

    Args:
        workers: How many local worker processes to use. By default, one for each core.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.

    Raises:
        GraphlakeError: A stage failed, a table lags, or a source is away. All else has been published.
        SystemExit: Files were rejected.
    """
    started = time.monotonic()
    request.require_sources(lake)
    terminal = Terminal()
    run_workers = workers_for(lake, request, workers, scheduler, terminal)
    with terminal, open_session(lake, registry, request, run_workers, terminal) as session:
        update_plan = session.update_plan
        update_plan.require_wanted_collections()
        updated, failures = _materialize(session)
        overview = overview_of(update_plan.state, registry)
        dims = request.options.get(DIMS, {})
        collections = update_plan.state.collections if dims else updated
        sizes = [size for collection in collections for size in assumed_sizes_of(update_plan.state, collection)]

    took = f"in {time.monotonic() - started:.1f} s."
    lag_errors = _report_lag(overview, update_plan, terminal, is_explained=bool(failures))
    if not overview.source_files:
        click.echo(f"No graph was published; {printable(lake.root)} holds none.")
    elif updated:
        click.echo(f"Updated {', '.join(updated)} {took}")
    elif not failures:
        is_behind = lag_errors or update_plan.gaps.missing or update_plan.source_errors
        click.echo(f"{'Nothing to build' if is_behind else 'Up to date'}; checked {took}")
    if overview.source_files or session.changes != Changes():
        click.echo(_describe(session.changes, update_plan.num_moved))
    if overview.source_files and (updated or not failures):
        _print_summary(update_plan.state, registry, overview)
        print_sentences(sentences_on(sizes))
        if complaint := unused_dims(dims, sizes):
            terminal.warn(complaint)
        if updated and not request.drop_rows:
            print_next_steps(update_plan.state, registry, overview, updated)
    rejections = [
        rejection
        for collection, rejections in overview.rejections.items()
        for rejection in rejections
        if update_plan.scan.root_of(rejection.source_path) and collection in update_plan.wanted
    ]
    _print_rejections("Rejected", rejections, " in the table rejected_files")
    _exit_if_amiss([*failures, *lag_errors, *overview.losses, *update_plan.source_errors], rejections)


def forecast_and_report(lake: LakeFolder, registry: Registry, request: Update, workers: int | None) -> None:
    """Print what `update_and_report` would change, and end as it would."""
    request.require_sources(lake)
    with Terminal() as terminal:
        result = forecast(lake, registry, request, Workers(workers, terminal), terminal)
    click.echo(f"Dry run: a run would update {', '.join(result.collections) or 'no collection'}. Nothing was changed.")
    click.echo(_describe(result.changes, result.num_moved))
    _print_rejections("A run would reject", result.rejections)
    _exit_if_amiss(result.errors, result.rejections)


def _describe(changes: Changes, num_moved: int) -> str:
    if not num_moved:
        return f"{changes}."
    return f"{changes}. The graphs of {counted(num_moved, 'moved or renamed file')} count as both added and removed."


def _report_lag(overview: Overview, update_plan: UpdatePlan, terminal: Terminal, *, is_explained: bool) -> list[str]:
    """Return errors for the tables that lag in the run's collections, and warn of those that lag only in others."""
    errors = []
    unexplained: dict[str, list[str]] = defaultdict(list)
    for table, collections in overview.lagging.items():
        if table not in overview.orphans:
            for collection in collections:
                unexplained[collection].append(table)
        elif set(collections).isdisjoint(update_plan.wanted):
            terminal.warn(overview.orphans[table])
        else:
            errors.append(overview.orphans[table])
    for collection, tables in unexplained.items():
        message = f"These tables lag in {collection}: {listed(tables, 5)}."
        if collection not in update_plan.wanted:
            terminal.warn(f"{message} A run without --collection builds them.")
        elif not is_explained:
            errors.append(message)
    return errors


def _print_rejections(heading: str, rejections: list[Rejection], where_the_rest_is: str = "") -> None:
    if rejections:
        click.secho(f"\n{heading} {counted(len(rejections), 'file')}:", fg="red", err=True)
        print_briefly([f"{each.source_path}: {each.cause}" for each in rejections], 20, where_the_rest_is, err=True)


def _exit_if_amiss(errors: list[str], rejections: list[Rejection]) -> None:
    if errors:
        raise GraphlakeError("\n".join(errors))
    if rejections:
        raise SystemExit(1)


def _materialize(session: Session) -> tuple[list[str], list[str]]:
    """Run Dagster for each collection that is due. Return those that were updated, and why the others failed."""
    failures, runs = defaultdict[str, list[str]](list), None
    for collection, stages in session.due():
        # Dagster is imported only now: never for an unchanged lake, and otherwise while the workers are busy.
        from graphlake.pipelines.local import LocalDagster

        if not runs:
            runs = LocalDagster(session)
            runs.report_what_has_no_input()
        errors = failures[collection]
        try:
            runs.materialize(collection, stages)
        except GraphlakeError as error:
            errors.append(str(error))
    if runs:
        runs.catch_up()
    return [name for name, errors in failures.items() if not errors], list(dict.fromkeys(chain(*failures.values())))


def _print_summary(state: LakeState, registry: Registry, overview: Overview) -> None:
    if not overview.source_files.keys() <= set(registry.collections):
        return  # Only a collection's format knows which tables to count.
    lake = state.lake

    def total(what: str) -> int:
        tables = ((name, table) for name, each in registry.format_of.items() for table in each.totals.get(what, ()))
        return sum(file.record.rows for collection, table in tables for file in state.files(collection, table.name))

    files = sum(splits.total() for splits in overview.source_files.values())
    click.echo(
        f"{printable(lake.root)} holds {counted(files, 'file')} in {decimal(overview.sizes.total())}: "
        f"{counted(total('nodes'), 'node')} ({total('removed'):,} removed by pruning), "
        f"{counted(total('edges'), 'edge')}, {counted(total('configs'), 'config')}."
    )
