"""`graphlake report`."""

import click

from graphlake.cli.options import (
    LocalPath,
    graph_collection_option,
    lake_option,
    plugins_option,
    snapshot_option,
    split_option,
)
from graphlake.cli.outputs import PAGE, require_outside_tables, require_replaceable
from graphlake.errors import require_extra
from graphlake.util.text import printable


@click.command()
@click.option(
    "--out", type=LocalPath(dir_okay=False), default="report.html", show_default=True, help="The page's file."
)
@click.option("--graph", "graph_id", metavar="GRAPH_ID", help="Show this graph, not the whole lake.")
@graph_collection_option()
@split_option
@lake_option
@snapshot_option
@plugins_option
def report(
    out: str,
    graph_id: str | None,
    collection: str | None,
    split: str | None,
    lake: str,
    snapshot: str | None,
    plugins: tuple[str, ...],
) -> None:
    """Write a page of plots and tables about the lake, or one graph, that opens offline."""
    from graphlake.cli.terminal import print_warnings
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.lake.state import LakeState
    from graphlake.registry import load_registry
    from graphlake.report.graph_page import graph_page
    from graphlake.report.lake_page import lake_page
    from graphlake.report.saving import require_regular_file, save_page
    from graphlake.storage import absolute
    from graphlake.storage.local import native

    if graph_id is None and (collection or split):
        raise click.UsageError("--collection and --split choose among graphs with one id, so they need --graph.")
    pinned, registry, out = LakeState.of_one_moment(lake_to_read(lake, snapshot)), load_registry(plugins), absolute(out)
    require_regular_file(out)
    require_outside_tables(pinned, out)
    require_replaceable(native(out), PAGE)
    require_extra("report", "plotly")
    if graph_id is None:
        save_page(lake_page(pinned, registry), out)
    else:
        page, origin = graph_page(pinned, registry, graph_id, collection, split)
        print_warnings(origin.source_warnings)
        save_page(page, out)
    click.echo(f"Wrote {printable(out)}")
