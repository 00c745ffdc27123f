"""`graphlake forget`."""

import click

from graphlake.cli.options import lake_option
from graphlake.errors import GraphlakeError
from graphlake.text import printable


@click.command()
@click.argument("source")
@lake_option
def forget(source: str, lake: str) -> None:
    """Stop looking at SOURCE. Its graphs stay, until another source offers files of the same names."""
    from graphlake.cli.terminal import Terminal
    from graphlake.lake.folder import LakeFolder
    from graphlake.lake.settings import Settings
    from graphlake.runs.session import locked
    from graphlake.storage import absolute

    folder, path = LakeFolder.existing(lake), absolute(source)
    with locked(folder, Terminal()):
        settings = folder.settings()
        kept = [remembered for remembered in settings.sources if remembered.path != path]
        if kept == settings.sources:
            known = ", ".join(remembered.path for remembered in kept) or "none"
            raise GraphlakeError(f"{path} is not a source of {folder.root}. Its sources: {known}.")
        folder.save_settings(Settings(kept, settings.options))
    click.echo(f"Forgot {printable(path)}.")
