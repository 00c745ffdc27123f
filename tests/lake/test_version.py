"""`lake.version` follows the rows, and not where the sources or the lake lie."""

import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphlake import Lake, LakeChangedError
from graphlake.engine.staging import settled
from graphlake.lake.folder import LakeFolder
from graphlake.lake.portable_digest import portable_digest_of
from graphlake.nnet3.synthetic import write_model
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.xla.synthetic import write_sample as write_program
from tests.lakes import build, only_stages, rejected, save

INGEST = only_stages("ingest", "nnet3_ingest", "xla_ingest", "rejections")


def write_sources(first, second):
    """Every format, and rejected files whose causes name other files."""
    save(first / "train/a.npz", layout_graph(0, 5))
    save(first / "valid/b.npz", tile_graph(0, 5))
    write_model(first / "tdnn")
    write_program(first / "program")
    write_model(first / "broken")
    (first / "broken/nnet.config").write_text("no-such-line name=x")
    for seed, source in enumerate([first, second]):
        save(source / "train/twice.npz", tile_graph(seed, 5))
        (source / f"train/bad{seed}.npz").write_text("bad")
    return [first, second]


def test_it_is_the_same_for_the_same_files_elsewhere(tmp_path):
    here, there = tmp_path / "lake", tmp_path / "far/away/other"
    build(write_sources(tmp_path / "a", tmp_path / "b"), here, stages=INGEST)
    build(write_sources(tmp_path / "z: with spaces/é", tmp_path / "deep/er/m"), there, stages=INGEST)
    assert sum(str(tmp_path) in cause for cause in rejected(here).values()) >= 2
    assert Lake(here).version == Lake(there).version == Lake(shutil.copytree(here, tmp_path / "copy")).version


def test_it_differs_when_rows_differ_and_returns_with_them(tmp_path):
    path, lake = tmp_path / "source/train/a.npz", tmp_path / "lake"

    def version_after_a_run():
        build(tmp_path / "source", lake, stages=INGEST)
        return Lake(lake).version

    save(path, tile_graph(0, 5))
    versions = [version_after_a_run()]
    save(path, tile_graph(0, 5), compressed=False)  # Only `graphs` differs, by its fingerprint.
    versions.append(version_after_a_run())
    path.write_text("bad")
    versions.append(version_after_a_run())
    save(path, {"other": [1]})  # Only the cause of its rejection differs.
    versions.append(version_after_a_run())
    assert len(set(versions)) == 4
    save(path, tile_graph(0, 5))
    assert version_after_a_run() == versions[0]


def test_it_reads_no_table(demo_lake, tmp_path):
    shutil.copytree(demo_lake / "_graphlake/manifests", tmp_path / "_graphlake/manifests")
    assert Lake(tmp_path).version == Lake(demo_lake).version


def test_only_folders_are_left_out(tmp_path):
    def digest(path, cause):
        pq.write_table(pa.table({"source_path": [path], "cause": [cause]}), tmp_path / "rows.parquet")
        return portable_digest_of(pq.ParquetFile(tmp_path / "rows.parquet"))

    local = digest("/a b/x.json", "its model /a b/m: and/or")
    assert local == digest("s3://bucket/all.tar/x.json", "its model s3://bucket/all.tar/m: and/or")
    assert digest("/x.json", "bad") == digest("/a/x.json", "bad")
    assert len({digest("/a/x", "in/out"), digest("/a/y", "in/out"), digest("/a/x", "up/out")}) == 3


def test_a_pinned_old_lake_gives_no_other_version_once_its_files_are_gone(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format-2-unsafe.zip")) as archive:
        archive.extractall(tmp_path)
    pinned = Lake(tmp_path / "lake").pin()
    settled(LakeFolder.at(tmp_path / "lake"))
    with pytest.raises(LakeChangedError):
        _ = pinned.version
