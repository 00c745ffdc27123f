"""With the real webserver and daemon."""

import json
import os
import shutil
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

from graphlake import GraphlakeError, Lake
from graphlake.pipelines.definitions import defs
from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import build, graphlake, save, table
from tests.pipelines.deployment import COLLECTIONS, Deployment, all_shown, history_of, latest, not_fresh, overview
from tests.pipelines.served import browser, dagster_dev, query, runs_at, ui
from tests.servers import copy_tree, postgres, small_source, wait_until

pytestmark = pytest.mark.integration

CHECKOUT = Path(__file__).resolve().parents[2]
TRAIN = "layout/xla/random/train"


def graphs_done(lake):
    try:
        return sorted(Lake(lake).table("graph_quality").collect()["graph_id"])
    except GraphlakeError:
        return []


def finished(url, count, seconds=240):
    """Waits until so many runs have ended, and none is under way."""

    def runs_if_over():
        time.sleep(0.5)
        runs = runs_at(url)
        return len(runs) >= count and all(run["status"] in ("SUCCESS", "FAILURE") for run in runs) and runs

    return wait_until(runs_if_over, seconds)


def launch(page, button):
    with page.expect_response(lambda response: "LaunchPipelineExecution" in response.url):
        page.get_by_role("button", name=button).click()


def test_a_dropped_file_reaches_the_statistics_with_no_command_typed(tmp_path):
    (tmp_path / "source").mkdir()
    with ui("--lake", tmp_path / "lake", "--source", tmp_path / "source"):
        for names in (["1"], ["1", "2"]):
            save(tmp_path / f"source/{names[-1]}.npz", layout_graph(len(names)))
            wait_until(lambda names=names: graphs_done(tmp_path / "lake") == names, 240)


def test_the_schedule_fires(tmp_path):
    build(small_source(tmp_path / "source", 1), lake := tmp_path / "lake")
    hour = datetime.now(ZoneInfo("Asia/Tokyo")).hour
    arguments = ["--lake", lake, "--cron", f"* {hour},{(hour + 1) % 24} * * *", "--timezone", "Asia/Tokyo"]
    with ui(*arguments, GRAPHLAKE_SENSOR_SECONDS="3600") as url:
        ticks = "{ repositoriesOrError { ... on RepositoryConnection { nodes { sensors { sensorState { ticks { status"
        ticks += " } } } } } } }"
        wait_until(lambda: "SKIPPED" in json.dumps(query(url, ticks)))
        small_source(tmp_path / "source", 2)
        [run] = finished(url, 1)
    assert (run["status"], run["dagster/schedule_name"]) == ("SUCCESS", "daily_build")
    assert graphs_done(lake) == ["model_0", "model_1"]


@pytest.mark.parametrize("with_torch", [False, True])
def test_materialize_all(tmp_path, with_torch):
    from playwright.sync_api import expect

    build(small_source(tmp_path / "source", 1), lake := tmp_path / "lake")
    (tmp_path / "sitecustomize.py").write_text("" if with_torch else "import sys; sys.modules['torch'] = None")
    with ui("--lake", lake, PYTHONPATH=os.pathsep.join([str(tmp_path), str(CHECKOUT)])) as url:
        with browser(url) as page:
            page.goto(f"{url}/asset-groups")
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
            page.get_by_role("button", name="Launch backfill").click()
            expect(page.get_by_role("dialog")).to_be_hidden()
        small_source(tmp_path / "source", 2)

        def outcome():
            time.sleep(1)
            found = query(url, "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }")
            return [
                each["status"]
                for each in found["partitionBackfillsOrError"]["results"]
                if each["status"] != "REQUESTED"
            ]

        assert wait_until(outcome, 600) == ["COMPLETED_SUCCESS"]
        assert all("dagster/backfill" in run for run in runs_at(url))
    assert graphs_done(lake) == ["model_0", "model_1"]
    with dg.DagsterInstance.from_config(str(lake / "_graphlake/dagster")) as instance:
        trained = [name for name in COLLECTIONS if "skipped" not in latest(instance, "ranker", name)]
        assert not_fresh(instance, defs) == {}
        assert ("skipped" in overview(instance, "ranker")) != with_torch
        assert all(status == ("FAILED" if failed else "SUCCEEDED") for status, failed in all_shown(instance).values())
    assert trained == [path.parent.name for path in lake.glob("_graphlake/models/*/weights.pt")]
    assert trained == ["layout-xla-random"] * with_torch


def test_the_lineage_shows_warnings_and_lag_of_any_collection(tmp_path):
    from playwright.sync_api import expect

    source, lake = small_source(tmp_path / "source", 2), tmp_path / "lake"
    (source / "tile/xla/train").mkdir(parents=True)
    (source / "tile/xla/train/bad.npz").write_text("bad")
    assert graphlake("run", source, "--lake", lake).exit_code == 1  # The smaller collection has its run first.
    save(source / TRAIN / "later.npz", layout_graph(5))
    with history_of(lake) as instance:
        site = Deployment(tmp_path, instance)
        site.materialize("graphs", "rejected_files", partition="layout-xla-random")
        tags = {"graphlake/lake": str(lake), "dagster/partition": "layout-xla-random"}
        instance.report_run_canceled(instance.add_run(dg.DagsterRun("build_lake", tags=tags)))
    with ui("--lake", lake) as url, browser(url) as page:
        for name in ("rejected_files", "folds"):
            checks = sum(key.asset_key.path == [name] for key in defs.resolve_asset_graph().asset_check_keys)
            page.goto(f"{url}/assets/{name}?view=lineage&lineageScope=downstream")
            expect(page.get_by_text(f"{checks - 1} / {checks} Passed")).to_be_visible()
        page.goto(f"{url}/assets/folds?view=checks&checkDetail=does_not_lag")
        expect(page.get_by_text("folds was built before its inputs last changed").first).to_be_visible()


def test_lineage_plots_findings_and_buttons_in_a_browser(tmp_path):
    from playwright.sync_api import expect

    save(tmp_path / "source/good.npz", layout_graph(1))
    (tmp_path / "source/*bad*.npz").write_text("bad")
    assert graphlake("run", tmp_path / "source", "--lake", tmp_path / "lake").exit_code == 1
    with ui("--lake", tmp_path / "lake") as url, browser(url) as page:
        page.goto(f"{url}/asset-groups")
        names = ("sources", "ingest", "pruning", "statistics", "training")
        groups = [page.get_by_text(name, exact=True).last for name in names]
        wait_until(lambda: len({group.bounding_box()["x"] for group in groups}) == len(groups))
        assert sorted(groups, key=lambda group: group.bounding_box()["x"]) == groups

        page.goto(f"{url}/assets/opcode_stats?view=partitions&partition=layout-custom")
        expect(page.get_by_text("Missing (0)")).to_be_visible()
        expect(page.get_by_text("bitcast", exact=True)).to_be_visible()
        page.get_by_text("[Show Markdown]").last.click()
        expect(page.get_by_alt_text("Nodes of the commonest opcodes")).to_have_js_property("naturalWidth", 580)

        page.goto(f"{url}/assets/tpugraphs_files?view=partitions")
        expect(page.get_by_text("Missing (0)")).to_be_visible()
        launch(page, "Observe")

        page.goto(f"{url}/assets/rejected_files?view=checks&checkDetail=is_empty")
        launch(page, "Execute all")
        assert [run["status"] for run in finished(url, 3)] == ["SUCCESS"] * 3
        page.reload()
        finding = page.get_by_text(f"{tmp_path}/source/*bad*.npz: it is not a zip file")
        expect(finding).to_have_count(2)  # In the description and in the metadata.
        page.get_by_text("Partitions", exact=True).last.click()
        expect(page.get_by_text("Missing (0)")).to_be_visible()
        page.get_by_text("layout-custom", exact=True).filter(visible=True).last.click()
        expect(finding).to_have_count(2)
        expect(page.get_by_text("```")).to_have_count(0)


TWO_LAKES = """
import dagster as dg
import polars as pl
from graphlake.pipelines.definitions import LakeResource, collections, definitions_for

def lake(name, **options):
    resource = LakeResource(path=dg.EnvVar(f"LAKE_{name}"), source=f"source-{name}", settle_seconds=1, **options)
    return definitions_for(resource, key_prefix=name, sensor_seconds=2)

eager = dg.AutomationCondition.eager()

@dg.asset(partitions_def=collections, ins={"nodes": dg.AssetIn(["a", "nodes"])}, automation_condition=eager)
def mine(nodes: pl.LazyFrame):
    return dg.MaterializeResult(metadata={"rows": len(nodes.collect())})

follow = dg.AutomationConditionSensorDefinition(
    "follow", target="mine", minimum_interval_seconds=2, default_status=dg.DefaultSensorStatus.RUNNING
)
theirs = dg.Definitions(assets=[mine], sensors=[follow], executor=dg.multiprocess_executor)
defs = dg.Definitions.merge(lake("a"), lake("b", keep_unused_inputs=True), theirs)
"""
LAUNCH = """mutation($keys: [AssetKeyInput!]) { launchPipelineExecution(executionParams: {
    selector: {repositoryLocationName: "project.py:defs", repositoryName: "__repository__", jobName: "__ASSET_JOB",
               assetSelection: $keys},
    executionMetadata: {tags: [{key: "dagster/partition", value: "layout-xla-random"}]}
}) { __typename } }"""


def test_two_lakes_on_one_instance_with_postgresql(tmp_path):
    (tmp_path / "project.py").write_text(TWO_LAKES)
    lakes = {name: tmp_path / f"lake-{name}" for name in "ab"}
    for name, files in zip(lakes, (1, 2), strict=True):
        small_source(tmp_path / f"source-{name}", files)
    with postgres() as database:
        settings = {"telemetry": {"enabled": False}, "storage": {"postgres": {"postgres_url": database}}}
        (tmp_path / "dagster.yaml").write_text(json.dumps(settings))
        with (
            dg.DagsterInstance.from_config(str(tmp_path)) as instance,
            dagster_dev(
                tmp_path, "-f", "project.py", "-a", "defs", **{f"LAKE_{name}": str(lakes[name]) for name in lakes}
            ) as url,
        ):

            def is_followed():
                time.sleep(1)
                is_there = "layout-xla-random" in instance.get_materialized_partitions(dg.AssetKey("mine"))
                return is_there and latest(instance, "mine", "layout-xla-random")["rows"] == len(
                    table(lakes["a"], "nodes")
                )

            wait_until(lambda: [len(graphs_done(lake)) for lake in lakes.values()] == [1, 2], 300)
            save(tmp_path / f"source-a/{TRAIN}/later.npz", layout_graph(5))
            wait_until(lambda: "later" in graphs_done(lakes["a"]), 300)
            wait_until(is_followed, 300)

            before = len(finished(url, 4))
            shutil.rmtree(lakes["b"] / "_graphlake/manifests")  # So that every step has work.
            keys = [
                {"path": ["b", *key.path]}
                for key in defs.resolve_job_def("build_lake").asset_layer.executable_asset_keys
            ]
            assert query(url, LAUNCH, keys=keys)["launchPipelineExecution"]["__typename"] == "LaunchRunSuccess"
            runs = finished(url, before + 1, 400)
    assert {run["status"] for run in runs} == {"SUCCESS"}
    built = {(run["jobName"], run["graphlake/lake"]) for run in runs if "graphlake/lake" in run}
    assert built == {
        ("a_build_lake", str(lakes["a"])),
        *((job, str(lakes["b"])) for job in ("b_build_lake", "__ASSET_JOB")),
    }
    assert [("unused_input" in set(table(lake, "removed_nodes")["reason"])) for lake in lakes.values()] == [True, False]
    assert graphlake("verify", "--lake", lakes["b"], "--workers", 1).exit_code == 0


@pytest.mark.parametrize("s3_endpoint", ["moto"], indirect=True)
def test_a_sensor_on_s3_with_dask_workers(tmp_path, bucket, cluster):
    mark = f"event == 'os.rename' and str(paths[1]).endswith('.parquet') and open({str(tmp_path / 'worked')!r}, 'w')"
    cluster.add_worker(preload=f"import sys; sys.addaudithook(lambda event, paths: {mark})")
    source = copy_tree(small_source(tmp_path / "source", 1), f"{bucket}/source")
    with ui("--lake", tmp_path / "lake", "--source", source, GRAPHLAKE_SCHEDULER=cluster.address) as url:
        finished(url, 1)
        copy_tree(save(tmp_path / "later.npz", layout_graph(5)), f"{source}/{TRAIN}/later.npz")
        runs = finished(url, 2)
    assert [(run["status"], run["dagster/sensor_name"]) for run in runs] == [("SUCCESS", "source_changes")] * 2
    assert graphs_done(tmp_path / "lake") == ["later", "model_0"]
    assert (tmp_path / "worked").exists()


def test_dagster_dev_from_the_checkout(tmp_path):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    with dagster_dev(tmp_path, "-w", "workspace.yaml") as url:
        assert "feature_stats" in json.dumps(query(url, "{ assetNodes { assetKey { path } } }"))
