"""`graphlake score`."""

import json
from pathlib import Path

import click

from graphlake.cli.options import LocalPath, lake_option, snapshot_option
from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.util.text import counted

_FILE = LocalPath(exists=True, dir_okay=False, path_type=Path)


def _files_by_collection(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Path]:
    files = {}
    for pair in pairs:
        collection, _, path = pair.partition("=")
        if collection not in TPU_COLLECTIONS or not path:
            raise click.BadParameter(f"{pair!r} is not COLLECTION=JSON with one of {', '.join(TPU_COLLECTIONS)}")
        if collection in files:
            raise click.BadParameter(f"{collection} is given twice")
        files[collection] = Path(str(_FILE.convert(path, option, context)))
    return files


@click.command()
@click.argument("file", metavar="FILE.csv", type=_FILE)
@lake_option
@snapshot_option
@click.option(
    "--indices",
    metavar="COLLECTION=JSON",
    multiple=True,
    callback=_files_by_collection,
    help="Score only the config ids that this file lists for each graph. May be repeated.",
)
@click.option("--partial", is_flag=True, help="Score a file that lacks some of a split's graphs with runtimes.")
@click.option("--json", "as_json", is_flag=True, help="Print each collection's metrics as JSON.")
def score(file: Path, lake: str, snapshot: str | None, indices: dict[str, Path], partial: bool, as_json: bool) -> None:
    """Check a submission against the lake, and score it.

    The file is in Kaggle's format, ID,TopConfigs. Graphs without runtimes are checked, but have no score.
    """
    from graphlake.cli.terminal import print_briefly, print_scores
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.scoring.scores import read_indices, score_submission

    chosen = {collection: read_indices(path) for collection, path in indices.items()}
    report = score_submission(lake_to_read(lake, snapshot), file, chosen, partial=partial)
    if report.warnings:
        click.secho("Warnings:", fg="yellow", err=True)
        print_briefly(report.warnings, 20, err=True)
    scores = report.scores
    if as_json:
        click.echo(json.dumps(scores, indent=2))
        return
    for collection, rows in sorted(report.rows.items()):
        scored = len(report.graph_scores.get(collection, ()))
        click.secho(f"{collection}: {counted(rows, 'valid row')}, {scored:,} with runtimes to score", bold=True)
        print_scores(scores.get(collection, {}))
