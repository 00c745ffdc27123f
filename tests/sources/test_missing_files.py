"""The rows of a file that has left its source stay until deleting is allowed, unless the file has only moved."""

import json
import shlex
import shutil

import pytest

from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.xla.synthetic import write_sample as write_program
from tests.lakes import CORE, assert_same_tables, build, graph_ids, graphlake, only_stages, parquet_files, save, table

LAYOUT, TILE = "layout/xla/random/train", "tile/xla/valid"


@pytest.fixture
def source(tmp_path):
    for seed, name in enumerate("abc"):
        save(tmp_path / "source" / LAYOUT / f"{name}.npz", layout_graph(seed, 4))
        save(tmp_path / "source" / TILE / f"t{name}.npz", tile_graph(seed, 4))
    return tmp_path / "source"


@pytest.fixture
def lake(source, tmp_path):
    update(source, tmp_path / "lake")
    return tmp_path / "lake"


def update(source, lake, **request):
    return build(source, lake, stages=CORE, **request)


def status(lake):
    return json.loads(graphlake("status", "--json", "--lake", lake).stdout)


def missing(lake):
    return sorted(each["source_path"].rpartition("/")[2] for each in status(lake)["missing_files"])


def move(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)


def assert_as_if_clean(source, lake):
    update(source, lake.with_name("clean"))
    assert_same_tables(lake, lake.with_name("clean"), stages=CORE)
    assert not missing(lake)


@pytest.mark.integration
def test_the_advice_of_a_run_removes_the_rows(source, tmp_path):
    shutil.rmtree(source / "tile")
    build(source, lake := tmp_path / "my lake")
    before = parquet_files(lake)
    for name in "ab":
        (source / LAYOUT / f"{name}.npz").unlink()
    result = graphlake("run", "--lake", lake)
    assert (result.exit_code, "2 source files of layout-xla-random are missing" in result.stderr) == (0, True)
    assert "0 graphs added, 0 changed, 0 removed." in result.stdout
    assert parquet_files(lake) == before
    for command in (["status", "--check"], ["verify", "--workers", 1]):
        verdict = graphlake(*command, "--lake", lake)
        assert (verdict.exit_code, "--allow-delete" in verdict.output) == (1, True)

    result = graphlake(*shlex.split(result.stderr.partition("with: graphlake")[2]), "--workers", 1)
    assert (result.exit_code, "0 graphs added, 0 changed, 2 removed." in result.stdout) == (0, True)
    assert graph_ids(lake, "folds") == ["c"]
    assert graphlake("status", "--check", "--lake", lake).exit_code == 0


@pytest.mark.integration
def test_rows_stay_while_their_shard_is_redone_and_until_the_file_returns(source, lake, tmp_path):
    before = table(lake, "tile_configs").filter(graph_id="ta")
    move(source / TILE / "ta.npz", tmp_path / "ta.npz")
    for seed in range(10, 16):  # Some share its shard.
        save(source / TILE / f"new{seed}.npz", tile_graph(seed, 4))
    update(source, lake)
    assert table(lake, "tile_configs").filter(graph_id="ta").equals(before)
    assert missing(lake) == ["ta.npz"]
    move(tmp_path / "ta.npz", source / TILE / "ta.npz")
    assert not update(source, lake).warnings
    assert_as_if_clean(source, lake)


def test_a_file_stays_missing_while_runs_look_elsewhere_and_not_once_its_source_is_forgotten(source, lake, tmp_path):
    (source / LAYOUT / "a.npz").unlink()
    update(source, lake)
    update(save(tmp_path / "other/g.npz", tile_graph(9, 4)), lake, allow_delete=True)
    update(source, lake, only=["tile-xla"], allow_delete=True)
    assert missing(lake) == ["a.npz"]
    assert graphlake("forget", source, "--lake", lake).exit_code == 0
    assert (missing(lake), "a" in graph_ids(lake)) == ([], True)


@pytest.mark.parametrize("target", [f"{LAYOUT}/z.npz", "layout/xla/random/valid/a.npz", "mine/z.npz"])
def test_a_moved_file_follows_its_content(source, lake, target):
    move(source / LAYOUT / "a.npz", source / target)
    assert not update(source, lake).warnings
    assert_as_if_clean(source, lake)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.integration
def test_a_move_between_collections_that_are_run_apart(source, lake, order):
    move(source / LAYOUT / "a.npz", source / "mine/z.npz")
    for collection in ["layout-custom", "layout-xla-random"][::order]:
        assert not update(source, lake, only=[collection]).warnings
    assert_as_if_clean(source, lake)


@pytest.mark.integration
def test_a_move_between_sources_that_are_run_apart(source, lake, tmp_path):
    move(source / LAYOUT / "a.npz", tmp_path / "other/z.npz")
    update(tmp_path / "other", lake)
    assert not update(source, lake).warnings
    assert_as_if_clean([source, tmp_path / "other"], lake)


def test_an_equal_file_that_was_there_all_along_is_no_move(source, lake):
    shutil.copy(source / LAYOUT / "a.npz", source / LAYOUT / "twin.npz")
    update(source, lake)
    (source / LAYOUT / "a.npz").unlink()
    update(source, lake)
    assert (missing(lake), "a" in graph_ids(lake)) == (["a.npz"], True)


def test_one_new_file_stands_for_one_old_file(source, lake):
    shutil.copy(source / LAYOUT / "a.npz", source / LAYOUT / "twin.npz")
    update(source, lake)
    (source / LAYOUT / "a.npz").unlink()
    move(source / LAYOUT / "twin.npz", source / "mine/twin.npz")
    update(source, lake)
    assert missing(lake) == ["a.npz"]


def test_a_file_that_moves_into_a_clash_keeps_its_rows(source, lake):
    move(source / LAYOUT / "a.npz", source / "layout/xla/random/training/b.npz")
    update(source, lake)
    assert (missing(lake), "a" in graph_ids(lake)) == (["a.npz"], True)


def test_a_file_that_is_overwritten_with_something_else_is_missing(tmp_path):
    stages, lake = only_stages("ingest", "nnet3_ingest", "xla_ingest", "rejections"), tmp_path / "lake"
    for folder in ("one", "two"):
        write_program(tmp_path / "source" / folder)
    build(tmp_path / "source", lake, stages=stages)
    (tmp_path / "source/one/mlp.pb").write_bytes(b"\x0a\x03abc")
    build(tmp_path / "source", lake, stages=stages)
    assert (missing(lake), graph_ids(lake)) == (["mlp.pb"], ["one/mlp", "two/mlp"])


def test_status_shows_a_source_that_is_away(source, lake):
    source.rename(source.with_name("away"))
    update(None, lake)
    [advice] = status(lake)["needs_attention"]
    assert f"{source} does not exist" in advice
    source.with_name("away").rename(source)
    update(None, lake)
    assert not status(lake)["needs_attention"]


def test_status_shows_a_skipped_archive_for_as_long_as_it_is_there(source, lake, tmp_path):
    archive = shutil.make_archive(source / "more", "gztar", source / "tile")
    update(source, lake)
    update(save(tmp_path / "other/g.npz", tile_graph(9, 4)), lake)
    assert [each["source_path"] for each in status(lake)["skipped_files"]] == [archive]
    assert f"1 skipped file:\n  {archive}: it is compressed" in graphlake("status", "--lake", lake).output
    (source / "more.tar.gz").unlink()
    update(source, lake)
    assert not status(lake)["skipped_files"]
