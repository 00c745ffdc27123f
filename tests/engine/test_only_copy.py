"""The lake may be the only copy of its graphs. Where a message gives advice, the test follows it."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest

from graphlake import Lake
from graphlake.engine import sourcing
from graphlake.engine.registry import Registry
from graphlake.engine.session import open_session
from graphlake.engine.update_plan import Update
from graphlake.engine.workers import Workers
from graphlake.hlo import rows as ingest_rows
from graphlake.lake.folder import LakeFolder
from graphlake.tpugraphs import format as ingest
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import CORE, assert_same_tables, build, graph_ids, graphlake, rejected, save, table, tables
from tests.nnet3.networks import TDNN


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The sources A and B, and a lake of both. Their tile graphs share shards."""
    folder = tmp_path_factory.mktemp("original") / "now"
    for seed, name in enumerate(["A/valid/a", "A/valid/t1", "A/valid/t2", "A/valid/t3", "B/valid/b", "B/valid/t4"]):
        save(folder / f"{name}.npz", (tile_graph if "/t" in name else layout_graph)(seed, 5))
    (folder / "A/valid/bad.npz").write_text("bad")
    (folder / "A/tiny").mkdir()
    (folder / "A/tiny/nnet.config").write_text(TDNN)
    (folder / "A/tiny/one.json").write_text('{"inputs": [], "outputs": [{"name": "output", "indexes": [[0, 0, 0]]}]}')
    build([folder / "A", folder / "B"], folder / "lake")
    return folder.rename(folder.with_name("before"))


@pytest.fixture
def here(original):
    """A copy under the paths that the lake remembers, with A away."""
    folder = shutil.copytree(original, original.with_name("now"))
    (folder / "A").rename(folder / "away")
    yield folder
    shutil.rmtree(folder)


def command(here, *arguments):
    return graphlake(*arguments, "--lake", here / "lake", "--workers", 1)


def a_file(here, name, graph_id="a"):
    return next(path for path in here.glob(f"lake/{name}/*/*/*") if graph_id in pl.read_parquet(path)["graph_id"])


def lose_the_edges(here, graph_id="a"):
    a_file(here, "edges", graph_id).rename(here / "backup")
    return command(here, "run", here / "B")


@pytest.mark.parametrize("graph_id", ["a", "t1"])
@pytest.mark.integration
def test_graphs_that_lose_a_file_are_set_aside_until_their_source_returns(here, original, graph_id):
    result = lose_the_edges(here, graph_id)
    assert result.exit_code == 1
    assert re.search(f"valid: the lake has lost the edges of .*{graph_id}", result.stderr)
    assert "lost its rows in edges" in rejected(here / "lake")[f"{graph_id}.npz"]
    assert {"b", "t4"} <= set(graph_ids(here / "lake", "pruned_nodes"))
    for name in ("nodes", "pruned_edges", "layout_configs" if graph_id == "a" else "tile_configs"):
        kept = pl.read_parquet(here / f"lake/_graphlake/aside/*/{name}/*/*/*.parquet", hive_partitioning=True)
        assert kept.filter(graph_id=graph_id).equals(table(original / "lake", name).filter(graph_id=graph_id))
    assert not build(here / "B", here / "lake").executed
    assert "lost the edges" in command(here, "verify").output

    (here / "away").rename(here / "A")
    build(None, here / "lake")
    assert_same_tables(here / "lake", original / "lake")
    assert not list(here.glob("lake/_graphlake/aside/*"))


@pytest.mark.integration
def test_a_lost_file_can_be_restored_from_a_backup(here, original):
    place = re.search(r"restore (\S+) from a backup", lose_the_edges(here).stderr)[1]
    os.renames(here / "backup", place)
    build(here / "B", here / "lake")
    assert_same_tables(here / "lake", original / "lake")


@pytest.mark.integration
def test_what_is_set_aside_can_be_given_up(here):
    shutil.rmtree(re.search(r"set aside in (\S+)\. ", lose_the_edges(here).stderr)[1])
    assert command(here, "run", here / "B").exit_code == 0
    assert graph_ids(here / "lake") == ["b", "t1", "t2", "t3", "t4"]


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_text("{")], ids=["deleted", "damaged"])
@pytest.mark.parametrize("pattern", ["catalogs/*", "manifests/*/*", "settings.json", "[cms]*/**/*.json"])
@pytest.mark.integration
def test_bookkeeping_is_rebuilt_from_the_lake(here, original, harm, pattern):
    for path in list((here / "lake/_graphlake").glob(pattern)):
        harm(path)
    build(here / "B", here / "lake")
    ours, theirs = tables(here / "lake"), tables(original / "lake")
    lost_with_both = ["rejected_files"] * ("manifests" in pattern or "**" in pattern)
    assert [name for name in ours if not ours[name].equals(theirs[name])] == lost_with_both
    (here / "away").rename(here / "A")
    build(here / "A", here / "lake")
    assert_same_tables(here / "lake", original / "lake")


def test_one_changed_letter_in_a_manifest_is_noticed(here, original):
    manifest = here / "lake/_graphlake/manifests/tile-custom/ingest.json"
    manifest.write_text(manifest.read_text().replace('"t1"', '"t9"'))
    assert f"{manifest} is damaged (it is not as it was written). To rebuild it: graphlake run" in (
        command(here, "verify").stderr
    )
    build(None, here / "lake")
    assert_same_tables(here / "lake", original / "lake")


def test_lost_settings_leave_the_options_as_they_were(here):
    build(None, here / "lake", options={"keep_unused_inputs": True})
    (here / "lake/_graphlake/settings.json").unlink()
    record = build(here / "B", here / "lake")
    assert ("lost its settings" in record.warnings[0], record.executed) == (True, {})


def test_a_damaged_format_file_can_be_deleted(here, original):
    (path := here / "lake/_graphlake/format.json").write_text("")
    assert f"{path} is damaged. Delete it" in command(here, "run").stderr
    path.unlink()
    assert len(Lake(here / "lake").table("graphs").collect()) == 6
    assert command(here, "run", here / "B").exit_code == 0
    assert path.exists()
    assert_same_tables(here / "lake", original / "lake")


def test_another_source_cannot_replace_the_graphs_of_one_that_is_away(here, original):
    save(here / "B/valid/a.npz", layout_graph(9, 7))
    build(here / "B", here / "lake")
    assert table(here / "lake", "layout_configs").equals(table(original / "lake", "layout_configs"))
    assert "forget the other's source" in rejected(here / "lake")["a.npz"]
    assert command(here, "forget", here / "A").exit_code == 0
    build(None, here / "lake")
    assert len(table(here / "lake", "layout_configs").filter(graph_id="a")) == 7


def test_a_source_that_has_moved_is_followed(here):
    build(here / "away", here / "lake")
    assert f"{here}/away/valid/a.npz" in table(here / "lake", "graphs")["source_path"]
    assert list(rejected(here / "lake")) == ["bad.npz"]


@pytest.mark.integration
def test_a_source_that_is_away_blocks_nothing_and_can_be_forgotten(here, original):
    a_file(here, "pruned_nodes").unlink()
    result = command(here, "run", here / "A", "--folds", 2)
    assert result.exit_code == 1
    assert table(here / "lake", "pruned_nodes").equals(table(original / "lake", "pruned_nodes"))
    assert table(here / "lake", "folds")["fold"].max() == 1
    verdict = command(here, "verify")
    assert (verdict.exit_code, "problem" in verdict.output) == (1, False)

    [advice] = {re.search("Bring it back, or run: graphlake (.*)", each.output)[1] for each in (result, verdict)}
    assert graphlake(*shlex.split(advice)).exit_code == 0
    assert [command(here, name).exit_code for name in ("run", "verify")] == [0, 0]


@pytest.mark.integration
def test_a_lake_stands_without_any_source(here, original):
    for name in "AB":
        assert command(here, "forget", here / name).exit_code == 0
    shutil.rmtree(here / "B")
    shutil.rmtree(here / "lake/feature_stats")
    assert command(here, "verify").exit_code == 1
    assert command(here, "run", "--keep-unused-inputs").exit_code == 0
    assert "unused_input" not in table(here / "lake", "removed_nodes")["reason"]
    build(None, here / "lake", options={"keep_unused_inputs": False})
    assert command(here, "verify").exit_code == 0
    assert_same_tables(here / "lake", original / "lake")


@pytest.mark.parametrize("is_forgotten", [False, True])
@pytest.mark.integration
def test_dropping_a_sources_rows(here, is_forgotten):
    if is_forgotten:
        command(here, "forget", here / "A")
    assert command(here, "forget", here / "A", "--drop-rows").exit_code == 0
    build(here / "B", here / "clean")
    assert_same_tables(here / "lake", here / "clean")
    assert "is not a source" in command(here, "forget", here / "A", "--drop-rows").stderr


@pytest.mark.integration
def test_rows_that_would_return_are_not_dropped(here):
    result = command(here, "forget", here / "B/valid/b.npz", "--drop-rows")
    assert (result.exit_code, "b" in graph_ids(here / "lake")) == (1, True)
    assert graphlake(*shlex.split(result.stderr.partition("first run: graphlake ")[2])).exit_code == 0
    assert command(here, "forget", here / "B/valid/b.npz", "--drop-rows").exit_code == 0
    assert graph_ids(here / "lake") == ["a", "t1", "t2", "t3", "t4"]


@pytest.mark.parametrize("link", ["nodes/collection=other", "nodes/collection=tile-custom/split=x", "edges/notes"])
def test_a_stray_link_is_moved_and_not_followed(here, link):
    mine = save(here / "elsewhere/split=train/mine.parquet", {})
    (here / "lake" / link).symlink_to(here / "elsewhere")
    assert any(f"{link} is no part of the lake" in warning for warning in build(here / "B", here / "lake").warnings)
    assert (mine.exists(), (here / "lake" / link).exists()) == (True, False)


@pytest.mark.parametrize(
    "link", ["nodes", "nodes/collection=tile-custom", "_graphlake", "_graphlake/manifests/tile-custom"]
)
def test_a_part_of_the_lake_that_lies_elsewhere_is_read_but_not_changed(here, link):
    (place := here / "lake" / link).symlink_to(place.rename(here / "elsewhere"))
    before = {path: path.read_bytes() for path in here.glob("elsewhere/**/*") if path.is_file()}
    save(here / "B/valid/t4.npz", tile_graph(9))
    assert f"{place} is a link, and graphlake changes nothing outside" in command(here, "run", here / "B").stderr
    assert {path: path.read_bytes() for path in here.glob("elsewhere/**/*") if path.is_file()} == before
    assert len(Lake(here / "lake").table("nodes").collect()) > 0
    place.unlink()
    (here / "elsewhere").rename(place)
    assert build(here / "B", here / "lake", stages=CORE).executed


@pytest.mark.integration
def test_the_locale_changes_nothing(tmp_path):
    source, lake = save(tmp_path / "données/é.npz", tile_graph(1)).parent, tmp_path / "lac é"
    build(source, lake)
    save(source / "ü.npz", tile_graph(2))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [sys.executable, "-m", "graphlake", "run", "--lake", lake, "--workers=1"], env=ascii_only, check=True
    )
    assert (graph_ids(lake), rejected(lake), build(source, lake).executed) == (["é", "ü"], {}, {})


@pytest.mark.integration
def test_rejections_come_and_go_with_their_files(here):
    def rejected_after(source):
        build(here / source, here / "lake", stages=CORE)
        return sorted(rejected(here / "lake"))

    save(here / "C/c.npz", layout_graph(1))
    (here / "B/bad.zip").write_text("bad")
    assert rejected_after("B") == rejected_after("C") == ["bad.npz", "bad.zip"]
    (here / "B/bad.zip").unlink()
    assert rejected_after("B") == rejected_after("C") == ["bad.npz"]
    (here / "C/c.npz").write_text("bad")
    assert rejected_after("C") == ["bad.npz", "c.npz"]
    (here / "C/c.npz").unlink()
    assert rejected_after("C") == ["bad.npz"]
    assert "c" in graph_ids(here / "lake")
    (here / "lone.zip").write_text("bad")
    assert rejected_after("lone.zip") == ["bad.npz", "lone.zip"]
    (here / "lone.zip").unlink()
    assert rejected_after("lone.zip") == ["bad.npz"]


def test_a_rejection_does_not_outlive_an_upgrade(tmp_path, monkeypatch):
    def broken_inflater(*_):
        raise sourcing.BadFileError("it is corrupt")

    source = save(tmp_path / "g.npz", tile_graph(1))
    with monkeypatch.context() as patch:
        patch.setattr("isal.__version__", "1.7.0")
        patch.setattr(ingest, "read_graph_file", broken_inflater)
        build(source, tmp_path / "lake", stages=CORE)
        assert not build(source, tmp_path / "lake", stages=CORE).executed
    assert list(rejected(tmp_path / "lake")) == ["g.npz"]
    build(source, tmp_path / "lake", stages=CORE)
    assert (graph_ids(tmp_path / "lake"), rejected(tmp_path / "lake")) == (["g"], {})


@pytest.mark.parametrize("make", [tile_graph, layout_graph])
def test_a_file_that_does_not_fit_in_memory_blocks_no_other(tmp_path, monkeypatch, make):
    write_graphs = ingest_rows._write_graphs

    def with_little_memory(output, graphs):
        if any(graph.source.graph_id == "huge" for graph in graphs):
            raise MemoryError
        write_graphs(output, graphs)

    for seed, name in enumerate(["a", "b", "c", "huge"]):
        save(tmp_path / f"source/valid/{name}.npz", make(seed, 3))
    with monkeypatch.context() as patch:
        patch.setattr(ingest_rows, "_write_graphs", with_little_memory)
        build(tmp_path / "source", tmp_path / "lake", stages=CORE)
    assert graph_ids(tmp_path / "lake", "pruned_nodes") == ["a", "b", "c"]
    assert rejected(tmp_path / "lake") == {"huge.npz": "it does not fit in memory; the next run tries again"}
    build(tmp_path / "source", tmp_path / "lake", stages=CORE)
    assert (graph_ids(tmp_path / "lake"), rejected(tmp_path / "lake")) == (["a", "b", "c", "huge"], {})


@pytest.mark.integration
def test_nor_does_one_that_gets_its_worker_killed(tmp_path):
    def deadly(task, execute=ingest.TPUGRAPHS.execute):
        if {file.graph_id for file in task.payload.files} - task.payload.too_large >= {"huge"}:
            os.kill(os.getpid(), signal.SIGKILL)
        return execute(task)

    for seed, name in enumerate(["a", "b", "c", "huge"]):
        save(tmp_path / f"source/valid/{name}.npz", tile_graph(seed, 3))
    stages = Registry(replace(stage, execute=deadly) if stage.name == "ingest" else stage for stage in CORE.stages)
    build(tmp_path / "source", tmp_path / "lake", stages=stages, workers=2)
    assert (graph_ids(tmp_path / "lake"), list(rejected(tmp_path / "lake"))) == (["a", "b", "c"], ["huge.npz"])


def test_a_move_that_was_seen_but_not_read_is_followed_once_the_source_returns(here):
    (here / "away/moved/valid").mkdir(parents=True)
    (here / "away/valid/t1.npz").rename(here / "away/moved/valid/t1.npz")
    (here / "away").rename(here / "A")
    with open_session(LakeFolder.at(here / "lake"), CORE, Update(with_remembered=True), Workers(1)) as session:
        next(session.due())  # This run records the new path, and ends before it has published anything.
    (here / "A").rename(here / "away")
    build(None, here / "lake", stages=CORE)
    (here / "away").rename(here / "A")
    assert build(None, here / "lake", stages=CORE).executed
    assert table(here / "lake", "graphs").filter(graph_id="t1")["source_path"].item() == str(
        here / "A/moved/valid/t1.npz"
    )
    assert not build(None, here / "lake", stages=CORE).executed
