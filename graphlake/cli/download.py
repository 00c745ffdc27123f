"""`graphlake download`."""

import itertools
import shlex
from pathlib import Path

import click

from graphlake.cli.options import LocalPath, collections_option
from graphlake.hlo.collections import DATASET_COLLECTIONS
from graphlake.lake.splits import SPLITS

OFFICIAL_URL = "https://storage.googleapis.com/download.tensorflow.org/data/tpu_graphs/v0"


@click.command()
@click.argument("folder", metavar="DIR", type=LocalPath(file_okay=False, path_type=Path))
@collections_option(type=click.Choice(DATASET_COLLECTIONS))
@click.option(
    "--split", "splits", type=click.Choice(SPLITS), multiple=True, help="Take only this split. May be repeated."
)
@click.option(
    "--base-url",
    metavar="URL",
    default=OFFICIAL_URL,
    show_default=True,
    help="Download from this mirror, which holds the archives under their official names.",
)
def download(folder: Path, collections: tuple[str, ...], splits: tuple[str, ...], base_url: str) -> None:
    """Download the TpuGraphs archives into DIR.

    All of them are about 6 GB. Run the command again to resume an interrupted download.
    """
    from rich.filesize import decimal

    from graphlake.cli.terminal import Terminal
    from graphlake.tpugraphs.download import archive_name, download_folder, fetch

    if not base_url.lower().startswith(("http://", "https://")):
        raise click.BadParameter("it must start with http:// or https://", param_hint="--base-url")
    wanted = dict.fromkeys(itertools.product(collections or DATASET_COLLECTIONS, splits or SPLITS))
    with download_folder(folder):
        for number, (collection, split) in enumerate(wanted, start=1):
            target = folder / archive_name(collection, split)
            label = f"[{number}/{len(wanted)}] {target.name}"
            with Terminal() as terminal:
                fetched = fetch(f"{base_url.rstrip('/')}/{target.name}", target, terminal.gauge(label))
            outcome = "downloaded" if fetched.is_new else "already here"
            check = "checksum verified" if fetched.is_verified else "the server states no checksum"
            click.echo(f"{label}: {decimal(target.stat().st_size)}, {outcome}, {check}")
    click.echo(f"Next: graphlake run {shlex.quote(str(folder))} --lake lake")
