"""`graphlake status`."""

import json
from typing import TYPE_CHECKING

import click

from graphlake.cli.options import lake_option, plugins_option, snapshot_option
from graphlake.lake.splits import SPLITS
from graphlake.util.text import counted, printable

if TYPE_CHECKING:
    from graphlake.engine.overview import Overview
    from graphlake.lake.folder import LakeFolder


@click.command()
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with every table and every rejected, missing or skipped file."
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with 1 if the lake needs attention, such as for a rejected file or a table that is out of date.",
)
@lake_option
@snapshot_option
@plugins_option
def status(as_json: bool, check: bool, lake: str, snapshot: str | None, plugins: tuple[str, ...]) -> None:
    """Show a lake's sources, collections, tables, and the files that are rejected, missing or skipped."""
    from graphlake.engine.overview import overview_of
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.lake.state import LakeState
    from graphlake.registry import load_registry

    state = LakeState(folder := lake_to_read(lake, snapshot))
    overview = overview_of(state, load_registry(plugins))
    if as_json:
        _print_json(folder, overview, state.version)
    else:
        _print_text(folder, overview)
    if check and not overview.is_ok:
        raise SystemExit(1)


def _print_json(folder: "LakeFolder", overview: "Overview", version: str) -> None:
    report = {
        "ok": overview.is_ok,
        "lake": folder.root,
        "version": version,
        "sources": [source.path for source in folder.settings().sources],
        "collections": overview.source_files,
        "tables": {name: {"rows": rows, "bytes": overview.sizes[name]} for name, rows in overview.rows.items()},
        "rejected_files": [
            {"collection": collection, "split": each.split, "source_path": each.source_path, "cause": each.cause}
            for collection, rejections in overview.rejections.items()
            for each in rejections
        ],
        "missing_files": [
            {"collection": collection, "source_path": path}
            for collection, paths in overview.gaps.missing.items()
            for path in paths
        ],
        "skipped_files": [{"source_path": path, "cause": cause} for path, cause in overview.gaps.skipped.items()],
        "lagging": overview.lagging,
        "needs_attention": _advice(folder, overview),
    }
    click.echo(json.dumps(report, indent=2))


def _print_text(folder: "LakeFolder", overview: "Overview") -> None:
    from rich.filesize import decimal

    from graphlake.cli.terminal import print_briefly, print_columns

    click.echo(f"Lake:   {printable(folder.root)}")
    for source in folder.settings().sources:
        click.echo(f"Source: {printable(source.path)}")
    click.echo()
    print_columns(
        ["collection", "files", *SPLITS],
        ([name, f"{n.total():,}", *(f"{n[split]:,}" for split in SPLITS)] for name, n in overview.source_files.items()),
    )
    click.echo()
    shown = (name for name in overview.rows if name not in overview.unused)
    tables = ([name, f"{overview.rows[name]:,}", decimal(overview.sizes[name])] for name in shown)
    print_columns(["table", "rows", "size"], tables)
    rejected = [f"{r.source_path}: {r.cause}" for rejections in overview.rejections.values() for r in rejections]
    click.echo(f"\n{counted(len(rejected), 'rejected file')}{':' if rejected else '.'}")
    print_briefly(rejected, 50, " in the table rejected_files")
    if skipped := [f"{path}: {cause}" for path, cause in overview.gaps.skipped.items()]:
        click.secho(f"{counted(len(skipped), 'skipped file')}:", fg="yellow")
        print_briefly(skipped, 50, " in the output of --json")
    if overview.lagging:
        click.secho(f"Lagging, or not built everywhere: {', '.join(overview.lagging)}", fg="yellow")
    for advice in _advice(folder, overview):
        click.secho(printable(advice), fg="red")


def _advice(folder: "LakeFolder", overview: "Overview") -> list[str]:
    """What no run can mend by itself, with what to do."""
    return [*overview.losses, *overview.orphans.values(), *overview.gaps.advice(folder)]
