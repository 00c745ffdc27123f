"""`memory`, `cost`, `explain` and `report --graph` on a path, without a lake."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import duckdb
import pytest

from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.xla.synthetic import write_sample
from tests.lakes import build, graphlake, save
from tests.reference import DATA, needs_reference_data
from tests.test_docs import CHECKOUT, blocks
from tests.xla.modules import counting_loop, written

MLP_FLOPS = 2 * 128 * 784 * 512 + 2 * 128 * 512 * 10


@pytest.fixture(autouse=True)
def _beside_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sample(Path("model"))


def said(*arguments):
    result = graphlake(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def answer(*arguments):
    return json.loads(said(*arguments, "--json"))


def refusal(*arguments):
    result = graphlake(*arguments)
    assert result.exit_code == 1
    return result.stderr


def test_a_file_gives_what_its_lake_does():
    build("model", "lake")
    for command in ("memory", "cost"):
        assert answer(command, "model/mlp.pb") == answer(command, "model/mlp")
    from_file, from_lake = (said("explain", name, "labels").splitlines() for name in ("model/mlp.pb", "model/mlp"))
    assert (from_file[0], from_file[1:]) == ("model/mlp.pb", from_lake[1:])
    assert answer("cost", "model/mlp.pb")["matmul_flops"] == MLP_FLOPS


def test_nothing_is_left_behind_and_dagster_is_not_imported(tmp_path):
    script = """
import sys
from graphlake.cli.main import main
for command in "memory {0}", "cost {0}", "cost model", "explain {0} 0", "diff {0} {0}":
    main(command.format("model/mlp.pb").split(), standalone_mode=False)
sys.exit(any(name.startswith("dagster") for name in sys.modules))
"""
    places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path))
    subprocess.run([sys.executable, "-c", script], env=os.environ | places | {"PYTHONPATH": str(CHECKOUT)}, check=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mlp.pb", "model"]


def test_a_file_is_read_as_it_is_now_though_the_lake_has_it():
    build("model", "lake")
    written(Path("model/mlp.pb"), counting_loop(end=6).proto)
    assert answer("cost", "model/mlp.pb")["flops"] == 61


def test_an_id_wins_over_a_folder_of_its_name():
    build("model", "lake")
    written(Path("model/mlp/other.pb"), counting_loop(end=6).proto)
    assert answer("cost", "model/mlp")["matmul_flops"] == MLP_FLOPS
    assert [each["path"] for each in answer("cost", "./model/mlp")] == ["./model/mlp/other.pb"]


@pytest.mark.parametrize(("command", "size"), [("memory", "peak_bytes"), ("cost", "flops")])
def test_a_folder_lists_its_graphs_largest_first(command, size):
    for end in range(25):
        written(Path(f"model/loops/{end:02}.pb"), counting_loop(end=end + 1).proto)
    listed = answer(command, "model")
    assert (len(listed), listed[0]["path"]) == (26, "model/mlp.pb")
    assert [each[size] for each in listed] == sorted((each[size] for each in listed), reverse=True)
    text = said(command, "model/")
    assert "and 6 more" in text
    assert text.endswith(f"graphlake {command} model/mlp.pb\n")


def test_a_folder_with_a_bad_file_lists_the_rest_and_fails():
    Path("model/cut.hlo.pb").write_bytes(Path("model/mlp.pb").read_bytes()[:200])
    result = graphlake("memory", "model")
    assert (result.exit_code, "mlp.pb" in result.stdout) == (1, True)
    assert "model/cut.hlo.pb: it is damaged" in result.stderr
    assert "model/cut.hlo.pb: it is damaged" in refusal("cost", "model/cut.hlo.pb")


@needs_reference_data
def test_a_dump_lists_each_module_once_as_it_was_compiled():
    listed = answer("memory", DATA / "xla/xla_dump")
    assert [each["kind"] for each in listed] == ["scheduled"] * 6
    assert listed[0]["path"].endswith("module_0010.jit_step.cpu_after_optimizations.hlo.pb")
    assert answer("memory", listed[0]["path"].replace("cpu_after", "before"))["kind"] == "estimate"


def test_a_path_goes_on_into_an_archive():
    with zipfile.ZipFile("dump.zip", "w") as archive:
        archive.write("model/mlp.pb")
        archive.writestr("model/loop.pb", counting_loop(end=6).serialized())
    assert [each["path"] for each in answer("cost", "dump.zip")] == ["dump.zip/model/mlp.pb", "dump.zip/model/loop.pb"]
    assert answer("cost", "dump.zip/model/loop.pb")["flops"] == 61
    assert "There is no program in dump.zip/model/other.pb" in refusal("cost", "dump.zip/model/other.pb")
    assert "Choose one:\n  dump.zip/model/loop.pb\n  dump.zip/model/mlp.pb" in refusal("explain", "dump.zip", 0)


@needs_reference_data
def test_a_path_goes_on_to_one_module_of_a_trace():
    shutil.copy(DATA / "accelerators/real/934987a2fc2f.xplane.pb", "host.xplane.pb")
    first, *others = answer("cost", "host.xplane.pb")
    assert (first["path"], len(others)) == ("host.xplane.pb/jit_loss_fn(17)", 8)
    assert answer("cost", first["path"])["flops"] == first["flops"]
    assert f"Its file has:\n  {others[-1]['path'][:15]}" in refusal("cost", "host.xplane.pb/jit_loss_fn")


@needs_reference_data
def test_a_computation_of_kaldi():
    [first, *_] = answer("memory", DATA / "nnet3/rnn")
    assert answer("memory", first["path"])["peak_bytes"] == first["peak_bytes"] > 0


def test_a_graph_of_the_dataset_has_a_peak_but_no_cost():
    save(Path("graph.npz"), layout_graph(0))
    assert answer("memory", "graph.npz")["peak_bytes"] > 0
    assert "Node 0" in said("explain", "graph.npz", 0)
    assert "There is no program in graph.npz" in refusal("cost", "graph.npz")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["model/none.pb"], "There is no file model/none.pb. There is no lake at"),
        (["notes.md"], "holds no .npz files or"),
        (["empty"], "holds no .npz files or"),
        (["model/mlp.pb", "--snapshot", "monday"], "--split need an id, not a path"),
    ],
)
def test_a_path_without_a_graph_is_an_error(arguments, words):
    Path("notes.md").write_text("Some notes.")
    Path("empty").mkdir()
    assert words in refusal("memory", *arguments)
    assert not Path("lake").exists()


@pytest.mark.integration
def test_a_report_of_a_file():
    said("report", "--graph", "model/mlp.pb")
    assert "model.py:9" in Path("report.html").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["model", "report.html"]


def test_a_drawing_of_a_file_cannot_land_in_a_table():
    build("model", "lake")
    assert "belongs to the lake" in refusal("explain", "model/mlp.pb", 0, "--svg", "lake/nodes/a.svg")


@needs_reference_data
@pytest.mark.parametrize("command", ["memory", "cost"])
def test_the_text_fits_a_terminal(command):
    shutil.copy(DATA / "flax/flax_step_sharded/optimized.pb", "step.pb")
    lines = said(command, "step.pb").splitlines()
    assert max(map(len, lines)) <= 100
    assert any(line.startswith("model.py:20 ") for line in lines)


@needs_reference_data
def test_the_example_and_the_query_in_the_docs():
    shutil.copy(DATA / "flax/flax_step_sharded/optimized.pb", "step.pb")
    [console], [query] = blocks("docs/costs.md", "console"), blocks("docs/costs.md", "sql")
    command, *expected = console.splitlines()
    printed = [line.split() for line in said(*command.split()[2:]).splitlines()]
    assert [line for line in expected if line != "…" and line.split() not in printed] == []
    build("step.pb", "lake")
    assert {row[1:] for row in duckdb.sql(query).fetchall()} >= {("all-reduce", 4_724_740)}


def test_long_names_are_cut_to_fit():
    draft = counting_loop(end=None)
    for instruction in draft.proto.computations[0].instructions:
        instruction.name += "x" * 200
        instruction.metadata.source_file, instruction.metadata.source_line = b"y\x1b" * 200, 3
    written(Path("long.pb"), draft.proto)
    text = said("cost", "long.pb")
    assert max(map(len, text.splitlines())) <= 100
    assert ("\x1b" in text, "without a known trip" in " ".join(text.split())) == (False, True)


@pytest.mark.integration
def test_a_run_of_programs_suggests_these_commands():
    suggested = [line.split()[1:] for line in said("run", "model").splitlines() if line.startswith("  graphlake")]
    assert [each[:2] for each in suggested] == [["memory", "model/mlp"], ["cost", "model/mlp"], ["ui", "--lake"]]
    assert all("model.py:9" in said(*each) for each in suggested[:2])
