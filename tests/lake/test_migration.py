"""Lakes of format version 1 keep every value, with or without their source, wherever a run on them is killed."""

import functools
import itertools
import json
import math
import zipfile
from pathlib import Path

import numba
import numpy as np
import polars as pl
import pytest

from graphlake import Lake
from graphlake.lake import folder
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.lake.migrations import manifests
from graphlake.lake.migrations.manifests import migrate
from graphlake.lake.state import LakeState
from graphlake.pipelines.home import dagster_home
from tests.faults import Killed, fail_from
from tests.lakes import STAGES, build, graph_ids, graphlake, rejected, table

_LATER = ("instructions", "operands", "tensors", "costs", "graph_costs", "assumed_sizes", "layout_features")
NAMES = [declared.name for declared in STAGES.public_tables if declared.name not in _LATER]
"""The tables of version 1."""


@functools.cache
def _set_up_numba():
    """Its first compilation looks up NumPy's functions, and must find the real ones."""
    numba.njit(lambda: 0)()


@pytest.fixture(autouse=True)
def logarithm_of_the_stored_lakes(monkeypatch):
    """They were written with the C library's. With AVX-512, NumPy uses its own, which differs in the last bit."""
    _set_up_numba()
    monkeypatch.setattr(np, "log1p", np.vectorize(math.log1p, otypes=[np.float64]))


def unpacked(name, place):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        archive.extractall(place)
    return place / "lake"


def values(lake):
    """As an outside reader finds them."""
    return {name: table(lake, name) for name in NAMES}


def assert_keeps(lake, before, ignoring=()):
    for name, expected in before.items():
        expected = expected.drop(ignoring, strict=False)
        key = next(declared.key for declared in STAGES.tables if declared.name == name)
        for found in (table(lake, name), Lake(lake).table(name).sort("collection", "split", *key).collect()):
            assert found.select(expected.columns).equals(expected), name


def every_file(place):
    return {path: path.read_bytes() for path in place.rglob("*") if path.is_file()}


@pytest.mark.integration
def test_readers_change_nothing(tmp_path):
    lake = unpacked("format-1.zip", tmp_path)
    files = every_file(lake)
    assert_keeps(lake, values(lake))
    assert Lake(lake).pin().dataset("tile-xla", "train", normalize="log")[0].node_feat.shape[1] == 140
    assert len({Lake(lake).dataset("tile-xla", "train", folds=folds).version for folds in (None, range(5))}) == 1
    assert graphlake("status", "--lake", lake).exit_code == graphlake("explain", "a", 0, "--lake", lake).exit_code == 0
    assert every_file(lake) == files


@pytest.mark.parametrize("has_source", [False, True])
@pytest.mark.integration
def test_a_run_keeps_every_value(tmp_path, has_source):
    lake = unpacked("format-1.zip", tmp_path)
    before = values(lake)
    assert graphlake("forget", "/graphlake-format-1/source", "--lake", lake).exit_code == 0
    result = graphlake("verify", "--lake", lake, "--workers", 1)
    assert (result.exit_code, "rebuilt by the next run" in result.output) == (0, True)
    executed = build(tmp_path / "source" if has_source else None, lake).executed
    assert has_source or "ingest" not in {stage for _, stage in executed}
    if has_source:
        del before["rejected_files"]  # The forgotten source's file gives way to its copy.
        assert list(rejected(lake)) == ["bad.npz"]
    assert_keeps(lake, before, ignoring=["source_path", "model_path"] * has_source)
    assert graphlake("verify", "--lake", lake, "--workers", 1).output.endswith("\nNo problems.\n")
    assert not list(lake.glob("_graphlake/tables/nnet3*/*")) + list(lake.glob("_graphlake/strays"))
    assert LakeFolder.at(lake).format_version() == FORMAT_VERSION


@pytest.mark.parametrize("name", ["format-1.zip", "format-2.zip", "format-3.zip"])
def test_older_collections_hold_what_their_formats_declare(tmp_path, name):
    lake = LakeFolder.at(unpacked(name, tmp_path))
    before = LakeState(lake)
    declared = {each: set(STAGES.format_of[each].collections[each]) for each in before.collections}
    assert {each: before.holds(each) for each in declared} == declared
    version = before.version

    migrate(lake)
    for collection, words in declared.items():
        path = lake.private(f"manifests/{collection}/{STAGES.format_of[collection].name}.json")
        assert set(json.loads(Path(path).read_text())["holds"]) == words
    assert LakeState(lake).version == version


@pytest.mark.parametrize(("collection", "kind"), [("kaldi-nnet3", "scheduled"), ("tile-custom", "estimate")])
def test_rows_of_version_1_get_their_kind_of_peak_and_null_for_what_is_unknown(tmp_path, collection, kind):
    state = LakeState(LakeFolder.at(unpacked("format-1-killed.zip", tmp_path)))
    [graph_memory] = (declared for declared in STAGES.tables if declared.name == "graph_memory")
    [shard] = state.shards(collection, ["graph_memory"])
    with shard.open() as reader:
        rows = reader.read(graph_memory, ["kind", "num_devices"]).to_pylist()
    assert {tuple(row.values()) for row in rows} == {(kind, None)}


def test_manifests_of_version_1_get_their_options_and_schemas(tmp_path):
    state = LakeState(LakeFolder.at(unpacked("format-1.zip", tmp_path)))
    options = {stage: manifest.options for stage, manifest in state.manifests("tile-xla").items() if manifest.options}
    assert options == {"prune": {"keep_unused_inputs": False}, "folds": {"folds": 5}}
    assert "peak_bytes" in state.schema_of("tile-xla", "graph_memory").names


@pytest.mark.parametrize("content", ["[]", "{}", '{"shards": 1, "placeholders": {}, "inputs": {}}'])
def test_a_manifest_without_a_checksum_can_be_damaged_too(tmp_path, content):
    lake = unpacked("format-1.zip", tmp_path)
    (lake / "_graphlake/manifests/tile-xla/folds.json").write_text(content)
    with pytest.raises(folder.DamagedRecordError, match=r"folds\.json is damaged"):
        LakeState(LakeFolder.at(lake)).manifests("tile-xla")


@pytest.mark.integration
def test_a_kill_at_any_step_of_the_migration(tmp_path, monkeypatch):
    lake = LakeFolder.at(unpacked("format-1.zip", tmp_path / "whole"))
    migrate(lake)
    expected = LakeState(lake).all_manifests()
    assert all(t.schema.names for by_stage in expected.values() for m in by_stage.values() for t in m.tables.values())
    lake, kills = LakeFolder.at(unpacked("format-1.zip", tmp_path / "killed")), 0
    nodes = table(lake.root, "pruned_nodes").height
    for step in itertools.cycle([0, 1, 2]):  # Before a manifest is written, after it, and before the next.
        with monkeypatch.context() as patch:
            fail_from(patch, step, Killed())
            try:
                migrate(lake)
                break
            except Killed:
                kills += 1
        assert not LakeState(lake).lags("tile-xla", "graph_quality")
    assert (LakeState(lake).all_manifests(), kills > 42) == (expected, True)
    assert Lake(lake.root).table("pruned_nodes").collect().height == nodes


@pytest.mark.integration
def test_a_snapshot_outlives_upgrades(tmp_path, monkeypatch):
    lake = unpacked("format-1.zip", tmp_path)
    before, kept = values(lake), lake / "_snapshots/old"
    assert graphlake("snapshot", "old", "--lake", lake).exit_code == 0
    files, version = every_file(kept), Lake(lake).version
    monkeypatch.setitem(manifests.STEPS, FORMAT_VERSION + 1, lambda lake, collection, stage, manifest: manifest)
    for module in (folder, manifests):
        monkeypatch.setattr(module, "FORMAT_VERSION", FORMAT_VERSION + 1)
    build(tmp_path / "source", lake)
    assert LakeFolder.at(lake).format_version() == FORMAT_VERSION + 1
    assert (every_file(kept), Lake(lake, snapshot="old").version) == (files, version)
    assert_keeps(kept, before)


def test_later_versions_are_reached_one_step_at_a_time(tmp_path, monkeypatch):
    lake, taken = LakeFolder.at(unpacked("format-1.zip", tmp_path)), set()

    def next_step(lake, collection, stage, manifest):
        taken.add((lake.format_version(), manifest.format))
        return manifest

    monkeypatch.setitem(manifests.STEPS, FORMAT_VERSION + 1, next_step)
    for module in (folder, manifests):
        monkeypatch.setattr(module, "FORMAT_VERSION", FORMAT_VERSION + 1)
    migrate(lake)
    assert (FORMAT_VERSION, FORMAT_VERSION) in taken
    assert {json.loads(path.read_text())["format"] for path in tmp_path.glob("lake/*/manifests/*/*")} == {
        FORMAT_VERSION + 1
    }
    assert {found for _, found in taken} == {FORMAT_VERSION}


@pytest.mark.integration
def test_a_publication_that_version_1_left_half_done_is_finished_and_its_faults_corrected(tmp_path):
    lake = unpacked("format-1-killed.zip", tmp_path)
    kaldi = {name: table(lake, name).filter(collection="kaldi-nnet3") for name in NAMES}
    assert (kaldi["commands"].height > 0, graph_ids(lake, "removed_nodes")) == (True, ["rootless"])
    assert graph_ids(lake) == ["later", "rootless"]
    assert Lake(lake).table("graphs").collect()["graph_id"].to_list() == ["rootless"]

    build(None, lake)
    assert graph_ids(lake, "pruned_nodes") == ["later", "rootless"]
    assert graph_ids(lake, "removed_nodes") == ["later"]
    assert table(lake, "graph_quality").filter("has_unsound_structure")["graph_id"].to_list() == ["rootless"]
    for name, rows in kaldi.items():
        assert table(lake, name).filter(pl.col("collection") == "kaldi-nnet3").select(rows.columns).equals(rows), name
    assert list(rejected(lake)) == ["transposed.npz"]
    build(tmp_path / "source", lake)
    assert (graph_ids(lake), rejected(lake)) == (["later", "rootless", "transposed"], {})


@pytest.mark.parametrize("first_later_setting", ["run_monitoring", "retention"])
@pytest.mark.parametrize("edit", ["", "# mine\n"])
def test_the_dagster_settings_of_an_earlier_release_are_renewed_unless_edited(tmp_path, first_later_setting, edit):
    with zipfile.ZipFile(Path(__file__).with_name("format-2.zip")) as archive:
        archive.extractall(tmp_path)
    config = dagster_home(lake := LakeFolder.at(tmp_path / "lake")) / "dagster.yaml"
    current = config.read_text()
    config.write_text(earlier := current.partition(first_later_setting)[0] + edit)
    migrate(lake)
    dagster_home(lake)
    assert config.read_text() == (earlier if edit else current)
