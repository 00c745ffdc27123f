"""`graphlake cost`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from graphlake.cli.options import by_option, place_options

if TYPE_CHECKING:
    from graphlake.tables.blame import Grouping

_LISTED = {"FLOPs": "flops", "Loops once": "flops_loops_once", "Unknown": "num_unknown"}


@click.command()
@click.argument("name", metavar="GRAPH")
@by_option(type=click.Choice(["line", "module"]), help="Add up the cost by source line or by module.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every line or module.")
@place_options
def cost(name: str, by: "Grouping", as_json: bool, **options: Any) -> None:
    """Show what one step of a program costs: its FLOPs, its bytes and its collectives.

    GRAPH is a file, or the id or graph_key of a program in the lake.
    Given a folder, this lists its programs, most FLOPs first.
    """
    from graphlake.cli.answers import print_heading, print_json, print_list
    from graphlake.cli.cost_text import print_cost
    from graphlake.cli.graph_argument import Place
    from graphlake.cli.terminal import print_warnings
    from graphlake.ir.costs import GRAPH_COSTS, flops_to_rank_by
    from graphlake.reader.found import FoundGraph
    from graphlake.tables.blame import short_paths_in
    from graphlake.tables.step_cost import COST_QUESTION, step_cost_in

    place = Place(**options)
    graph = place.graphs(name, COST_QUESTION)
    if not isinstance(graph, FoundGraph):
        print_list(place, graph, GRAPH_COSTS, flops_to_rank_by, _LISTED, as_json)
        return
    place.require_dims(graph.assumed_sizes)
    graph.require_current(GRAPH_COSTS)
    with graph.open() as reader:
        step, short = step_cost_in(reader, graph.key.graph_id, by), short_paths_in(reader, graph.key.graph_id)
    print_warnings(graph.origin.source_warnings)
    if as_json:
        details = {
            "arithmetic_intensity": step.intensity,
            "totals": list(map(asdict, step.totals)),
            "collectives": [each.as_json() for each in step.collectives],
            "copies": step.copies.as_json(),
            "notes": step.notes,
        }
        print_json(graph, step.summary | details)
    else:
        print_heading(graph)
        print_cost(step, short)
