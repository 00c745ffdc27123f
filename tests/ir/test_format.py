"""A format of one's own, as docs/formats.md has it."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import dagster as dg
import pytest

from graphlake import GraphlakeError, Lake
from graphlake.pipelines.definitions import LakeResource, definitions_for
from graphlake.registry import load_registry
from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.xla.synthetic import write_sample
from tests.lakes import build, graph_ids, graphlake, rejected, save, table
from tests.report.pages import page_of, records, titled
from tests.test_docs import blocks

[NET] = blocks("docs/formats.md", "text")
STEPS, _ = blocks("docs/formats.md", "python")
COLLECTION = "steps-programs"


def update(*plugins, source="models"):
    return build(source, "lake", stages=load_registry(["steps.py", *plugins])).executed


def write(path, text=NET):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("steps.py", STEPS)
    write("models/net.steps")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("steps"))
        write("steps.py", STEPS)
        write("models/net.steps")
        update()
    return folder / "lake"


@pytest.mark.integration
@pytest.mark.usefixtures("here")
def test_the_page():
    assert len([line for line in STEPS.splitlines() if line]) == 10
    [commands] = blocks("docs/formats.md", "sh")
    results = [graphlake(*shlex.split(line)[1:]) for line in commands.splitlines()]
    assert [(result.exit_code, result.stderr) for result in results] == [(0, "")] * 6
    _, debug, _, memory, verify, _ = (result.output for result in results)
    assert "Node 3 debug (square) was removed as unreachable" in debug
    assert "2 tanh" in Path("h.svg").read_text()
    assert "The peak is 8,040 bytes" in memory
    assert "xla" not in memory
    assert verify.endswith("No problems.\n")
    assert "models/net" in Path("report.html").read_text()
    assert graphlake("report", "--plugin", "steps.py").exit_code == 0
    assert "Left out" not in Path("report.html").read_text()


def test_its_rows(built):
    def rows(name, *columns):
        return table(built, name).select(columns).rows()

    assert rows("graphs", "graph_id", "num_nodes", "num_edges", "collection", "split") == [
        ("models/net", 5, 4, COLLECTION, "none")
    ]
    assert rows("instructions", "name", "operation", "shape")[-1] == ("y", "dot", "f32[10]")
    assert rows("operands", "node_id", "position", "producer", "result")[-2:] == [(4, 0, 2, 0), (4, 1, 0, 0)]
    assert rows("tensors", "dims", "bytes", "is_output")[-2:] == [([1000], 4000, False), ([10], 40, True)]
    assert rows("removed_nodes", "node_id", "opcode_name", "reason") == [
        (1, "input", "unused_input"),
        (3, "square", "unreachable"),
    ]
    assert rows("pruned_edges", "pruned_consumer", "pruned_producer") == [(1, 0), (2, 0), (2, 1)]
    assert rows("opcode_stats", "opcode", "opcode_name", "num_nodes", "num_pruned_nodes", "num_graphs")[:2] == [
        (None, "dot", 1, 1, 1),
        (None, "input", 2, 1, 1),
    ]
    assert rows("graph_memory", "peak_bytes", "peak_node_id", "kind") == [(8040, 4, "estimate")]
    assert [table(built, name).height for name in ("nodes", "pruned_nodes", "feature_stats")] == [0, 0, 0]


def test_it_is_read_without_the_plugin(built):
    assert "the output 4 y (dot) needs it" in graphlake("explain", "models/net", "h", "--lake", built).output
    assert "1 of 1 output cannot" in graphlake("explain", "models/net", "--without", "x", "--lake", built).output
    peak = json.loads(graphlake("memory", "models/net", "--json", "--lake", built).output)
    assert [(each["culprit"]["name"], each["shape"]) for each in peak["buffers"]] == [
        ("x", "f32[1000]"),
        ("h", "f32[1000]"),
        ("y", "f32[10]"),
    ]
    page = page_of(built, "models/net")
    assert page.summary.facts["Removed by pruning"] == "2"
    assert len(titled(page.sections, "Computations").canvases[0].drawings[0].boxes) == 5
    assert [row["Name"] for row in records(titled(page.sections, "Memory").sheets[-1])] == ["x", "h", "y"]


def test_the_reader_gives_edges_but_no_features(built):
    lake = Lake(built)
    [graph] = lake.dataset(COLLECTION, "none")
    assert (graph.node_ids.tolist(), graph.edge_index.tolist()) == ([0, 2, 4], [[1, 0], [2, 0], [2, 1]])
    assert len(lake.dataset(COLLECTION, "none", view="full")[0].node_ids) == 5
    with pytest.raises(GraphlakeError, match="not HLO, so they have no node_feat"):
        graph.node_feat.sum()
    with pytest.raises(GraphlakeError, match="no node features to scale"):
        lake.dataset(COLLECTION, "none", normalize="log")


@pytest.mark.usefixtures("here")
def test_users_tables_cover_it_beside_other_formats():
    for number, code in enumerate(blocks("docs/extending.md", "python")):
        write(f"tables{number}.py", code)
    save(Path("models/tpu.npz"), layout_graph(0, 5))
    update("tables0.py", "tables1.py")
    lake = Lake("lake")
    degrees = lake.table("node_degrees").filter(collection=COLLECTION).collect()
    assert degrees["node_id", "fan_out"].rows() == [(0, 2), (2, 1), (4, 0)]
    assert lake.table("dead_code").filter(collection=COLLECTION).collect()["num_dead"].item() == 2
    assert lake.table("shares").collect()["share"].to_list() == [1, 1]


@pytest.mark.usefixtures("here")
def test_only_what_changed_is_read_again():
    write("models/other.steps", NET.replace("1000", "7"))
    assert update()[COLLECTION, "steps_ingest"] == 2
    assert update() == {}
    write("models/other.steps", NET.replace("1000", "8"))
    assert update()[COLLECTION, "steps_ingest"] == 1
    write("steps.py", STEPS.replace('"f32"', '"f64"'))
    assert update()[COLLECTION, "steps_ingest"] == 2
    assert table("lake", "graph_memory")["peak_bytes"].to_list() == [16080, 208]


@pytest.mark.usefixtures("here")
def test_an_edit_that_changes_only_the_outputs_redoes_users_tables():
    write("degrees.py", blocks("docs/extending.md", "python")[0])
    update("degrees.py")
    write("steps.py", STEPS.replace("output(values[name])", "output(values['debug'])"))
    update("degrees.py")
    assert Lake("lake").table("node_degrees").collect()["node_id"].to_list() == [0, 2, 3]


@pytest.mark.usefixtures("here")
def test_rows_outlast_their_source_and_their_manifest():
    update()
    before = table("lake", "tensors")
    shutil.rmtree("models")
    Path(f"lake/_graphlake/manifests/{COLLECTION}/steps_ingest.json").unlink()
    write("steps.py", STEPS + "# Edited.\n")
    update(source=None)
    assert table("lake", "tensors").equals(before)
    assert "The peak is 8,040 bytes" in graphlake("memory", "models/net").output


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("has_other_files", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_without_the_plugin_its_source_is_not_called_up_to_date(has_other_files):
    if has_other_files:
        save(Path("models/tpu.npz"), layout_graph(0, 5))
    update()
    before = table("lake", "instructions")
    for command in (["run"], ["run", "--dry-run"], ["verify"], ["forget", "models", "--drop-rows"]):
        result = graphlake(*command, "--workers", 1)
        assert (result.exit_code, "the plugin of its format is not loaded" in result.output) == (1, True), command
        assert not re.search("holds no|Up to date", result.output)
    status = json.loads(graphlake("status", "--json").output)
    assert (status["collections"][COLLECTION], status["needs_attention"]) == ({"none": 1}, [])
    assert table("lake", "instructions").equals(before)

    assert "no collection of a plugin" in graphlake("forget", "--collection", "tile-xla").output
    assert graphlake("forget", "--collection", COLLECTION).exit_code == 0
    assert not list(Path("lake").glob(f"**/collection={COLLECTION}"))
    assert graphlake("verify", "--workers", 1).exit_code == (0 if has_other_files else 1)
    assert COLLECTION not in Lake("lake").splits()


@pytest.mark.usefixtures("here")
def test_ids_tell_files_apart_in_folders_and_archives():
    write("models/before/v/net.STEPS")
    write("models/after/v/net.steps", NET.replace("1000", "7"))
    with zipfile.ZipFile("models/all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("packed/large.steps", NET.replace("x input", "x" + " " * (2 << 20) + "input"))
    update()
    assert graph_ids("lake") == ["after/v/net", "before/v/net", "models/net", "packed/large"]


@pytest.mark.usefixtures("here")
def test_a_bad_file_is_rejected_with_the_plugins_line():
    write("models/typo.steps", NET.replace("dot 10 h", "dot 10 g"))
    write("models/negative.steps", NET.replace("500", "-1"))
    write("models/empty.steps", "")
    update()
    plugin = Path("steps.py").resolve()
    assert rejected("lake") == {
        "typo.steps": f"KeyError: 'g' ({plugin}, line 9)",
        "negative.steps": f"ValueError: 'spare' cannot have the dims [-1]; give None for a size that is unknown "
        f"({plugin}, line 10)",
        "empty.steps": "it is empty; copy or download it again",
    }
    assert graph_ids("lake") == ["models/net"]


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    program.output(values[name])\n", "", "the program has no output"),
        ("    return program\n", "", "it returned NoneType, not a graphlake.Program"),
    ],
)
def test_an_unfinished_program_is_rejected(old, new, cause):
    write("steps.py", STEPS.replace(old, new))
    update()
    assert cause in rejected("lake")["net.steps"]


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('[".steps"]', '".steps"', "`suffixes` must be a list such as"),
        ('[".steps"]', '["steps"]', "`suffixes` must be a list such as"),
        ("def steps", "def Steps", "its name must be a small letter"),
        ("def steps", "def xla", "name 'xla_ingest' is taken"),
    ],
)
def test_a_faulty_format_is_refused(old, new, message):
    write("steps.py", STEPS.replace(old, new))
    with pytest.raises(GraphlakeError, match=message):
        load_registry(["steps.py"])


@pytest.mark.usefixtures("here")
def test_it_is_in_the_lineage():
    definitions = definitions_for(LakeResource(path="lake", source="models", workers=1), plugins=["steps.py"])
    specs = {spec.key: spec for spec in definitions.resolve_all_asset_specs()}
    assert specs[dg.AssetKey("steps_files")].description == "Programs of my own compiler."
    assert dg.AssetKey("steps_files") in {dep.asset_key for dep in specs[dg.AssetKey("instructions")].deps}


@pytest.mark.integration
@pytest.mark.usefixtures("here")
def test_on_workers_and_under_dagster():
    write_sample(Path("models/sample"))
    result = graphlake("run", "models", "--plugin", "steps.py", "--workers", 2)
    assert (result.exit_code, f": {table('lake', 'instructions').height} nodes (" in result.output) == (0, True)
    write("models/net.steps", NET.replace("1000", "7"))
    definitions = definitions_for(LakeResource(path="lake", workers=1), plugins=["steps.py"])
    assert definitions.resolve_job_def("build_lake").execute_in_process(partition_key=COLLECTION).success
    assert Lake("lake").table("graph_memory").filter(collection=COLLECTION).collect()["peak_bytes"].item() == 96
