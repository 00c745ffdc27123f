import os
import pickle
import signal
import time
import uuid
from contextlib import contextmanager

import pytest

from graphlake.engine import cluster as cluster_module
from graphlake.engine.cluster import ClusterError, ClusterWorkers
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import ShardRecord
from graphlake.pipelines.definitions import LakeResource, definitions_for
from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import Record, graphlake, save
from tests.servers import Cluster, assert_equals_a_local_run, closed_port, copy_tree, small_source

pytestmark = pytest.mark.integration

# It has staged one table of its shard by then, and not the others.
DIE_IN_THE_FIRST_SHARD = """
import os, signal
from graphlake.lake import parquet

def dask_setup(worker, finish=parquet.OpenFile.finish):
    parquet.OpenFile.finish = lambda *arguments: (finish(*arguments), os.kill(os.getpid(), signal.SIGKILL))
"""


@contextmanager
def no_shards_in_this_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "_call_in_driver", lambda *_: pytest.fail("the driver ran a shard"))
        yield


def workers_of(cluster, tmp_path):
    return ClusterWorkers(cluster.address, LakeFolder(str(tmp_path / "lake")), [], Record())


def test_tables_on_s3_equal_a_local_run_though_a_worker_is_killed(bucket, cluster, tmp_path):
    source, lake = small_source(tmp_path / "npz", files=3), f"{bucket}/lake"
    doomed, _ = cluster.add_worker(DIE_IN_THE_FIRST_SHARD), cluster.add_worker()
    cluster.wait_for_workers(2)
    with no_shards_in_this_process():
        result = graphlake("run", copy_tree(source, f"{bucket}/npz"), "--lake", lake, "--scheduler", cluster.address)
    assert result.exit_code == 0, result.output
    assert doomed.poll() == -signal.SIGKILL
    assert_equals_a_local_run(lake, source, tmp_path)


def test_the_resource_takes_a_scheduler_and_urls_and_no_rows_travel(bucket, cluster, tmp_path, monkeypatch):
    import distributed

    source, lake = save(tmp_path / "npz/model.npz", layout_graph(0, 100_000)).parent, f"{bucket}/lake"
    cluster.add_worker()
    submit, result, sent, received = distributed.Client.submit, distributed.Future.result, [], []

    def record_call(client, *call, **options):
        sent.append(call)
        return submit(client, *call, **options)

    def record_result(future, **options):
        received.append(result(future, **options))
        return received[-1]

    monkeypatch.setattr(distributed.Client, "submit", record_call)
    monkeypatch.setattr(distributed.Future, "result", record_result)
    resource = LakeResource(path=lake, source=copy_tree(source, f"{bucket}/npz"), scheduler=cluster.address)
    job = definitions_for(resource).resolve_job_def("build_lake")
    with no_shards_in_this_process():
        assert job.execute_in_process(partition_key="layout-custom").success
    assert_equals_a_local_run(lake, source, tmp_path)
    records = (result for result in received if isinstance(result, ShardRecord))
    table_bytes = sum(file.size for record in records for file in record.files.values())
    assert max(len(pickle.dumps(message)) for message in sent + received) < table_bytes / 10


def test_equal_calls_are_each_run_and_errors_come_back(cluster, tmp_path):
    cluster.add_worker()
    with workers_of(cluster, tmp_path) as workers:
        earlier = workers.submit("same", lambda: uuid.uuid4(), [((), 1)] * 2)
        later = workers.map("same", uuid.uuid4, [((), 1)] * 2)
        workers.wait(earlier)
        assert len({*earlier.results(), *later}) == 4
        with pytest.raises(FileNotFoundError, match="absent"):
            workers.map("failing", (tmp_path / "absent").read_text, [((), 1)])
        with pytest.raises(RuntimeError, match="RecursionError"):
            workers.map("failing", exec, [(("def f(): f()\nf()", {}), 1)])


def test_a_worker_that_does_not_see_the_lake_or_the_source_is_caught(cluster, tmp_path):
    # Two machines each have their own disk under one path. Two processes each have their own /proc/self/cwd.
    for machine in ("driver", "worker"):
        (tmp_path / machine).mkdir()
    source = small_source(tmp_path / "driver/npz")
    cluster.add_worker(cwd=tmp_path / "worker")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path / "driver")
        unseen_lake = graphlake("run", source, "--lake", "/proc/self/cwd/lake", "--scheduler", cluster.address)
        unseen_source = graphlake("run", "/proc/self/cwd/npz", "--lake", "shared", "--scheduler", cluster.address)
    assert (unseen_lake.exit_code, unseen_source.exit_code) == (1, 1)
    assert "does not see the lake /proc/self/cwd/lake" in unseen_lake.stderr
    assert "does not see the source /proc/self/cwd/npz" in unseen_source.stderr
    assert list((tmp_path / "worker").iterdir()) == []


@pytest.mark.parametrize(
    ("preload", "message"),
    [
        ("from graphlake.util import release; release._PACKAGE /= 'lake'", "another release"),
        ("import sys; sys.modules['graphlake'] = None", "Install the same graphlake"),
    ],
)
def test_a_worker_with_other_code_is_caught(cluster, tmp_path, preload, message):
    worker = cluster.add_worker(preload)
    with workers_of(cluster, tmp_path) as workers, pytest.raises(ClusterError, match=message):
        workers.map("any", int, [((), 1)])
    assert worker.poll() is None


def test_a_scheduler_without_workers_and_then_a_lost_one_end_the_run(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "NO_WORKERS_SECONDS", 1)
    result = graphlake("run", small_source(tmp_path / "npz"), "--lake", tmp_path / "a", "--scheduler", cluster.address)
    assert result.exit_code == 1
    assert f"{cluster.address} has no workers. Start some" in result.stderr

    monkeypatch.undo()
    cluster.add_worker()
    with workers_of(cluster, tmp_path) as workers:
        batch = workers.submit("any", time.sleep, [((600,), 1)])
        cluster.scheduler.kill()
        with pytest.raises(ClusterError, match="Lost the Dask scheduler"):
            workers.wait(batch)


def test_an_unreachable_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 1)
    with closed_port() as port:
        address = f"tcp://127.0.0.1:{port}"
        result = graphlake("run", small_source(tmp_path / "npz"), "--lake", tmp_path / "lake", "--scheduler", address)
    assert result.exit_code == 1
    assert f"Cannot reach a Dask scheduler at {address}" in result.stderr


def test_a_shard_that_kills_its_workers_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with Cluster(tmp_path) as cluster, workers_of(cluster, tmp_path) as workers:
        cluster.add_worker()
        with pytest.raises(GraphlakeError, match="workers died"):
            workers.map("fatal", os._exit, [((1,), 1)])


def test_workers_and_a_scheduler_exclude_each_other():
    result = graphlake("run", "--workers", 2, "--scheduler", "unused")
    assert result.exit_code == 2
    assert "cannot go with --scheduler" in result.stderr
