import json
from pathlib import Path

import pytest

from graphlake import GraphlakeError
from graphlake.registry import load_registry
from graphlake.xla.drafting import ModuleDraft, array_shape
from tests.lake.test_migration import unpacked
from tests.lakes import build, graphlake, table
from tests.reference import DATA, needs_reference_data
from tests.test_docs import blocks
from tests.xla.modules import counting_loop, written


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def step(path, size=100, checkout="/old", dtype="f32", collective=None):
    """Save a program with a peak of `8 × size` bytes and `size` FLOPs."""
    draft, shape = ModuleDraft("step"), array_shape(size, element_type=dtype)
    draft.begin("main")
    batch = draft.parameter(shape, metadata={"op_name": b"batch['x']"})
    place = {"source_file": f"{checkout}/model.py".encode(), "source_line": 7, "op_name": b"jit(step)/head/neg"}
    result = draft.add("negate", shape, batch, metadata=place)
    if collective:
        draft.add(collective, shape, result, metadata=place)
    draft.schedule()
    return written(Path(path), draft.proto)


def compared(*arguments, exit_code=0):
    result = graphlake("diff", *arguments, "--json")
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def test_two_checkouts_share_their_lines():
    found = compared(step("old.pb"), step("new.pb", 150, "/new"))
    assert (found["peak_bytes"], found["flops"]) == ({"old": 800, "new": 1200}, {"old": 100, "new": 150})
    assert [(each["label"], each["peak_bytes"], each["flops"]) for each in found["totals"]] == [
        ("model.py:7", {"old": 400, "new": 600}, {"old": 100, "new": 150}),
        ("parameter", {"old": 400, "new": 600}, {"old": 0, "new": 0}),
    ]
    assert found["arguments"] == [{"name": "batch['x']", "old": "f32[100]", "new": "f32[150]"}]
    assert compared("old.pb", "new.pb", "--by", "module")["totals"][0]["label"] == "head"


def test_the_text_names_the_changes():
    result = graphlake("diff", step("old.pb"), step("new.pb", dtype="bf16", collective="all-to-all"))
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["batch['x']", "f32[100]", "bf16[100]"] in rows
    assert ["all-to-all", "bytes", "0", "200", "+200", "new"] in rows
    assert ["Peak", "bytes", "800", "600", "-200", "-25.0%"] in rows
    assert "No argument has changed" in graphlake("diff", "old.pb", "old.pb").stdout


@pytest.mark.parametrize(
    ("size", "limit", "exit_code"),
    [
        (110, "10%", 0),
        (111, "10%", 1),
        (50, "0%", 0),
        (101, "0", 1),
        (103, "2.5 %", 1),
        (111, "10", 1),
        (101, ".5%", 1),
    ],
)
def test_only_growth_above_the_limit_fails(size, limit, exit_code):
    result = graphlake("diff", step("old.pb"), step("new.pb", size), "--fail-above", limit)
    assert result.exit_code == exit_code
    assert [subject in result.stderr for subject in ("The peak grew", "The FLOPs grew")] == [bool(exit_code)] * 2


@pytest.mark.parametrize("limit", ["ten", "-5%", "0.1", "nan", "10,5%", ""])
def test_a_limit_that_is_no_clear_percentage_is_refused(limit):
    result = graphlake("diff", step("old.pb"), "old.pb", "--fail-above", limit)
    assert (result.exit_code, "--fail-above" in result.stderr) == (2, True)


def test_the_flops_of_an_unknown_loop_are_null_but_can_still_fail():
    old = written(Path("old.pb"), counting_loop(end=None, work="copy").proto)
    new = written(Path("new.pb"), counting_loop(end=None).proto)
    found = compared(old, new, "--fail-above", "10%", exit_code=1)
    assert (found["flops"], len(found["notes"])) == ({"old": None, "new": None}, 2)
    assert found["failures"][0].startswith("The FLOPs grew from 2 to 10")


def test_a_loop_that_loses_its_trip_count_does_not_pass_for_cheaper():
    old = written(Path("old.pb"), counting_loop(end=50).proto)
    new = written(Path("new.pb"), counting_loop(end=None).proto)
    [failure] = compared(old, new, "--fail-above", "10%", exit_code=1)["failures"]
    assert "are unknown" in failure


@pytest.mark.parametrize("bad_first", [True, False])
@pytest.mark.parametrize(("bad", "words"), [("gone.pb", "There is no file gone.pb"), ("cut.hlo.pb", "it is damaged")])
def test_a_missing_or_unreadable_side_is_an_error(bad, words, bad_first):
    Path("cut.hlo.pb").write_bytes(step("good.pb").read_bytes()[:60])
    result = graphlake("diff", *([bad, "good.pb"] if bad_first else ["good.pb", bad]), "--fail-above", "10%")
    assert (result.exit_code, result.stdout, words in result.stderr) == (1, "", True)


@pytest.mark.parametrize("arguments", [["a"], ["a", "b", "c"], ["a", "b", "--since", "monday"]])
def test_it_needs_exactly_two_sides(arguments):
    assert graphlake("diff", *arguments).exit_code == 2


def test_a_graph_against_its_earlier_self():
    build(step("model/step.pb").parent, "lake")
    assert graphlake("snapshot", "monday").exit_code == 0
    step("model/step.pb", 200)
    step("model/added.pb", 5)
    assert compared("model/step.pb", "--since", "monday")["flops"] == {"old": 100, "new": 200}
    build(None, "lake")
    result = graphlake("diff", "model/step", "--since", "monday", "--json")
    assert (json.loads(result.stdout)["flops"], result.stderr) == ({"old": 100, "new": 200}, "")
    assert compared("model/added", "model/step")["flops"] == {"old": 5, "new": 200}
    assert "has no program model/added" in graphlake("diff", "model/added", "--since", "monday").stderr
    assert "has no snapshot friday" in graphlake("diff", "model/step", "--since", "friday").stderr


def test_a_lake_that_is_behind_its_file_cannot_pass_a_limit():
    build(step("model/step.pb").parent, "lake")
    step("model/step.pb", 200)
    result = graphlake("diff", step("old.pb"), "model/step", "--fail-above", "10%")
    assert (result.exit_code, "has changed since the lake read it" in result.stderr) == (1, True)
    assert graphlake("diff", "old.pb", "model/step").exit_code == 0


@pytest.mark.integration
def test_a_program_of_an_earlier_release_has_unknown_costs(tmp_path):
    lake = unpacked("format-4.zip", tmp_path)
    assert graphlake("snapshot", "old").exit_code == 0
    assert "build it with: graphlake run" in graphlake("cost", "program/mlp").stderr
    build(None, lake)
    assert table(lake, "graph_costs")["flops", "num_unknown"].rows() == [(None, 18)]
    assert "stored no costs" in graphlake("cost", "program/mlp").stdout
    assert "cannot be compared" in graphlake("diff", "program/mlp", "program/mlp").stderr
    assert "has no table graph_costs" in graphlake("cost", "program/mlp", "--snapshot", "old").stderr


@needs_reference_data
def test_what_remat_saves_and_costs():
    paths = (DATA / f"flax/{name}/optimized.pb" for name in ("flax_step", "flax_step_checkpoint"))
    found = compared(*paths, "--fail-above", "10%", exit_code=1)
    assert found["peak_bytes"]["new"] < found["peak_bytes"]["old"] / 4
    assert (found["totals"][0]["label"], found["arguments"]) == ("model.py:20", [])
    assert [failure[:14] for failure in found["failures"]] == ["The FLOPs grew"]


def test_the_check_in_the_docs_fails_a_run_and_keeps_failing():
    [plugin] = blocks("docs/costs.md", "python")
    Path("growth.py").write_text(plugin)
    build(step("model/step.pb").parent, "lake")
    assert graphlake("snapshot", "accepted").exit_code == 0
    stages = load_registry(["growth.py"])
    step("model/step.pb", 110)
    step("model/added.pb", 500)
    build(None, "lake", stages=stages)
    assert table("lake", "growth", stages)["graph_id", "flops"].rows() == [("model/step", pytest.approx(0.1))]
    step("model/step.pb", 111)
    for _ in range(2):
        with pytest.raises(GraphlakeError, match=r"within_ten_percent.*\n?.*model/step"):
            build(None, "lake", stages=stages)
    for line in blocks("docs/costs.md", "sh")[1].splitlines():
        assert graphlake(*line.split()[1:]).exit_code == 0, line
    build(None, "lake", stages=stages)
    assert table("lake", "growth", stages)["flops"].to_list() == [0, 0]
