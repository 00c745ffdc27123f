"""Where a folder cannot be swapped in one step, a glob gets the old rows, the new rows or an error."""

import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

from graphlake import Lake
from graphlake.lake.replacing import remove_folder
from graphlake.storage import local, storage_for
from graphlake.tpugraphs.synthetic import layout_graph
from tests.faults import ON_A_MARKER, Killed, fail_from
from tests.lakes import build, only_stages, save
from tests.servers import before_each_request, copy_tree, urls_under

INGEST = only_stages("ingest")


def write_old_source(source):
    for seed, name in enumerate(["train/a", "train/b", "valid/c"]):
        save(source / f"{name}.npz", layout_graph(seed, 5))
    return source


def change(source):
    """One split has a file replaced, one only gains a file, and one is new."""
    for seed, name in enumerate(["train/a", "valid/d", "test/e"], 7):
        save(source / f"{name}.npz", layout_graph(seed, 5))


def fingerprints(rows):
    return sorted(pl.from_arrow(rows)["fingerprint"])


def by_manifest(lake):
    return fingerprints(Lake(lake).table("graphs").collect().to_arrow())


def answers(readers):
    """What each reader finds, or None if it fails."""
    found = dict.fromkeys(readers)
    for name, read in readers.items():
        with suppress(*ON_A_MARKER):
            found[name] = fingerprints(read())
    return found


def local_readers(table):
    return {
        "DuckDB": lambda: duckdb.read_parquet(f"{table}/*/*/*.parquet").to_arrow_table(),
        "Polars": lambda: pl.read_parquet(table).to_arrow(),
        "PyArrow": lambda: pq.read_table(table),
    }


def s3_readers(table, endpoint):
    """DuckDB would need an extension from the network for S3, so it reads through PyArrow's file system."""
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import S3FileSystem

    options = storage_for(table).polars_options()
    keys = {"access_key": options["aws_access_key_id"], "secret_key": options["aws_secret_access_key"]}
    files = S3FileSystem(endpoint_override=endpoint, region=options["aws_region"], **keys)

    class Store(ArrowFSWrapper):
        protocol = "store"

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("store://")

    connection, key = duckdb.connect(config={"autoinstall_known_extensions": False}), table.removeprefix("s3://")
    connection.register_filesystem(Store(files, skip_instance_cache=True))
    return {
        "DuckDB by glob": lambda: connection.read_parquet(f"store://{key}/*/*/*.parquet").to_arrow_table(),
        "Polars by glob": lambda: pl.read_parquet(f"{table}/*/*/*.parquet", storage_options=options).to_arrow(),
        "Polars by folder": lambda: pl.read_parquet(f"{table}/", storage_options=options).to_arrow(),
        "PyArrow by folder": lambda: pq.read_table(key, filesystem=files),
    }


@pytest.mark.integration
def test_before_every_request_of_a_publication_on_s3(bucket, s3_endpoint, tmp_path, monkeypatch):
    """What readers find before a request is also what they find if the run is killed there."""
    source, lake = write_old_source(tmp_path / "source"), f"{bucket}/lake"
    build(source, lake, stages=INGEST)
    readers, old, seen = s3_readers(f"{lake}/graphs", s3_endpoint), by_manifest(lake), []
    monkeypatch.setattr(type(storage_for(lake)), "useful_threads", 1)

    def look(operation, arguments):
        keys = [arguments.get("Key", ""), *(each["Key"] for each in arguments.get("Delete", {}).get("Objects", []))]
        is_change = operation in ("PutObject", "CopyObject", "DeleteObjects")
        if is_change and any(key.startswith(("lake/graphs/", "lake/_graphlake/manifests/")) for key in keys):
            seen.append((answers(readers), by_manifest(lake)))

    change(source)
    with before_each_request(look):
        build(source, lake, stages=INGEST)
    new = by_manifest(lake)
    assert answers(readers) == dict.fromkeys(readers, new)
    assert all(found in (old, new, None) for by_reader, _ in seen for found in by_reader.values())
    assert dict.fromkeys(readers) in [by_reader for by_reader, _ in seen]
    assert {tuple(found) for _, found in seen} == {tuple(old), tuple(new)}


@pytest.mark.integration
def test_a_killed_publication_on_s3_fails_globs_until_the_next_run(bucket, s3_endpoint, tmp_path):
    source, lake = write_old_source(tmp_path / "source"), f"{bucket}/lake"
    build(source, lake, stages=INGEST)
    readers, old = s3_readers(f"{lake}/graphs", s3_endpoint), by_manifest(lake)

    def cut(operation, arguments):
        if operation == "PutObject" and "/manifests/" in arguments["Key"]:
            raise ConnectionResetError("cut")

    change(source)
    with before_each_request(cut), pytest.raises(OSError, match="cut"):
        build(source, lake, stages=INGEST)
    assert answers(readers) == dict.fromkeys(readers)
    assert by_manifest(lake) == old == fingerprints(Lake(lake).duckdb().sql("FROM graphs").to_arrow_table())
    for split in ("train", "valid", "test"):
        first, *_, last = urls_under(f"{lake}/graphs/collection=layout-custom/split={split}")
        assert first.endswith("unfinished.parquet")
        assert last.endswith("unfinished.parquet")

    copy = copy_tree(lake, tmp_path / "copy")
    for each in (lake, copy):
        assert build(source, each, stages=INGEST).warnings == []
    assert len(new := by_manifest(lake)) == 5
    assert set(map(tuple, (answers(readers) | answers(local_readers(f"{copy}/graphs"))).values())) == {tuple(new)}


@pytest.mark.integration
def test_a_kill_at_every_step_on_a_disk_that_cannot_swap(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "exchange", lambda first, second: False)
    source, before = write_old_source(tmp_path / "source"), tmp_path / "old"
    build(source, before, stages=INGEST)
    change(source)
    build(source, tmp_path / "new", stages=INGEST)
    old, new, errors = by_manifest(before), by_manifest(tmp_path / "new"), 0
    for step in itertools.count(0, 5):
        lake = shutil.copytree(before, tmp_path / str(step))
        with monkeypatch.context() as patch, suppress(Killed):
            fail_from(patch, step, Killed())
            build(source, lake, stages=INGEST)
            break
        found = list(answers(local_readers(lake / "graphs")).values())
        assert all(each in (old, new, None) for each in found), step
        assert by_manifest(lake) in (old, new), step
        errors += None in found
    assert errors


def test_a_folder_that_is_being_removed_gives_all_of_its_rows_or_an_error(tmp_path, monkeypatch):
    build(write_old_source(tmp_path / "source"), tmp_path / "lake", stages=INGEST)
    old = by_manifest(tmp_path / "lake")
    for step in itertools.count():
        table = shutil.copytree(tmp_path / "lake/graphs", tmp_path / str(step))
        with monkeypatch.context() as patch, suppress(Killed):
            fail_from(patch, step, Killed())
            remove_folder(storage_for(str(table)), str(table), str(tmp_path / "scratch"))
            break
        if list(table.glob("*/*/*.parquet")):
            assert answers({"DuckDB": local_readers(table)["DuckDB"]})["DuckDB"] in (old, None), step
    assert not Path(table).exists()
