"""The size of a lake's own history, and what the commands that record it print."""

import os
import signal
import subprocess
import uuid
from collections import Counter
from itertools import pairwise

import dagster as dg
import pytest

from graphlake.lake.folder import LakeFolder
from graphlake.pipelines import retention
from graphlake.pipelines.definitions import defs
from graphlake.pipelines.home import dagster_home
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import STAGES, build, graphlake, save
from tests.pipelines.deployment import (
    COLLECTIONS,
    TABLES,
    Deployment,
    all_shown,
    history_of,
    latest,
    not_fresh,
    overview,
    runs_of_check_results,
)
from tests.servers import python


def size_of(home):
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


def screens(instance):
    partitions = {(name, each): latest(instance, name, each) for name in TABLES for each in COLLECTIONS}
    return partitions, all_shown(instance), not_fresh(instance, defs), overview(instance, "ranker")


@pytest.mark.integration
def test_the_history_grows_slowly_and_then_no_more(tmp_path, monkeypatch):
    def size_after_a_change(seed):
        save(tmp_path / "source/layout/xla/default/train/a.npz", layout_graph(seed))
        assert graphlake("run", tmp_path / "source", "--lake", tmp_path / "lake", "--workers", 1).exit_code == 0
        assert not list(home.rglob("*-wal"))
        return size_of(home)

    home = tmp_path / "lake/_graphlake/dagster"
    monkeypatch.setattr(retention, "KEPT_RUNS", 8)
    sizes = [size_after_a_change(seed) for seed in range(12)]
    assert all(after - before < 800_000 for before, after in pairwise(sizes))
    assert sizes[11] - sizes[9] < 200_000
    assert len(history_of(tmp_path / "lake").get_runs()) == 9  # The first has the checks of tables without input.


@pytest.mark.integration
def test_pruning_changes_nothing_that_the_screens_show_of_the_present(tmp_path, monkeypatch):
    home = dagster_home(LakeFolder.at(tmp_path / "lake"))
    instance = history_of(tmp_path / "lake")
    site = Deployment(tmp_path, instance)
    site.drop("tile/xla/train/t.npz", tile_graph(1))
    site.drop("tile/xla/train/bad.npz", {"other": [1]})
    instance.report_runless_asset_event(dg.AssetMaterialization("ranker", None, {"path": "model"}, "tile-xla"))
    for seed in range(3):
        site.drop("layout/xla/default/train/a.npz", layout_graph(seed))
        graphlake("run", site.source, "--lake", site.lake, "--workers", 1)
        if seed == 2:  # Tables that were built on the first of these events are as fresh as before.
            ingested = [table.name for table in STAGES.named("ingest").public_tables]
            for names in (ingested, ["pruned_nodes", "pruned_edges", "removed_nodes"], ingested, ingested):
                site.materialize(*names, partition="layout-xla-default")
    before, runs = screens(instance), set(instance.get_run_ids())
    assert (before[1]["rejected_files", "is_empty"], before[2]) == (("FAILED", ["tile-xla"]), {})

    monkeypatch.setattr(retention, "KEPT_RUNS", 0)
    monkeypatch.setattr(retention, "KEPT_RUNLESS_EVENTS", 0)
    retention.prune_history(instance, home, STAGES)
    assert screens(instance) == before
    assert runs_of_check_results(instance) <= (kept := set(instance.get_run_ids())) < runs
    assert {path.stem for path in home.glob("history/runs/*-*")} == kept
    assert {path.name for path in home.glob("storage/*-*")} <= kept
    assert all(instance.all_logs(run_id) for run_id in kept)
    observed = instance.fetch_observations(dg.AssetKey("tpugraphs_files"), 99).records
    # Of three in layout-xla-default, the latest stays, and the first, which its related collection was reported after.
    counts = Counter(each.partition_key for each in observed)
    assert (counts["tile-xla"], counts["layout-xla-default"]) == (1, 2)


@pytest.mark.integration
def test_a_command_ends_the_run_of_one_that_was_killed(tmp_path):
    save(tmp_path / "source/a.npz", layout_graph(1))
    build(tmp_path / "source", lake := tmp_path / "lake")
    dagster_home(LakeFolder.at(lake))
    killed = dg.DagsterRun("build_lake", status=dg.DagsterRunStatus.STARTED, tags={"graphlake/lake": str(lake)})
    history_of(lake).add_run(killed)
    save(tmp_path / "source/a.npz", layout_graph(2))
    assert graphlake("run", "--lake", lake, "--workers", 1).exit_code == 0
    assert history_of(lake).get_run_by_id(killed.run_id).is_failure


def test_only_the_lakes_own_storage_is_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_RUNS", 0)
    home = dagster_home(LakeFolder.at(tmp_path / "lake"))
    with (home / "dagster.yaml").open("a") as config:
        config.write(f"storage:\n  sqlite:\n    base_dir: {tmp_path / 'theirs'}\n")
    with history_of(tmp_path / "lake") as instance:
        run = instance.add_run(dg.DagsterRun("theirs", status=dg.DagsterRunStatus.SUCCESS))
        retention.prune_history(instance, home, STAGES)
        assert instance.has_run(run.run_id)


def test_unfinished_runs_stay_and_old_logs_go(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_RUNS", 0)
    monkeypatch.setattr(retention, "KEPT_TICK_LOGS", 2)
    home = dagster_home(LakeFolder.at(tmp_path))
    (ticks := home / "storage/__repository__/source_changes").mkdir(parents=True)
    for number in range(8, 12):
        (ticks / f"{number}.err").touch()
        os.utime(ticks / f"{number}.err", (number, number))
    with history_of(tmp_path) as instance:
        statuses = (dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.FAILURE)
        started, failed = (instance.add_run(dg.DagsterRun("job", status=status)).run_id for status in statuses)
        for name in (started, failed, str(uuid.uuid4())):
            (home / "storage" / name).mkdir()
        retention.prune_history(instance, home, STAGES)
        assert instance.get_run_ids() == [started]
    assert {path.name for path in home.glob("storage/*")} == {started, "__repository__"}
    assert {path.name for path in ticks.iterdir()} == {"10.err", "11.err"}


def test_the_servers_log_is_rotated_while_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "LOG_BYTES", 5)
    with (path := tmp_path / "server.log").open("ab", buffering=0) as log:
        for text in (b"first", b" line", b"next"):
            log.write(text)
            retention.rotate_log(path)
    assert (path.read_text(), (tmp_path / "server.log.1").read_text()) == ("next", "first line")


SLOW_PLUGIN = """
import time
import graphlake, pyarrow

@graphlake.graph_table(columns=[graphlake.Column("x", pyarrow.int8(), "")])
def slow(graph):
    print("working", flush=True)
    time.sleep(120)
"""


@pytest.mark.integration
def test_ctrl_c_in_a_terminal_prints_no_traceback(tmp_path):
    save(tmp_path / "source/a.npz", layout_graph(1))
    (tmp_path / "slow.py").write_text(SLOW_PLUGIN)
    command = [
        "run",
        tmp_path / "source",
        "--lake",
        tmp_path / "lake",
        "--plugin",
        tmp_path / "slow.py",
        "--workers",
        1,
    ]
    with python("-m", "graphlake", *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0) as run:
        assert any("working" in line for line in run.stdout)
        os.killpg(run.pid, signal.SIGINT)  # A terminal signals the whole group.
        assert (run.stderr.read().strip(), run.wait()) == ("Aborted!", 1)
