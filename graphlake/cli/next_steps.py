"""The commands that a run suggests when it has updated a lake."""

import shlex
from collections.abc import Iterator, Sequence

import click

from graphlake.engine.overview import Overview
from graphlake.engine.registry import Registry
from graphlake.ir.costs import GRAPH_COSTS, flops_to_rank_by
from graphlake.ir.tables import PROGRAMS
from graphlake.lake.state import LakeState
from graphlake.util.text import printable


def print_next_steps(state: LakeState, registry: Registry, overview: Overview, updated: Sequence[str]) -> None:
    """Suggest `memory` and `cost` for the dearest program, a query for other graphs, and the lineage."""
    option = f"--lake {printable(shlex.quote(state.lake.root))}"
    of_programs = [collection for collection in updated if PROGRAMS in state.holds(collection)]
    dearest = max(_programs_by_cost(state, of_programs), default=None)
    steps = []
    if len(of_programs) < len(updated) or not dearest:
        examples = (each.example or (each.graphs, "graph_id") for each in registry.formats)
        for table, column in [(table.name, column) for table, column in examples if overview.rows[table.name]][:1]:
            query = f"SELECT collection, {column}, count(*) AS n FROM {table} GROUP BY ALL ORDER BY n DESC LIMIT 10"
            steps.append(f'Try a query:\n  graphlake sql {option} "{query}"')
    if dearest:
        name = printable(shlex.quote(dearest[-1]))
        commands = "".join(f"\n  graphlake {command} {name} {option}" for command in ("memory", "cost"))
        steps.append(f"See what holds a program's memory, and what a step of it costs:{commands}")
    if steps:
        click.echo("\n".join(["", *steps, f"or see the lineage:\n  graphlake ui {option}"]))


def _programs_by_cost(state: LakeState, collections: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each program's FLOPs, or 0 if they are unknown, and its id."""
    for collection in collections:
        for shard in state.shards(collection, [GRAPH_COSTS.name]):
            with shard.open(by_size=True) as reader:
                for row in reader.read(GRAPH_COSTS).to_pylist():
                    yield flops_to_rank_by(row), row["graph_id"]
