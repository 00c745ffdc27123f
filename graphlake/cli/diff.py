"""`graphlake diff`."""

import json
import re
from dataclasses import asdict, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import click

from graphlake.cli.options import by_option, place_options
from graphlake.errors import GraphlakeError

if TYPE_CHECKING:
    from graphlake.reader.found import FoundGraph
    from graphlake.tables.blame import Grouping
    from graphlake.tables.comparison import Comparison, Side


def _share_in(percentage: str) -> Fraction:
    """Read a share that is typed in percent, such as `10%` or `2.5%`."""
    typed = re.fullmatch(r"\+?(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})\s*(%?)", percentage.strip(), re.ASCII)
    if not typed:
        raise click.BadParameter(f"{percentage!r} is not a percentage such as 10%.")
    percent = Fraction(typed[1])
    if 0 < percent < 1 and not typed[2]:
        raise click.BadParameter(f"{typed[1]} could mean {typed[1]}% or {float(100 * percent):g}%. Write one of those.")
    return percent / 100


@click.command()
@click.argument("names", metavar="OLD [NEW]", nargs=-1, required=True)
@click.option("--since", metavar="SNAPSHOT", help="Compare one graph with its earlier self in this snapshot.")
@click.option(
    "--fail-above",
    "limit",
    type=_share_in,
    metavar="N%",
    help="Exit with 1 if the peak or the FLOPs grew by more than this.",
)
@by_option(type=click.Choice(["line", "module"]), help="Add up the changes by source line or by module.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every line or module.")
@place_options
def diff(
    names: tuple[str, ...], since: str | None, limit: Fraction | None, by: "Grouping", as_json: bool, **options: Any
) -> None:
    """Show what has changed between two programs: their peaks, FLOPs, collectives and arguments.

    OLD and NEW are each a file, or the id or graph_key of a program in the lake. With --since, name only one.
    """
    if len(names) != (1 if since else 2):
        raise click.UsageError("Give OLD and NEW, or else one graph and --since SNAPSHOT.")

    from graphlake.cli.answers import identity_of
    from graphlake.cli.diff_text import excesses, print_comparison
    from graphlake.cli.graph_argument import Place
    from graphlake.cli.terminal import print_warnings
    from graphlake.tables.comparison import DIFF_QUESTION, Comparison

    place = Place(**options)
    graphs = [place.one_graph(name, DIFF_QUESTION) for name in names]
    place.require_dims(size for graph in graphs for size in graph.assumed_sizes)
    print_warnings(dict.fromkeys(warning for graph in graphs for warning in graph.origin.source_warnings))
    if since:
        # The file is expected to have changed since then, so the snapshot's warnings would say nothing.
        then = replace(place, snapshot=since, collection=graphs[0].key.collection, split=graphs[0].key.split)
        earlier = then.in_lake(graphs[0].key.graph_id, DIFF_QUESTION)
        graphs.insert(0, replace(earlier, name=f"{earlier.name} in the snapshot {since}"))
    old, new = graphs
    comparison = Comparison(_side_of(old, by), _side_of(new, by))
    failures = [] if limit is None else excesses(comparison, limit)
    if limit is not None and new.origin.source_state == "changed" and not place.snapshot:
        failures.append("The lake has only an earlier version of the new program, so the limit cannot be checked.")
    if as_json:
        named = {"old": identity_of(old), "new": identity_of(new)}
        click.echo(json.dumps(named | _as_json(comparison) | {"failures": failures}, indent=2))
    else:
        print_comparison(old.name, new.name, comparison)
    if failures:
        click.secho("\n".join(["", *failures]), fg="red", err=True)
        raise SystemExit(1)


def _side_of(graph: "FoundGraph", by: "Grouping") -> "Side":
    from graphlake.ir.buffers import GRAPH_MEMORY
    from graphlake.ir.costs import GRAPH_COSTS
    from graphlake.tables.comparison import Side

    graph.require_current(GRAPH_MEMORY, GRAPH_COSTS)
    with graph.open() as reader:
        side = Side.read(reader, graph.key.graph_id, by)
    if not side.cost.is_stored:
        raise GraphlakeError(f"{graph.name} cannot be compared. {side.cost.notes[0]}")
    return side


def _as_json(comparison: "Comparison") -> dict[str, Any]:
    return {
        "peak_bytes": asdict(comparison.peak_bytes),
        "flops": asdict(comparison.flops),
        "collectives": [{"operation": name, "bytes": asdict(size)} for name, size in comparison.collectives.items()],
        "totals": list(map(asdict, comparison.totals)),
        "arguments": list(map(asdict, comparison.arguments)),
        "notes": comparison.notes,
    }
