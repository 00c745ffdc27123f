import numpy as np
import pytest

from graphlake.errors import GraphlakeError
from graphlake.graph.neighbourhood import Neighbourhood


def walk(edges, seeds, hops, direction):
    """Every node and edge on a walk of at most so many hops."""
    nodes, taken = set(seeds), set()
    for _ in range(hops):
        taken |= {
            (consumer, producer)
            for consumer, producer in edges
            if (consumer in nodes and direction != "consumers") or (producer in nodes and direction != "producers")
        }
        nodes |= {end for edge in taken for end in edge}
    return nodes, taken


@pytest.mark.parametrize("direction", ["both", "producers", "consumers"])
@pytest.mark.parametrize("induced", [False, True])
def test_matches_a_plain_walk(direction, induced):
    rng = np.random.default_rng(0)
    for _ in range(100):
        size, hops = int(rng.integers(1, 25)), int(rng.integers(5))
        pairs, seeds = rng.integers(size, size=(rng.integers(40), 2)), rng.random(size) < 0.15
        edges = list(map(tuple, pairs.tolist()))
        nodes, taken = walk(edges, np.flatnonzero(seeds).tolist(), hops, direction)

        found = Neighbourhood(hops, direction, induced).around(seeds, *pairs.T)

        assert set(np.flatnonzero(found.nodes)) == nodes
        assert found.edges.tolist() == [set(edge) <= nodes if induced else edge in taken for edge in edges]


@pytest.mark.parametrize(("arguments", "message"), [((-1,), "hops"), ((1.5,), "hops"), ((1, "up"), "'producers'")])
def test_refuses_bad_options(arguments, message):
    with pytest.raises(GraphlakeError, match=message):
        Neighbourhood(*arguments)
