"""Different programs with one id are all published, under ids that their folders tell apart."""

import itertools
import shutil

import pytest

from graphlake.engine.update_plan import Update, UpdatePlan
from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.storage import storage_for
from graphlake.xla.format import XLA
from graphlake.xla.schema import message_class
from tests.faults import Killed, fail_from
from tests.lakes import build, graph_ids, graphlake, only_stages, parquet_files, rejected, table
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import small_proto, tuning, written

INGEST = only_stages("ingest", "nnet3_ingest", "xla_ingest", "rejections")
BOTH = {"before/dump/step": "abs", "after/dump/step": "sine"}


@pytest.fixture
def runs(tmp_path):
    """A folder with one dump. A module is known by its opcode."""
    dump(tmp_path / "runs/before", "abs")
    return tmp_path / "runs"


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


def dump(run, opcode, name="step"):
    return written(run / f"dump/{name}.pb", small_proto(opcode))


def update(source, lake, **request):
    return build(source, lake, stages=INGEST, **request)


def held(lake):
    return dict(table(lake, "instructions").filter(node_id=1)["graph_id", "operation"].rows())


def assert_settled(lake, expected):
    """The lake has these graphs, and neither a tick nor a run of all its sources would change it."""
    assert held(lake) == expected
    assert graph_ids(lake) == graph_ids(lake, "graph_memory") == sorted(expected)
    before = parquet_files(lake)
    assert UpdatePlan(LakeState(LakeFolder.at(lake)), INGEST, Update(may_read=False)).stale() == {}
    assert (update(None, lake).executed, parquet_files(lake)) == ({}, before)


@pytest.mark.integration
@needs_reference_data
def test_the_reference_case(lake):
    result = graphlake("run", DATA / "accelerators/cases/two-runs-one-dump-name", "--lake", lake, "--workers", 1)
    assert result.exit_code == 0, result.output
    module = "xla_dump/module_0001.jit_step.sm_8.0_gpu_after_optimizations"
    peaks = dict(table(lake, "graph_memory")["graph_id", "peak_bytes"].rows())
    assert peaks == {f"before/{module}": 16_384, f"after/{module}": 49_152}


def test_only_ids_that_clash_grow_and_no_further_than_they_must(runs, lake):
    dump(runs / "a/profile", "sine")
    dump(runs / "b/profile", "tanh")
    dump(runs / "before", "cosine", "alone")
    for run in ("before", "a/profile"):
        dump(runs / run, "negate", "equal")
    assert (update(runs, lake).warnings, rejected(lake)) == ([], {})
    clashing = {"before/dump/step": "abs", "a/profile/dump/step": "sine", "b/profile/dump/step": "tanh"}
    assert_settled(lake, clashing | {"dump/alone": "cosine", "dump/equal": "negate"})


@pytest.mark.parametrize("is_one_source", [True, False])
def test_dumps_that_arrive_one_by_one(runs, lake, is_one_source):
    def arrive(run, opcode):
        dump(runs / run, opcode)
        return update(runs if is_one_source else runs / run, lake)

    arrive("before", "abs")
    assert held(lake) == {"dump/step": "abs"}
    [warning] = arrive("after", "sine").warnings
    assert "dump/step becomes before/dump/step" in warning
    assert_settled(lake, BOTH)
    assert arrive("third", "abs").warnings == []
    assert_settled(lake, BOTH | {"third/dump/step": "abs"})


@pytest.mark.integration
@pytest.mark.parametrize("change", ["another arrives", "the first changes", "the first is deleted"])
def test_an_equal_copy_in_another_source_gets_rows_once_it_needs_them(runs, lake, change):
    dump(runs / "after", "abs")
    dump(runs / "before", "negate", "other")
    for run in ("before", "after"):
        update(runs / run, lake)
    assert_settled(lake, {"dump/step": "abs", "dump/other": "negate"})
    if change == "another arrives":
        update(dump(runs / "third", "sine"), lake)
        expected = {"before/dump/step": "abs", "after/dump/step": "abs", "third/dump/step": "sine"}
    elif change == "the first changes":
        dump(runs / "before", "sine")
        update(runs / "before", lake)
        expected = {"before/dump/step": "sine", "after/dump/step": "abs"}
    else:
        (runs / "before/dump/step.pb").unlink()
        update(runs / "before", lake, allow_delete=True)
        expected = {"dump/step": "abs"}
    assert_settled(lake, expected | {"dump/other": "negate"})


@pytest.mark.integration
@pytest.mark.parametrize("fate", ["missing", "away", "forgotten", "damaged"])
def test_rows_follow_their_id_when_their_file_cannot_be_read(runs, lake, fate):
    first = runs if fate == "missing" else runs / "before"
    update(first, lake)
    if fate == "damaged":
        written(runs / "before/dump/step.pb", b"")
        update(first, lake)
    else:
        shutil.rmtree(runs / "before")
    if fate == "forgotten":
        update(None, lake, forgotten=str(first))
    dump(runs / "after", "sine")
    warnings = update(runs if fate == "missing" else runs / "after", lake).warnings
    assert any("is missing" in warning for warning in warnings) == (fate == "missing")
    assert list(rejected(lake)) == (["step.pb"] if fate == "damaged" else [])
    assert_settled(lake, BOTH)
    dump(runs / "before", "tanh")
    update(first, lake)
    assert_settled(lake, BOTH | {"before/dump/step": "tanh"})


def test_an_id_stays_when_its_namesake_becomes_equal_or_is_deleted(runs, lake):
    dump(runs / "after", "sine")
    update(runs, lake)
    dump(runs / "before", "sine")
    update(runs, lake)
    assert_settled(lake, dict.fromkeys(BOTH, "sine"))
    shutil.rmtree(runs / "before")
    update(runs, lake, allow_delete=True)
    assert_settled(lake, {"after/dump/step": "sine"})


def test_a_file_that_is_deleted_by_the_same_run_is_no_namesake(runs, lake):
    update(runs, lake)
    shutil.rmtree(runs / "before")
    dump(runs / "after", "sine")
    update(runs, lake, allow_delete=True)
    assert_settled(lake, {"dump/step": "sine"})


def test_a_moved_source_keeps_its_ids(runs, lake, tmp_path):
    dump(runs / "after", "sine")
    for run in ("before", "after"):
        dump(runs / run, "negate", "equal")
    update(runs, lake)
    moved = runs.rename(tmp_path / "moved")
    assert update(moved, lake).warnings == []
    assert all(path.startswith(str(moved)) for path in table(lake, "graphs")["source_path"])
    assert_settled(lake, BOTH | {"dump/equal": "negate"})


@pytest.mark.parametrize("is_one_source", [True, False])
def test_a_renamed_run_is_a_move(runs, lake, is_one_source):
    dump(runs / "after", "sine")
    update(runs if is_one_source else [runs / "before", runs / "after"], lake)
    base = (runs / "before").rename(runs / "base")
    update(runs if is_one_source else base, lake)
    assert_settled(lake, {"base/dump/step": "abs", "after/dump/step": "sine"})


def test_a_new_dump_with_some_equal_files_is_no_move_of_one_that_is_away(runs, lake, tmp_path):
    for run, opcode in (("before", "abs"), ("after", "sine"), ("third", "tanh")):
        dump(runs / run, opcode, "other")
    dump(runs / "after", "sine")
    dump(runs / "third", "abs")
    update([runs / "before", runs / "after"], lake)
    (runs / "before").rename(tmp_path / "unmounted")
    update(runs / "third", lake)
    assert graph_ids(lake) == [
        f"{run}/dump/{name}" for run in ("after", "before", "third") for name in ("other", "step")
    ]


def test_archives(runs, lake, tmp_path):
    dump(runs / "after", "sine")
    shutil.move(shutil.make_archive(tmp_path / "copy", "tar", runs), runs)
    dump(tmp_path / "third", "tanh")
    shutil.make_archive(runs / "third", "zip", tmp_path / "third")
    update(runs, lake)
    assert_settled(lake, BOTH | {"third.zip/dump/step": "tanh"})


@pytest.mark.integration
def test_on_s3(runs, lake, bucket):
    update(runs, lake)
    for run, opcode in (("after", "sine"), ("third", "tanh")):
        storage_for(bucket).write(f"{bucket}/{run}/dump/step.pb", small_proto(opcode).SerializeToString())
        update(f"{bucket}/{run}", lake)
    assert_settled(lake, BOTH | {"third/dump/step": "tanh"})


@pytest.mark.parametrize("had_the_id", [True, False])
def test_a_lake_whose_release_rejected_the_clash(runs, lake, had_the_id, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setitem(vars(XLA), "possible_ids", None)
        if had_the_id:
            update(runs, lake)
        dump(runs / "after", "sine")
        update(runs, lake)
    assert "but differ" in rejected(lake)["step.pb"]
    update(None, lake)
    assert rejected(lake) == {}
    assert_settled(lake, BOTH)


def test_two_files_of_one_folder_and_stem_are_still_rejected(runs, lake):
    dump(runs / "before", "sine", "step.hlo")
    update(runs, lake)
    assert rejected(lake).keys() == {"step.pb", "step.hlo.pb"}


@pytest.mark.integration
@pytest.mark.parametrize("lost", ["manifests", "catalogs", "manifests catalogs"])
def test_a_stem_that_looks_like_one_module_of_several(runs, lake, lost):
    shutil.rmtree(runs)
    for run, opcode in (("before", "abs"), ("after", "sine")):
        dump(runs / run, opcode, "jit_f(3)")
        several = [tuning(fingerprint=number, configurable=(), opcode=opcode) for number in (1, 2)]
        written(runs / run / "dump/several.pb", message_class("TuningData")(modules=several))
        update(runs / run, lake)
        shutil.rmtree(runs / run)
    names = ("jit_f(3)", "several/0000000000000001", "several/0000000000000002")
    expected = {id_.replace("step", name): opcode for id_, opcode in BOTH.items() for name in names}
    assert held(lake) == expected
    for folder in lost.split():
        shutil.rmtree(lake / "_graphlake" / folder)
    update(None, lake)
    assert_settled(lake, expected)


@pytest.mark.integration
def test_rows_that_are_set_aside_follow_their_id(runs, lake):
    update(runs / "before", lake)
    shutil.rmtree(runs / "before")
    [nodes] = (lake / f"nodes/collection={XLA_PROGRAMS}").rglob("*.parquet")
    backup = nodes.read_bytes()
    nodes.unlink()
    update(None, lake)
    update(dump(runs / "after", "sine"), lake)
    assert held(lake) == {"after/dump/step": "sine"}
    [aside] = (lake / "_graphlake/aside").iterdir()
    written(aside / nodes.relative_to(lake), backup)
    update(None, lake)
    assert_settled(lake, BOTH)


@pytest.mark.integration
def test_a_kill_while_an_id_changes_loses_no_rows(runs, tmp_path, monkeypatch):
    update(runs / "before", tmp_path / "old")
    shutil.rmtree(runs / "before")
    after = dump(runs / "after", "sine")
    for step in itertools.count(step=8):
        lake = shutil.copytree(tmp_path / "old", tmp_path / f"lake{step}")
        try:
            with monkeypatch.context() as patch:
                fail_from(patch, step, Killed())
                update(after, lake)
            break
        except Killed:
            update(after, lake)
            assert (held(lake), rejected(lake)) == (BOTH, {})
    assert step > 10


@pytest.mark.integration
def test_a_dry_run_and_verify_agree_with_the_run(runs, lake):
    build(dump(runs / "before", "abs", "jit_f(3)"), lake)
    after = dump(runs / "after", "sine", "jit_f(3)")
    for options in (["--dry-run"], []):
        result = graphlake("run", after, *options, "--lake", lake, "--workers", 1)
        assert (result.exit_code, "2 graphs added, 0 changed, 1 removed." in result.stdout) == (0, True)
        assert "dump/jit_f(3) becomes before/dump/jit_f(3)" in result.stderr
    result = graphlake("verify", "--json", "--lake", lake, "--workers", 1)
    assert (result.exit_code, '"graphs_compared": 2' in result.stdout) == (0, True)
