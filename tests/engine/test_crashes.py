"""Whatever stops a run, each table's collection is wholly old or wholly new, and the next run ends as a clean one."""

import errno
import itertools
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import polars as pl
import psutil
import pyarrow.parquet as pq
import pytest

from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.parquet_file import OpenFile
from graphlake.storage import local
from graphlake.tpugraphs.synthetic import layout_graph
from tests.faults import ON_A_MARKER, Killed, fail_from
from tests.lakes import CORE, assert_same_tables, build, graphlake, only_stages, save, table
from tests.servers import python, wait_until

ONLY_INGEST = only_stages("ingest")


def contents(lake):
    """The bytes of each table's files. Equal bytes are equal rows, and quicker to compare."""
    return {
        folder.name: {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        for folder in Path(lake).iterdir()
        if folder.name != "_graphlake"
    }


@pytest.fixture
def source(tmp_path):
    for seed, name in enumerate(["train/a", "train/b", "valid/c"]):
        save(tmp_path / "source" / f"{name}.npz", layout_graph(seed, 5))
    return tmp_path / "source"


@pytest.mark.parametrize(
    ("error", "can_exchange"),
    [
        (Killed(), True),
        pytest.param(Killed(), False, marks=pytest.mark.integration),
        pytest.param(OSError(errno.ENOSPC, "No space left on device"), True, marks=pytest.mark.integration),
    ],
    ids=["killed", "killed without a swap", "full disk"],
)
@pytest.mark.integration
def test_a_fault_at_every_step(source, tmp_path, monkeypatch, error, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(local, "exchange", lambda first, second: False)
    build(source, tmp_path / "old", stages=ONLY_INGEST)
    save(source / "train/a.npz", layout_graph(9, 5))
    (source / "train/b.npz").unlink()
    build(source, tmp_path / "new", stages=ONLY_INGEST)
    old, new, mixed, resumed = contents(tmp_path / "old"), contents(tmp_path / "new"), 0, 0

    for step in itertools.count():
        lake = shutil.copytree(tmp_path / "old", tmp_path / str(step))
        with monkeypatch.context() as patch:
            fail_from(patch, step, error)
            try:
                build(source, lake, stages=ONLY_INGEST, allow_delete=True)
                break
            except (Killed, OSError):
                pass
        found = contents(lake)
        for name in old:
            is_marked = any(path.name.endswith("-unfinished.parquet") for path in found[name])
            assert found[name] in (old[name], new[name]) or (not can_exchange and is_marked), (step, name)
        mixed += found not in (old, new)
        resumed += found == old and not build(source, lake, stages=ONLY_INGEST, allow_delete=True).executed
        build(source, lake, stages=ONLY_INGEST, allow_delete=True)
        assert contents(lake) == new, step
    assert mixed, "no fault fell between two tables"
    assert resumed, "no finished shard was resumed"


@pytest.mark.integration
def test_a_file_that_turns_bad_after_a_crash_keeps_whole_rows(source, tmp_path, monkeypatch):
    lake = tmp_path / "lake"
    build(source, lake, stages=CORE)
    save(source / "train/a.npz", layout_graph(9, 5))
    build(source, tmp_path / "clean", stages=CORE)
    exchanges, exchange = itertools.count(), local.exchange

    def second_one_dies(first, second):
        if next(exchanges) == 1:
            raise Killed
        return exchange(first, second)

    monkeypatch.setattr(local, "exchange", second_one_dies)
    with pytest.raises(Killed):
        build(source, lake, stages=CORE)
    (source / "train/a.npz").write_text("bad")
    build(source, lake, stages=CORE)
    for name in ("graphs", "nodes", "layout_configs", "pruned_edges"):
        assert table(lake, name).equals(table(tmp_path / "clean", name))


@pytest.mark.integration
def test_a_full_disk_is_a_plain_error_and_rejects_no_file(source, tmp_path, monkeypatch):
    build(source, tmp_path / "lake")
    before = contents(tmp_path / "lake")
    save(source / "train/a.npz", layout_graph(9, 5))

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(OpenFile, "write", no_space)
    result = graphlake("run", "--lake", tmp_path / "lake", "--workers", 1)
    assert (result.exit_code, "No space left on device" in result.stderr) == (1, True)
    assert contents(tmp_path / "lake") == before


def test_a_damaged_run_history_is_a_plain_error(source, tmp_path):
    build(source, tmp_path / "lake", stages=ONLY_INGEST)
    (tmp_path / "lake/_graphlake/dagster/history").mkdir(parents=True)
    (tmp_path / "lake/_graphlake/dagster/history/runs.db").write_text("not a database, though long enough for one")
    result = graphlake("run", "--lake", tmp_path / "lake", "--workers", 1)
    assert (result.exit_code, "Dagster cannot record the run" in result.stderr) == (1, True)


@pytest.mark.integration
def test_ctrl_c_during_a_step_ends_plainly(source, tmp_path, monkeypatch):
    monkeypatch.setattr(OpenFile, "write", lambda *_: signal.raise_signal(signal.SIGINT))
    result = graphlake("run", source, "--lake", tmp_path / "lake", "--workers", 1)
    assert (result.exit_code, result.stderr.strip()) == (1, "Aborted!")


@pytest.mark.integration
def test_sigkill_ends_the_workers_and_the_next_run_resumes(tmp_path):
    for seed in range(12):
        save(tmp_path / f"source/{seed}.npz", layout_graph(seed))
    with python("-m", "graphlake", "run", tmp_path / "source", "--lake", tmp_path / "lake", "--workers", 2) as run:
        wait_until(lambda: list(tmp_path.glob("lake/_graphlake/*/layout-custom/ingest*/*.json")))
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert children
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    assert build(tmp_path / "source", tmp_path / "lake").executed.get(("layout-custom", "ingest"), 0) < 12
    build(tmp_path / "source", tmp_path / "clean")
    assert contents(tmp_path / "lake") == contents(tmp_path / "clean")


def test_a_killed_worker_is_replaced_once(tmp_path):
    def die_unless(marker):
        if not marker.exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return marker.name

    with Workers(2) as workers:
        assert workers.map("work", die_unless, [((tmp_path / "died",), 2), ((tmp_path,), 1)]) == ["died", tmp_path.name]
        with pytest.raises(GraphlakeError, match="does not fit in a worker's memory"):
            workers.map("work", die_unless, [((tmp_path / "never",), 1)])


@pytest.mark.integration
def test_two_runs_at_once(source, tmp_path):
    other = save(tmp_path / "other/d.npz", layout_graph(7, 5))
    with ThreadPoolExecutor() as pool:
        records = list(pool.map(lambda path: build(path, tmp_path / "lake", stages=CORE), [source, other]))
    assert any("Waiting for another run" in warning for record in records for warning in record.warnings)
    for path in (source, other):
        build(path, tmp_path / "clean", stages=CORE)
    assert_same_tables(tmp_path / "lake", tmp_path / "clean", stages=CORE)


READERS = {
    "duckdb": lambda path: (
        duckdb.connect().sql(f"SELECT count(*), sum(runtime_ns) FROM '{path}/*/*/*.parquet'").fetchall()[0]
    ),
    "polars": lambda path: pl.scan_parquet(path).select(pl.len(), pl.sum("runtime_ns")).collect().row(0),
    "pyarrow": lambda path: (len(rows := pq.read_table(path)), sum(rows["runtime_ns"].to_pylist())),
}


@pytest.mark.skipif(sys.platform not in ("linux", "darwin"), reason="needs an atomic exchange of folders")
@pytest.mark.integration
@pytest.mark.usefixtures("waiting_for_readers")
def test_readers_racing_a_writer_get_a_whole_version_or_an_error(source, tmp_path):
    folder, done, answers = tmp_path / "lake/layout_configs", threading.Event(), {name: set() for name in READERS}

    def publish(version):
        for name in ("train/a", "valid/c"):
            save(source / f"{name}.npz", layout_graph(version, 5 + version))
        build(source, tmp_path / "lake", stages=ONLY_INGEST)
        return READERS["pyarrow"](folder)

    def read(name):
        while not done.is_set():
            try:
                answers[name].add(READERS[name](folder))
            except (OSError, duckdb.IOException, *ON_A_MARKER):
                continue

    versions = {publish(0)}
    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read, name) for name in READERS]
        try:
            versions |= {publish(version) for version in range(1, 12)}
            wait_until(lambda: all(answers.values()) or any(reader.done() for reader in readers))
        finally:
            done.set()
    assert [reader.exception() for reader in readers] == [None] * 3
    assert set.union(*answers.values()) <= versions
    assert len(set.union(*answers.values())) > 1
