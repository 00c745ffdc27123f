"""Every table with a `graph_id` has `graph_key`, in new lakes and in those of every earlier format."""

import json
import os
import shutil

import duckdb
import polars as pl
import pytest

from graphlake import Lake
from graphlake.hlo.tables import NODES
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from tests.lake.test_file_migration import faults, files_in, migrate
from tests.lake.test_migration import unpacked
from tests.lakes import build, graphlake, keyed, only_stages, parquet_files, table

OLDER = [f"format-{version}.zip" for version in (1, 2, 3, 4)]


def by_folder(lake):
    return {path.name: pl.read_parquet(path, hive_partitioning=True).sort(pl.all()) for path in lake.glob("[!_]*/")}


def test_the_files_have_the_key(demo_lake):
    tables = {name: rows for name, rows in by_folder(demo_lake).items() if "graph_id" in rows}
    assert {"nodes", "layout_configs", "folds", "nnet3_nodes", "layout_features"} <= tables.keys()
    for name, rows in tables.items():
        assert rows.equals(keyed(rows.drop("graph_key"))), name
    assert tables["graphs"]["graph_id"].n_unique() < tables["graphs"]["graph_key"].n_unique() == len(tables["graphs"])


def test_a_join_on_it_is_right_without_the_folders_names(demo_lake):
    graphs, nodes = (
        f"read_parquet('{demo_lake}/{t}/*/*/*', hive_partitioning = false) AS {t}" for t in ("graphs", "nodes")
    )
    query = f"SELECT num_nodes, count(*) FROM {graphs} JOIN {nodes} USING (graph_key) GROUP BY graph_key, num_nodes"
    stated, counted = zip(*duckdb.sql(query).fetchall(), strict=True)
    assert (stated, len(stated)) == (counted, 55)


@pytest.mark.parametrize("name", OLDER)
@pytest.mark.integration
def test_an_older_lake_gives_it_to_readers_and_then_gets_it_without_its_source(tmp_path, name):
    lake = unpacked(name, tmp_path)
    shutil.rmtree(tmp_path / "source")
    stored = by_folder(lake)
    assert "graph_key" not in stored["graphs"]
    # Otherwise `verify` would compare none of its graphs with their files.
    assert LakeState(LakeFolder.at(lake)).manifest_of("tile-xla", "nodes").has_as_declared(NODES)
    expected, database = {name: keyed(rows) for name, rows in stored.items()}, Lake(lake).duckdb()
    for each, rows in expected.items():
        assert Lake(lake).table(each).sort(pl.all()).collect().equals(rows), each
    assert {key for (key,) in database.execute("SELECT graph_key FROM layouts").fetchall()} == set(
        expected["layout_choices"]["graph_key"]
    )

    state = migrate(lake)
    for each, rows in by_folder(lake).items():
        assert rows.equals(expected[each]), each
        assert state.collections_without_graph_key(each) == []
    assert faults(lake) == []


@pytest.mark.integration
def test_the_migration_leaves_other_tables_alone_and_makes_no_stage_due(tmp_path):
    lake = unpacked("format-4.zip", tmp_path)
    statistics = parquet_files(lake / "feature_stats").keys()
    stages = only_stages("ingest", "prune", "runtimes", "layout_features")
    executed = build(None, lake, stages=stages, only=["layout-xla-default"]).executed
    assert [stage for collection, stage in executed if collection == "layout-xla-default"] == ["layout_features"]
    assert parquet_files(lake / "feature_stats").keys() == statistics


@pytest.mark.integration
def test_readers_see_it_in_every_collection_of_a_half_migrated_lake(tmp_path):
    lake = unpacked("format-4.zip", tmp_path)
    old, expected = shutil.copytree(lake, tmp_path / "old"), keyed(by_folder(lake)["graphs"])
    migrate(lake)
    for folder in (*old.glob("*/collection=tile-xla"), old / "_graphlake/manifests/tile-xla"):
        shutil.rmtree(lake / folder.relative_to(old))
        shutil.copytree(folder, lake / folder.relative_to(old))
    assert LakeState(LakeFolder.at(lake)).collections_without_graph_key("graphs") == ["tile-xla"]
    assert Lake(lake).table("graphs").sort(pl.all()).collect().equals(expected)
    in_sql = pl.from_arrow(Lake(lake).duckdb().sql("FROM graphs").to_arrow_table())
    assert in_sql.sort(pl.all()).equals(expected)


@pytest.mark.integration
def test_a_table_that_has_lost_a_file_gets_it_once_a_run_has_mended_that(tmp_path):
    lake = unpacked("format-4.zip", tmp_path)
    expected = keyed(by_folder(lake)["edges"])
    os.remove(LakeState(LakeFolder.at(lake)).files("layout-xla-default", "edges")[-1].path)
    assert migrate(lake).collections_without_graph_key("edges") == ["layout-xla-default"]
    assert Lake(lake).duckdb().sql("FROM edges").columns == expected.columns
    build(tmp_path / "source/npz", lake, stages=only_stages("ingest"))
    assert (table(lake, "edges").sort(pl.all()).equals(expected), faults(lake)) == (True, [])


@pytest.mark.integration
def test_a_snapshot_of_an_older_lake_gives_it_and_stays_as_it_is(tmp_path):
    lake = unpacked("format-4.zip", tmp_path)
    assert graphlake("snapshot", "old", "--lake", lake).exit_code == 0
    files = files_in(lake / "_snapshots")
    migrate(lake)
    query = "SELECT graph_key FROM graphs ORDER BY ALL"
    then, now = (graphlake("sql", query, "--lake", lake, "--json", *flag).output for flag in (["--snapshot=old"], []))
    assert {"graph_key": "tile-xla/train/b"} in json.loads(then) == json.loads(now)
    assert files_in(lake / "_snapshots") == files


@pytest.mark.parametrize("command", ["memory", "cost"])
def test_commands_take_it_and_give_it_back(tmp_path, command):
    lake = unpacked("format-5.zip", tmp_path)
    by_key, by_id = (
        json.loads(graphlake(command, name, "--lake", lake, "--json").stdout)
        for name in ("xla-programs/none/program/mlp", "program/mlp")
    )
    assert (by_key, by_key["graph_key"]) == (by_id, "xla-programs/none/program/mlp")


def test_a_dataset_takes_it(demo_lake):
    data, key = (
        Lake(demo_lake).dataset(["layout-xla-default", "layout-xla-random"], "train"),
        "layout-xla-random/train/alder_batch_8",
    )
    assert (data[key].graph_key, data[key].collection, key in data) == (key, "layout-xla-random", True)
    assert [graph.graph_key for graph in data.subset([key])] == [key]
