"""`graphlake verify`."""

import json
from typing import TYPE_CHECKING

import click

from graphlake.cli.options import lake_option, plugins_option, workers_option
from graphlake.util.text import counted, printable

if TYPE_CHECKING:
    from graphlake.engine.verify import Verdict


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every finding.")
@lake_option
@workers_option
@plugins_option
def verify(as_json: bool, lake: str, workers: int | None, plugins: tuple[str, ...]) -> None:
    """Check that every table is whole and up to date, and that it matches the source files."""
    from graphlake.cli.terminal import Terminal
    from graphlake.engine.session import locked
    from graphlake.engine.verify import verify_lake
    from graphlake.engine.workers import Workers
    from graphlake.lake.folder import LakeFolder
    from graphlake.registry import load_registry

    folder, registry = LakeFolder.existing(lake), load_registry(plugins)
    with Terminal() as terminal, locked(folder, terminal), Workers(workers, terminal) as running:
        verdict = verify_lake(folder, registry, running)
    (_print_json if as_json else _print_text)(verdict)
    if not verdict.is_ok:
        raise SystemExit(1)


def _print_json(verdict: "Verdict") -> None:
    report = {
        "ok": verdict.is_ok,
        "files_checked": verdict.files_checked,
        "graphs_compared": verdict.graphs_compared,
        "problems": verdict.problems,
        "needs_attention": verdict.lacks,
        "not_compared": verdict.not_compared,
        "outdated": sorted(verdict.outdated),
    }
    click.echo(json.dumps(report, indent=2))


def _print_text(verdict: "Verdict") -> None:
    from graphlake.cli.terminal import print_briefly

    click.echo(
        f"Checked {counted(verdict.files_checked, 'Parquet file')}, "
        f"and compared {counted(verdict.graphs_compared, 'graph')} with the source."
    )
    if verdict.not_compared:
        click.echo(f"Could not compare {counted(len(verdict.not_compared), 'file')}:")
        print_briefly(verdict.not_compared, 20)
    if verdict.outdated:
        click.echo(f"Written by earlier code, and rebuilt by the next run: {', '.join(sorted(verdict.outdated))}")
    if verdict.problems:
        click.secho(f"{counted(len(verdict.problems), 'problem')}:", fg="red")
        print_briefly(verdict.problems, 100)
        click.echo("To repair the lake: graphlake run")
    for lack in verdict.lacks:
        click.secho(printable(lack), fg="red")
    if verdict.is_ok:
        click.echo("No problems.")
