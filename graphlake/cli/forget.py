"""`graphlake forget`."""

import click

from graphlake.cli.options import lake_option, plugins_option, workers_option
from graphlake.util.text import printable


@click.command()
@click.argument("source", required=False)
@click.option("--drop-rows", is_flag=True, help="Also remove the source's graphs and rejected files from every table.")
@click.option("--table", metavar="NAME", help="Remove this table of a plugin that you no longer use. Give no SOURCE.")
@click.option(
    "--collection", metavar="NAME", help="Remove this collection of a plugin that you no longer use. Give no SOURCE."
)
@lake_option
@workers_option
@plugins_option
def forget(
    source: str | None,
    drop_rows: bool,
    table: str | None,
    collection: str | None,
    lake: str,
    workers: int | None,
    plugins: tuple[str, ...],
) -> None:
    """Stop reading SOURCE, but keep its graphs in the lake.

    A file of the same name in another source may then replace one of them.
    """
    from graphlake.cli.terminal import Terminal
    from graphlake.cli.updating import update_and_report
    from graphlake.engine.session import open_session
    from graphlake.engine.update_plan import Update
    from graphlake.engine.workers import Workers
    from graphlake.lake.folder import LakeFolder
    from graphlake.registry import load_registry
    from graphlake.storage import absolute

    if sum(map(bool, (source, table, collection))) != 1 or (drop_rows and not source):
        raise click.UsageError("Give one of SOURCE, --table and --collection.")
    folder, registry, path = LakeFolder.existing(lake), load_registry(plugins), source and absolute(source)
    request = Update(with_remembered=False, forgotten=path, drop_rows=drop_rows)
    if drop_rows:
        update_and_report(folder, registry, request, workers)
    else:
        with open_session(folder, registry, request, Workers(), Terminal()) as session:
            if table:
                session.remove_table(table)
            session.save_update_plan()
            if collection:
                session.remove_collection(collection)
    click.echo(f"Forgot {printable(path or table or collection or '')}.")
