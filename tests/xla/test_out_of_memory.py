"""A sound proto that does not fit in memory is not taken for a damaged one."""

import random
import subprocess
import sys

import pytest
from google.protobuf.message import DecodeError

from graphlake.xla import wire
from graphlake.xla.schema import message_class
from tests.lakes import build, graph_ids, only_stages, rejected
from tests.xla.modules import VECTOR, entry_draft, written

STAGES = only_stages("xla_ingest", "rejections")

# It leaves protobuf 4 MB while it parses, which is real want of memory.
RUN_WITH_LITTLE_MEMORY = """
import contextlib, resource, sys
import psutil
from graphlake.xla import counting
from tests.lakes import build, only_stages

def parse(message, content, parse=counting.parse):
    usual = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (4 << 20), usual[1]))
    ballast = []
    with contextlib.suppress(MemoryError):  # The allocator holds freed memory, which the limit does not count.
        while True:
            ballast.append(bytearray(1 << 16))
    del ballast[-64:]
    try:
        return parse(message, content)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)

counting.parse = parse
build(sys.argv[1], sys.argv[2], stages=only_stages("xla_ingest", "rejections"))
"""


def chain(length):
    draft, last = entry_draft()
    for _ in range(length):
        last = draft.add("negate", VECTOR, last, metadata={"op_name": b"a long name" * 3})
    return draft.serialized()


def parses(message, content):
    try:
        message_class(message).FromString(content)
    except DecodeError:
        return False
    return True


def test_parsing_in_pieces_judges_as_parsing_whole_does(monkeypatch):
    monkeypatch.setattr(wire, "_PIECE_BYTES", 8)
    sound, rng = chain(3), random.Random(0)
    contents = [sound[:length] for length in range(len(sound) + 1)]
    for place in range(len(sound)):
        contents.append(sound[:place] + bytes([sound[place] ^ 1 << rng.randrange(8)]) + sound[place + 1 :])
    verdicts = [wire.is_well_formed(message_class("Module"), content) for content in contents]
    assert verdicts == [parses("Module", content) for content in contents]
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize(("depth", "is_sound"), [(50, True), (2000, False)])
def test_deep_nesting_is_damage_however_it_is_cut_into_pieces(monkeypatch, depth, is_sound):
    monkeypatch.setattr(wire, "_PIECE_BYTES", 8)
    shape = b""
    for _ in range(depth):
        shape = b"\x22" + wire._varint(len(shape)) + shape
    assert wire.is_well_formed(message_class("Shape"), shape) == parses("Shape", shape) == is_sound


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_a_proto_that_did_not_fit_is_read_by_the_next_run(tmp_path):
    source, lake, large = tmp_path / "source", tmp_path / "lake", chain(30_000)
    for name, content in {"large": large, "cut": large[:-9], "small": chain(1)}.items():
        written(source / f"{name}.pb", content)
    subprocess.run([sys.executable, "-c", RUN_WITH_LITTLE_MEMORY, source, lake], check=True)
    causes = rejected(lake)
    assert causes.pop("large.pb") == "it does not fit in memory; the next run tries again"
    assert "damaged or cut short" in causes.pop("cut.pb")
    assert not causes

    build(source, lake, stages=STAGES)
    assert (graph_ids(lake), list(rejected(lake))) == (["source/large", "source/small"], ["cut.pb"])
