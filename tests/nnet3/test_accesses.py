import json

import pytest

from graphlake.errors import BadFileError
from graphlake.nnet3.access_report import access_report
from graphlake.nnet3.accesses import memory_of
from graphlake.nnet3.computation import Op
from graphlake.nnet3.model import parse_network
from tests.nnet3.caches import (
    SMALL_COMMANDS,
    SMALL_CONFIG,
    SMALL_NETWORK,
    cache_at,
    command,
    each_binary_cache,
    expected_accesses,
    network_in,
    small_cache,
)


@each_binary_cache
def test_every_field_is_kaldis(path):
    network = network_in(path.parent)
    for entry, expected in zip(cache_at(path).entries, expected_accesses(path), strict=True):
        report = json.loads(json.dumps(access_report(entry, network)))
        del report["max_memory_command"]
        expected.pop("print_matches_stock_log", None)
        if "analysis_error" in expected:
            expected["analysis_error"] = expected["analysis_error"].strip()
        assert report == expected
        assert memory_of(entry, network).problems() == []


def memory_with(commands):
    return memory_of(small_cache(commands=commands).entries[0], SMALL_NETWORK)


def test_a_small_computation():
    report = access_report(small_cache().entries[0], SMALL_NETWORK)
    assert [matrix["accesses"] for matrix in report["matrices"]] == [
        [],
        [(0, "w"), (3, "r")],
        [(2, "w"), (3, "rw"), (6, "r")],  # A Tdnn without bias adds to its output.
        [(6, "rw"), (8, "r")],  # Only one row is written.
    ]
    assert (report["max_memory_use"], report["max_memory_command"]) == (80, 5)
    assert memory_with(SMALL_COMMANDS).live_bytes.tolist() == [36, 76, 76, 76, 40, 80, 80, 40, 40]


def test_a_swap_is_neutral_and_compression_saves():
    commands = [
        command(Op.ALLOC_MATRIX, 2),
        command(Op.SWAP_MATRIX, 3, 2),
        command(Op.COMPRESS_MATRIX, 3, 2, 1),
        command(Op.DECOMPRESS_MATRIX, 3),
        command(Op.COMPRESS_MATRIX, 3, 3, 1),
    ]
    assert memory_with(commands).live_bytes.tolist() == [40, 40, 10, 40, 20]
    with pytest.raises(BadFileError, match="c1 decompresses a matrix that was not compressed"):
        memory_with([commands[0], commands[3]])


@pytest.mark.parametrize(("op", "error"), [(Op.ALLOC_MATRIX, "initialized"), (Op.DEALLOC_MATRIX, "destroyed")])
def test_a_second_allocation_or_deallocation_is_reported(op, error):
    report = access_report(small_cache(commands=[*SMALL_COMMANDS, command(op, 2)]).entries[0], SMALL_NETWORK)
    assert report["analysis_error"] == f"Matrix 2 {error} twice."
    assert "accesses" not in report["matrices"][2]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("input-node name=input dim=3\noutput-node name=output input=input", "node 2, and the model has 2 nodes"),
        ("input-node name=extra dim=1\n" + SMALL_CONFIG, "node 0 for one of input, output, not extra"),
        ("component name=first type=TanhComponent dim=1\n" + SMALL_CONFIG, "a TdnnComponent, not a TanhComponent"),
    ],
)
def test_another_model_is_noticed(config, cause):
    with pytest.raises(BadFileError, match=f"not compiled for this model: .*{cause}"):
        memory_of(small_cache().entries[0], parse_network(config.encode()))
