"""`graphlake download`."""

import itertools
import shlex
from pathlib import Path

import click

from graphlake.naming import DATASET_COLLECTIONS, SPLITS

OFFICIAL_URL = "http://download.tensorflow.org/data/tpu_graphs/v0"


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--collection",
    "collections",
    type=click.Choice(DATASET_COLLECTIONS),
    multiple=True,
    help="Only this collection. Can be repeated.",
)
@click.option("--split", "splits", type=click.Choice(SPLITS), multiple=True, help="Only this split. Can be repeated.")
@click.option("--base-url", metavar="URL", default=OFFICIAL_URL, show_default=True, help="Where the archives are.")
def download(folder: Path, collections: tuple[str, ...], splits: tuple[str, ...], base_url: str) -> None:
    """Download the TpuGraphs archives into DIR.

    All of them are about 6 GB. Run the command again to resume an interrupted download.
    """
    from rich.filesize import decimal

    from graphlake.sources.download import archive_name, download_folder

    if not base_url.lower().startswith(("http://", "https://")):
        raise click.BadParameter("it must start with http:// or https://", param_hint="--base-url")
    wanted = dict.fromkeys(itertools.product(collections or DATASET_COLLECTIONS, splits or SPLITS))
    with download_folder(folder):
        for number, (collection, split) in enumerate(wanted, start=1):
            target = folder / archive_name(collection, split)
            label = f"[{number}/{len(wanted)}] {target.name}"
            fetched = _fetch_with_bar(f"{base_url.rstrip('/')}/{target.name}", target, label)
            click.echo(f"{label}: {decimal(target.stat().st_size)}, {'downloaded' if fetched else 'already here'}")
    click.echo(f"Next: graphlake run {shlex.quote(str(folder))} --lake lake")


def _fetch_with_bar(url: str, target: Path, label: str) -> bool:
    from rich import progress
    from rich.console import Console

    from graphlake.sources.download import fetch

    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    with progress.Progress(label, *columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        return fetch(url, target, lambda on_disk, length: bar.update(task, completed=on_disk, total=length))
