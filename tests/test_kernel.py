import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.computability import computability
from graphlake.graph.depth import depths
from graphlake.graph.order import topological_order
from graphlake.graph.reach import reach
from graphlake.util.kernel import kernel

SCRIPT = """
import numpy as np
from graphlake.hlo.groups import first_equal_rows

print(first_equal_rows(np.array([[1], [2], [1]])).tolist())

import numba

print(numba.njit(lambda values: np.sort(values))(np.array([2, 1])).tolist())
"""


@pytest.mark.integration
def test_kernels_come_from_the_cache_and_other_functions_still_compile(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    for event in ("data saved", "data loaded"):
        printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
        assert any(event in line and "_hash_rows" in line for line in printed.splitlines())
        assert printed.splitlines()[-2:] == ["[0, 1, 0]", "[1, 2]"]


DAMAGES = {
    "an empty index": ("*.nbi", lambda content: b""),
    "empty machine code": ("*.nbc", lambda content: b""),
    "all files cut short": ("*.*", lambda content: content[: len(content) // 2]),
    "a hole in the machine code": ("*.nbc", lambda content: content[:100] + bytes(4096) + content[4196:]),
}


def doubled(value):
    return 2 * value


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_replaced(tmp_path, monkeypatch, capsys, damage):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.DEBUG_CACHE", True)

    def cache_log_of_a_new_kernel():
        assert kernel(doubled)(21) == 42
        return capsys.readouterr().out

    assert "data saved" in cache_log_of_a_new_kernel()
    pattern, spoil = DAMAGES[damage]
    for path in filter(Path.is_file, tmp_path.rglob(pattern)):
        path.write_bytes(spoil(path.read_bytes()))
    assert "data saved" in cache_log_of_a_new_kernel()
    assert "data loaded" in cache_log_of_a_new_kernel()


WALK = """
import sys
import numpy as np
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.order import topological_order

for num_nodes in (100, 1_000_000):
    nodes = np.arange(num_nodes)
    assert topological_order(Adjacency.of(num_nodes, nodes[:-1], nodes[1:])).tolist() == nodes[::-1].tolist()
    print("numba" in sys.modules)
"""


@pytest.mark.integration
def test_only_a_large_graph_starts_numba():
    assert subprocess.check_output([sys.executable, "-c", WALK], text=True).split() == ["False", "True"]


@pytest.mark.integration
def test_graph_kernels_give_the_same_in_python_and_compiled(monkeypatch):
    rng = np.random.default_rng(0)
    earlier, later = np.sort(rng.integers(0, 300, (2, 900)), axis=0)
    number_of = rng.permutation(300)
    graph = Adjacency.of(300, number_of[later[earlier < later]], number_of[earlier[earlier < later]])
    chosen = rng.random(300) < 0.02

    def results(elements_to_interpret):
        monkeypatch.setattr("graphlake.util.kernel._elements_left_to_interpret", elements_to_interpret)
        order, reached = topological_order(graph), reach(graph, chosen)
        return order, depths(graph, order), reached.hops, reached.previous, computability(graph, chosen).computable

    np.testing.assert_equal(results(10**9), results(0))
