"""`memory`, `explain` and `report --graph` answer for the file that the user means, or say that they may not."""

import json
import shutil

import pytest

from graphlake.engine.registry import Registry
from graphlake.nnet3.cache import serialize_cache
from graphlake.storage import storage_for
from graphlake.xla.drafting import ModuleDraft, array_shape
from graphlake.xla.format import XLA
from tests.lakes import CORE, STAGES, build, graphlake
from tests.nnet3.caches import SMALL_CONFIG, small_cache
from tests.servers import before_each_request
from tests.xla.modules import written

PROGRAMS_ONLY = Registry([*CORE.stages, STAGES.named("xla_ingest")])


def program(peak_bytes):
    draft = ModuleDraft("test")
    draft.begin("main")
    draft.parameter(array_shape(peak_bytes // 4), name="x")
    draft.schedule()
    return draft.proto


def update(source, lake):
    build(source, lake, stages=PROGRAMS_ONLY)


def memory(lake, name, *options):
    result = graphlake("memory", name, "--json", "--lake", lake, *options)
    assert result.exit_code == 0, result.output
    answer = json.loads(result.stdout)
    assert result.stderr == "".join(f"Warning: {warning}\n" for warning in answer["source_warnings"])
    return answer


@pytest.fixture
def step(tmp_path):
    return written(tmp_path / "runs/before/model/step.pb", program(400))


@pytest.fixture
def lake(step, tmp_path):
    update(tmp_path / "runs", tmp_path / "lake")
    return tmp_path / "lake"


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    place = tmp_path_factory.mktemp("two-runs")
    for run, peak in (("before", 4000), ("after", 8000)):
        written(place / f"runs/{run}/model/step.pb", program(peak))
        written(place / f"runs/{run}/model/equal.pb", program(40))
    written(place / "runs/after/model/new.pb", program(80))
    update(place / "runs", place / "lake")
    return place


def test_memory_names_its_file_and_says_what_became_of_it(step, lake, tmp_path):
    def state():
        answer = memory(lake, "model/step")
        assert (answer["source_path"], answer["peak_bytes"]) == (str(step), 400)
        return answer["source_state"], " ".join(answer["source_warnings"])

    assert graphlake("memory", "model/step", "--lake", lake).output.splitlines()[1] == f"Read from {step}"
    written(step, program(400))
    assert state() == ("unchanged", "")
    written(step, program(800))
    advice = f"The answer is for the earlier version. To read it again, run: graphlake run --lake {lake}"
    assert state() == ("changed", f"{step} has changed since the lake read it. {advice}")
    step.unlink()
    assert state() == ("missing", f"{step} has gone since the lake read it.")
    shutil.rmtree(tmp_path / "runs")
    assert (state()[0], "runs does not exist" in state()[1]) == ("unreachable", True)


@pytest.mark.parametrize(
    "command",
    [["memory"], ["explain", "--without", 0], pytest.param(["report", "--graph"], marks=pytest.mark.integration)],
    ids=lambda c: c[0],
)
def test_each_command_refuses_an_ambiguous_name_and_warns_of_a_change(two_runs, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = graphlake(*command, "model/step", "--lake", two_runs / "lake")
    assert (result.exit_code, result.stderr.splitlines()[1:]) == (
        1,
        [
            "  xla-programs/none/after/model/step   (peak: 8,000 bytes)",
            "  xla-programs/none/before/model/step   (peak: 4,000 bytes)",
        ],
    )
    if command[0] != "report":  # Its page needs more tables, and has a test of its own below.
        new = written(two_runs / "runs/after/model/new.pb", program(120))
        result = graphlake(*command, "after/model/new", "--lake", two_runs / "lake")
        assert (result.exit_code, f"Warning: {new} has changed" in result.stderr) == (0, True)


@pytest.mark.integration
def test_a_report_takes_a_longer_name_and_warns_of_a_change(step, tmp_path):
    build(step, tmp_path / "lake")
    written(step, program(800))
    result = graphlake(
        "report", "--graph", "before/model/step", "--out", tmp_path / "a.html", "--lake", tmp_path / "lake"
    )
    assert (result.exit_code, f"Warning: {step} has changed" in result.stderr) == (0, True)


@pytest.mark.parametrize("run", ["before", "after"])
def test_a_file_is_found_under_its_own_folders(two_runs, run):
    for stem, graph_id in (("step", f"{run}/model/step"), ("equal", "model/equal")):
        answer = memory(two_runs / "lake", f"runs/{run}/model/{stem}")
        assert (answer["graph_id"], answer["source_warnings"]) == (graph_id, [])
        assert answer["source_path"] == str(two_runs / f"runs/{run}/model/{stem}.pb")
    assert graphlake("memory", "before/model/new", "--lake", two_runs / "lake").exit_code == 1


def test_a_copy_that_has_changed_is_named(step, lake, tmp_path):
    copy = written(tmp_path / "other/after/model/step.pb", program(400))
    update(tmp_path / "other", lake)
    written(copy, program(800))
    assert memory(lake, "after/model/step")["source_state"] == "changed"
    assert memory(lake, "before/model/step")["source_warnings"] == []
    [warning] = memory(lake, "model/step")["source_warnings"]
    assert warning.startswith(f"{copy} has this name too, and is no longer equal")


def test_a_newer_version_that_was_rejected(step, lake):
    written(step, b"")
    written(step.with_name("step.other.pb"), b"")
    update(None, lake)
    changed, rejected = memory(lake, "model/step")["source_warnings"]
    assert ("has changed" in changed, f"rejected {step}" in rejected, "it is empty" in rejected) == (True, True, True)


@pytest.mark.parametrize("is_earlier_release", [False, True])
def test_a_namesake_that_was_rejected(lake, tmp_path, monkeypatch, is_earlier_release):
    if is_earlier_release:
        monkeypatch.setitem(vars(XLA), "possible_ids", None)
    after = written(tmp_path / "runs/after/model/step.pb", program(800) if is_earlier_release else b"")
    update(None, lake)
    [warning] = memory(lake, "model/step")["source_warnings"]
    assert f"rejected {after}" in warning
    assert memory(lake, "before/model/step")["source_warnings"] == []
    result = graphlake("memory", "after/model/step", "--lake", lake)
    assert (result.exit_code, f"It rejected:\n  {after}: " in result.stderr) == (1, True)


def test_a_snapshot_advises_no_run(step, tmp_path):
    update(step, lake := tmp_path / "lake")
    assert graphlake("snapshot", "monday", "--lake", lake).exit_code == 0
    written(step, program(800))
    [warning] = memory(lake, "model/step", "--snapshot", "monday")["source_warnings"]
    assert warning == f"{step} has changed since the lake read it. The answer is the snapshot's."


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_member_of_an_archive(step, tmp_path, kind):
    def state_after_packing():
        shutil.make_archive(tmp_path / "packed", kind, tmp_path / "runs")
        return memory(tmp_path / "lake", "model/step")["source_state"]

    update(shutil.make_archive(tmp_path / "packed", kind, tmp_path / "runs"), tmp_path / "lake")
    written(tmp_path / "runs/a_first/file", b"It moves the other members.")
    assert state_after_packing() == "unchanged"
    written(step, program(800))
    assert state_after_packing() == "changed"
    step.unlink()
    assert state_after_packing() == "missing"


def test_a_kaldi_computation_changes_with_its_model(tmp_path):
    model = written(tmp_path / "kaldi/nnet.config", SMALL_CONFIG.encode())
    written(tmp_path / "kaldi/cache.bin", serialize_cache(small_cache(), binary=True))
    update(tmp_path / "kaldi", tmp_path / "lake")
    assert memory(tmp_path / "lake", "kaldi/cache.bin#0")["source_state"] == "unchanged"
    model.write_text(SMALL_CONFIG + "\n")
    assert memory(tmp_path / "lake", "kaldi/cache.bin#0")["source_state"] == "changed"


def test_the_catalog_is_not_needed(step, lake):
    (lake / "_graphlake/catalogs/xla-programs.json").write_text("damaged")
    written(step, program(800))
    assert memory(lake, "model/step")["source_state"] == "changed"


@pytest.mark.integration
def test_on_s3(bucket, tmp_path):
    def refuse(operation, arguments):
        raise PermissionError(13, "Access Denied")

    storage, path = storage_for(bucket), f"{bucket}/model/step.pb"
    for name in (path, f"{bucket}/model/other.pb"):
        storage.write(name, program(400).SerializeToString())
    update(f"{bucket}/model", lake := tmp_path / "lake")
    assert memory(lake, "model/step")["source_state"] == "unchanged"
    with before_each_request(refuse):
        assert memory(lake, "model/step")["source_state"] == "unreachable"
    storage.write(path, program(800).SerializeToString())
    assert memory(lake, "model/step")["source_state"] == "changed"
    storage.remove(path)
    assert memory(lake, "model/step")["source_state"] == "missing"
