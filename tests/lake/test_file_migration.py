"""The files of older lakes get names and encodings that other tools read right, wherever the migration is killed.

format-2-unsafe.zip was written by the release of format 2, from its folder `source`. It holds two lakes:

- `lake` has wide runtimes, the table `spans` of a plugin with wide numbers, and the snapshot `paper`.
- `killed` has set the graph `held` aside, whose lost file is in `backup`. One run was killed after it had staged the
  source `more`, and another while it published the source `late`.
"""

import itertools
import json
import shutil
import zipfile
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphlake import Lake
from graphlake.engine.staging import Staging, settled
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.lake.inventory import Inventory, stray_files
from graphlake.lake.state import LakeState
from graphlake.util.digest import digest_of
from tests.faults import Killed, fail_from
from tests.lakes import assert_same_tables, build, graph_ids, keyed, only_stages
from tests.readers import assert_fastparquet_agrees, delta_columns, misread_by_fastparquet
from tests.servers import copy_tree, cut_off_at, urls_under

INGEST = only_stages("ingest")
AS_STORED = only_stages("ingest", "xla_ingest", "runtimes")


def unpack(name, place):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        archive.extractall(place)
    return place


@pytest.fixture
def lake(tmp_path):
    return unpack("format-2-unsafe.zip", tmp_path) / "lake"


def migrate(lake):
    return settled(LakeFolder.at(lake))


def files_in(folder, pattern="**/*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def table_files(lake):
    return files_in(lake, "[!_]*/**/*")


def rows_by_folder(lake, name):
    return pl.read_parquet(lake / name, hive_partitioning=True).sort(pl.all())


def rows_by_manifest(lake, name):
    return Lake(lake).table(name).sort(pl.all()).collect()


def faults(lake):
    state = LakeState(LakeFolder.at(lake))
    stages = [(collection, stage) for collection, manifests in state.all_manifests().items() for stage in manifests]
    return [fault for stage in stages for fault in Inventory(state, *stage).faults().values()]


def test_every_file_is_renamed_and_only_unsafe_columns_are_encoded_otherwise(lake):
    before = {path.name: rows_by_folder(lake, path.name) for path in lake.glob("[!_]*/")}
    state = migrate(lake)
    for name, rows in before.items():
        assert rows_by_folder(lake, name).equals(keyed(rows).sort(pl.all())), name
    files = sorted(lake.glob("[!_]*/*/*/*"))
    assert {(path.parent.name.removeprefix("split="), path.name.partition("-")[0]) for path in files} == {
        *[("train", "train"), ("valid", "valid"), ("test", "test"), ("none", "test")],
        *[("train", "empty"), ("none", "empty")],
    }
    configs, spans = (
        [path for path in files if path.match(f"{name}/*/*/[!e]*")] for name in ("layout_configs", "spans")
    )
    # The test graph has no runtimes, and those of both train graphs are too far apart.
    plain = [path.parent.name for path in configs if "runtime_ns" not in delta_columns(path)]
    assert (plain, len(configs)) == (["split=test", "split=train", "split=train"], 4)
    assert [delta_columns(path) for path in spans] == [{"step"}] * 4
    assert (faults(lake), stray_files(state, [])) == ([], [])


@pytest.fixture
def _with_the_old_descriptions(lake, monkeypatch):
    """Files hold their descriptions, and those have been reworded since this lake was written."""
    for declared in AS_STORED.tables:
        for path in itertools.islice(lake.glob(f"**/{declared.name}/*/*/*.parquet"), 1):
            old = pq.read_schema(path)
            described = {"description": old.metadata[b"description"]}
            for name in ("stored_schema", "schema"):
                fields = [
                    field.with_metadata(old.field(field.name).metadata) if field.name in old.names else field
                    for field in getattr(declared, name)
                ]
                monkeypatch.setitem(vars(declared), name, pa.schema(fields, described))


@pytest.mark.usefixtures("_with_the_old_descriptions")
def test_the_next_run_redoes_only_programs_and_the_lake_equals_a_new_one(lake, tmp_path):
    spans = rows_by_manifest(lake, "spans").filter(collection="layout-custom")
    # The programs' stage has a later version than the one that wrote this lake. The migration itself outdates nothing.
    record = build(tmp_path / "source/program", lake, stages=AS_STORED)
    assert record.executed == {("xla-programs", "xla_ingest"): 1}
    # This table does not lag, though its plugin is not loaded.
    assert Lake(lake).table("spans").filter(collection="layout-custom").sort(pl.all()).collect().equals(spans)
    build(tmp_path / "source", tmp_path / "new", stages=AS_STORED)
    shutil.rmtree(lake / "spans")
    for manifest in lake.glob("_graphlake/manifests/*/spans.json"):
        manifest.unlink()
    assert_same_tables(lake, tmp_path / "new", ignoring=["source_path"], stages=AS_STORED)
    assert Lake(lake).version == Lake(tmp_path / "new").version


def test_programs_without_their_source_keep_their_rows_and_get_null_in_new_columns(lake):
    names = ("instructions", "commands", "buffers", "graph_memory")
    before = {name: rows_by_folder(lake, name) for name in names}
    build(None, lake, stages=AS_STORED)
    for name, rows in before.items():
        after = rows_by_folder(lake, name)
        assert rows.height > 0, name
        assert after.select(rows.columns).equals(rows), name
    assert after.select("constant_bytes", "num_devices", "reserved_bytes").rows() == [(None, None, None)]


def test_a_snapshot_keeps_its_files_and_its_version(lake):
    kept = lake / "_snapshots/paper"
    files, stamp = files_in(kept), json.loads((kept / "_graphlake/snapshot.json").read_text())
    migrate(lake)
    assert (files_in(kept), Lake(lake, snapshot="paper").version) == (files, stamp["version"])
    assert rows_by_manifest(kept, "layout_configs").equals(rows_by_manifest(lake, "layout_configs"))


def test_a_damaged_file_stays_damaged_and_a_missing_one_is_migrated_when_it_returns(lake, tmp_path):
    expected = shutil.copytree(lake, tmp_path / "expected")
    migrate(expected)
    [damaged], [missing] = (lake.glob(f"spans/*/split={split}/*") for split in ("valid", "test"))
    damaged.write_bytes(content := damaged.read_bytes().replace(b"held", b"hold"))
    missing.rename(tmp_path / "saved")
    migrate(lake)
    assert sorted(faults(lake)) == ["damaged", "missing"]
    assert [path.read_bytes() for path in damaged.parent.glob("valid-*")] == [content]
    (tmp_path / "saved").rename(missing)
    migrate(lake)
    assert faults(lake) == ["damaged"]
    assert files_in(lake, "spans/*/split=test/*") == files_in(expected, "spans/*/split=test/*")


def test_nothing_is_renamed_behind_a_link(lake, tmp_path):
    outside = (lake / "nodes").rename(tmp_path / "outside")
    (lake / "nodes").symlink_to(outside)
    before = files_in(outside)
    with pytest.raises(GraphlakeError, match="is a link"):
        migrate(lake)
    assert files_in(outside) == before


def test_what_killed_runs_of_the_older_release_left(lake, tmp_path):
    lake = lake.with_name("killed")
    [aside] = lake.glob("_graphlake/aside/*")
    set_aside = files_in(aside)
    build(None, lake, stages=INGEST)
    assert {"late", "narrow", "unlabelled", "wide"} <= set(graph_ids(lake, "layout_configs"))
    assert files_in(aside) == set_aside
    shutil.copytree(tmp_path / "backup", aside / "edges/collection=layout-custom/split=valid")
    build(tmp_path / "more", lake, stages=INGEST)
    assert graph_ids(lake, "edges") == ["held", "late", "narrow", "staged", "unlabelled", "wide"]
    assert {path.name.partition("-")[0] for path in table_files(lake)} == {"train", "valid", "test", "empty"}


def test_a_folder_that_the_older_release_had_moved_away_comes_back(lake):
    lake = lake.with_name("killed")
    whole = shutil.copytree(lake, lake.with_name("whole"))
    moved = lake / "_graphlake/retired/layout-custom/nodes/old"
    moved.parent.mkdir(parents=True, exist_ok=True)
    (lake / "nodes/collection=layout-custom").rename(moved)
    migrate(lake)
    migrate(whole)
    assert (faults(lake), table_files(lake)) == ([], table_files(whole))


def test_a_migration_of_files_that_version_3_left_half_done_is_finished(lake):
    folder = LakeFolder.at(lake)
    stored = json.loads((lake / "_graphlake/manifests/layout-custom/ingest.json").read_text())
    commit = {"manifests": [["layout-custom", "ingest", stored | {"format": 3}]], "old_files": [], "markers": []}
    folder.save("migration.json", commit)
    assert migrate(lake).holds("layout-custom") == {"hlo_features", "layout_configs"}


def test_files_that_the_older_release_only_staged_are_not_published(lake):
    staging = Staging(LakeFolder.at(lake.with_name("killed")), "ingest", "tile-custom")
    [checkpoint] = Path(staging.folder).glob("*.json")
    fingerprint = json.loads(checkpoint.read_text())["fingerprint"]
    tables = INGEST.named("ingest").writes
    # This is the name that the older release would have given it, had its tables had today's columns.
    checkpoint.rename(checkpoint.with_stem(digest_of(fingerprint, [table.signature for table in tables])))
    assert staging.checkpoints(tables, [fingerprint]) == {}


@pytest.mark.integration
def test_a_kill_at_any_step(lake, tmp_path, monkeypatch):
    """Lake reads on. A reader of folders gets every row or an error, and never files of both kinds of name."""
    shutil.rmtree(lake / "_snapshots")
    for manifest in lake.glob("_graphlake/manifests/*/*.json"):  # Two small tables in two collections are enough.
        if manifest.stem not in ("spans", "runtimes"):
            manifest.write_text(json.dumps({"shards": [], "placeholders": {}, "inputs": {}, "format": 3}))
    whole, rows, errors = shutil.copytree(lake, tmp_path / "whole"), rows_by_folder(lake, "spans"), 0
    migrate(whole)
    old, new = (files_in(each, "spans/**/*") for each in (lake, whole))
    for step in itertools.count():
        killed = shutil.copytree(lake, tmp_path / str(step))
        with monkeypatch.context() as patch:
            fail_from(patch, step, Killed())
            try:
                migrate(killed)
                break
            except Killed:
                pass
        assert faults(killed) == [], step
        try:
            assert keyed(rows_by_folder(killed, "spans")).equals(keyed(rows)), step
            assert files_in(killed, "spans/**/*") in (old, new), step
        except pl.exceptions.ComputeError:
            errors += 1
        moved = killed.rename(tmp_path / "moved")
        assert migrate(moved).all_manifests() == LakeState(LakeFolder.at(whole)).all_manifests(), step
        assert (table_files(moved), LakeFolder.at(moved).format_version()) == (table_files(whole), FORMAT_VERSION), step
        shutil.rmtree(moved)
    assert errors


@pytest.mark.integration
def test_on_s3_and_cut_at_each_phase(lake, bucket, tmp_path):
    shutil.rmtree(lake / "_snapshots")
    url, rows = copy_tree(lake, f"{bucket}/lake"), rows_by_manifest(lake, "spans")
    cuts = [
        lambda operation, key: operation == "CopyObject" and "/spans/" in key and "/valid-" in key,
        lambda operation, key: operation == "PutObject" and key.endswith("/spans.json"),
        lambda operation, key: operation == "DeleteObjects",
    ]
    for is_cut in cuts:
        with cut_off_at(is_cut), pytest.raises(OSError, match="cut"):
            migrate(url)
        assert rows_by_manifest(url, "spans").equals(rows)
        assert [path for path in urls_under(f"{url}/spans") if "unfinished" in path]
    assert migrate(url).all_manifests() == migrate(lake).all_manifests()
    assert table_files(Path(copy_tree(url, tmp_path / "copy"))) == table_files(lake)
    assert not urls_under(f"{url}/_graphlake/staging")


@pytest.mark.integration
@pytest.mark.parametrize("name", ["format-1.zip", "format-1-killed.zip", "format-2.zip", "format-2-unsafe.zip"])
def test_other_tools_read_a_migrated_lake_right(name, tmp_path, datasets):
    lake = unpack(name, tmp_path) / "lake"
    migrate(lake)
    assert_fastparquet_agrees(lake)
    splits = rows_by_folder(lake, "graphs")["split"].replace({"valid": "validation", "none": "test"})
    assert datasets.load_dataset(str(lake / "graphs")).num_rows == dict(splits.value_counts().rows())


@pytest.mark.integration
def test_the_stored_lake_has_what_fastparquet_misreads(lake):
    assert misread_by_fastparquet(next(lake.glob("spans/*/split=valid/*"))) == ["wide", "wide_list"]
