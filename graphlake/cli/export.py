"""`graphlake export`."""

import click

from graphlake.cli.options import collections_option, lake_option, snapshot_option, workers_option
from graphlake.hlo.collections import TPU_COLLECTIONS, XLA_PROGRAMS
from graphlake.util.text import counted, printable


@click.command()
@click.argument("out")
@lake_option
@snapshot_option
@click.option("--pruned", is_flag=True, help="Leave out the removed nodes, and renumber the rest.")
@collections_option(type=click.Choice([*TPU_COLLECTIONS, XLA_PROGRAMS]))
@click.option("--overwrite", is_flag=True, help="Replace files of the same names in OUT.")
@workers_option
def export(
    out: str,
    lake: str,
    snapshot: str | None,
    pruned: bool,
    collections: tuple[str, ...],
    overwrite: bool,
    workers: int | None,
) -> None:
    """Write the TPU graphs and XLA programs to OUT/npz, in the dataset's own tree and format."""
    from graphlake.cli.terminal import Terminal
    from graphlake.engine.workers import Workers
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.storage import absolute
    from graphlake.tpugraphs.export import export_lake

    folder, out = lake_to_read(lake, snapshot), absolute(out)
    with Terminal() as terminal, Workers(workers, terminal) as pool:
        written = export_lake(folder, out, pool, collections, pruned=pruned, overwrite=overwrite, warn=terminal.warn)
    click.echo(f"Wrote {counted(written, 'file')} under {printable(out)}/npz.")
