"""Tables of one's own, as docs/extending.md has them."""

import re
import shlex
import shutil
import sys
from importlib import metadata

import dagster as dg
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from graphlake import Column, GraphlakeError, Lake, LakeChangedError, graph_table
from graphlake.engine.registry import Registry
from graphlake.pipelines.definitions import LakeResource, definitions_for
from graphlake.registry import load_registry
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import CORE, build, graphlake, parquet_files, save, table
from tests.test_docs import blocks

DEGREES, _ = blocks("docs/extending.md", "python")
SIZE = Column("size", pa.int32(), "A number.")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins") / "now"
    for seed, name in enumerate("abt"):
        save(folder / f"source/{name}.npz", (tile_graph if name == "t" else layout_graph)(seed, 5))
    (folder / "degrees.py").write_text(DEGREES)
    build(folder / "source", folder / "lake")
    return folder.rename(folder.with_name("before"))


@pytest.fixture
def here(original, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(original, original.with_name("now")))
    yield folder
    shutil.rmtree(folder)


def update(*plugins, **request):
    extra = [stage for stage in load_registry(plugins).stages if stage.name.startswith("table_")]
    return build(None, "lake", stages=Registry([*CORE.stages, *extra]), **request).executed


def rows(name):
    return Lake("lake").table(name).collect()


def assert_degrees_are_right():
    uses = table("lake", "pruned_edges").group_by("graph_id", node_id="producer").len()
    expected = table("lake", "pruned_nodes").join(uses, ["graph_id", "node_id"], "left", maintain_order="left")
    found = rows("node_degrees").sort("collection", "graph_id", "node_id")
    assert found["graph_id", "node_id", "fan_out"].rows() == expected["graph_id", "node_id", "len"].fill_null(0).rows()


@pytest.mark.integration
def test_the_page(here):
    [commands] = blocks("docs/extending.md", "sh")
    for line in commands.splitlines():
        result = graphlake(*shlex.split(line)[1:])
        assert (result.exit_code, result.stderr) == (0, ""), line
    assert re.search(rf"node_degrees +{len(table('lake', 'pruned_nodes'))} ", result.output)
    assert_degrees_are_right()


def test_only_what_changed_is_redone(here):
    every_shard = {("layout-custom", "table_node_degrees"): 2, ("tile-custom", "table_node_degrees"): 1}
    assert update("degrees.py") == every_shard
    assert update("degrees.py") == {}
    save(here / "source/a.npz", layout_graph(7, 5))
    assert {key: n for key, n in update("degrees.py").items() if key in every_shard} == {next(iter(every_shard)): 1}
    assert_degrees_are_right()
    (here / "degrees.py").write_text(DEGREES.replace("version=1", "version=2"))
    assert update("degrees.py") == every_shard
    (here / "degrees.py").write_text(DEGREES.replace("version=1", "version=2").replace("int32", "int64"))
    assert update("degrees.py", only=["tile-custom"]) == every_shard
    assert rows("node_degrees").schema["fan_out"] == pl.Int64


def times(factor):
    return DEGREES.replace('"fan_out": fan_out', f'"fan_out": fan_out * {factor}')


def test_an_edited_plugin_redoes_its_table_everywhere(here):
    update("degrees.py")
    before = rows("node_degrees")
    (here / "degrees.py").write_text(times(10))
    verdict = graphlake("verify", "--plugin", "degrees.py", "--workers", 1)
    assert (verdict.exit_code, "built before its plugin changed: node_degrees" in verdict.output) == (1, True)
    assert graphlake("status", "--check", "--plugin", "degrees.py").exit_code == 1
    assert set(update("degrees.py", only=["tile-custom"])) == {
        (collection, "table_node_degrees") for collection in ("layout-custom", "tile-custom")
    }
    assert rows("node_degrees").equals(before.with_columns(pl.col("fan_out") * 10))
    (here / "degrees.py").write_bytes(times(10).replace("\n", "\r\n").encode())
    assert update("degrees.py") == {}


def test_old_rows_lag_once_another_collection_has_new_ones(here):
    update("degrees.py")
    fails_on_layouts = times(10).replace("    fan_out =", "    1 / (graph.graph_id == 't')\n    fan_out =")
    (here / "degrees.py").write_text(fails_on_layouts)
    with pytest.raises(GraphlakeError, match="ZeroDivisionError"):
        update("degrees.py", only=["tile-custom"])
    with pytest.raises(LakeChangedError, match="layout-custom"):
        Lake("lake").table("node_degrees").collect()
    assert graphlake("status", "--check").exit_code == 1
    (here / "degrees.py").write_text(DEGREES)
    update("degrees.py")
    assert_degrees_are_right()


def test_a_plugin_whose_function_lies_in_another_file(here, monkeypatch):
    maker = DEGREES.partition("@graphlake")[0] + (
        "def constant(value):\n"
        "    def sizes(graph):\n"
        "        return {'size': value}\n"
        "    return graphlake.graph_table(columns=[graphlake.Column('size', pa.int32(), 'A number.')])(sizes)\n"
    )
    (here / "table_maker.py").write_text(maker)
    monkeypatch.syspath_prepend(here)
    for value in (1, 2):
        (here / "mine.py").write_text(f"import table_maker\nsizes = table_maker.constant({value})\n")
        update("mine.py")
        assert rows("sizes")["size"].to_list() == [value] * 3


@pytest.mark.integration
def test_without_the_plugin_its_table_stays_and_is_reported_when_it_lags(here):
    update("degrees.py")
    before = parquet_files(here / "lake/node_degrees")
    assert not build(None, "lake").warnings
    assert graphlake("verify", "--workers", 1).exit_code == 0
    assert_degrees_are_right()

    save(here / "source/a.npz", layout_graph(7, 5))
    results = [graphlake("run", "--workers", 1), graphlake("status"), graphlake("verify", "--workers", 1)]
    assert [result.exit_code for result in results] == [1, 0, 1]
    assert all("node_degrees lags in layout-custom, and its plugin is not loaded" in each.output for each in results)
    assert parquet_files(here / "lake/node_degrees") == before
    with pytest.raises(LakeChangedError, match="node_degrees of layout-custom"):
        rows("node_degrees")

    assert "no table of a plugin" in graphlake("forget", "--table", "nodes").stderr
    assert graphlake(*results[1].output.rpartition("with: graphlake ")[2].split()).exit_code == 0
    assert (graphlake("verify", "--workers", 1).exit_code, (here / "lake/node_degrees").exists()) == (0, False)


@pytest.mark.integration
def test_a_failure_names_its_place_and_stops_no_other_table(here):
    update("degrees.py")
    before = parquet_files(here / "lake/node_degrees")
    (here / "degrees.py").write_text(DEGREES.replace("    fan_out =", "    1 / (graph.graph_id != 'a')\n    fan_out ="))
    save(here / "source/a.npz", layout_graph(7, 9))
    result = graphlake("run", "--plugin", "degrees.py", "--workers", 1)
    assert (result.exit_code, result.stderr) == (
        1,
        f"Error: {here}/degrees.py, line 17: the table node_degrees fails on the graph layout-custom/train/a: "
        "ZeroDivisionError: division by zero\n",
    )
    assert parquet_files(here / "lake/node_degrees") == before
    assert 9 in rows("runtime_stats")["num_configs"]
    assert rows("graph_quality").height == 3


RESULTS = {
    "single values": ({"size": np.int64(3)}, [3, 3, 3]),
    "a list": ({"size": [4]}, [4, 4, 4]),
    "whole floats": ({"size": np.ones(1)}, [1, 1, 1]),
    "arrow": (pa.table({"size": [5]}), [5, 5, 5]),
    "polars": (pl.DataFrame({"size": [6]}), [6, 6, 6]),
    "nothing": (None, []),
    "no rows": ({"size": []}, []),
    "another column": ({"width": 1}, r"graph \S+/a: ValueError: it returned the columns \['width'\]"),
    "a null": ({"size": None}, r"graph \S+/a: ValueError: size holds a null"),
    "too large": ({"size": np.array([2**40])}, r"graph \S+/a: ArrowInvalid"),
    "a fraction": ({"size": 0.5}, r"graph \S+/a: "),
    "text": ({"size": "x"}, r"graph \S+/a: Arrow"),
    "two rows": ({"size": [1, 2]}, "sizes.unique_key: a .train.: 2 rows"),
}


@pytest.mark.parametrize("case", RESULTS)
def test_what_a_function_may_return(here, case):
    result, expected = RESULTS[case]

    @graph_table(columns=[SIZE])
    def sizes(graph):
        return result

    if isinstance(expected, str):
        with pytest.raises(GraphlakeError, match=expected):
            update(sizes, only=["layout-custom"])
        assert not list(here.glob("lake/sizes/collection=layout-custom"))
    else:
        update(sizes)
        assert rows("sizes")["size"].to_list() == expected


def test_the_graph_is_the_readers(here):
    def sums(graph):
        return {"size": int(graph.configs(graph.config_ids).features.sum() + graph.node_feat[:, 0].sum())}

    decorated, lake = graph_table(columns=[SIZE])(sums), Lake("lake")
    update(decorated)
    assert not (here / "lake/_graphlake/reader").exists()
    graphs = [graph for collection in lake.splits() for graph in lake.dataset(collection, "train")]
    assert dict(rows("sums")["graph_id", "size"].rows()) == {g.graph_id: decorated(g)["size"] for g in graphs}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def node_degrees", "def nodes", "the table name 'nodes' is taken by the stage ingest"),
        ("def node_degrees", "def runtime_stats", "the table name 'runtime_stats' is taken"),
        ("def node_degrees", "def value_counts", "the table name 'value_counts' is taken"),
        ("def node_degrees", "def nnet3_files", "the table name 'nnet3_files' is taken"),
        ("def node_degrees", "def ranker", "the table name 'ranker' is taken"),
        ("def node_degrees", "def _graphlake", "its name must be a small letter"),
        ('Column("fan_out"', 'Column("split"', "the column name 'split' is taken"),
        ('key=["node_id"]', 'key=["node"]', "`key` must be a list of some of its plain columns"),
        ("pa.int32(),", "int,", "give `columns` as a list"),
        ("import numpy", "import nonesuch", "cannot be loaded: ModuleNotFoundError: No module named 'nonesuch'"),
        ("@graphlake.", "unused = graphlake.", "declares no table"),
    ],
)
def test_a_faulty_plugin_is_refused_before_a_lake_is_made(tmp_path, old, new, message):
    (tmp_path / "mine.py").write_text(DEGREES.replace(old, new))
    result = graphlake("run", tmp_path, "--lake", tmp_path / "lake", "--plugin", tmp_path / "mine.py")
    assert (result.exit_code, message in result.stderr, "mine.py" in result.stderr) == (1, True, True), result.stderr
    assert not (tmp_path / "lake").exists()


def test_every_way_to_load_one(tmp_path, monkeypatch):
    def has_it(*plugins):
        return [each.name for each in load_registry(plugins).tables].count("node_degrees") == 1

    (file := tmp_path / "my_degrees.py").write_text(DEGREES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_degrees", raising=False)
    assert not has_it()
    assert has_it(file)
    assert has_it("my_degrees", str(file), sys.modules.get("my_degrees") or "my_degrees")
    with monkeypatch.context() as patch:
        patch.setenv("GRAPHLAKE_PLUGINS", f"{file},my_degrees:{file}")
        assert has_it()
    with pytest.raises(GraphlakeError, match=r"other.py: the table name 'node_degrees' is taken by .*my_degrees.py"):
        has_it(file, shutil.copy(file, tmp_path / "other.py"))

    (installed := tmp_path / "mine-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: mine\nVersion: 1\n")
    for target in ("my_degrees", "my_degrees:node_degrees"):
        (installed / "entry_points.txt").write_text(f"[graphlake]\nmine = {target}\n")
        metadata.MetadataPathFinder().invalidate_caches()
        assert has_it()


def test_it_is_an_asset_with_a_check(here):
    definitions = definitions_for(LakeResource(path="lake", workers=1), plugins=["degrees.py"])
    spec = definitions.resolve_assets_def("node_degrees").get_asset_spec(key := dg.AssetKey("node_degrees"))
    assert (spec.description, spec.group_name) == ("How widely each kept node is used.", "plugins")
    assert dg.AssetKey("removed_nodes") in {dep.asset_key for dep in spec.deps}
    job = definitions.resolve_job_def("build_lake")
    result = job.execute_in_process(partition_key="tile-custom", asset_selection=[key])
    assert [(check.check_name, check.passed) for check in result.get_asset_check_evaluations()] == [
        ("unique_key", True),
        ("does_not_lag", True),
    ]
    assert pl.read_parquet("lake/node_degrees")["graph_id"].unique().to_list() == ["t"]


@pytest.mark.integration
def test_on_dask_workers_that_do_not_have_the_file(here, cluster):
    (here / "degrees.py").write_text(DEGREES.replace("    fan_out =", "    1 / (graph.graph_id != 'a')\n    fan_out ="))
    cluster.add_worker(cwd="/")
    result = graphlake("run", "--plugin", "degrees.py", "--scheduler", cluster.address)
    assert "degrees.py, line 17: the table node_degrees fails on the graph layout-custom/train/a" in result.stderr
    (here / "degrees.py").write_text(DEGREES + "\nimport os\nos.unlink(__file__)\n")
    assert graphlake("run", "--plugin", "degrees.py", "--scheduler", cluster.address).exit_code == 0
    assert_degrees_are_right()


@pytest.mark.integration
def test_a_function_that_cannot_be_sent_to_workers(here):
    (here / "degrees.py").write_text(
        DEGREES.replace("    fan_out =", "    lock.locked()\n    fan_out =")
        + "import threading\nlock = threading.Lock()\n"
    )
    assert "run with --workers 1" in graphlake("run", "--plugin", "degrees.py", "--workers", 2).stderr
    assert graphlake("run", "--plugin", "degrees.py", "--workers", 1).exit_code == 0
