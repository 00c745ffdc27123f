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
    from graphlake.lake.folder import LakeFolder
    from graphlake.lake.snapshots import delete_snapshot, list_snapshots, take_snapshot

    folder = LakeFolder.existing(lake)
    if name is not None:
        with locked(folder, Terminal()):
            if delete:
                delete_snapshot(folder, name)
                click.echo(f"Deleted the snapshot {name}.")
            else:
                root = printable(take_snapshot(unmigrated(folder), name).root)
                click.echo(f"Kept the snapshot {name}. Its tables are in {root}")
    elif records := list_snapshots(folder):
        print_columns(
            ["snapshot", "taken (UTC)", "version"],
            (
                [each, f"{record.taken:%Y-%m-%d %H:%M}", record.version] if record else [each, "unfinished", ""]
                for each, record in records.items()
            ),
        )
    else:
        click.echo(f"{printable(folder.root)} has no snapshots.")
