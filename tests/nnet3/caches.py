"""Kaldi's caches, and a small one written by hand for tests that run without them."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

from graphlake.nnet3.cache import parse_cache
from graphlake.nnet3.cache_layout import OPTION_ITEMS
from graphlake.nnet3.computation import (
    Cache,
    CachedRequest,
    Command,
    Computation,
    Entry,
    Matrix,
    MatrixLabel,
    Op,
    Precomputed,
    RequestedIo,
    Submatrix,
)
from graphlake.nnet3.grammar import FLAG
from graphlake.nnet3.model import parse_network, read_network
from graphlake.nnet3.stream import inflated
from tests.nnet3.networks import NNET3
from tests.reference import needs_reference_data


def each_reference_file(*patterns):
    paths = sorted(path for pattern in patterns for path in NNET3.glob(f"*/{pattern}"))
    params = [pytest.param(path, id=f"{path.parent.name}/{path.name}") for path in paths]
    return pytest.mark.parametrize("path", params or [pytest.param(None, marks=needs_reference_data)])


each_binary_cache = each_reference_file("cache*.bin*", "looped.bin")
each_text_cache = each_reference_file("cache*.txt*", "looped.txt")


def content_of(path):
    return inflated((path if path.exists() else Path(f"{path}.gz")).read_bytes())


@functools.cache
def cache_at(path):
    return parse_cache(content_of(path))


@functools.cache
def network_in(folder):
    return read_network(folder / "model.raw")


def suffix_of(path):
    stem = path.name.split(".")[0]
    return "_looped" if stem == "looped" else stem.removeprefix("cache")


def expected_printout(path):
    return content_of(path.with_name(f"print{suffix_of(path)}.txt")).decode()


def expected_accesses(path):
    return json.loads(content_of(path.with_name(f"accesses{suffix_of(path)}.json")))["computations"]


SMALL_CONFIG = """\
component name=layer type=TdnnComponent input-dim=3 output-dim=5 time-offsets=0,1 use-bias=false
input-node name=input dim=3
component-node name=layer component=layer input=input
output-node name=output input=layer
"""
SMALL_NETWORK = parse_network(SMALL_CONFIG.encode())


def command(op, *args, alpha=1.0):
    return Command(op, alpha, (*args, *[-1] * (7 - len(args))))


def frames(count, *node):
    return np.array([(*node, 0, t, 0) for t in range(count)], np.int32).reshape(count, 3 + len(node))


SMALL_COMMANDS = [
    command(Op.ACCEPT_INPUT, 1, 0),
    command(Op.ALLOC_MATRIX, 2),
    command(Op.SET_CONST, 2, alpha=0.0),
    command(Op.PROPAGATE, 0, 1, 1, 2, 0, 0),
    command(Op.DEALLOC_MATRIX, 1),
    command(Op.ALLOC_MATRIX, 3),
    command(Op.COPY_ROWS, 4, 2, 0, alpha=0.5),
    command(Op.DEALLOC_MATRIX, 2),
    command(Op.PROVIDE_OUTPUT, 3, 3),
]


def small_cache(**changes):
    """Three frames of input (36 bytes), two of the layer (40 bytes) and two of output (40 bytes)."""
    computation = Computation(
        matrices=[Matrix(0, 0, False), Matrix(3, 3, False), Matrix(2, 5, True), Matrix(2, 5, False)],
        labels=[MatrixLabel(False, frames(rows, node)) for rows, node in ((0, 0), (3, 0), (2, 2), (2, 3))],
        submatrices=[
            *(Submatrix(0, 0, 0, 0, 0), Submatrix(1, 0, 3, 0, 3), Submatrix(2, 0, 2, 0, 5)),
            *(Submatrix(3, 0, 2, 0, 5), Submatrix(3, 1, 1, 0, 5)),
        ],
        precomputed=[None, Precomputed("TdnnComponent", (1, np.array([0, 1])), frames(0), frames(0))],
        indexes=[np.array([1])],
        indexes_multi=[np.array([[2, 0], [-1, -1]])],
        indexes_ranges=[np.array([[0, 2], [-1, -1]])],
        commands=SMALL_COMMANDS,
        need_model_derivative=False,
    )._replace(**changes)
    request = CachedRequest([RequestedIo("input", frames(3), False)], [RequestedIo("output", frames(2), False)], 0, 0)
    options = {name: True if item is FLAG else 1 for name, item in OPTION_ITEMS.items()}
    return Cache(options, [Entry(request, computation)])
