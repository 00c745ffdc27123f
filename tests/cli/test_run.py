import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import dagster as dg
import duckdb
import polars as pl
import pytest

from graphlake.hlo.collections import DATASET_COLLECTIONS
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.pipelines.definitions import defs
from graphlake.pipelines.home import dagster_home
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.util.text import counted
from tests.lakes import (
    STAGES,
    build,
    graph_ids,
    graphlake,
    parquet_files,
    save,
    table,
    tables,
)
from tests.pipelines.deployment import TABLES, latest, not_fresh


@pytest.mark.integration
def test_demo(tmp_path, demo_lake, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    lake = tmp_path / "it's [1]?"
    result = graphlake("demo", "--lake", lake, "--workers", 2)
    assert (result.exit_code, result.stderr) == (0, "")
    for name, rows in tables(demo_lake, ignoring=(varying := ["source_path", "fingerprint"])).items():
        assert rows.equals(
            table(lake, name).filter(pl.col("collection").is_in(DATASET_COLLECTIONS)).drop(varying, strict=False)
        )
    assert set(table(lake, "nnet3_removed_nodes")["reason"]) == {"unused_input"}
    assert set(table(lake, "removed_nodes").filter(graph_id="xla/mlp")["reason"]) == {"unused_input", "unreachable"}
    assert "model.py:9" in graphlake("memory", "xla/mlp", "--lake", lake).output
    hinted = graphlake(*shlex.split(re.search("graphlake (sql .*)", result.output)[1]), "--json")
    assert json.loads(hinted.output)[0]["collection"] in DATASET_COLLECTIONS

    before, history = parquet_files(lake), dg.DagsterInstance.from_config(str(dagster_home(LakeFolder.at(lake))))
    runs = history.get_runs()
    assert {run.tags["dagster/partition"] for run in runs if run.is_success} == {
        *DATASET_COLLECTIONS,
        "kaldi-nnet3",
        "xla-programs",
        "pytorch-programs",
        "onnx-programs",
    }
    assert not history.telemetry_enabled
    assert_reads_as_complete(history, lake)
    assert "Up to date" in graphlake("demo", "--lake", lake).output
    assert (parquet_files(lake), len(history.get_runs())) == (before, len(runs))


def assert_reads_as_complete(instance, lake):
    assert not_fresh(instance, defs) == {}
    assert latest(instance, "nodes", "tile-custom")["no_input"] == "No source has files of tile-custom."
    assert "give no rows" in latest(instance, "nodes", "kaldi-nnet3")["no_input"]
    files = list(Path(lake, "_graphlake/demo-source/npz/tile").rglob("*.npz"))
    observed = latest(instance, "tpugraphs_files", "tile-xla")
    assert (observed["files"], observed["size_bytes"]) == (len(files), sum(file.stat().st_size for file in files))
    assert observed["files_in_all_collections"] == 55
    for name in set(TABLES) - {"rejected_files"}:
        event = instance.get_latest_materialization_event(dg.AssetKey(name)).asset_materialization
        overview = event.metadata
        assert "no_input" not in overview, name
        rows = table(lake, name)
        assert overview["dagster/row_count"].value == len(rows.filter(collection=event.partition)) > 0
        assert overview["whole_table"].value == counted(len(rows), "row")
    sample = latest(instance, "nodes", "tile-xla")["sample"].splitlines()
    assert (sample[0][:10], sample[2][:10]) == ("| split | ", "| train | ")
    assert sample[-1].startswith("131 more columns left out")


def test_the_demo_data_has_what_real_data_has(demo_lake):
    assert set(table(demo_lake, "removed_nodes")["reason"]) == {"unreachable", "unused_input"}
    assert set(table(demo_lake, "edges")["kind"]) == {"operand", "call"}
    for name in ("tile_configs", "layout_configs"):
        configs = table(demo_lake, name)
        assert (configs["config_group"] < configs["config_id"]).any()
        assert (configs["runtime_ns"].is_null() == (configs["split"] == "test")).all()


def test_the_demo_refuses_other_data(tmp_path):
    build(save(tmp_path / "g.npz", tile_graph(1)), tmp_path / "lake")
    result = graphlake("demo", "--lake", tmp_path / "lake")
    assert (result.exit_code, "holds other data" in result.stderr) == (1, True)
    assert graph_ids(tmp_path / "lake") == ["g"]


@pytest.mark.integration
def test_one_collection_from_the_environment(tmp_path, monkeypatch):
    save(tmp_path / "source/a.npz", layout_graph(1))
    save(tmp_path / "source/b.npz", tile_graph(1))
    monkeypatch.setenv("GRAPHLAKE_SOURCE", str(tmp_path / "source"))
    monkeypatch.setenv("GRAPHLAKE_LAKE", str(tmp_path / "lake"))
    assert "no files of tile-xla" in graphlake("run", "--collection", "tile-xla").stderr
    assert graphlake("run", "--collection", "tile-custom", "--split", "valid", "--workers", 1).exit_code == 0
    assert table(tmp_path / "lake", "graphs")["split", "graph_id"].rows() == [("valid", "b")]
    for declared in (declared for declared in STAGES.tables if not declared.internal):
        found = duckdb.sql(f"FROM '{tmp_path}/lake/{declared.name}/*/*/*.parquet'").columns
        key = ["graph_key"] if "graph_id" in found else []
        assert found == [*declared.schema.names, *key, "collection", "split"]


def test_status(demo_lake):
    output = graphlake("status", "--lake", demo_lake).output
    assert re.search(rf"\nnodes +{len(table(demo_lake, 'nodes')):,} +[\d.]+ MB", output)
    assert re.search(r"tile-xla +11 +8 +2 +1\n", output)
    assert "0 rejected files." in output


@pytest.mark.parametrize("command", [["status"], ["sql"], ["verify"], ["run"], ["export", "out"], ["forget", "x"]])
def test_no_lake(tmp_path, command):
    result = graphlake(*command, "--lake", tmp_path / "lake")
    assert (result.exit_code, "There is no lake at" in result.stderr) == (1, True)
    assert not (tmp_path / "lake").exists()


def test_someone_elses_folder_is_left_alone(tmp_path):
    source = save(tmp_path / "lake/nodes/g.npz", tile_graph(1))
    result = graphlake("run", source, "--lake", tmp_path / "lake")
    assert (result.exit_code, "is not a lake, and holds other files" in result.stderr) == (1, True)
    assert sorted((tmp_path / "lake").rglob("*")) == [source.parent, source]


@pytest.mark.parametrize("command", ["status", "run", "verify"])
def test_a_newer_lake_is_refused(tmp_path, command):
    (tmp_path / "_graphlake").mkdir()
    (tmp_path / "_graphlake/format.json").write_text(f'{{"version": {FORMAT_VERSION + 1}, "more": 1}}')
    assert "written by a newer graphlake" in graphlake(command, "--lake", tmp_path).stderr


@pytest.mark.parametrize("flags", [["--workers", 0], ["--collection", "x"], ["--split", "train"], ["--nope"]])
def test_wrong_usage(flags):
    assert graphlake("run", *flags).exit_code == 2


def test_the_library_does_not_import_dagster():
    modules = "graphlake.engine.session, graphlake.engine.verify, graphlake.tpugraphs.export, graphlake.cli.updating"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'dagster' not in sys.modules"], check=True)


@pytest.mark.integration
def test_several_sources_and_a_path_with_spaces(tmp_path, monkeypatch):
    sources = [save(tmp_path / f"my {name}/{name}.npz", tile_graph(1)).parent for name in "abc"]
    monkeypatch.setenv("GRAPHLAKE_SOURCE", str(sources[2]))
    assert "does not exist" in graphlake("run", sources[0], tmp_path / "typo", "--lake", tmp_path / "lake").stderr
    assert not (tmp_path / "lake").exists()
    for named, expected in [(sources[:2], ["a", "b"]), ([], ["a", "b", "c"])]:
        assert graphlake("run", *named, "--lake", tmp_path / "lake", "--workers", 1).exit_code == 0
        assert graph_ids(tmp_path / "lake") == expected


@pytest.mark.integration
def test_a_run_that_publishes_nothing_says_so(tmp_path):
    (tmp_path / "bad.npz").write_text("bad")
    result = graphlake("run", tmp_path / "bad.npz", "--lake", tmp_path / "lake", "--workers", 1)
    assert (result.exit_code, result.stdout) == (1, f"No graph was published; {tmp_path}/lake holds none.\n")


@pytest.mark.parametrize("folder", ["collection=mine", "split=x"])
def test_a_folder_above_the_lake_that_misleads_readers(tmp_path, folder):
    source, lake = save(tmp_path / "g.npz", tile_graph(1)), tmp_path / folder / "lake"
    result = graphlake("run", source, "--lake", lake)
    assert (result.exit_code, f"holds the folder {folder}" in result.stderr, lake.exists()) == (1, True, False)
