"""`graphlake explain`."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from graphlake.cli.options import LocalPath, place_options
from graphlake.cli.outputs import DOT, SVG, require_outside_tables, require_replaceable
from graphlake.util.text import printable

_STDOUT = "-"
_drawing_option = partial(
    click.option, type=LocalPath(allow_dash=True), is_flag=False, flag_value=_STDOUT, metavar="[FILE]"
)


class _Explain(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click has no option with any number of values, so `--without 1 2` becomes `--without 1 --without 2`.

        A name continues the list only after the GRAPH, which it could otherwise be.
        """
        spelled_out: list[str] = []
        has_graph_id = False
        for before, arg in pairwise(["", *args]):
            is_free = not arg.startswith("-") and (not before.startswith("-") or "=" in before)
            continues_list = is_free and (has_graph_id or arg.isdecimal()) and spelled_out[-2:-1] == ["--without"]
            has_graph_id |= is_free and not continues_list
            spelled_out += ["--without", arg] if continues_list else [arg]
        return super().parse_args(ctx, spelled_out)


@click.command(cls=_Explain)
@click.argument("name", metavar="GRAPH")
@click.argument("node_id", required=False)
@click.option(
    "--without",
    multiple=True,
    metavar="NODE_ID...",
    help="Say which outputs cannot be computed if these nodes are missing.",
)
@_drawing_option("--svg", help="Draw the node and its neighbours as SVG.")
@_drawing_option("--dot", help="Draw the node and its neighbours as DOT, for Graphviz.")
@place_options
def explain(
    name: str,
    node_id: str | None,
    without: tuple[str, ...],
    svg: str | None,
    dot: str | None,
    **options: Any,
) -> None:
    """Say why a node of a TPU graph or a program was kept or removed.

    GRAPH is a file, or the id or graph_key of a graph in the lake.
    NODE_ID is a node's number or an instruction's name, and may be left out with --without.
    A drawing without a FILE is printed in place of the text. Its arrows follow the flow of data.
    """
    if node_id is None and not without:
        raise click.UsageError("Give a NODE_ID, or --without.")
    if svg is not None and svg == dot:
        raise click.UsageError("--svg and --dot cannot go to the same place.")

    from graphlake.cli.graph_argument import Place
    from graphlake.cli.terminal import print_warnings
    from graphlake.graph.drawing import as_dot, as_svg
    from graphlake.ir.assumed_sizes import sentences_on
    from graphlake.ir.explanation import explain_node, explain_without
    from graphlake.ir.illustration import illustrate
    from graphlake.ir.pruned_tables import REMOVED_NODES
    from graphlake.reader.lookup import find_node
    from graphlake.reader.programs import PRUNING_QUESTION, pruned_graph

    place = Place(**options)
    found = place.one_graph(name, PRUNING_QUESTION)
    place.require_dims(found.assumed_sizes)
    for path, kind in ((svg, SVG), (dot, DOT)):
        if path is not None and path != _STDOUT:
            require_outside_tables(found.state or place.state_if_any(), path)
            require_replaceable(path, kind)
    found.require_current(REMOVED_NODES)
    with found.open() as reader:
        graph = pruned_graph(reader, found.key.graph_id)
    print_warnings(found.origin.source_warnings)
    node = None if node_id is None else find_node(graph, node_id)
    missing = [find_node(graph, each) for each in without]
    explanation = explain_without(graph, missing, node) if missing or node is None else explain_node(graph, node)
    for path, render in ((svg, as_svg), (dot, as_dot)):
        if path == _STDOUT:
            click.echo(render(illustrate(graph, explanation)), nl=False)
        elif path is not None:
            Path(path).write_text(render(illustrate(graph, explanation)), encoding="utf-8")
    if _STDOUT not in (svg, dot):
        click.echo("\n".join([printable(found.name), *explanation.lines, *sentences_on(found.assumed_sizes)]))
