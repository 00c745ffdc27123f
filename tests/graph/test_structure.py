import numpy as np

from graphlake.graph.structure import structure_digests


def digest(opcodes, edges):
    edges = np.array(edges, np.int64).reshape(-1, 2)
    [only] = structure_digests(np.array(opcodes), edges[:, 0], edges[:, 1], np.array([len(opcodes)]))
    return only


def random_graph(rng, size=30):
    return rng.integers(4, size=size), np.argwhere(np.tril(rng.random((size, size)) < 0.1, -1))


def test_the_numbering_of_nodes_and_edges_does_not_matter():
    rng = np.random.default_rng(0)
    for _ in range(20):
        opcodes, edges = random_graph(rng)
        new_id = rng.permutation(len(opcodes))
        assert digest(opcodes[np.argsort(new_id)], rng.permutation(new_id[edges])) == digest(opcodes, edges)


def test_any_changed_opcode_or_missing_edge_matters():
    opcodes, edges = random_graph(np.random.default_rng(1))
    changed = [digest(opcodes + (np.arange(len(opcodes)) == node), edges) for node in range(len(opcodes))]
    changed += [digest(opcodes, np.delete(edges, edge, axis=0)) for edge in range(len(edges))]
    assert digest(opcodes, edges) not in changed


def test_direction_sharing_and_depth_matter():
    assert digest([1, 2], [(1, 0)]) != digest([1, 2], [(0, 1)])
    assert digest([1, 1, 2, 2], [(2, 0), (3, 1)]) != digest([1, 1, 2, 2], [(2, 0), (3, 0)])
    chain = [(node + 1, node) for node in range(99)]
    assert digest(np.arange(100) == 40, chain) != digest(np.arange(100) == 41, chain)


def test_graphs_digested_together_get_the_digests_that_they_get_alone():
    graphs = [([3, 1], [(1, 0)]), ([], []), ([0], []), ([1, 1, 2], [(2, 0), (2, 1)])]
    together = structure_digests(
        np.array([3, 1, 0, 1, 1, 2]), np.array([1, 5, 5]), np.array([0, 3, 4]), np.array([2, 0, 1, 3])
    )
    assert together == [digest(*graph) for graph in graphs]
    assert len(set(together)) == len(graphs)
