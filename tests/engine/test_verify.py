import os
import shutil

import numpy as np
import pytest

from graphlake import Lake
from graphlake.hlo import rows as ingest_rows
from graphlake.lake.folder import LakeFolder
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lake.test_migration import every_file, unpacked
from tests.lakes import assert_same_tables, build, graphlake, only_stages, save


@pytest.fixture
def source(tmp_path):
    save(tmp_path / "source/a.npz", layout_graph(1))
    return save(tmp_path / "source/b.npz", tile_graph(2)).parent


@pytest.fixture
def lake(source, tmp_path):
    build(source, tmp_path / "lake")
    return tmp_path / "lake"


def verify(lake):
    return graphlake("verify", "--lake", lake, "--workers", 1)


def a_file(lake, table):
    return next(lake.glob(f"{table}/collection=layout-custom/*/*.parquet"))


def flip_a_bit(path):
    before, content = path.stat(), bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def ingest_alone(source, lake):
    save(source / "a.npz", layout_graph(5))
    build(source, lake, stages=only_stages("ingest"))


HARMS = {
    "missing": lambda source, lake: a_file(lake, "nodes").unlink(),
    "feature_stats/collection=tile-custom": lambda source, lake: shutil.rmtree(lake / "feature_stats"),
    "nnet3_nodes/collection=layout-custom": lambda source, lake: a_file(lake, "nnet3_nodes").unlink(),
    "damaged": lambda source, lake: flip_a_bit(a_file(lake, "layout_configs")),
    "copy.parquet: stray": lambda source, lake: shutil.copy(a_file(lake, "edges"), lake / "edges/copy.parquet"),
    "built before its inputs last changed: pruned_nodes": ingest_alone,
    "a.npz: changed": lambda source, lake: save(source / "a.npz", layout_graph(5)),
    "c.npz: new": lambda source, lake: save(source / "c.npz", layout_graph(5)),
}


def test_a_sound_lake(lake):
    result = verify(lake)
    assert (result.exit_code, "compared 2 graphs" in result.output) == (0, True)


@pytest.mark.parametrize("message", HARMS)
@pytest.mark.integration
def test_harm_is_found_and_the_next_run_repairs_it(source, lake, tmp_path, message):
    HARMS[message](source, lake)
    result = verify(lake)
    assert (result.exit_code, message in result.output) == (1, True), result.output
    build(None, lake)
    assert verify(lake).exit_code == 0
    build(source, tmp_path / "clean")
    assert_same_tables(lake, tmp_path / "clean")


def test_a_stray_file_is_kept_aside(lake):
    (lake / "nodes/collection=tile-custom/notes.txt").write_text("mine")
    assert "moved to" in build(None, lake).warnings[0]
    assert [path.read_text() for path in lake.rglob("notes.txt*")] == ["mine"]
    assert not list(lake.glob("nodes/**/notes*"))


@pytest.mark.integration
def test_wrong_values_in_intact_files(source, tmp_path, monkeypatch):
    honest = ingest_rows.matrix_columns
    with monkeypatch.context() as patch:
        patch.setattr(
            ingest_rows,
            "matrix_columns",
            lambda values, names: {name: column + (len(names) < 140) for name, column in honest(values, names).items()},
        )
        build(source, tmp_path / "lake")
    output = verify(tmp_path / "lake").output
    assert "a.npz: node_config_feat differs" in output
    assert "b.npz: config_feat differs" in output
    build(None, tmp_path / "lake")
    build(source, tmp_path / "clean")
    assert_same_tables(tmp_path / "lake", tmp_path / "clean")


@pytest.mark.integration
def test_a_lost_manifest_is_rebuilt(lake):
    os.remove(LakeFolder.at(lake).private("manifests/layout-custom/ingest.json"))
    assert "never built" in verify(lake).output
    build(None, lake)
    assert verify(lake).exit_code == 0


@pytest.mark.parametrize("name", ["format-1.zip", "format-2.zip", "format-1-killed.zip"])
def test_commands_that_only_read_do_not_migrate(tmp_path, name):
    def lasting_files():
        return {path: content for path, content in every_file(lake).items() if passing.isdisjoint(path.parts)}

    lake, passing = unpacked(name, tmp_path), {"cache", "lock", "_snapshots"}
    before = lasting_files()
    results = [verify(lake), graphlake("snapshot", "before", "--lake", lake)]
    assert lasting_files() == before
    if "killed" in name:
        assert all(each.exit_code == 1 and "was interrupted while it published" in each.stderr for each in results)
    else:
        assert ("Checked" in results[0].output, "problem" in results[0].output.replace("No problems", "")) == (
            True,
            False,
        )
        assert Lake(lake, snapshot="before").table("nodes").collect().equals(Lake(lake).table("nodes").collect())


def test_a_pruned_export_renumbers_every_id(source, lake, tmp_path):
    assert graphlake("export", tmp_path / "out", "--pruned", "--lake", lake, "--workers", 1).exit_code == 0
    whole, pruned = np.load(source / "a.npz"), np.load(tmp_path / "out/npz/layout/custom/train/a.npz")
    assert len(pruned["node_feat"]) == len(whole["node_feat"]) - 3 == pruned["node_splits"][0, -1]
    for name in ("node_feat", "node_opcode"):
        assert np.array_equal(pruned[name][pruned["node_config_ids"]], whole[name][whole["node_config_ids"]])
    assert np.array_equal(pruned["node_config_feat"], whole["node_config_feat"])


def test_export_destroys_nothing(source, lake, tmp_path):
    def export(out, *flags):
        return graphlake("export", out, "--lake", lake, "--workers", 1, *flags)

    assert "a source of the lake" in export(source, "--overwrite").stderr
    assert "which is the lake" in export(lake / "out").stderr
    assert export(tmp_path / "out").exit_code == 0
    assert "already exists" in export(tmp_path / "out").stderr
    assert export(tmp_path / "out", "--overwrite").exit_code == 0
