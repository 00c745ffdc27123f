import numpy as np
import pytest

from graphlake.hlo.names import OPCODES
from graphlake.hlo.programs import hlo_programs
from graphlake.ir.pruning import kept_nodes
from tests.lakes import CORE, build, save, table
from tests.tpugraphs.random_graphs import graph_of

CASES = {
    "unused input": (graph_of(["parameter", "parameter", "negate"], [2], [(2, 0)]), [1]),
    "outfeed after the root": (graph_of(["parameter", "negate", "copy", "outfeed"], [1], [(1, 0), (3, 2)]), []),
    "dead configurable node": (graph_of(["parameter", "dot", "constant"], [2], [(1, 0)], [1]), []),
    "root that nothing calls": (graph_of(["constant", "constant", "constant"], [0, 2], []), [1]),
    "dead pure call": (graph_of(["constant", "call", "constant"], [0, 2], [(1, 0)]), [0, 1]),
    "dead calls around an outfeed": (
        graph_of(["outfeed", "tuple", "call", "tuple", "while", "add"], [1, 3, 5], [(1, 0), (2, 1), (3, 2), (4, 3)]),
        [],
    ),
    "outfeed of either computation": (
        graph_of(["constant", "outfeed", "constant", "add", "call", "call"], [0, 2, 3], [(4, 0), (5, 2)]),
        [],
    ),
    "outfeed tied to the first": (
        graph_of(["constant", "outfeed", "constant", "add", "call", "call"], [0, 2, 3], [(1, 0), (4, 0), (5, 2)]),
        [2, 5],
    ),
    "trace": (graph_of(["parameter", "trace", "constant"], [2], [(1, 0)]), []),
    "no root at all": (graph_of(["parameter", "negate"], [], [(1, 0)]), []),
    "numbered from the output": (graph_of(["negate", "parameter", "parameter"], [0], [(0, 1)]), [2]),
}
for caller in ("fusion", "map", "async-start", "reduce", "sort"):
    for op, dead in {"rng": [], "negate": [0, 1, 2]}.items():
        CASES[f"dead {caller} of {op}"] = graph_of(["constant", op, caller, "constant"], [1, 3], [(1, 0), (2, 1)]), dead


@pytest.fixture(scope="module")
def removed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    for name, (arrays, _) in CASES.items():
        save(folder / "source" / f"{name}.npz", arrays)
    build(folder / "source", folder / "lake")
    return table(folder / "lake", "removed_nodes")


@pytest.mark.parametrize("name", CASES)
def test_rule(removed, name):
    assert removed.filter(graph_id=name)["node_id"].to_list() == CASES[name][1]


def test_unused_inputs_can_be_kept(tmp_path):
    build(
        save(tmp_path / "g.npz", CASES["unused input"][0]),
        tmp_path / "lake",
        stages=CORE,
        options={"keep_unused_inputs": True},
    )
    assert table(tmp_path / "lake", "pruned_nodes")["node_id"].to_list() == [0, 1, 2]


def test_a_chain_of_a_million_nodes():
    nodes = np.arange(1_000_000)
    none = np.zeros(len(nodes), bool)
    opcodes = np.full(len(nodes), OPCODES.index("negate"))
    chain = hlo_programs(np.array([0, len(nodes)]), opcodes, nodes == 999_000, (nodes[1:], nodes[:-1], none[1:]))
    assert np.array_equal(kept_nodes(chain), nodes <= 999_000)
