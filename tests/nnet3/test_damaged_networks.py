"""Whatever is done to a file, it is either understood or refused with a BadFileError."""

import json
import random
import re

import pytest

from graphlake.errors import BadFileError
from graphlake.nnet3.cindex_graph import build_graph
from graphlake.nnet3.model import parse_network
from graphlake.nnet3.request import Request, Rows, parse_request
from tests.nnet3.networks import CASES, TDNN, reference_id
from tests.reference import needs_reference_data

TRIALS = 40
ODD_WORDS = [
    b"",
    b"0",
    b"-1",
    b"2147483647",
    b"9" * 5000,
    b"nan",
    b"(",
    b")",
    b"[",
    b"'",
    b"=",
    b"\xff",
    b"\4\xff\xff\xff\x7f",
]


def damaged(data, rng):
    words = list(re.finditer(rb"[\w.<>/-]+", data))
    start = rng.randrange(len(data))
    match rng.randrange(5):
        case 0:
            return data[:start]
        case 1:
            return data[:start] + rng.randbytes(1) + data[start + 1 :]
        case 2:
            return data[:start] + data[start + rng.randint(1, 30) :]
        case 3:
            new = rng.choice(ODD_WORDS)
        case _:
            new = rng.choice(words)[0]
    word = rng.choice(words)
    return data[: word.start()] + new + data[word.end() :]


def count_refusals(data, use, trials):
    rng = random.Random(len(data))
    refusals = 0
    for _ in range(trials):
        try:
            use(damaged(data, rng))
        except BadFileError:
            refusals += 1
    return refusals


def build_any_graph(data):
    network = parse_network(data)
    inputs = [Rows.at_times(name, range(-8, 8)) for name in network.names_of("input")]
    build_graph(network, Request(inputs, [Rows.at_times(network.names_of("output")[0], range(2))])).check()


@needs_reference_data
@pytest.mark.parametrize(
    "path", [case / name for case in CASES for name in ("nnet.config", "model.raw", "model.raw.txt")], ids=reference_id
)
def test_damaged_reference_models(path):
    assert count_refusals(path.read_bytes(), build_any_graph, TRIALS // 4 if "recipe" in str(path) else TRIALS) > 0


def test_damaged_configs():
    assert 100 < count_refusals(TDNN.encode(), build_any_graph, 400) < 400


def test_damaged_requests():
    network = parse_network(TDNN.encode())
    listed = {"name": "input", "indexes": [[0, t, 0] for t in range(-3, 3)]}
    data = json.dumps({"inputs": [listed], "outputs": [{"name": "output", "indexes": [[0, 0, 0]]}]}).encode()
    assert 100 < count_refusals(data, lambda data: build_graph(network, parse_request(data)).check(), 400) < 400


@needs_reference_data
@pytest.mark.parametrize("name", ["model.raw", "model.raw.txt"])
def test_a_model_that_is_cut_anywhere_is_refused(name):
    data = (CASES[0] / name).read_bytes().rstrip()
    for length in range(0, len(data), 7):
        with pytest.raises(BadFileError):
            parse_network(data[:length])
