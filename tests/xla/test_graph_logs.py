"""The logs of torch_xla, written here as its `debug_util.cpp` writes them."""

import io

import pytest

from graphlake.errors import BadFileError
from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.xla import graph_logs
from graphlake.xla.containers import Container, outline_of
from graphlake.xla.contents import graphs_in
from graphlake.xla.graph_logs import logged_graphs
from tests.lakes import build, graph_ids, only_stages
from tests.xla.modules import source_file, written

SHARDING = "\n#OUTPUT_SHARDING_BEGIN\n\nf32[4] {replicated}\n\n#OUTPUT_SHARDING_END\n\n"
STABLEHLO = """module @IrToHlo.3 {
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %y = stablehlo.negate %x : tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
"""


def hlo(opcode):
    return (
        "HloModule IrToHlo.3, entry_computation_layout={(f32[4]{0})->f32[4]{0}}\n\n"
        f"ENTRY main {{\n  x = f32[4] parameter(0)\n  ROOT y = f32[4] {opcode}(x)\n}}\n\n"
    )


def record(graph, its_hash=None):
    start = "[ScheduleSyncTensorsGraph]\nTensorsGraphInfo:\n  step (fit.py:10)\n\nRoot Hashes: (0a)\n\n## BEGIN_GRAPH\n"
    end = f"Graph Hash: {its_hash}\n\n## END_GRAPH\n\n" if its_hash else "## END_GRAPH\n\n"
    return f"{start}{graph}\n{end}"


def graphs_of(log, encoding="utf-8"):
    return [(graph.key, graph.text.decode()) for graph in logged_graphs(io.BytesIO(log.encode(encoding)))]


@pytest.fixture
def read(tmp_path):
    return lambda log: graphs_in(source_file(written(tmp_path / "a.hlo", log.encode()), "run/a"), XLA_PROGRAMS)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r"), ("utf-16", "\r\n")])
def test_the_graphs_of_every_step_are_given_once(encoding, newline):
    step = record(hlo("abs"), "a1") + SHARDING + record(hlo("negate"), "b2")
    log = (step * 3).replace("\n", newline)
    assert outline_of(io.BytesIO(log.encode(encoding))).container is Container.GRAPH_LOG
    assert graphs_of(log, encoding) == [("a1", hlo("abs").strip()), ("b2", hlo("negate").strip())]


def test_a_log_without_hashes_tells_graphs_apart_by_their_text():
    first, second = graphs_of((record(hlo("abs")) + record(hlo("negate"))) * 2)
    assert first[0] != second[0]
    assert graphs_of(record(hlo("negate"))) == [second]


def test_a_repeat_whose_end_is_not_written_yet_is_no_new_graph():
    whole = record(hlo("abs"), "a1b2")
    for length in range(whole.rindex("}") + 1, len(whole)):
        assert [key for key, _ in graphs_of(whole + whole[:length])] == ["a1b2"]


def test_the_size_limit_is_for_the_distinct_graphs(monkeypatch):
    monkeypatch.setattr(graph_logs, "MAX_FILE_BYTES", 200)
    assert len(graphs_of(record(hlo("abs"), "a1") * 10)) == 1
    with pytest.raises(BadFileError, match="its distinct graphs are past the limit of 200 bytes"):
        graphs_of(record(hlo("abs"), "a1") + record(hlo("negate"), "b2"))


@pytest.mark.parametrize("graph", ["IR {\n  %0 = f32[] prim::Constant(), ROOT=0\n}\n", "digraph G {\n  node0\n}\n"])
def test_torch_xlas_own_formats_are_rejected_with_the_setting_to_change(read, graph):
    with pytest.raises(BadFileError, match=r"and 2 more, because it is in torch_xla's own.*XLA_SAVE_TENSORS_FMT=hlo"):
        read("".join(record(graph, f"a{number}") for number in range(5)))


def test_a_log_without_a_graph_yet_is_cut_short(read):
    with pytest.raises(BadFileError, match="cut short before its first graph"):
        read(record("").partition("##")[0])


@pytest.mark.integration
@pytest.mark.parametrize("graph", [hlo("negate"), STABLEHLO], ids=["hlo", "stablehlo"])
def test_a_graph_is_named_after_its_module_and_its_hash(read, graph):
    [found], warnings = read(record(graph, "a1") * 2)
    assert (found.graph_id, found.module.opcodes, warnings) == ("run/a/IrToHlo.3(a1)", ["parameter", "negate"], [])
    assert found.module.stated_devices is None


@pytest.mark.integration
@pytest.mark.parametrize("after", ["", record(hlo("abs"), "a1")], ids=["last", "before the next job"])
def test_a_graph_that_is_cut_short_costs_only_itself(read, after):
    cut = record(hlo("negate"), "b2")
    for length in range(cut.index("HloModule"), cut.rindex("}")):
        [graph], [warning] = read(record(hlo("abs"), "a1") + cut[:length] + after)
        assert graph.graph_id == "run/a/IrToHlo.3(a1)"
        assert ", because it is cut short" in warning


@pytest.mark.integration
def test_the_graphs_of_a_growing_log_keep_their_ids(tmp_path):
    log, stages = tmp_path / "run/graphs.hlo.0", only_stages("xla_ingest")
    written(log, record(hlo("abs"), "a1").encode())
    build(log.parent, tmp_path / "lake", stages=stages)
    [first] = graph_ids(tmp_path / "lake")
    written(log, log.read_bytes() * 2 + record(hlo("negate"), "b2").encode())
    build(log.parent, tmp_path / "lake", stages=stages)
    assert graph_ids(tmp_path / "lake") == [first, first.replace("(a1)", "(b2)")]
