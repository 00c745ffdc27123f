"""What Dagster's screens show of checks and tables, as its own resolvers work that out."""

import json

import dagster as dg
import polars as pl
import pytest

from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, graphlake, save, spoil
from tests.pipelines.deployment import all_shown, history_of, overview, runs_of_check_results, shown

pytestmark = pytest.mark.integration

TILE, DEFAULT, RANDOM = "tile/xla/train", "layout/xla/default/train", "layout/xla/random/train"
PASSED, FAILED_IN_TILE = ("SUCCEEDED", []), ("FAILED", ["tile-xla"])
UP_TO_DATE = "Every collection is up to date."


def lagging(instance):
    """The tables that show as lagging, each with its collections."""
    found = {name: state for (name, check), state in all_shown(instance).items() if check == "does_not_lag"}
    assert all(bool(failed) == (status == "FAILED") for status, failed in found.values())
    return {name: failed for name, (_, failed) in found.items() if failed}


def lagging_by_status(lake):
    return json.loads(graphlake("status", "--json", "--lake", lake).stdout)["lagging"]


@pytest.fixture
def with_a_bad_file(site):
    site.drop(f"{TILE}/a.npz", tile_graph(1))
    site.drop(f"{TILE}/bad.npz", {"other": [1]})
    site.drop(f"{RANDOM}/b.npz", layout_graph(1))
    return site


def test_a_warning_outlasts_the_commands_runs_of_other_collections(with_a_bad_file):
    site = with_a_bad_file
    for seed in (1, 2):
        site.drop(f"{RANDOM}/b.npz", layout_graph(seed))
        assert graphlake("run", site.source, "--lake", site.lake, "--workers", 1).exit_code == 1
        with history_of(site.lake) as instance:
            states = all_shown(instance)
            assert states["rejected_files", "is_empty"] == FAILED_IN_TILE
            assert all(status == ("FAILED" if failed else "SUCCEEDED") for status, failed in states.values())
            assert runs_of_check_results(instance) == set(instance.get_run_ids())
    (site.source / TILE / "bad.npz").unlink()
    assert graphlake("run", "--lake", site.lake, "--workers", 1).exit_code == 0
    assert shown(history_of(site.lake), "rejected_files", "is_empty") == PASSED


def test_a_warning_outlasts_every_kind_of_run(with_a_bad_file):
    site, key = with_a_bad_file, dg.AssetCheckKey(dg.AssetKey("rejected_files"), "is_empty")
    assert site.sense() == ["tile-xla", "layout-xla-random"]
    site.launch()
    assert shown(site.instance, "rejected_files", "is_empty") == FAILED_IN_TILE
    summary = site.instance.get_latest_asset_check_evaluation_record(key).evaluation
    assert summary.metadata["first_finding"].value.startswith(f"tile-xla: {site.source}/{TILE}/bad.npz: ")
    for partition, names in [("layout-xla-random", ["rejected_files"]), ("kaldi-nnet3", [])]:
        site.materialize(*names, partition=partition)
        assert shown(site.instance, "rejected_files", "is_empty") == FAILED_IN_TILE
    site.execute_checks("rejected_files")
    assert shown(site.instance, "rejected_files", "is_empty") == FAILED_IN_TILE
    assert site.sense() == UP_TO_DATE
    assert shown(site.instance, "rejected_files", "is_empty") == FAILED_IN_TILE


def test_the_sensor_restores_a_warning_that_a_cancelled_run_hid(with_a_bad_file):
    site = with_a_bad_file
    build(site.source, site.lake)
    site.sense()
    assert (shown(site.instance, "rejected_files", "is_empty"), site.instance.get_runs()) == (FAILED_IN_TILE, [])
    job = site.definitions.resolve_job_def("build_lake")
    run = site.instance.create_run_for_job(job, tags={"dagster/partition": "tile-xla"})
    site.instance.report_run_canceled(run)
    assert shown(site.instance, "rejected_files", "is_empty")[1] == []
    site.sense()
    assert shown(site.instance, "rejected_files", "is_empty") == FAILED_IN_TILE
    assert runs_of_check_results(site.instance) == set(site.instance.get_run_ids())


def test_a_check_that_stopped_a_run_shows_until_its_cause_is_gone(site, monkeypatch):
    site.drop(f"{TILE}/a.npz", tile_graph(1))
    site.drop(f"{RANDOM}/b.npz", layout_graph(1))
    build(site.source, site.lake)
    site.sense()
    site.drop(f"{TILE}/c.npz", tile_graph(2))
    with monkeypatch.context() as faulty:
        spoil(faulty, "edges", lambda rows: rows.with_columns(producer=pl.lit(999)))
        site.sense()
        site.launch()
    site.materialize("edges", partition="layout-xla-random")
    site.sense()
    assert shown(site.instance, "edges", "point_at_nodes") == FAILED_IN_TILE
    (site.source / TILE / "c.npz").unlink()
    build(site.source, site.lake, allow_delete=True)
    site.sense()
    assert shown(site.instance, "edges", "point_at_nodes") == PASSED


def test_a_missing_file_is_a_warning_until_it_is_back(site):
    for name in "ab":
        site.drop(f"{TILE}/{name}.npz", tile_graph(ord(name)))
    build(site.source, site.lake)
    (site.source / TILE / "b.npz").rename(site.source.parent / "b.npz")
    site.sense()
    assert shown(site.instance, "rejected_files", "no_missing_files") == FAILED_IN_TILE
    (site.source.parent / "b.npz").rename(site.source / TILE / "b.npz")
    build(site.source, site.lake)
    site.sense()
    assert shown(site.instance, "rejected_files", "no_missing_files") == PASSED


def test_a_table_that_lags_fails_a_check_until_it_is_built(site):
    site.drop(f"{TILE}/a.npz", tile_graph(1))
    site.drop(f"{RANDOM}/b.npz", layout_graph(1))
    build(site.source, site.lake)
    site.sense()
    assert lagging(site.instance) == {}
    site.drop(f"{TILE}/a.npz", tile_graph(2))
    site.materialize("graphs", partition="tile-xla")
    assert lagging(site.instance) == lagging_by_status(site.lake) != {}

    site.materialize("pruned_nodes", partition="layout-xla-random")
    assert shown(site.instance, "pruned_nodes", "does_not_lag") == FAILED_IN_TILE
    results = site.execute_checks("pruned_nodes").get_asset_check_evaluations()
    failed = {(each.check_name, each.partition) for each in results if not each.passed}
    assert failed == {("does_not_lag", "tile-xla"), ("does_not_lag", None)}

    build(site.source, site.lake)
    site.sense()
    assert lagging(site.instance) == {}


def test_an_interrupted_command_leaves_the_lag_on_record(site, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    save(site.source / TILE / "a.npz", tile_graph(1))
    with monkeypatch.context() as interrupted:
        spoil(interrupted, "pruned_edges", interrupt)
        assert graphlake("run", site.source, "--lake", site.lake, "--workers", 1).exit_code == 1
    assert lagging(history_of(site.lake)) == lagging_by_status(site.lake) != {}
    assert graphlake("run", "--lake", site.lake, "--workers", 1).exit_code == 0
    assert lagging(history_of(site.lake)) == {}


def test_a_tick_keeps_the_sample_and_the_plot_of_folds(site):
    site.drop(f"{DEFAULT}/a.npz", layout_graph(1))
    site.sense()
    site.launch()
    views = {name: overview(site.instance, "folds")[name] for name in ("sample", "fold_sizes")}
    site.sense()
    assert [run.job_name for run in site.instance.get_runs()] == ["build_lake"]  # It left nothing to report.
    assert views.items() <= overview(site.instance, "folds").items()
    site.drop(f"{RANDOM}/a.npz", layout_graph(1))
    site.sense()
    site.launch()
    assert site.sense() == UP_TO_DATE
    assert views.items() <= site.latest("folds", "layout-xla-default").items()
    assert site.not_fresh() == {}
    site.materialize(partition="tile-custom")  # As a backfill does.
    site.sense()
    assert all(name in overview(site.instance, "folds") for name in views)
    assert overview(site.instance, "graphs")["dagster/row_count"] == 1


def test_row_counts_are_those_of_the_collection(site):
    for name in (f"{RANDOM}/a", f"{RANDOM}/b", f"{DEFAULT}/c"):
        site.drop(f"{name}.npz", layout_graph(1))
    build(site.source, site.lake)
    site.sense()
    found = [site.latest("graphs", name) for name in ("layout-xla-random", "layout-xla-default", "tile-xla")]
    assert [(each["dagster/row_count"], each["whole_table"]) for each in found] == [(n, "3 rows") for n in (2, 1, 0)]
