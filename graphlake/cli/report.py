"""`graphlake report`."""

from typing import Any

import click

from graphlake.cli.options import LocalPath, place_options
from graphlake.cli.outputs import PAGE, require_outside_tables, require_replaceable
from graphlake.errors import require_extra
from graphlake.util.text import printable


@click.command()
@click.option(
    "--out", type=LocalPath(dir_okay=False), default="report.html", show_default=True, help="The page's file."
)
@click.option("--graph", "name", metavar="GRAPH", help="Show this file or this graph of the lake, not the whole lake.")
@place_options
def report(out: str, name: str | None, **options: Any) -> None:
    """Write a page of plots and tables about the lake, or one graph, that opens offline."""
    from graphlake.cli.graph_argument import Place
    from graphlake.cli.terminal import print_warnings
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.lake.state import LakeState
    from graphlake.report.graph_page import graph_page, page_question
    from graphlake.report.lake_page import lake_page
    from graphlake.report.saving import require_regular_file, save_page
    from graphlake.storage import absolute
    from graphlake.storage.local import native

    place, out = Place(**options), absolute(out)
    if name is None and (place.collection or place.split):
        raise click.UsageError("--collection and --split choose among graphs with one id, so they need --graph.")
    if name is None and place.dims:
        raise click.UsageError("--dim sets a size of one graph, so it needs --graph. For a lake, use graphlake run.")
    registry = place.registry
    graph = None if name is None else place.one_graph(name, page_question(registry))
    state = graph.state if graph else LakeState.of_one_moment(lake_to_read(place.lake, place.snapshot))
    require_regular_file(out)
    require_outside_tables(state or place.state_if_any(), out)
    require_replaceable(native(out), PAGE)
    require_extra("report", "plotly")
    if graph:
        place.require_dims(graph.assumed_sizes)
        print_warnings(graph.origin.source_warnings)
        save_page(graph_page(graph), out)
    elif state:
        save_page(lake_page(state, registry), out)
    click.echo(f"Wrote {printable(out)}")
