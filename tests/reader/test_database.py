"""`Lake.duckdb()`."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from graphlake import Column, Lake, graph_table
from graphlake.engine.registry import Registry
from graphlake.hlo.names import LAYOUT_FEATURES
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.reader.database_files import _PublishedFiles
from graphlake.tpugraphs.synthetic import layout_graph
from tests.engine.toy_format import SIZES, TOY_EDGES
from tests.lake.test_evolution import BEFORE, with_label
from tests.lake.test_migration import unpacked
from tests.lakes import STAGES, build, keyed, only_stages, save, table
from tests.servers import copy_tree

SMALL = only_stages("ingest", "prune")
FILES = {"xla/default/train/a": 1, "xla/random/train/a": 2, "xla/random/valid/a": 3, "xla/random/test/b": 4}


def arrays_of(name):
    arrays = layout_graph(FILES[name], 40)
    arrays["config_runtime"][slice(None) if "/test/" in name else slice(3)] = 0
    return arrays


def where(name):
    program, search, split, graph_id = name.split("/")
    return f"collection = 'layout-{program}-{search}' AND split = '{split}' AND graph_id = '{graph_id}'"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("database")
    for name in FILES:
        save(folder / f"source/layout/{name}.npz", arrays_of(name))
    build(folder / "source", folder / "lake", stages=SMALL)
    return folder / "lake"


@pytest.fixture(scope="module")
def database(original):
    return Lake(original).duckdb()


@pytest.fixture
def lake(original, tmp_path):
    return shutil.copytree(original, tmp_path / "lake")


def assert_views_are_the_tables(database, lake, names):
    for name in names:
        found, expected = pl.from_arrow(database.sql(f"FROM {name}").to_arrow_table()), keyed(table(lake, name))
        assert found.sort(pl.all()).equals(expected.sort(pl.all())), name


@pytest.mark.integration
def test_every_public_table_is_a_view(demo_lake):
    database, names = Lake(demo_lake).duckdb(), [declared.name for declared in STAGES.public_tables]
    views = {*names, "layouts", "layout_effects", "config_summary"}
    assert {name for (name,) in database.execute("SHOW TABLES").fetchall()} == views
    assert_views_are_the_tables(database, demo_lake, names)


def test_views_and_their_columns_have_their_descriptions(demo_lake):
    database = Lake(demo_lake).duckdb()
    of_views = dict(database.execute("SELECT view_name, comment FROM duckdb_views() WHERE NOT internal").fetchall())
    listed = database.execute("SELECT table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal")
    of_columns = {(view, column): comment for view, column, comment in listed.fetchall()}
    assert [subject for subject, comment in (of_views | of_columns).items() if not comment] == []
    for declared in STAGES.public_tables:
        assert of_views[declared.name] == declared.description
        assert [of_columns[declared.name, c.name] for c in declared.columns] == [
            c.description for c in declared.columns
        ]
    assert "Join" in of_columns["layouts", "graph_key"]


def test_a_plugins_descriptions_stay_text_and_need_no_plugin(lake):
    text = "It's \"odd\"'; DROP VIEW graphs; --"

    @graph_table(columns=[Column('a "b".c', pa.int32(), f"{text}\n\0")])
    def odd(graph):
        """It's a table."""
        return {'a "b".c': 1}

    build(None, lake, stages=Registry([*SMALL.stages, odd]))
    database = Lake(lake).duckdb()
    comments = dict(
        database.execute("SELECT column_name, comment FROM duckdb_columns() WHERE table_name = 'odd'").fetchall()
    )
    assert comments['a "b".c'].startswith(text)
    assert database.execute("SELECT comment FROM duckdb_views() WHERE view_name = 'odd'").fetchall() == [
        ("It's a table.",)
    ]
    assert len(database.execute("FROM graphs JOIN odd USING (graph_key)").fetchall()) == len(FILES)


@pytest.mark.parametrize("name", FILES)
def test_layouts_give_the_source_back(database, name):
    rows = database.sql(f"FROM layouts WHERE {where(name)} ORDER BY config_id, slot").to_arrow_table()
    source, columns = arrays_of(name), ["collection", "split", "graph_id", "config_id", "runtime_ns", "slot", "node_id"]
    configs, slots = np.indices(source["node_config_feat"].shape[:2]).reshape(2, -1)
    assert rows.column_names == [*columns, *LAYOUT_FEATURES, "graph_key"]
    assert np.array_equal(np.stack(rows.columns[7:-1], 1), source["node_config_feat"][configs, slots])
    assert np.array_equal([rows["config_id"], rows["slot"]], [configs, slots])
    assert np.array_equal(rows["node_id"], source["node_config_ids"][slots])
    assert rows["runtime_ns"].to_pylist() == [runtime or None for runtime in source["config_runtime"][configs]]


@pytest.mark.parametrize("name", FILES)
def test_effects_are_those_of_numpy(database, name):
    rows = database.sql(f"FROM layout_effects WHERE {where(name)}").to_arrow_table().to_pylist()
    source = arrays_of(name)
    layouts, measured = source["node_config_feat"], source["config_runtime"] > 0
    logs = np.log(source["config_runtime"][measured])
    assert len(rows) == sum(len(np.unique(of_slot, axis=0)) for of_slot in layouts.swapaxes(0, 1))
    for row in rows:
        takes_it = (layouts[measured, row["slot"]] == [row[feature] for feature in LAYOUT_FEATURES]).all(1)
        assert (row["node_id"], row["num_measured"]) == (source["node_config_ids"][row["slot"]], takes_it.sum())
        assert row["effect"] == (pytest.approx(logs[takes_it].mean() - logs.mean()) if takes_it.any() else None)
    chosen = database.execute(f"SELECT slot, effect FROM layout_effects WHERE {where(name)} AND choice = 1").fetchall()
    assert dict(chosen) == pytest.approx({row["slot"]: row["effect"] for row in rows if row["choice"] == 1})


@pytest.mark.parametrize("condition", ["graph_id = '{}'", "graph_key = 'layout-xla-random/{split}/{}'"])
def test_one_graph_needs_no_other_graphs_rows(lake, condition):
    for path in lake.glob("layout_c*/*/split=[tv][ra]*/*.parquet"):
        content = path.read_bytes()
        footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        path.write_bytes(content[:4] + b"\xff" * (footer - 4) + content[footer:])
    database = Lake(lake).duckdb()
    for query in ("layouts WHERE config_id = 7 AND", "layout_effects WHERE"):
        assert database.execute(f"FROM {query} {condition.format('b', split='test')}").fetchall()
        with pytest.raises(duckdb.Error):
            database.execute(f"FROM {query} {condition.format('a', split='train')}").fetchall()


@pytest.mark.parametrize("place", ['it\'s "é" \\', "[a]*?\\", "collection=x/split=7", os.fsdecode(b"\xff")])
def test_any_path_will_do(original, tmp_path, place):
    database = Lake(shutil.copytree(original, tmp_path / place)).duckdb()
    assert_views_are_the_tables(database.cursor(), original, ["graphs", "layout_configs"])


def test_threads_that_share_a_file_keep_their_positions(original):
    path = next(original.glob("graphs/*/*/*.parquet"))
    file = _PublishedFiles(LakeState(LakeFolder.at(original))).open(f"lake/{path.relative_to(original)}")
    file.seek(10)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: (file.seek(0), file.read(4))[1]).result() == b"PAR1"
    assert file.read(20) == path.read_bytes()[10:30]
    file.close()


@pytest.mark.integration
def test_a_lake_on_s3_needs_no_extension(original, database, bucket):
    remote = Lake(copy_tree(original, f"{bucket}/lake")).duckdb()
    assert_views_are_the_tables(remote, original, [declared.name for declared in SMALL.public_tables])
    for query in ("FROM layouts ORDER BY ALL", "SELECT extension_name FROM duckdb_extensions() WHERE loaded"):
        assert remote.execute(query).fetchall() == database.execute(query).fetchall()


def test_no_extension_is_installed_unasked(database):
    assert database.execute("SELECT current_setting('autoinstall_known_extensions')").fetchall() == [(False,)]


def test_views_stay_at_their_version_and_a_table_that_lags_is_refused(lake, tmp_path):
    pinned, count = Lake(lake).pin(), "SELECT count(*) FROM graphs"
    before = pinned.duckdb()
    build(save(tmp_path / "layout/xla/random/train/c.npz", layout_graph(5, 5)), lake, stages=only_stages("ingest"))
    now = Lake(lake).duckdb()
    assert [each.execute(count).fetchone()[0] for each in (before, pinned.duckdb(), now)] == [4, 4, 5]
    for query in (
        "SELECT count(*) FROM pruned_nodes",
        "FROM pruned_nodes WHERE node_id = 1 AND split = 'train'",
        "FROM nodes ANTI JOIN pruned_nodes USING (collection, split, graph_id, node_id)",
    ):
        with pytest.raises(duckdb.Error, match="pruned_nodes of layout-xla-random is missing or out of date"):
            now.execute(query).fetchall()


@pytest.mark.parametrize("which", [min, max])
@pytest.mark.parametrize("place", ["plain", "a=b"])
def test_a_missing_file_fails_only_its_table(original, tmp_path, place, which):
    lake = shutil.copytree(original, tmp_path / place)
    (gone := which(lake.glob("edges/*/*/*.parquet"))).unlink()
    database = Lake(lake).duckdb()
    assert len(database.execute("FROM graphs").fetchall()) == 4
    with pytest.raises(duckdb.Error, match=gone.name):
        database.execute("FROM edges").fetchall()


def test_unknown_tables_of_two_schemas(tmp_path, monkeypatch):
    for name in ("a.toy", "c.other"):
        (tmp_path / name).write_text("x y\n")
    sources, lake = [tmp_path / "a.toy", tmp_path / "c.other"], tmp_path / "lake"
    build(sources, lake, stages=BEFORE)
    monkeypatch.setattr("graphlake.engine.session.Session.left_behind", lambda *_: ())  # As if it were killed there.
    build(None, lake, stages=with_label(TOY_EDGES), only=["toys"])
    database = Lake(lake).duckdb()
    assert dict(database.execute(f"SELECT graph_id, label FROM {TOY_EDGES.name}").fetchall()) == {"a": "new", "c": None}
    assert len(database.execute(f"FROM {SIZES.writes[0].name}").fetchall()) == 2


def test_a_lake_of_the_first_release(tmp_path):
    lake = unpacked("format-1.zip", tmp_path)
    database = Lake(lake).duckdb()
    assert_views_are_the_tables(database, lake, [path.name for path in lake.glob("[!_]*")])
    source = np.load(tmp_path / "source/npz/layout/xla/default/train/a.npz")["node_config_feat"]
    rows = database.execute(f"FROM layouts WHERE {where('xla/default/train/a')} ORDER BY config_id, slot").fetchall()
    assert np.array_equal([row[7:-1] for row in rows], source.reshape(-1, 18))
