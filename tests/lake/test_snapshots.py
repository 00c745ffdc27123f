"""Snapshots that are kept under a name."""

import itertools
import shutil

import duckdb
import numpy as np
import pytest

from graphlake import GraphlakeError, Lake
from tests.faults import Killed, fail_from
from tests.lakes import CORE, assert_same_tables, build, graphlake, only_stages, parquet_files, table
from tests.servers import urls_under

COLLECTION = "layout-xla-default"


@pytest.fixture
def source(demo_source, tmp_path):
    return shutil.copytree(demo_source / "npz/layout/xla/default", tmp_path / "source/layout/xla/default")


@pytest.fixture
def lake(source, tmp_path):
    build(source, tmp_path / "lake", stages=CORE)
    return tmp_path / "lake"


def snapshot(lake, *arguments):
    return graphlake("snapshot", *arguments, "--lake", lake)


def drop_a_file(source, lake, **options):
    min((source / "train").iterdir()).unlink()
    build(source, lake, allow_delete=True, **options)


@pytest.mark.integration
def test_it_outlives_later_runs(source, tmp_path):
    build(source, lake := tmp_path / "lake")
    before, version = shutil.copytree(lake, tmp_path / "before"), Lake(lake).version
    assert f"{lake}/_snapshots/paper" in snapshot(lake, "paper").output
    drop_a_file(source, lake, options={"keep_unused_inputs": True})

    kept = Lake(lake, snapshot="paper")
    assert kept.version == version != Lake(lake).version
    assert_same_tables(lake / "_snapshots/paper", before)
    assert kept.table("nodes").collect().equals(Lake(before).table("nodes").collect())
    pattern = f"{lake}/_snapshots/paper/graphs/*/*/*.parquet"
    assert duckdb.sql(f"SELECT count(*) FROM '{pattern}'").fetchall() == [(len(table(lake, "graphs")) + 1,)]
    ours, theirs = (each.dataset(COLLECTION, "train", normalize="log")[0] for each in (kept, Lake(before)))
    assert np.array_equal(ours.node_feat, theirs.node_feat)
    assert graphlake("verify", "--lake", lake).exit_code == 0

    assert graphlake("export", tmp_path / "out", "--lake", lake, "--snapshot", "paper").exit_code == 0
    assert len(list((tmp_path / "out").rglob("*.npz"))) == len(table(before, "graphs"))
    assert "is the lake" in graphlake("export", lake / "out", "--lake", lake, "--snapshot", "paper").output
    status = graphlake("status", "--lake", lake, "--snapshot", "paper").output
    assert status.splitlines()[1:] == graphlake("status", "--lake", before).output.splitlines()[1:]


def test_it_shares_the_files(lake):
    live = parquet_files(lake)
    snapshot(lake, "paper")
    assert parquet_files(lake / "_snapshots/paper") == live


def test_listing_and_deleting(lake):
    assert "no snapshots" in snapshot(lake, "--list").output
    for name in ("paper", "été-2.1"):
        assert snapshot(lake, name).exit_code == 0
    listing = snapshot(lake, "--list").output
    assert "été-2.1" in listing
    assert listing.count(Lake(lake).version) == 2
    assert "already" in snapshot(lake, "paper").output
    live = table(lake, "nodes")
    assert snapshot(lake, "--delete", "paper").exit_code == 0
    assert table(lake, "nodes").equals(live)
    assert "no snapshot paper. It has: été-2.1." in snapshot(lake, "--delete", "paper").output
    with pytest.raises(GraphlakeError, match="no snapshot paper"):
        Lake(lake, snapshot="paper")
    assert [snapshot(lake, *wrong).exit_code for wrong in ([], ["x", "--list"], ["--delete"])] == [2, 2, 2]


def test_a_name_is_one_plain_folder(lake):
    before = parquet_files(lake)
    for name in ("", "..", "../nodes", "a/b", "a*", "collection=x", "_x", "x" * 61):
        for result in (snapshot(lake, name), snapshot(lake, name, "--delete")):
            assert (result.exit_code, "cannot name a snapshot" in result.output) == (1, True), name
    assert parquet_files(lake) == before


def test_only_a_complete_version_is_kept(source, lake):
    damaged = next(lake.glob("edges/*/*/*.parquet"))
    damaged.write_bytes(damaged.read_bytes()[::-1])
    assert "is damaged, so no snapshot was taken" in snapshot(lake, "paper").output
    drop_a_file(source, lake, stages=only_stages("ingest"))
    assert "out of date" in snapshot(lake, "paper").output
    assert not (lake / "_snapshots").exists()


def test_nothing_writes_to_one_but_a_copy_is_a_lake(source, lake, tmp_path):
    snapshot(lake, "paper")
    kept, before = lake / "_snapshots/paper", parquet_files(lake)
    (tmp_path / "link").symlink_to(kept)
    for command, path in itertools.product(("run", "verify"), (kept, tmp_path / "link")):
        assert "is a snapshot, which never changes" in graphlake(command, "--lake", path).output
    assert parquet_files(lake) == before
    assert build(None, shutil.copytree(kept, tmp_path / "copy"), stages=CORE).executed == {}


def test_a_link_in_place_of_the_folder_is_refused(lake, tmp_path):
    (tmp_path / "elsewhere/paper").mkdir(parents=True)
    (lake / "_snapshots").symlink_to(tmp_path / "elsewhere")
    for arguments in (["paper"], ["paper", "--delete"]):
        assert "is a link" in snapshot(lake, *arguments).output
    assert (tmp_path / "elsewhere/paper").is_dir()


@pytest.mark.parametrize("arguments", [["paper"], ["old", "--delete"]])
@pytest.mark.integration
def test_after_a_kill_it_is_whole_or_not_there(lake, arguments, monkeypatch):
    name = arguments[0]
    for step in itertools.count(0, 7):
        snapshot(lake, "old")
        try:
            with monkeypatch.context() as patch:
                fail_from(patch, step, Killed)
                snapshot(lake, *arguments)
            break
        except Killed:
            if f"{name} " in (listing := snapshot(lake, "--list").output) and "unfinished" not in listing:
                assert_same_tables(lake / "_snapshots" / name, lake, stages=CORE)
                snapshot(lake, name, "--delete")
            else:
                with pytest.raises(GraphlakeError, match="no snapshot"):
                    Lake(lake, snapshot=name)
    assert step
    assert "unfinished" not in snapshot(lake, "--list").output


@pytest.mark.integration
def test_the_version_follows_the_content_alone(source, lake, tmp_path):
    build(source, tmp_path / "other", stages=CORE, workers=2)
    pinned = Lake(lake).pin()
    assert Lake(tmp_path / "other").version == pinned.version
    drop_a_file(source, lake, stages=CORE)
    assert Lake(tmp_path / "other").version == pinned.version != Lake(lake).version


@pytest.mark.integration
def test_on_s3(source, lake, bucket):
    build(source, remote := f"{bucket}/lake", stages=CORE)
    assert snapshot(remote, "paper").exit_code == 0
    drop_a_file(source, remote, stages=CORE)
    kept = Lake(remote, snapshot="paper")
    assert kept.version == Lake(lake).version != Lake(remote).version
    assert kept.table("nodes").collect().equals(Lake(lake).table("nodes").collect())
    assert snapshot(remote, "paper", "--delete").exit_code == 0
    assert not [url for url in urls_under(bucket) if "_snapshots" in url]
