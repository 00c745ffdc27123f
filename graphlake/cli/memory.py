"""`graphlake memory`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from graphlake.cli.options import by_option, place_options

if TYPE_CHECKING:
    from graphlake.tables.blame import Grouping


@click.command()
@click.argument("name", metavar="GRAPH")
@by_option(type=click.Choice(["line", "module", "role"]), help="Add up the peak by source line, by module or by role.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every buffer that is alive at the peak.")
@place_options
def memory(name: str, by: "Grouping", as_json: bool, **options: Any) -> None:
    """Show a graph's peak memory, and which buffers and source lines hold it.

    GRAPH is a file, or the id or graph_key of a graph in the lake.
    Given a folder, this lists its graphs, largest first.
    """
    from graphlake.cli.answers import print_heading, print_json, print_list
    from graphlake.cli.graph_argument import Place
    from graphlake.cli.peak_text import print_peak
    from graphlake.cli.terminal import print_warnings
    from graphlake.ir.buffers import GRAPH_MEMORY, MEMORY_TABLES
    from graphlake.reader.found import FoundGraph
    from graphlake.tables.blame import short_paths_in
    from graphlake.tables.peak import PEAK_QUESTION, peak_in
    from graphlake.tables.peak_notes import notes_on

    place = Place(**options)
    graph = place.graphs(name, PEAK_QUESTION)
    if not isinstance(graph, FoundGraph):
        print_list(
            place, graph, GRAPH_MEMORY, lambda row: row["peak_bytes"], {"Peak": "peak_bytes", "Kind": "kind"}, as_json
        )
        return
    place.require_dims(graph.assumed_sizes)
    graph.require_current(*MEMORY_TABLES)
    with graph.open() as reader:
        peak, short = peak_in(reader, graph.key.graph_id, by), short_paths_in(reader, graph.key.graph_id)
    print_warnings(graph.origin.source_warnings)
    if as_json:
        print_json(graph, asdict(peak))
    else:
        print_heading(graph)
        print_peak(peak, notes_on(peak, graph.holds), short)
