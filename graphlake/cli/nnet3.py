"""`graphlake nnet3`: questions about Kaldi nnet3 networks."""

import re
from typing import TYPE_CHECKING

import click

from graphlake.cli.nnet3_computations import accesses, print_
from graphlake.cli.options import PathOrUrl

if TYPE_CHECKING:
    from graphlake.nnet3.request import Request

_FILE = PathOrUrl(exists=True, dir_okay=False)
_FRAMES = re.compile(r"(?:(.+)=)?(-?\d{1,9})(?:(?::|\.\.|…)(-?\d{1,9})(?::([1-9]\d{0,8}))?)?")
_FRAMES_METAVAR = "[NAME=]FIRST[:LAST[:STEP]]"

Frames = tuple[str | None, range]


def _parse_frames(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[Frames]:
    frames: list[Frames] = []
    for value in values:
        # Explanations print times as −40…−31, and that can be pasted here.
        if not (match := _FRAMES.fullmatch(value.replace("−", "-"))):
            raise click.BadParameter(f"'{value}' is not {_FRAMES_METAVAR}, such as input=-40:187 or output=0:147:3")
        name, first, last, step = match.groups()
        if not (times := range(int(first), int(last or first) + 1, int(step or 1))):
            raise click.BadParameter(f"'{value}' ends before it starts")
        frames.append((name, times))
    return frames


@click.group(commands=[accesses, print_])
def nnet3() -> None:
    """Analyse Kaldi nnet3 networks and compiled computations.

    MODEL is an nnet.config, or a .raw or .mdl model in binary or text form. Any file may be gzipped.
    """


@nnet3.command()
@click.argument("model", type=_FILE)
def info(model: str) -> None:
    """Show a network's context, orphans and nodes."""
    from graphlake.nnet3.model import read_network
    from graphlake.nnet3.reports import network_summary

    click.echo("\n".join(network_summary(read_network(model))))


@nnet3.command()
@click.argument("model", type=_FILE)
@click.argument("request_file", metavar="[REQUEST.json]", type=_FILE, required=False)
@click.option(
    "--input",
    "inputs",
    metavar=_FRAMES_METAVAR,
    multiple=True,
    callback=_parse_frames,
    help="Times that are supplied, both ends included. NAME defaults to input. Can be repeated.",
)
@click.option(
    "--output",
    "outputs",
    metavar=_FRAMES_METAVAR,
    multiple=True,
    callback=_parse_frames,
    help="Times that are wanted. NAME defaults to output. Can be repeated.",
)
@click.option("--sequences", type=click.IntRange(min=1), help="How many sequences have these times.  [default: 1]")
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with the computable outputs and the whole pruned graph."
)
def graph(
    model: str,
    request_file: str | None,
    inputs: list[Frames],
    outputs: list[Frames],
    sequences: int | None,
    as_json: bool,
) -> None:
    """Build a request's graph, or say why its outputs are not computable.

    Give the request as a file, or by its times:

    \b
      graphlake nnet3 graph final.mdl --input -40:187 --input ivector=0 --output 0:147:3
    """
    if request_file and (inputs or outputs or sequences):
        raise click.UsageError("Give either REQUEST.json or --input, --output and --sequences, not both.")
    if not request_file and not outputs:
        raise click.UsageError("Give REQUEST.json, or the times with --input and --output.")

    from graphlake.nnet3.causes import describe_cycle
    from graphlake.nnet3.cindex_graph import build_graph
    from graphlake.nnet3.model import read_network
    from graphlake.nnet3.reports import graph_json, graph_summary
    from graphlake.nnet3.request import read_request
    from graphlake.nnet3.stream import naming

    network = read_network(model)
    request = read_request(request_file) if request_file else _request_of(inputs, outputs, sequences or 1)
    with naming(f"{request_file} on {model}" if request_file else model):
        result = build_graph(network, request)
    click.echo(graph_json(network, result) if as_json else "\n".join(graph_summary(network, request, result)))
    if cycle := describe_cycle(network, result.graph.cindexes, result.graph.dependencies.select(result.used)):
        click.echo(f"Warning: this graph cannot be run, because {cycle}.", err=True)


def _request_of(inputs: list[Frames], outputs: list[Frames], sequences: int) -> "Request":
    from graphlake.nnet3.request import Request, Rows

    return Request(
        [Rows.at_times(name or "input", times, sequences) for name, times in inputs],
        [Rows.at_times(name or "output", times, sequences) for name, times in outputs],
    )
