import json
import re
import shutil

import numpy as np
import pytest

from graphlake import Lake
from graphlake.engine.registry import Registry
from graphlake.nnet3.cache import serialize_cache
from graphlake.tables.memory import MEMORY
from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape
from graphlake.xla.synthetic import write_sample
from tests.lake.test_migration import unpacked
from tests.lakes import CORE, STAGES, build, graphlake, save, table
from tests.nnet3.caches import SMALL_CONFIG, small_cache
from tests.reference import DATA, needs_reference_data
from tests.test_docs import blocks
from tests.tpugraphs.programs import Node, layout_file

WITH_MEMORY = Registry([*CORE.stages, STAGES.named("xla_ingest"), MEMORY])
HOSTILE = "[bold]\x1b[2J\n"
TPU_GRAPH = [
    Node("parameter", (), "bf16", (3, 5)),
    Node("sort", (0,), "tuple"),
    Node("broadcast", (0, 1), "u8", (2, 2, 2, 2, 2, 2, 3), is_root=True),
]


def program(*, is_scheduled=True, name="product", file="model.py"):
    """Calls one computation twice."""
    draft, vector = ModuleDraft("test"), array_shape(100)
    called = draft.begin("called")
    draft.add("erf", vector, draft.parameter(vector), name="inner")
    draft.begin("main")
    x = draft.parameter(vector, name="x")
    product = draft.add("dot", vector, x, name=name, metadata={"source_file": file.encode(), "source_line": 7})
    first = draft.add("call", vector, x, calls=[called], name="twin")
    second = draft.add("call", vector, x, calls=[called], name="twin")
    draft.add("tuple", tuple_shape(vector, vector, vector), product, first, second, name="result")
    if is_scheduled:
        draft.schedule()
    return draft.serialized()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    source, lake = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("lake")
    for split in ("train", "valid"):
        save(source / f"{split}/tpu.npz", layout_file(TPU_GRAPH))
    write_sample(source / "xla")
    (source / "xla/scheduled.pb").write_bytes(program())
    (source / "xla/unscheduled.pb").write_bytes(program(is_scheduled=False))
    (source / "xla/hostile.pb").write_bytes(program(name=HOSTILE, file=HOSTILE))
    (source / "kaldi").mkdir()
    (source / "kaldi/nnet.config").write_text(SMALL_CONFIG)
    (source / "kaldi/cache.bin").write_bytes(serialize_cache(small_cache(), binary=True))
    build(source, lake, stages=WITH_MEMORY)
    return lake


def said(lake, *arguments):
    result = graphlake(*arguments, "--lake", lake)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(lake, *arguments):
    return json.loads(said(lake, "memory", *arguments, "--json"))


def totals(peak):
    return [tuple(share.values()) for share in peak["totals"]]


def test_the_example_in_the_docs(lake):
    [example] = (block for block in blocks("docs/analyses.md", "console") if "graphlake memory" in block)
    expected, printed = example.partition("\n")[2], said(lake, "memory", "xla/mlp")
    the_path = re.compile(r"^Read from .*/xla/mlp\.pb\n", re.MULTILINE)
    assert the_path.sub("", expected) == the_path.sub("", printed)


def test_a_scheduled_program(lake):
    peak = report(lake, "xla/scheduled")
    assert (peak["collection"], peak["kind"], peak["peak_bytes"]) == ("xla-programs", "scheduled", 1600)
    assert totals(peak) == [("erf", 800, 2), ("parameter", 400, 1), ("model.py:7", 400, 1)]
    assert peak["buffers"][1] == {
        **{"buffer_id": 1, "bytes": 400, "unpadded_bytes": 400, "shape": "f32[100]{0}"},
        **{"is_input": False, "is_output": True, "role": "output"},
        "culprit": {"node_id": 3, "name": "product", "operation": "dot", "source": "model.py:7"}
        | {"component": None, "op_name": None, "module": None},
    }


def test_a_program_without_a_schedule_is_an_estimate_with_lines(lake):
    peak = report(lake, "xla/unscheduled")
    assert (peak["kind"], peak["buffers"][0]["shape"]) == ("estimate", "f32[100]{0}")
    assert ("model.py:7", 400, 1) in totals(peak)


def test_a_tpu_graph_has_totals_by_operation(lake):
    peak = report(lake, "tpu", "--split", "valid")
    assert (peak["kind"], totals(peak)) == ("estimate", [("broadcast", 192, 1), ("parameter", 30, 1), ("sort", 0, 1)])
    assert [buffer["shape"] for buffer in peak["buffers"]] == ["u8[2,2,2,2,2,2,...]", "bf16[3,5]", None]
    text = said(lake, "memory", "tpu", "--split", "valid")
    assert "an estimate before fusion" in text
    assert "leaves out 1 buffer of unknown size" in text


def test_a_kaldi_computation_has_totals_by_component(lake):
    peak = report(lake, "kaldi/cache.bin#0")
    assert (peak["kind"], totals(peak)) == ("scheduled", [("layer", 40, 1), ("kCopyRows", 40, 1)])
    assert peak["buffers"][0]["shape"] == "f32[2,5]"


@needs_reference_data
def test_a_list_that_exceeds_the_peak_says_so(tmp_path):
    (source := tmp_path / "rnn").mkdir()
    for name in ("model.raw", "looped.bin"):
        shutil.copy(DATA / "nnet3/rnn" / name, source)
    build(source, tmp_path / "lake", stages=WITH_MEMORY)
    peak = report(tmp_path / "lake", "rnn/looped.bin")
    held = sum(buffer["bytes"] for buffer in peak["buffers"])
    assert held > peak["peak_bytes"]
    assert f"add up to {held:,} bytes" in said(tmp_path / "lake", "memory", "rnn/looped.bin")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["memory", "tpu"], "2 graphs have the id tpu"),
        (["memory", "mlp"], "Candidates:\n  xla-programs/none/xla/mlp"),
        (["memory", "xla/mlp", "--collection", "kaldi-nnet3"], "is not in that collection"),
        (["explain", "xla/scheduled", "prodcut"], "named prodcut. Candidates:\n  3 product (dot, model.py:7)"),
        (["explain", "xla/scheduled", "twin"], "2 instructions are named twin"),
        (["explain", "tpu", "x", "--split", "valid"], "have numbers, but no names"),
    ],
)
def test_what_cannot_be_found(lake, arguments, words):
    result = graphlake(*arguments, "--lake", lake)
    assert (result.exit_code, words in result.output) == (1, True), result.output


@pytest.mark.parametrize("command", [["memory", "xla/hostile"], ["explain", "xla/hostile", 3]])
def test_names_and_paths_stay_text(lake, command):
    text = said(lake, *command)
    assert (text.count(r"[bold]\x1b[2J\n") >= 2, "\x1b" in text) == (True, False)


def test_explain_takes_and_prints_names(lake):
    assert said(lake, "explain", "xla/scheduled", "%product").splitlines()[1:] == [
        "Node 3 product (dot, model.py:7) is kept: the output 6 result (tuple) needs it, 1 edge away.",
        "  6 result (tuple)",
        "    takes 3 product (dot, model.py:7)",
    ]
    assert r'"3 dot\nproduct\nmodel.py:7"' in said(lake, "explain", "xla/scheduled", "product", "--dot")
    by_name = said(lake, "explain", "xla/scheduled", "--without", "product", 2, "inner")
    assert "Without 1 inner (erf), 2 x (parameter), 3 product" in by_name
    assert by_name == said(lake, "explain", "--without", 3, 2, 1, "xla/scheduled")


def test_a_node_that_runs_twice_has_its_highest_memory_features(lake):
    graphs = Lake(lake).dataset("xla-programs", "none", view="full", memory_features=True)
    [features] = (graph.node_feat[:, -4:] for graph in graphs if graph.graph_id == "xla/scheduled")
    runs = table(lake, "commands").filter(graph_id="xla/scheduled", node_id=1)
    assert runs["lifetime", "live_bytes"].rows() == [(6, 1200), (3, 1600)]
    assert np.array_equal(features[1], [400, 6, 1600, 1])


def test_a_snapshot_keeps_the_earlier_answers(tmp_path):
    source, lake = tmp_path / "program.pb", tmp_path / "lake"
    source.write_bytes(program(name="earlier"))
    build(source, lake)
    said(lake, "snapshot", "before")
    source.write_bytes(program(name="later"))
    build(source, lake)
    [graph_id] = table(lake, "graph_memory")["graph_id"]
    for command in (["memory", graph_id], ["explain", graph_id, 3]):
        assert "earlier (dot" in said(lake, *command, "--snapshot", "before")
        assert "later (dot" in said(lake, *command)


def test_an_older_lake_is_read_as_it_is(tmp_path):
    assert report(unpacked("format-1.zip", tmp_path), "a")["kind"] == "estimate"


def test_kaldi_rows_of_a_version_1_lake_get_their_kind_without_their_source(tmp_path):
    lake = unpacked("format-1-killed.zip", tmp_path)
    graph_id = table(lake, "graph_memory").filter(collection="kaldi-nnet3")["graph_id"][0]
    before = report(lake, graph_id)
    build(None, lake)
    after = report(lake, graph_id)
    assert after["source_warnings"].pop().startswith("An earlier release")  # The run could not read the file again.
    assert (before["kind"], after) == ("scheduled", before)
    kinds = set(table(lake, "graph_memory")["collection", "kind"].rows())
    assert kinds == {("kaldi-nnet3", "scheduled"), ("tile-custom", "estimate")}
