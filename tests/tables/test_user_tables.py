"""Users' tables that declare what they read, and their checks."""

import shutil
from pathlib import Path

import dagster as dg
import polars as pl
import pyarrow as pa
import pytest

import graphlake as api
from graphlake import Column, GraphlakeError, Lake, graph_table
from graphlake.pipelines.definitions import LakeResource, definitions_for
from graphlake.registry import load_registry
from graphlake.tpugraphs.synthetic import layout_graph
from graphlake.xla.synthetic import write_sample
from tests.lakes import build, graphlake, parquet_files, save, table
from tests.test_docs import blocks

_, SHARES = blocks("docs/extending.md", "python")
SIZE = Column("size", pa.int64(), "A number.")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reads") / "now"
    # A shard of a whole split has the name `all` too.
    for seed, name in enumerate(["train/a", "train/all", "valid/v"]):
        save(folder / f"source/{name}.npz", layout_graph(seed, 5))
    (folder / "shares.py").write_text(SHARES)
    build(folder / "source", folder / "lake")
    return folder.rename(folder.with_name("before"))


@pytest.fixture
def here(original, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(original, original.with_name("now")))
    yield folder
    shutil.rmtree(folder)


def update(*plugins, **request):
    executed = build(None, "lake", stages=load_registry(plugins), **request).executed
    return {stage.removeprefix("table_"): n for (_, stage), n in executed.items() if stage.startswith("table_")}


def rows(name):
    return Lake("lake").table(name).collect().sort("split", pl.first())


def assert_shares_are_right():
    kept = table("lake", "pruned_nodes").group_by("split", "graph_id").len().sort("split", "graph_id")
    expected = kept.select(pl.col("len") / pl.col("len").sum().over("split"))["len"]
    assert rows("shares")["share"].to_list() == pytest.approx(expected.to_list())


@pytest.mark.integration
def test_a_table_follows_what_it_reads(here):
    assert update("shares.py") == {"dead_code": 3, "shares": 2}
    assert_shares_are_right()
    assert update("shares.py") == {}
    save(here / "source/train/b.npz", layout_graph(7, 5))
    assert update("shares.py")["shares"] == 1
    assert_shares_are_right()
    update("shares.py", options={"keep_unused_inputs": True})
    assert_shares_are_right()


def test_users_tables_are_given_the_graph_key_and_get_it(here):
    graph_id, text = Column("graph_id", pa.large_string(), "A graph.", nullable=True), pa.string()

    @graph_table(columns=[Column("seen", text, "The key that it was given.")], reads=["graphs"])
    def of_each(graph, graphs):
        return graphs.select("graph_key", seen="graph_key")  # It passes on a column that it does not declare.

    @api.table(columns=[SIZE, graph_id], key=["size"], reads=["graphs"])
    def with_ids(graphs):
        return {"size": [1, 2], "graph_id": [graphs.collect()["graph_id"].max(), None]}

    @api.table(columns=[Column("graph_key", text, "Its own."), graph_id], reads=["graphs"])
    def with_its_own(graphs):
        return {"graph_key": "mine", "graph_id": "a"}

    update(of_each, with_ids, with_its_own)
    keys = [f"layout-custom/{name}" for name in ("train/a", "train/all", "valid/v")]
    assert rows("of_each")["seen", "graph_key"].rows() == list(zip(keys, keys, strict=True))
    assert rows("with_ids")["graph_key"].to_list() == [keys[1], None, keys[2], None]
    assert rows("with_its_own")["graph_key"].to_list() == ["mine", "mine"]


def test_an_edit_of_one_plugin_reaches_the_tables_of_another(here):
    @graph_table(columns=[SIZE], reads=["dead_code"])
    def doubled(graph, dead_code):
        return {"size": 2 * dead_code["num_dead"].item()}

    update(doubled, "shares.py")
    before = rows("doubled")["size"]
    (here / "shares.py").write_text(SHARES.replace("removed_nodes.height", "removed_nodes.height + 1"))
    update(doubled, "shares.py")
    assert rows("doubled")["size"].to_list() == (before + 2).to_list()


def test_a_graph_is_given_its_rows_of_tables_that_cover_a_split(here):
    @graph_table(columns=[Column("size", pa.float64(), "")], reads=["shares", "opcode_stats"])
    def scaled(graph, opcode_stats, shares):
        return {"size": shares["share"].item() * opcode_stats["num_pruned_nodes"].sum()}

    for _ in ("at first", "after the split has grown"):
        update(scaled, "shares.py")
        kept = table("lake", "pruned_nodes").group_by("split", "graph_id").len().sort("split", "graph_id")
        assert rows("scaled")["size"].to_list() == pytest.approx(kept["len"].to_list())
        save(here / "source/train/b.npz", layout_graph(7, 5))


def test_a_table_follows_the_folds_of_related_collections(tmp_path, monkeypatch):
    @graph_table(columns=[SIZE], reads=["folds"])
    def copied(graph, folds):
        return {"size": folds["fold"].item()}

    monkeypatch.chdir(tmp_path)
    save(tmp_path / "source/layout/xla/default/train/zebra.npz", layout_graph(0, 5))
    build("source", "lake", stages=load_registry([copied]))
    before = rows("copied")["size"].item()
    for name in ("ant", "zebra"):
        save(tmp_path / f"source/layout/xla/random/train/{name}.npz", layout_graph(len(name), 5))
    save(tmp_path / "source/layout/xla/random/train/ant_batch_8.npz", layout_graph(3, 5))
    save(tmp_path / "source/layout/xla/random/train/ant_batch_9.npz", layout_graph(3, 5))
    update(copied)
    found, expected = (
        Lake("lake").table(name).sort("collection", "graph_id").collect() for name in ("copied", "folds")
    )
    assert found["size"].to_list() == expected["fold"].to_list()
    assert found["size"][0] != before


def test_the_full_view_has_every_instruction(here):
    @graph_table(columns=[SIZE], view="full", reads=["instructions"])
    def surplus(graph, rows_by_another_name):
        assert rows_by_another_name.schema["name"] == pl.String
        return {"size": len(graph.node_ids) - rows_by_another_name.height}

    write_sample(here / "source/sample")
    update(surplus)
    sizes = rows("surplus").join(table("lake", "graphs"), ["collection", "split", "graph_id"])
    assert set(sizes.filter(collection="xla-programs")["size"]) == {0}
    assert all(size == nodes for size, nodes in sizes.filter(collection="layout-custom")["size", "num_nodes"].rows())


def test_a_table_without_a_key_has_one_row_for_each_split(here):
    @api.table(columns=[SIZE], reads=["graphs", "tile_configs"])
    def train_size(graphs, tile_configs):
        assert tile_configs.collect().is_empty()
        return graphs.filter(split="train").select(size=pl.len())

    update(train_size)
    assert rows("train_size")["split", "size"].rows() == [("train", 2), ("valid", 0)]

    @api.table(columns=[SIZE], reads=["graphs"])
    def sizes(graphs):
        return graphs.select(size="num_nodes")

    with pytest.raises(GraphlakeError, match=r"fails on layout-custom/train: .* 2 rows, so it needs a `key`"):
        update(sizes)


def test_a_failed_check_keeps_the_table_as_it_was(here):
    update("shares.py")
    before = parquet_files(here / "lake/shares")
    (here / "shares.py").write_text(SHARES.replace("kept / kept.sum()", "kept / 2"))
    with pytest.raises(
        GraphlakeError, match=r"shares.within_bounds: .*train.*: 2 wrong rows, the first with graph_id a,"
    ):
        update("shares.py")
    assert parquet_files(here / "lake/shares") == before


@pytest.mark.parametrize(
    ("verdict", "finding"),
    [
        (lambda rows: rows["graph_id"].item() != "a", "train/a: the check returned False"),
        (lambda rows: rows.lazy().filter(graph_id="v"), "valid/v: 1 wrong row, the first with graph_id v, size 1"),
        (lambda rows: None, "a check must return the rows that are wrong, or True or False, not NoneType"),
        (lambda rows: 1 / 0, r"ZeroDivisionError: division by zero \(.*test_user_tables.py, line \d+\)"),
    ],
)
def test_what_a_check_of_each_graph_may_return(here, verdict, finding):
    def sensible(rows):
        return verdict(rows)

    @graph_table(columns=[SIZE], checks=[sensible])
    def sizes(graph):
        return {"size": 1}

    with pytest.raises(GraphlakeError, match=f"sizes.sensible: .*{finding}"):
        update(sizes)


OPENING = """
import graphlake, pyarrow as pa
{outside}

def fine(rows):
    {check}
    return True

@graphlake.graph_table(columns=[graphlake.Column("size", pa.int64(), "")], checks=[fine])
def sizes(graph):
    return {{"size": {inside}}}
"""
COUNT = ".table('graphs').collect().height"


@pytest.mark.parametrize(
    "parts",
    [
        {"inside": f"graphlake.Lake('lake'){COUNT}"},
        {"inside": f"graphlake.Lake('link'){COUNT}"},
        {"inside": "len(graphlake.Lake('lake').pin().dataset('layout-custom', 'train'))"},
        {"outside": "lake = graphlake.Lake('lake')", "inside": f"lake{COUNT}"},
        {"outside": f"total = graphlake.Lake('lake'){COUNT}", "inside": "total"},
        {"check": f"graphlake.Lake('lake'){COUNT}"},
    ],
)
def test_a_plugin_cannot_read_the_lake_that_is_being_built(here, parts):
    Path("link").symlink_to("lake")
    Path("mine.py").write_text(OPENING.format_map({"outside": "", "inside": "1", "check": ""} | parts))
    with pytest.raises(GraphlakeError, match=r"the lake that is being built.* in `reads`") as raised:
        update("mine.py")
    assert "mine.py" in str(raised.value)
    assert not list(here.glob("lake/sizes/*"))
    assert Lake("lake").table("graphs").collect().height == 3


def test_a_plugin_can_read_a_snapshot(here):
    assert graphlake("snapshot", "monday").exit_code == 0
    Path("mine.py").write_text(OPENING.format(outside="", check="", inside=f"graphlake.Lake('lake', 'monday'){COUNT}"))
    update("mine.py")
    assert rows("sizes")["size"].to_list() == [3, 3, 3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("removed_nodes", "removed", "reads 'removed', which is no table. If a plugin declares it"),
        ("removed_nodes", "node_roles", "reads 'node_roles', which is no table"),
        ("removed_nodes", "shares", "cannot be made from itself, but dead_code reads shares reads dead_code"),
        ('["removed_nodes"]', '"removed_nodes"', "`reads` must be a list of tables' names"),
        ("(graph, removed_nodes)", "(graph)", r"its function must take \(graph, removed_nodes\)"),
        ("(graphs, dead_code)", "(dead_code, other)", r"its function must take \(graphs, dead_code\)"),
        ('"full"', '"all"', "The view of the table dead_code cannot be 'all'"),
        ("[within_bounds]", "[lambda rows: True]", "a check cannot be named '<lambda>'"),
        ("[within_bounds]", "[pl.col('share') > 0]", "`checks` must be a list of functions"),
    ],
)
def test_a_faulty_declaration_is_refused(tmp_path, old, new, message):
    (tmp_path / "mine.py").write_text(SHARES.replace(old, new))
    with pytest.raises(GraphlakeError, match=message):
        load_registry([tmp_path / "mine.py"])


def test_reads_and_checks_are_in_the_lineage(here):
    definitions = definitions_for(LakeResource(path="lake", workers=1), plugins=["shares.py"])
    keys = [dg.AssetKey("dead_code"), dg.AssetKey("shares")]
    spec = definitions.resolve_assets_def("shares").get_asset_spec(keys[1])
    assert {dep.asset_key.path[0] for dep in spec.deps} == {"graphs", "dead_code"}
    job = definitions.resolve_job_def("build_lake")
    result = job.execute_in_process(partition_key="layout-custom", asset_selection=keys)
    assert ("within_bounds", True) in [(each.check_name, each.passed) for each in result.get_asset_check_evaluations()]
    assert_shares_are_right()
