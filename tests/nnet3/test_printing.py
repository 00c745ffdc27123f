import numpy as np
import pytest

from graphlake.nnet3.computation import Op
from graphlake.nnet3.printing import printed
from tests.nnet3.caches import (
    SMALL_NETWORK,
    cache_at,
    command,
    each_binary_cache,
    expected_printout,
    network_in,
    small_cache,
)


@each_binary_cache
def test_the_printout_is_kaldis(path):
    cache = cache_at(path)
    texts = [printed(entry, network_in(path.parent)) for entry in cache.entries]
    if cache.options:
        texts = [f"==== computation {number}\n{text}" for number, text in enumerate(texts)]
    assert "".join(texts).split("\n") == expected_printout(path).split("\n")


def lines_of(**changes):
    return printed(small_cache(**changes).entries[0], SMALL_NETWORK).splitlines()


def test_a_small_computation():
    lines = lines_of()
    assert lines[0] == "matrix m1(3, 3), m2(2, 5), m3(2, 5)"
    assert lines[5] == "m1 == value: input[(0,0:2)]"
    assert "c3: layer.Propagate(precomputed_indexes[1], m1, &m2)" in lines
    assert "c6: m3(1:1, 0:4).CopyRows(0.5, m2[1])" in lines


def test_without_debug_info_the_commands_follow_the_shapes():
    assert lines_of(labels=[])[1:3] == ["# begin forward commands", "c0: m1 = user input [for node: 'input']"]


@pytest.mark.parametrize(
    ("rows", "text"), [([], "[ ]"), ([4, 4, 5, 6], "[4, 4, 5, 6]"), ([-1, -1, -1, 0, 1, 2, 7], "[-1x3, 0:2, 7]")]
)
def test_runs_in_lists_of_rows(rows, text):
    changes = {"indexes": [np.array(rows, int)], "commands": [command(Op.ADD_ROWS, 3, 2, 0)]}
    assert lines_of(**changes)[-1] == f"c0: m3.AddRows(1, m2{text})"
