"""What `memory` and `cost` print alike: the heading of one graph, and the list of a folder's graphs."""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import click

from graphlake.cli.graph_argument import Place
from graphlake.cli.layout import print_sentences
from graphlake.cli.terminal import print_briefly, print_warnings
from graphlake.ir.assumed_sizes import sentences_on
from graphlake.ir.shard_graphs import rows_of
from graphlake.lake.schema import Table
from graphlake.reader.found import FoundGraph
from graphlake.reader.graph_files import GraphFiles
from graphlake.util.text import counted, printable

_MOST_LISTED = 20


def print_heading(graph: FoundGraph) -> None:
    click.echo(printable(graph.name))
    if graph.state and graph.origin.source_path:
        click.echo(printable(f"Read from {graph.origin.source_path}"))
    print_sentences(sentences_on(graph.assumed_sizes))


def identity_of(graph: FoundGraph) -> dict[str, Any]:
    """Return the keys of JSON that say which graph an answer is about, and at which sizes."""
    return {**graph.key.as_json(), **asdict(graph.origin), **_sizes_of(graph)}


def print_json(graph: FoundGraph, answer: Mapping[str, Any]) -> None:
    """Print an answer about a graph, after the keys that say which graph that is."""
    click.echo(json.dumps({**identity_of(graph), **answer}, indent=2))


def print_list(
    place: Place,
    files: GraphFiles,
    table: Table,
    size: Callable[[Mapping[str, Any]], int],
    columns: Mapping[str, str],
    as_json: bool,
) -> None:
    """List the graphs at a path, largest first. Exit with 1 if a file there cannot be read.

    Args:
        place: The options with which they were found.
        files: The graphs.
        table: It has one row for each graph.
        size: Gives what to sort such a row by.
        columns: The columns to print, by their headings.
        as_json: Whether to print all graphs with all columns, as JSON.
    """
    rows, sizes, warnings = [], [], dict.fromkeys(files.warnings)
    for graph in files:
        with graph.open() as reader:
            named = {"path": graph.name, **graph.key.as_json()}
            rows += [named | row | _sizes_of(graph) for row in rows_of(reader, table, graph.key.graph_id).to_pylist()]
        warnings |= dict.fromkeys(graph.origin.source_warnings)
        sizes += graph.assumed_sizes
    print_warnings(warnings)
    if not files.rejections:  # A file that cannot be read may be the one that has the size.
        place.require_dims(sizes)
    rows.sort(key=size, reverse=True)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    else:
        click.echo(f"{printable(files.path)} holds {counted(len(rows), 'graph')}.")
        if files.earlier_forms:
            click.echo("A module that was compiled is listed only as it was after that.")
        print_sentences(sentences_on(sizes))
        click.echo()
        _print_largest(files.path, rows, columns)
    if files.rejections:
        click.secho(f"\n{counted(len(files.rejections), 'file')} cannot be read:", fg="red", err=True)
        print_briefly(files.rejections, _MOST_LISTED, err=True)
        raise SystemExit(1)


def _sizes_of(graph: FoundGraph) -> dict[str, Any]:
    return {"assumed_sizes": [each._asdict() for each in graph.assumed_sizes]}


def _print_largest(path: str, rows: list[dict[str, Any]], columns: Mapping[str, str]) -> None:
    shown = rows[:_MOST_LISTED]
    cells = [list(columns), *([_cell(row[name]) for name in columns.values()] for row in shown)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    # A name comes last and whole, so that it can be copied.
    names = ["Graph", *(printable(row["path"].removeprefix(f"{path.rstrip('/')}/")) for row in shown)]
    for number, (row, name) in enumerate(zip(cells, names, strict=True)):
        click.secho("   ".join([*map(str.rjust, row, widths), name]), bold=number == 0)
    if len(rows) > len(shown):
        click.echo(f"and {len(rows) - len(shown):,} more; --json lists them all")
    if rows:
        dims = (
            f"--dim={each['name']}={each['size']}" for each in rows[0]["assumed_sizes"] if each["origin"] == "given"
        )
        command = shlex.join(["graphlake", str(click.get_current_context().info_name), rows[0]["path"], *dims])
        click.echo(f"\nFor the first in detail:\n  {printable(command)}")


def _cell(value: int | str | None) -> str:
    return "unknown" if value is None else f"{value:,}" if isinstance(value, int) else value
