import dataclasses

import numpy as np
import pytest

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.dataflow import Dataflow, programs_of
from graphlake.graph.depth import depths
from graphlake.graph.lifetimes import NEVER, UNKNOWN_BYTES, Events, analyze_memory
from graphlake.util.arrays import offsets_of


def random_nodes(rng):
    """For each node: operands, bytes, is_alias, is_output."""
    return [
        (
            np.flatnonzero(rng.random(node) < 1.5 / (node + 1)).tolist(),
            int(rng.choice([UNKNOWN_BYTES, 0, 8, 100, 2**33 + 1])),
            rng.random() < 0.35,
            rng.random() < 0.1,
        )
        for node in range(rng.integers(0, 25))
    ]


def flow_of(graphs):
    offsets = offsets_of(np.array([len(nodes) for nodes in graphs]))
    edges = [
        (start + node, start + operand)
        for start, nodes in zip(offsets, graphs, strict=False)
        for node, (operands, *_) in enumerate(nodes)
        for operand in operands
    ]
    _, sizes, is_alias, is_output = zip(*(node for nodes in graphs for node in nodes), strict=True)
    operands = Adjacency.of(offsets[-1], *np.array(edges).T)
    is_view = np.array(is_alias)
    return Dataflow(
        offsets,
        written_by=np.arange(offsets[-1]),
        reads=Events(operands.sources, operands.targets),
        bases=operands.select(is_view[operands.sources]),
        bytes=np.array(sizes),
        is_view=is_view,
        is_input=operands.degrees == 0,
        is_output=np.array(is_output),
        is_held=np.zeros(offsets[-1], bool),
    )


def simulated(nodes):
    """Live bytes and lifetimes the slow way, with the set of buffers behind each value."""
    behind, last_use = [], {}
    for node, (operands, _, is_alias, is_output) in enumerate(nodes):
        used = set().union(*(behind[operand] for operand in operands))
        behind.append(used if is_alias else {node})
        for buffer in used | behind[node]:
            last_use[buffer] = max(
                last_use.get(buffer, 0), len(nodes) if is_output and buffer in behind[node] else node
            )
    live = [sum(max(nodes[b][1], 0) for b, last in last_use.items() if b <= now <= last) for now in range(len(nodes))]
    return live, [last_use.get(node, node) - node for node in range(len(nodes))]


@pytest.mark.parametrize("seed", range(5))
def test_many_graphs_at_once_agree_with_a_simulation_of_each(seed):
    rng = np.random.default_rng(seed)
    graphs = [[], *(random_nodes(rng) for _ in range(60)), []]
    flow = flow_of(graphs)
    memory = analyze_memory(programs_of(flow))
    assert memory.problems() == []
    for number, nodes in enumerate(graphs):
        start, end = flow.command_offsets[number : number + 2]
        live, lifetimes = simulated(nodes)
        assert memory.live_bytes[start:end].tolist() == live
        assert memory.lifetime[start:end].tolist() == lifetimes
        assert memory.peak_bytes[number] == max(live, default=0)
        assert memory.peak_command[number] == (start + np.argmax(live) if nodes else NEVER)


def test_a_wide_tuple_with_many_consumers_gives_few_accesses():
    width = 2000
    nodes = [([], 4, False, False)] * width + [(range(width), 0, True, False)] + [([width], 4, False, False)] * width
    memory = analyze_memory(programs_of(flow_of([nodes])))
    assert len(memory.access_kinds) == 3 * width
    assert set(memory.deallocate_command[:width]) == {2 * width}


def test_a_long_chain_of_aliases_leads_to_its_buffer():
    length = 50_000
    flow = flow_of([[([], 4, False, False), *(([node], 4, True, False) for node in range(length))]])
    memory = analyze_memory(programs_of(flow))
    assert memory.deallocate_command.tolist() == [length]
    assert memory.accesses.command[-1] == length
    assert depths(flow.bases, np.arange(length + 1))[-1] == length


@pytest.mark.parametrize(
    ("field", "commands", "buffers", "problem"),
    [
        ("reads", [0], [1], "buffer 1 is accessed before it is allocated"),
        ("reads", [2], [0], "buffer 0 is accessed after it is freed"),
        ("deallocations", [0], [2], "buffer 2 is freed before it is allocated"),
        ("deallocations", [0, 0, 0], [0, 0, 0], "command 1 frees more bytes than are allocated"),
    ],
)
def test_broken_invariants_are_found(field, commands, buffers, problem):
    programs = programs_of(flow_of([[([], 4, False, False), ([0], 4, False, False), ([1], 4, False, True)]]))
    broken = dataclasses.replace(programs, **{field: Events(np.array(commands), np.array(buffers))})
    assert problem in analyze_memory(broken).problems()
