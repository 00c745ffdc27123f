import json
import os
import shutil
from dataclasses import replace

import pytest
import xxhash

from graphlake.engine.registry import Registry
from graphlake.engine.session import Session
from graphlake.storage import local
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import (
    CORE,
    assert_same_tables,
    build,
    graph_ids,
    graphlake,
    parquet_files,
    rejected,
    save,
    table,
    tables,
)

LAYOUT, TILE = "layout/xla/random", "tile/xla"


@pytest.fixture
def source(tmp_path):
    for seed, name in enumerate(["train/a", "train/b", "valid/c"]):
        save(tmp_path / "source" / LAYOUT / f"{name}.npz", layout_graph(seed))
    for seed in range(6):
        save(tmp_path / "source" / TILE / f"valid/t{seed}.npz", tile_graph(seed))
    return tmp_path / "source"


@pytest.fixture
def lake(source, tmp_path):
    build(source, tmp_path / "lake", stages=CORE)
    return tmp_path / "lake"


def update(source, lake, **request):
    return build(source, lake, stages=CORE, **request)


def assert_as_if_clean(source, lake):
    update(source, lake.with_name("clean"))
    assert_same_tables(lake, lake.with_name("clean"), stages=CORE)


def test_touching_changes_nothing(source, lake):
    before = parquet_files(lake)
    for path in source.rglob("*.npz"):
        os.utime(path, (1, 1))
    assert not update(source, lake).executed
    assert parquet_files(lake) == before


def test_a_copied_lake_is_current(source, lake):
    shutil.copytree(lake, lake.with_name("copy"), copy_function=shutil.copyfile)
    assert not update(source, lake.with_name("copy")).executed


@pytest.mark.parametrize(("name", "make"), [(f"{LAYOUT}/train/a", layout_graph), (f"{TILE}/valid/t0", tile_graph)])
def test_one_changed_file_redoes_one_shard_and_the_merge(source, lake, name, make):
    before = parquet_files(lake)
    save(source / f"{name}.npz", make(50))
    executed = update(source, lake).executed
    assert {stage: n for (_, stage), n in executed.items()} == {"ingest": 1, "prune": 1, "counts": 1, "statistics": 1}
    after = parquet_files(lake)
    assert all(after[path] == before[path] for path in after.keys() & before.keys())
    assert_as_if_clean(source, lake)


def test_new_runtimes_leave_the_pruned_files_as_they_are(source, lake):
    arrays = layout_graph(0)
    save(source / LAYOUT / "train/a.npz", arrays | {"config_runtime": arrays["config_runtime"] + 1})
    before = parquet_files(lake / "pruned_nodes")
    assert ("layout-xla-random", "ingest") in update(source, lake).executed
    assert parquet_files(lake / "pruned_nodes") == before
    assert_as_if_clean(source, lake)


def test_new_content_under_the_old_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_COARSEST_TICK_SECONDS", 0)  # So that the file's signature is trusted at once.
    arrays = tile_graph(1)
    path = save(tmp_path / "g.npz", arrays, compressed=False)
    update(path, tmp_path / "lake")
    before = path.stat()
    save(path, arrays | {"config_runtime": arrays["config_runtime"] + 1}, compressed=False)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    update(path, tmp_path / "lake")
    assert table(tmp_path / "lake", "tile_configs")["runtime_ns"][0] == arrays["config_runtime"][0] + 1


@pytest.mark.integration
def test_a_deleted_file_leaves_every_table_once_that_is_allowed(source, tmp_path):
    build(source, tmp_path / "lake")
    (source / LAYOUT / "train/a.npz").unlink()
    (source / TILE / "valid/t0.npz").unlink()
    build(source, tmp_path / "lake", allow_delete=True)
    build(source, tmp_path / "clean")
    assert_same_tables(tmp_path / "lake", tmp_path / "clean")
    assert not {"a", "t0"} & set(graph_ids(tmp_path / "lake"))


@pytest.mark.integration
def test_running_a_part_leaves_the_rest_alone(source, lake):
    before = table(lake, "tile_configs").filter(table(lake, "tile_configs")["graph_id"] != "t0")
    (source / LAYOUT / "train/a.npz").unlink()
    for seed in range(1, 6):  # Some share a shard with the file that is run.
        save(source / TILE / f"valid/t{seed}.npz", tile_graph(60))
    (source / TILE / "valid/t5.npz").unlink()
    update(save(source / TILE / "valid/t0.npz", tile_graph(50, 7)), lake)
    configs = table(lake, "tile_configs")
    assert len(configs.filter(graph_id="t0")) == 7
    assert configs.filter(configs["graph_id"] != "t0").equals(before)
    assert "a" in graph_ids(lake)
    assert not rejected(lake)
    update(None, lake, allow_delete=True)
    assert_as_if_clean(source, lake)


def test_a_vanished_split_is_kept_until_deleting_is_allowed(source, lake):
    shutil.rmtree(source / LAYOUT / "valid")
    assert "1 source file of layout-xla-random is missing" in update(source, lake).warnings[0]
    assert "c" in graph_ids(lake)
    update(source, lake, allow_delete=True)
    assert_as_if_clean(source, lake)


def test_a_link_to_an_unmounted_disk_deletes_nothing(source, lake):
    shutil.rmtree(source / "tile")
    (source / "tile").symlink_to(source / "unmounted")
    assert "link to nothing" in update(source, lake, allow_delete=True).warnings[0]
    assert "t0" in graph_ids(lake)


@pytest.mark.parametrize("name", [f"{LAYOUT}/train/a.npz", f"{TILE}/valid/t0.npz", "loose.npz"])
@pytest.mark.integration
def test_a_file_that_turns_bad_keeps_its_last_good_rows(source, lake, name):
    save(source / "loose.npz", tile_graph(9))
    update(source, lake)
    before, good = tables(lake, stages=CORE), (source / name).read_bytes()
    for damaged in (good[:500], b"worse"):
        (source / name).write_bytes(damaged)
        update(source, lake)
        after = tables(lake, stages=CORE)
        assert [name for name in before if not before[name].equals(after[name])] == ["rejected_files"]
        assert not update(source, lake).executed
    (source / name).write_bytes(good)
    update(source, lake)
    assert all(rows.equals(before[name]) for name, rows in tables(lake, stages=CORE).items())


def test_a_deleted_bad_file_leaves_the_list(source, lake):
    (source / "bad.npz").write_text("bad")
    update(source, lake)
    (source / "bad.npz").unlink()
    assert not update(source, lake).warnings
    assert not rejected(lake)


def test_an_option_redoes_only_what_depends_on_it_and_is_remembered(source, lake):
    executed = update(source, lake, options={"keep_unused_inputs": True}).executed
    assert {stage for _, stage in executed} == {"prune", "counts", "statistics"}
    assert set(table(lake, "removed_nodes")["reason"]) == {"unreachable"}
    assert not update(source, lake).executed


def test_a_stage_version_redoes_that_stage_and_nothing_behind_files_that_stay_the_same(source, lake):
    before = parquet_files(lake)
    stages = Registry(replace(stage, version=99) if stage.name == "counts" else stage for stage in CORE.stages)
    assert {stage for _, stage in build(source, lake, stages=stages).executed} == {"counts"}
    assert parquet_files(lake) == before


def test_a_file_still_being_written_is_left_for_later(source, lake):
    for path in source.rglob("*.npz"):
        os.utime(path, (1, 1))
    (source / LAYOUT / "train/a.npz").write_bytes(b"PK")
    new = save(source / TILE / "valid/new.npz", tile_graph(9))
    assert not update(source, lake, settle_seconds=3600).executed
    os.utime(new, (1, 1))
    update(source, lake, settle_seconds=3600)
    assert {"a", "new"} <= set(graph_ids(lake))
    assert not rejected(lake)


@pytest.mark.parametrize(("is_empty", "message"), [(False, "does not exist"), (True, "holds no .npz files")])
def test_a_missing_or_empty_source_deletes_nothing(source, lake, is_empty, message):
    build(source, lake)
    before = parquet_files(lake)
    shutil.rmtree(source)
    if is_empty:
        source.mkdir()
    for named in ([source], []):
        result = graphlake("run", *named, "--lake", lake, "--allow-delete")
        assert (result.exit_code, f"{source} {message}" in result.stderr) == (1, True)
    assert parquet_files(lake) == before


@pytest.mark.integration
def test_a_name_is_never_used_for_other_content(source, lake):
    contents = {}
    for seed in (0, 1, 0):
        save(source / LAYOUT / "train/a.npz", layout_graph(seed))
        update(source, lake, options={"keep_unused_inputs": bool(seed)})
        for path in lake.glob("*/*/*/*.parquet"):
            assert path.name.split("-")[1] == xxhash.xxh3_128_hexdigest(content := path.read_bytes())
            assert contents.setdefault(path, content) == content


@pytest.mark.parametrize("removed", [[], ["n"]])
@pytest.mark.integration
def test_a_run_that_changes_a_default_and_its_random_collection(tmp_path, removed):
    def add(*names):
        for name in names:
            seed = "mnpz".index(name[-1])
            save(tmp_path / f"source/layout/xla/{name}.npz", layout_graph(seed, 4 + seed))

    add("default/train/m", "random/train/m", "random/train/n", "random/train/p")
    build(tmp_path / "source", tmp_path / "lake")
    add("default/train/p", "random/train/z")
    for name in removed:
        (tmp_path / f"source/layout/xla/random/train/{name}.npz").unlink()
    build(tmp_path / "source", tmp_path / "lake", allow_delete=True, assets_only=True)
    build(tmp_path / "source", tmp_path / "clean")
    assert_same_tables(tmp_path / "lake", tmp_path / "clean")


@pytest.mark.integration
def test_folds_lag_until_they_agree_with_those_of_the_other_collection(tmp_path, monkeypatch):
    for name in ("default/train/m", "random/train/m"):
        save(tmp_path / f"source/layout/xla/{name}.npz", layout_graph(1, 4))
    build(tmp_path / "source", lake := tmp_path / "lake")
    for name in ("a", "a_batch_2", "a_batch_4"):
        save(tmp_path / f"source/layout/xla/default/train/{name}.npz", layout_graph(2, 4))
    with monkeypatch.context() as patch:
        patch.setattr(Session, "_update_related", lambda *_: None)  # As if the run were killed there.
        patch.setattr(Session, "left_behind", lambda *_: iter(()))
        build(None, lake)
    assert table(lake, "folds").filter(graph_id="m")["fold"].n_unique() == 2
    assert json.loads(graphlake("status", "--json", "--lake", lake).stdout)["lagging"] == {
        "folds": ["layout-xla-random"]
    }
    build(None, lake)
    assert table(lake, "folds").filter(graph_id="m")["fold"].n_unique() == 1


def test_an_option_given_for_one_collection_reaches_the_others(source, lake):
    update(source, lake, options={"keep_unused_inputs": True}, only=["tile-xla"])
    assert set(table(lake, "removed_nodes")["reason"]) == {"unreachable"}
