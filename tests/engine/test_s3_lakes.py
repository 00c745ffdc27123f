import json
import os
import subprocess
import tarfile
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

from graphlake import Lake
from graphlake.assets.resource import LakeResource
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.pipelines.definitions import definitions_for
from graphlake.storage import storage_for
from graphlake.storage.s3_client import bucket_and_key
from graphlake.submission import write_submission
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, graphlake, only_stages, save
from tests.nnet3.networks import TDNN
from tests.servers import (
    assert_equals_a_local_run,
    before_each_request,
    copy_tree,
    cut_off_at,
    python,
    recorded_requests,
    small_source,
    urls_under,
)

pytestmark = pytest.mark.integration
storage = storage_for("s3://")
# Every stage is published alike, and the test server is slow.
INGEST_ALONE = only_stages("ingest")
WRITER = """
import sys
from tests.lakes import build, only_stages

print("ready", flush=True)
sys.stdin.read()
print(build(*sys.argv[1:], stages=only_stages("ingest")).warnings)
"""


def files_in_manifests(url):
    snapshot = LakeState(LakeFolder(url))
    [collection] = snapshot.collections
    return {file.path for table in INGEST_ALONE.tables for file in snapshot.files(collection, table.name)}


def succeed(*arguments):
    result = graphlake(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_command_and_the_reader_use_a_lake_on_s3(bucket, tmp_path):
    local, source, lake = tmp_path / "npz", f"{bucket}/npz", f"{bucket}/lake"
    arrays = tile_graph(0)
    save(local / "tile/xla/train/kernel.npz", arrays)
    assert f"{lake} holds 1 file" in succeed("run", copy_tree(local, source), "--lake", lake, "--workers", 1)
    with recorded_requests() as requests:
        assert "Up to date" in succeed("run", "--lake", lake)
    assert len(requests) <= 20, requests

    assert f"Source: {source}" in succeed("status", "--lake", lake)
    assert "compared 1 graph" in succeed("verify", "--lake", lake, "--workers", 1)
    assert "kernel (tile-xla, train)" in succeed("explain", "kernel", 0, "--lake", lake)
    succeed("export", f"{bucket}/out", "--lake", lake, "--workers", 1)
    with storage.open(f"{bucket}/out/npz/tile/xla/train/kernel.npz") as file, np.load(file) as exported:
        assert [name for name in arrays if not np.array_equal(arrays[name], exported[name])] == []
    write_submission(tmp_path / "best.csv", {"tile-xla": {"kernel": arrays["config_runtime"]}})
    assert "1 with runtimes to score" in succeed("score", tmp_path / "best.csv", "--lake", lake)

    reader = Lake(lake)
    assert reader.table("nodes").collect()["opcode"].to_list() == arrays["node_opcode"].tolist()
    assert np.array_equal(reader.dataset("tile-xla", "train")["kernel"].runtime_ns, arrays["config_runtime"])

    settled = LakeResource(path=lake, settle_seconds=0)  # However soon the test gets here.
    with recorded_requests() as requests, dg.DagsterInstance.ephemeral() as instance:
        tick = (
            definitions_for(settled)
            .resolve_sensor_def("source_changes")
            .evaluate_tick(dg.build_sensor_context(instance))
        )
    assert tick.skip_message == "Every collection is up to date."
    assert len(requests) <= 20, requests
    assert "Forgot" in succeed("forget", f"{source}/", "--lake", lake)


def test_nnet3_commands_read_objects(bucket):
    storage.write(f"{bucket}/nnet.config", TDNN.encode())
    assert "context" in succeed("nnet3", "info", f"{bucket}/nnet.config")
    assert f"{bucket}/absent" in graphlake("nnet3", "info", f"{bucket}/absent").stderr


def test_a_lake_follows_changes_to_files_and_archives(bucket, tmp_path):
    local, source, lake = small_source(tmp_path / "npz"), f"{bucket}/npz", f"{bucket}/lake"
    build(copy_tree(local, source), lake, stages=INGEST_ALONE)

    save(local / "layout/xla/random/train/model_0.npz", layout_graph(7))
    (local / "layout/xla/random/train/model_1.npz").unlink()
    storage.remove(source)
    with storage.create(f"{source}/all.tar") as file, tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(local / "layout", "layout")
    storage.write(f"{lake}/nodes/notes.txt", b"a stray file")
    build(source, lake, stages=INGEST_ALONE, allow_delete=True)
    assert_equals_a_local_run(lake, local, tmp_path, INGEST_ALONE)
    assert {url for url in urls_under(lake) if url.endswith((".parquet", ".txt"))} == files_in_manifests(lake)


@pytest.mark.parametrize("s3_endpoint", ["minio"], indirect=True)  # moto enforces no policy.
def test_the_documented_permissions_for_two_folders_are_enough(bucket, s3_endpoint, tmp_path, monkeypatch):
    import boto3

    def allow(actions, resource, **more):
        return {"Effect": "Allow", "Action": [f"s3:{action}" for action in actions], "Resource": [resource], **more}

    local, lake, arn = small_source(tmp_path / "npz"), f"{bucket}/lake", f"arn:aws:s3:::{bucket_and_key(bucket)[0]}"
    source = copy_tree(local, f"{bucket}/npz")
    statements = [
        allow(["ListBucket"], arn, Condition={"StringLike": {"s3:prefix": ["npz/*", "lake/*"]}}),
        allow(["ListBucketMultipartUploads"], arn),
        allow(["GetObject"], f"{arn}/npz/*"),
        allow(["GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload"], f"{arn}/lake/*"),
    ]
    role = (
        boto3.Session()
        .client("sts", "us-east-1", endpoint_url=s3_endpoint)
        .assume_role(
            RoleArn="arn:aws:iam::000000000000:role/any",
            RoleSessionName="test",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
        )
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", role["Credentials"]["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", role["Credentials"]["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", role["Credentials"]["SessionToken"])
    with pytest.raises(PermissionError):
        storage.children(bucket)

    succeed("run", source, "--lake", lake, "--workers", 1)
    succeed("verify", "--lake", lake, "--workers", 1)
    assert Lake(lake).table("graphs").collect().height == 2
    assert_equals_a_local_run(lake, local, tmp_path)


def test_every_listing_is_of_a_folder(bucket, tmp_path):
    source, prefixes = copy_tree(small_source(tmp_path / "npz"), f"{bucket}/npz"), set()
    with before_each_request(lambda operation, arguments: prefixes.add(arguments.get("Prefix"))):
        build(f"{source}/layout/xla/random/train/model_0.npz", f"{bucket}/lake", stages=INGEST_ALONE)
    assert "lake/" in prefixes
    assert [prefix for prefix in prefixes if prefix and not prefix.endswith("/")] == []


def test_manifests_name_only_objects_that_exist_wherever_publishing_is_cut(bucket, tmp_path):
    path, lake = save(tmp_path / "npz/model.npz", layout_graph(0)), f"{bucket}/lake"
    build(path.parent, lake, stages=INGEST_ALONE)
    save(path, layout_graph(1))
    cuts = [
        lambda operation, key: operation == "CopyObject" and "/edges/" in key and "unfinished" not in key,
        lambda operation, key: operation == "PutObject" and "/manifests/" in key,
        lambda operation, key: operation == "DeleteObjects",
    ]
    for is_cut in cuts:
        with cut_off_at(is_cut), pytest.raises(OSError, match="cut"):
            build(path.parent, lake, stages=INGEST_ALONE)
        assert files_in_manifests(lake) < set(urls_under(lake))
    build(path.parent, lake, stages=INGEST_ALONE)
    assert_equals_a_local_run(lake, path.parent, tmp_path, INGEST_ALONE)


def test_two_writers_on_two_machines_take_turns(bucket, tmp_path):
    lake, sources = f"{bucket}/lake", tmp_path / "sources"

    def start(seed):
        source = save(sources / str(seed) / f"model_{seed}.npz", layout_graph(seed)).parent
        environment = os.environ | {"XDG_CACHE_HOME": f"{tmp_path}/cache-{seed}"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return python("-c", WRITER, source, lake, cwd=Path(__file__).parents[2], env=environment, **pipes)

    with start(0) as first, start(1) as second:
        assert first.stdout.readline() == second.stdout.readline() == "ready\n"
        first.stdin.close()
        second.stdin.close()
        warnings = first.stdout.read() + second.stdout.read()
        assert (first.wait(), second.wait()) == (0, 0)
    assert "Waiting for another run" in warnings
    assert_equals_a_local_run(lake, sources, tmp_path, INGEST_ALONE)
