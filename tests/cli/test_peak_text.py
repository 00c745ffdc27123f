"""What `graphlake memory` says beside the peak of a program."""

import json

import pytest

from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape
from graphlake.xla.format import XLA
from graphlake.xla.schema import message_class
from tests.lake.test_migration import unpacked
from tests.lakes import build, findings, graphlake, only_stages, table
from tests.xla.modules import written

TILED = array_shape(16, 3) | {"layout": {"minor_to_major": [1, 0], "tiles": [{"dimensions": [8, 128]}]}}
ON_HOST = array_shape(1000) | {"layout": {"minor_to_major": [0], "memory_space": 5}}


def program(*, is_scheduled=True):
    draft = ModuleDraft("test")
    draft.begin("main")
    x = draft.parameter(TILED, name="x")
    first = draft.add("custom-call", ON_HOST, x, draft.add("constant", array_shape(500)))
    second = draft.add("custom-call", ON_HOST, first)
    draft.add("tuple", tuple_shape(ON_HOST), draft.add("custom-call", ON_HOST, second))
    draft.proto.device_assignment.num_replicas, draft.proto.device_assignment.num_partitions = 1, 4
    if is_scheduled:
        draft.schedule()
    return draft.proto


def reserving(size):
    others = [{"size": 2000, "is_constant": True}, {"size": 8000, "color": 5}, {"size": 4, "is_thread_local": True}]
    return message_class("HloProto")(module=program(), buffer_assignment={"allocations": [{"size": size}, *others]})


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    source, lake = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("lake")
    written(source / "m/compiled.pb", reserving(9000))
    written(source / "m/too_high.pb", reserving(8000))
    written(source / "m/written.pb", program(is_scheduled=False))
    build(source, lake, stages=only_stages("xla_ingest", "rejections"))
    return lake


def said(lake, *arguments):
    result = graphlake("memory", *arguments, "--lake", lake)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_compiled_program(lake):
    text = said(lake, "m/compiled")
    for sentence in (
        "The peak is 8,192 bytes, as scheduled.",
        "The peak is for one device of 4.",
        "Padding takes 8,000 bytes of the peak. Unpadded, its buffers have 192.",
        "Constants take 2,000 bytes on top of the peak.",
        "The host's memory (space 5) is counted apart, and peaks at 8,000 bytes.",
        "XLA reserves 9,000 bytes",
    ):
        assert sentence in text
    assert ["input", "192", "8,192", "100.0%"] in [line.split()[-4:] for line in text.splitlines()]
    assert "too high" not in text


def test_the_same_as_json(lake):
    peak = json.loads(said(lake, "m/compiled", "--json"))
    assert (peak["constant_bytes"], peak["num_devices"], peak["reserved_bytes"]) == (2000, 4, 9000)
    assert peak["other_spaces"] == [{"memory_space": 5, "peak_bytes": 8000}]
    assert [(buffer["bytes"], buffer["unpadded_bytes"]) for buffer in peak["buffers"]] == [(8192, 192)]


def test_a_peak_above_what_xla_reserves_is_published_with_a_warning(lake):
    assert findings(lake, "xla-programs", XLA)["peak_within_reserved"] == [
        "m/too_high: the peak of 8,192 bytes is too high, since XLA reserves only 8,000"
    ]
    assert "so it is too high" in said(lake, "m/too_high")


def test_an_estimate_says_that_it_is_no_bound_and_how_to_get_the_real_figure(lake):
    text = said(lake, "m/written")
    for words in (
        "no bound",
        "lowered.compile()",
        "for 4 devices, but arrays that the compiler will split count whole",
    ):
        assert words in text
    assert "XLA reserves" not in text


@pytest.mark.integration
def test_a_peak_of_an_earlier_release_is_marked_while_its_source_is_away(tmp_path):
    lake = unpacked("format-3.zip", tmp_path)
    programs = table(lake, "graph_memory").filter(collection="xla-programs", kind="scheduled")
    graph_id, peak_bytes = programs["graph_id", "peak_bytes"].row(0)
    for _ in ("as that release left it", "after a run"):
        result = graphlake("memory", graph_id, "--lake", lake)
        assert (f"{peak_bytes:,} bytes" in result.stdout, "An earlier release" in result.stderr) == (True, True)
        build(None, lake)
