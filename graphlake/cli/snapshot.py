"""`graphlake snapshot`."""

import click

from graphlake.cli.options import lake_option
from graphlake.util.text import printable


@click.command()
@click.argument("name", required=False)
@click.option("--list", "to_list", is_flag=True, help="List the snapshots.")
@click.option("--delete", is_flag=True, help="Delete the snapshot NAME.")
@lake_option
def snapshot(name: str | None, to_list: bool, delete: bool, lake: str) -> None:
    """Keep the lake's tables as they are now, under NAME. Later runs leave them alone."""
    if to_list == (name is not None) or (to_list and delete):
        raise click.UsageError("Give either NAME or --list.")

    from graphlake.cli.terminal import Terminal, print_columns
    from graphlake.engine.repair import unmigrated
    from graphlake.engine.session import locked
    from graphlake.lake import named
    from graphlake.lake.folder import LakeFolder

    folder = LakeFolder.existing(lake)
    if name is not None:
        with locked(folder, Terminal()):
            if delete:
                named.delete(folder, name)
                click.echo(f"Deleted the snapshot {name}.")
            else:
                root = printable(named.keep(unmigrated(folder), name).root)
                click.echo(f"Kept the snapshot {name}. Its tables are in {root}")
    elif stamps := named.stamps_in(folder):
        print_columns(
            ["snapshot", "taken (UTC)", "version"],
            (
                [each, f"{stamp.taken:%Y-%m-%d %H:%M}", stamp.version] if stamp else [each, "unfinished", ""]
                for each, stamp in stamps.items()
            ),
        )
    else:
        click.echo(f"{printable(folder.root)} has no snapshots.")
