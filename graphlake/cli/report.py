"""`graphlake report`."""

import os
import shlex
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from graphlake.cli.options import LocalPath, place_options
from graphlake.cli.outputs import PAGE, require_outside_tables, require_replaceable
from graphlake.errors import require_extra
from graphlake.util.text import counted, printable

if TYPE_CHECKING:
    from graphlake.cli.graph_argument import Place

_MAX_GRAPHS = 100


@click.command()
@click.option(
    "--out",
    type=LocalPath(),
    metavar="FILE|DIR/",
    default="report.html",
    show_default=True,
    help="Write one page to this file, or linked pages for the lake and its graphs to this folder.",
)
@click.option("--graph", "name", metavar="GRAPH", help="Show this file or this graph of the lake, not the whole lake.")
@click.option(
    "--max-graphs",
    type=click.IntRange(1),
    metavar="N",
    help=f"With --out DIR/, how many graphs get a page. The largest come first.  [default: {_MAX_GRAPHS}]",
)
@place_options
def report(out: str, name: str | None, max_graphs: int | None, **options: Any) -> None:
    """Write HTML pages of plots and tables about the lake or one graph. They open offline."""
    from graphlake.cli.graph_argument import Place
    from graphlake.storage import absolute

    place, is_folder = Place(**options), out.endswith("/") or os.path.isdir(out)
    if name is None and (place.collection or place.split):
        raise click.UsageError("--collection and --split choose among graphs with one id, so they need --graph.")
    if name is None and place.dims:
        raise click.UsageError("--dim sets a size of one graph, so it needs --graph. For a lake, use graphlake run.")
    if is_folder and name is not None:
        raise click.UsageError("--graph writes one page, so --out must be a file.")
    if max_graphs and not is_folder:
        raise click.UsageError("--max-graphs is for linked pages, so --out must be a folder, such as report/.")
    if is_folder:
        _write_folder(place, absolute(out), max_graphs or _MAX_GRAPHS)
    else:
        _write_page(place, absolute(out), name)


def _write_page(place: "Place", out: str, name: str | None) -> None:
    from graphlake.cli.terminal import print_warnings
    from graphlake.report.graph_page import graph_page, page_question
    from graphlake.report.lake_page import lake_page
    from graphlake.report.saving import require_regular_file, save_page
    from graphlake.storage.local import native

    graph = None if name is None else place.one_graph(name, page_question(place.registry))
    state = graph.state if graph else place.state()
    require_regular_file(out)
    require_outside_tables(state or place.state_if_any(), out)
    require_replaceable(native(out), PAGE)
    require_extra("report", "plotly")
    if graph:
        place.require_dims(graph.assumed_sizes)
        print_warnings(graph.origin.source_warnings)
        save_page(graph_page(graph), out)
    elif state:
        save_page(lake_page(state, place.registry, _graph_command(place)), out)
    click.echo(f"Wrote {printable(out)}")


def _write_folder(place: "Place", folder: str, max_graphs: int) -> None:
    from rich.console import Console
    from rich.progress import track

    from graphlake.report.linked_pages import INDEX, require_report_folder, write_linked_pages

    state, console = place.state(), Console(stderr=True)
    require_outside_tables(state, folder)
    require_report_folder(folder)
    require_extra("report", "plotly")
    progress = partial(track, description="Pages", console=console, transient=True, disable=not console.is_terminal)
    written, total = write_linked_pages(state, place.registry, folder, _graph_command(place), max_graphs, progress)
    click.echo(f"Wrote {printable(folder)}/{INDEX}, with pages for {written:,} of {counted(total, 'graph')}.")
    if written == max_graphs < total:
        click.echo("The largest of each collection came first. For more, raise --max-graphs.")


def _graph_command(place: "Place") -> str:
    """Return the command that writes a graph's page, up to the graph's key."""
    words = ["graphlake", "report", "--lake", _without_outer_folders(place.lake)]
    if place.snapshot:
        words += ["--snapshot", place.snapshot]
    for plugin in place.plugins:
        words += ["--plugin", _without_outer_folders(plugin)]
    return shlex.join([*words, "--out", "graph.html", "--graph"])


def _without_outer_folders(path: str) -> str:
    """A page is sent to others, so an absolute path is given from the current folder, or else by its name alone."""
    if not os.path.isabs(path):
        return path
    relative = os.path.relpath(path)
    return os.path.basename(os.path.normpath(path)) if relative.startswith("..") else relative
