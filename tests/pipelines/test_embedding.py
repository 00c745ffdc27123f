"""graphlake's definitions in somebody else's project."""

import dagster as dg
import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError

from graphlake import Lake
from graphlake.cli.run import run
from graphlake.errors import LakeChangedError
from graphlake.pipelines.definitions import LakeResource, collections
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, graph_ids, rejected, save, table
from tests.pipelines.deployment import TABLES, Deployment
from tests.test_docs import blocks

pytestmark = pytest.mark.integration


def test_the_page_on_embedding(tmp_path, instance, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAKE_A", "lake-a")
    for seed in range(4):
        save(tmp_path / f"data/{seed}.npz", layout_graph(seed))
    build(tmp_path / "data", tmp_path / "lake-b")
    exec("\n".join(blocks("docs/embedding.md", "python")), names := {})
    [defs] = (value for value in names.values() if isinstance(value, dg.Definitions))
    dg.Definitions.validate_loadable(defs)
    repository = defs.get_repository_def()
    assert {job.name for job in repository.get_all_jobs()} == {
        "__ASSET_JOB",
        "a_build_lake",
        "a_train_ranker",
        "b_build_lake",
        "b_train_ranker",
    }
    assert [each.name for each in repository.sensor_defs if "source" in each.name] == [
        "a_source_changes",
        "b_source_changes",
    ]
    assert defs.resolve_schedule_def("a_daily_build").execution_timezone == "Europe/Paris"
    assert defs.resolve_implicit_global_asset_job_def().executor_def.name == "multiprocess"

    def requested(cursor):
        result = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        return result.get_requested_partitions(dg.AssetKey("kept_nodes")), result.cursor

    nothing, cursor = requested(None)
    for name in "ab":
        defs.resolve_job_def(f"{name}_build_lake").execute_in_process(None, instance, "layout-custom")
    assert (nothing, requested(cursor)[0]) == (set(), {"layout-custom"})
    result = defs.resolve_implicit_global_asset_job_def().execute_in_process(
        None, instance, "layout-custom", asset_selection=[dg.AssetKey("kept_nodes")]
    )
    assert result.output_for_node("kept_nodes") == len(table("lake-a", "pruned_nodes"))
    assert set(table("lake-a", "folds")["fold"]) == {0, 1, 2}
    reasons = [set(table(f"lake-{name}", "removed_nodes")["reason"]) for name in "ab"]
    assert reasons == [{"unreachable", "unused_input"}, {"unreachable"}]


def test_no_executor_is_imposed(site):
    theirs = dg.Definitions(jobs=[dg.JobDefinition(graph_def=dg.GraphDefinition("theirs"))])
    merged = dg.Definitions.merge(site.definitions, theirs)
    assert merged.resolve_job_def("theirs").executor_def.name == "multi_or_in_process_executor"
    assert merged.resolve_job_def("build_lake").executor_def.name == "in_process"


def test_tables_reach_downstream_assets(site):
    got = {}

    @dg.asset(partitions_def=collections)
    def of_one(nodes: pa.Table, edges: pl.DataFrame, graphs) -> None:
        got.update(nodes=nodes, edges=edges, graphs=graphs)

    @dg.asset
    def of_all(graphs: pl.LazyFrame) -> None:
        got.update(all=graphs.collect())

    def load(asset, partition=None):
        job = dg.Definitions.merge(site.definitions, dg.Definitions([asset])).resolve_implicit_global_asset_job_def()
        job.execute_in_process(None, site.instance, partition, asset_selection=[asset.key])

    save(site.source / "a.npz", layout_graph(1))
    save(site.source / "b.npz", tile_graph(1))
    build(site.source, site.lake)
    load(of_all)
    assert got["all"].equals(Lake(site.lake).table("graphs").collect())
    load(of_one, "tile-custom")
    assert got["nodes"]["opcode"].to_pylist() == tile_graph(1)["node_opcode"].tolist()
    assert got["graphs"].select("collection", "split", "graph_id").collect().rows() == [("tile-custom", "train", "b")]
    columns = got["edges"].schema
    load(of_one, "tile-xla")
    assert (len(got["edges"]), got["edges"].schema) == (0, columns)


def test_a_table_that_lags_is_not_handed_on(site):
    save(site.source / "a.npz", layout_graph(1))
    save(site.source / "b.npz", tile_graph(1))
    build(site.source, site.lake)
    save(site.source / "a.npz", layout_graph(2))
    site.materialize("nodes")
    assert len(site.definitions.load_asset_value("pruned_nodes", partition_key="tile-custom").collect())
    with pytest.raises(LakeChangedError, match="pruned_nodes of layout-custom"):
        site.definitions.load_asset_value("pruned_nodes", partition_key="layout-custom")


def test_every_option_of_run_is_on_the_resource(tmp_path, instance):
    assert {option.name for option in run.params} - {"lake", "dry_run", "verbose"} <= LakeResource.model_fields.keys()
    with pytest.raises(ValidationError, match="keep_unused"):
        LakeResource(path="lake", keep_unused=True)
    for wrong, message in [({"folds": 1}, "at least 2"), ({"split": "val"}, "'val'"), ({"collections": ["t"]}, "'t'")]:
        assert message in Deployment(tmp_path, instance, **wrong).sense()

    more = [str(save(tmp_path / "more/b.npz", layout_graph(2))), str(save(tmp_path / "more/c.npz", tile_graph(2)))]
    site = Deployment(tmp_path, instance, sources=more, split="valid", collections=["layout-custom"], settle_seconds=0)
    site.drop("a.npz", layout_graph(1))
    assert site.sense() == ["layout-custom"]
    for partition in ("layout-custom", "tile-custom"):
        site.materialize("graphs", partition=partition)
    assert table(site.lake, "graphs")["split", "graph_id"].rows() == [("valid", "a"), ("valid", "b")]


def test_a_changed_option_makes_the_lake_out_of_date(tmp_path, instance):
    site = Deployment(tmp_path, instance, keep_unused_inputs=True)
    site.drop("a.npz", layout_graph(1))
    build(site.source, site.lake)
    assert site.sense() == ["layout-custom"]
    assert dg.AssetKey("pruned_nodes") in site.requests[0].asset_selection


def test_fail_on_rejected_fails_after_publishing(tmp_path, instance):
    site = Deployment(tmp_path, instance, fail_on_rejected=True, settle_seconds=0)
    site.drop("a.npz", layout_graph(1))
    (site.source / "bad.npz").write_text("bad")
    with pytest.raises(dg.Failure, match=r"rejected 1 file, and published the rest:\n.*bad.npz: it is not a zip"):
        site.materialize()
    assert (graph_ids(site.lake, "graph_quality"), list(rejected(site.lake))) == (["a"], ["bad.npz"])
    assert all(site.latest(name) for name in TABLES)
    assert site.sense() == "Every collection is up to date."
    (site.source / "bad.npz").unlink()
    assert site.materialize().success
