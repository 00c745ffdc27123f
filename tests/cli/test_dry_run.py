"""A run says what it did to the graphs, and a dry run says the same and changes nothing."""

import shutil

import pytest

from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, graphlake, save
from tests.xla.modules import tile_tuning, written


def everything_in(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def run(*arguments):
    return graphlake("run", *arguments, "--workers", 1)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHLAKE_LAKE", str(tmp_path / "lake"))
    for seed, name in enumerate("abcd"):
        save(tmp_path / f"source/valid/{name}.npz", tile_graph(seed, 3))
    written(tmp_path / "source/valid/kernels.pb", tile_tuning(1, 2, 3))
    return tmp_path / "source"


def test_a_dry_run_makes_no_lake(source, tmp_path):
    result = run(source, "--dry-run")
    assert (result.exit_code, result.stdout.splitlines()[1]) == (0, "7 graphs added, 0 changed, 0 removed.")
    assert "would update tile-custom" in result.stdout
    assert not (tmp_path / "lake").exists()


@pytest.mark.integration
def test_a_dry_run_foretells_the_run(source, tmp_path):
    build(source, tmp_path / "lake")
    save(source / "valid/a.npz", tile_graph(9, 3))
    (source / "valid/b.npz").unlink()
    (source / "valid/c.npz").rename(source / "valid/renamed.npz")
    (source / "valid/d.npz").write_text("bad")
    written(source / "valid/kernels.pb", tile_tuning(1, 2, 3, 4, 5))
    before = everything_in(tmp_path / "lake")

    cautious = run("--dry-run")
    assert "3 graphs added, 4 changed, 1 removed. The graphs of 1 moved or renamed file" in cautious.stdout
    assert "1 source file of tile-custom is missing" in cautious.stderr
    dry = run("--dry-run", "--allow-delete")
    assert everything_in(tmp_path / "lake") == before
    for result in (dry, run("--allow-delete")):
        assert (result.exit_code, "3 graphs added, 4 changed, 2 removed." in result.stdout) == (1, True)
        assert "d.npz: it is not a zip file" in result.stderr


def test_a_dry_run_foretells_a_loss_and_sets_nothing_aside(tmp_path):
    build(save(tmp_path / "source/a.npz", layout_graph(1, 3)).parent, lake := tmp_path / "lake")
    shutil.rmtree(tmp_path / "source")
    next(lake.glob("edges/*/*/*")).unlink()
    before, result = everything_in(lake), run("--dry-run", "--lake", lake)
    assert (result.exit_code, "0 graphs added, 0 changed, 1 removed." in result.stdout) == (1, True)
    assert everything_in(lake) == before
    (lake / "_graphlake/manifests/layout-custom/ingest.json").unlink()
    assert "a dry run cannot tell" in run("--dry-run", "--lake", lake).stderr
