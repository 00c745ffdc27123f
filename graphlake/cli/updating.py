"""Updating a lake from the terminal, and the summary that follows."""

import functools
import glob
import shlex
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from rich.filesize import decimal

from graphlake.cli.terminal import Terminal, print_briefly
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.stage import Stage
from graphlake.runs.cluster import workers_for
from graphlake.runs.overview import Overview, overview_of
from graphlake.runs.session import Session, open_session
from graphlake.runs.survey import Request
from graphlake.runs.update import update
from graphlake.text import counted, printable, sql_string

if TYPE_CHECKING:
    from graphlake.pipelines.local import LocalRuns


def update_and_report(
    lake: LakeFolder, request: Request, workers: int | None, only: Sequence[str] = (), scheduler: str | None = None
) -> None:
    started = time.monotonic()
    request.require_a_source()
    with (
        Terminal() as terminal,
        open_session(lake, request, workers_for(lake, request, workers, scheduler, terminal), terminal) as session,
    ):
        if only and not session.survey.collections(only):
            found = ", ".join(session.survey.collections())
            raise GraphlakeError(f"There are no files of {', '.join(only)}; the sources and the lake have {found}.")
        updated, failures = update(session, _through_dagster, only)
        scan, overview = session.survey.scan, overview_of(lake)

    if updated or not failures:
        done = f"Updated {', '.join(updated)}" if updated else "Up to date; checked"
        click.echo(f"{done} in {time.monotonic() - started:.1f} s.")
        _print_summary(lake, overview, with_query=bool(updated))
    rejected = [
        f"{rejection.source_path}: {rejection.cause}"
        for collection, rejections in overview.rejections.items()
        for rejection in rejections
        if scan.root_of(rejection.source_path) and collection in (only or [collection])
    ]
    if rejected:
        click.secho(f"\nRejected {counted(len(rejected), 'file')}:", fg="red", err=True)
        print_briefly(rejected, 20, " in the table rejected_files", err=True)
    if errors := [*failures, *(f"{error} Its graphs are kept; see graphlake forget." for error in scan.errors)]:
        raise GraphlakeError("\n".join(errors))
    if rejected:
        raise SystemExit(1)


def _through_dagster(session: Session, collection: str, stages: Sequence[Stage]) -> None:
    _local_runs(session).materialize(collection, stages)


@functools.lru_cache(maxsize=1)
def _local_runs(session: Session) -> "LocalRuns":
    """Dagster is imported only now: never for an unchanged lake, and otherwise while the workers are busy."""
    from graphlake.pipelines.local import LocalRuns

    return LocalRuns(session)


def _print_summary(lake: LakeFolder, overview: Overview, *, with_query: bool) -> None:
    rows = overview.rows
    files = sum(splits.total() for splits in overview.source_files.values())
    click.echo(
        f"{printable(lake.root)} holds {counted(files, 'file')} in {decimal(overview.sizes.total())}: "
        f"{counted(rows['nodes'] + rows['nnet3_nodes'], 'node')} "
        f"({rows['removed_nodes'] + rows['nnet3_removed_nodes']:,} removed by pruning), "
        f"{counted(rows['edges'] + rows['nnet3_edges'], 'edge')}, "
        f"{counted(rows['tile_configs'] + rows['layout_configs'], 'config')}."
    )
    if with_query:
        table, column = ("nodes", "opcode_name") if rows["nodes"] else ("nnet3_nodes", "graph_id")
        pattern = printable(sql_string(f"{glob.escape(lake.root)}/{table}/*/*/*.parquet"))
        click.echo(
            f"\nTry this in DuckDB:\n  SELECT collection, {column}, count(*) AS n FROM {pattern} "
            f"GROUP BY ALL ORDER BY n DESC LIMIT 10;\n"
            f"or see the lineage:\n  graphlake ui --lake {printable(shlex.quote(lake.root))}"
        )
