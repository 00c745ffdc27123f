"""Many small programs share their ingest files. Nobody who reads the lake can tell, and no row is lost."""

import json
import shutil

import pytest
from msgspec.structs import replace

from graphlake.engine import bundles
from graphlake.engine.source_notes import notes_in
from graphlake.errors import BadFileError
from graphlake.lake import in_memory
from graphlake.lake.folder import LakeFolder
from graphlake.lake.migrations.manifests import upgraded
from graphlake.lake.state import LakeState
from graphlake.xla import rows
from graphlake.xla.synthetic import chain_module
from tests.lakes import assert_same_tables, build, graph_ids, graphlake, only_stages, rejected, table
from tests.xla.modules import VECTOR, entry_draft, written

INGEST = only_stages("xla_ingest", "rejections")
IDS = [f"dump/m{number}" for number in range(6)]


@pytest.fixture(autouse=True)
def small_bundles(monkeypatch):
    """From four files on, they are bundled, and from eight on there are four bundles."""
    monkeypatch.setattr(bundles, "FEW_FILES", 3)
    monkeypatch.setattr(bundles, "_BUNDLE_BYTES", 4 * bundles._COST_OF_A_FILE)


def module(number):
    draft, last = entry_draft()
    for _ in range(number):  # The first has no edges, so its bundle's tables begin with different graphs.
        last = draft.add("negate", VECTOR, last)
    return draft.serialized()


def write_modules(folder, numbers):
    for number in numbers:
        written(folder / f"m{number}.pb", module(number))
    return folder


@pytest.fixture
def source(tmp_path):
    return write_modules(tmp_path / "source/dump", range(6))


@pytest.fixture
def lake(source, tmp_path):
    build(source, tmp_path / "lake", stages=INGEST)
    return tmp_path / "lake"


def files_of(lake, name="instructions"):
    return sorted(lake.glob(f"{name}/collection=xla-programs/*/*.parquet"))


def held_by_shard(lake):
    manifest = LakeState(LakeFolder.at(lake)).manifest_of("xla-programs", "graphs")
    return [sorted(notes.held) for _, notes in notes_in(manifest)]


def test_tables_and_answers_are_the_same_as_without_bundles(source, tmp_path, monkeypatch):
    written(source / "chain.pb", chain_module(32))
    build(source, bundled := tmp_path / "bundled")
    monkeypatch.setattr(bundles, "FEW_FILES", 100)
    build(source, apart := tmp_path / "apart")
    assert (len(files_of(bundled)), len(files_of(apart))) == (2, 7)
    assert_same_tables(bundled, apart)
    for command in ("memory", "cost"):
        ours, theirs = (graphlake(command, "dump/chain", "--json", "--lake", each).stdout for each in (bundled, apart))
        assert json.loads(ours) == json.loads(theirs)


def test_a_large_file_and_a_few_small_ones_keep_their_own_shards(tmp_path, monkeypatch):
    build(source := write_modules(tmp_path / "dump", range(3)), lake := tmp_path / "lake", stages=INGEST)
    assert held_by_shard(lake) == [["dump/m0"], ["dump/m1"], ["dump/m2"]]
    monkeypatch.setattr(bundles, "SMALL_BYTES", len(module(4)))
    build(write_modules(source, range(3, 6)), lake, stages=INGEST)
    assert ["dump/m5"] in held_by_shard(lake)
    assert len(files_of(lake)) == 3


def test_a_changed_file_costs_only_its_bundle(source, lake):
    written(source / "m2.pb", module(9))
    assert build(source, lake, stages=INGEST).executed == {("xla-programs", "xla_ingest"): 1}
    assert table(lake, "graphs")["num_nodes"].to_list() == [1, 2, 10, 4, 5, 6]
    assert not build(source, lake, stages=INGEST).executed


@pytest.mark.parametrize("most_cells", [0, 1 << 22])
def test_a_file_that_fails_halfway_leaves_no_rows_and_costs_the_others_none(source, tmp_path, monkeypatch, most_cells):
    def node_costs(module, real=rows.node_costs):
        if module.num_nodes == 4:
            raise BadFileError("it has no costs")
        return real(module)

    monkeypatch.setattr(rows, "node_costs", node_costs)
    monkeypatch.setattr(in_memory, "_MOST_BUFFERED_CELLS", most_cells)
    build(source, lake := tmp_path / "lake", stages=INGEST)
    assert rejected(lake) == {"m3.pb": "it has no costs"}
    for name in ("graphs", "nodes", "commands", "instructions"):
        assert graph_ids(lake, name) == [each for each in IDS if each != "dump/m3"]


@pytest.mark.parametrize("num_first", [2, 6])
@pytest.mark.integration
def test_rows_whose_source_is_away_follow_their_files_into_other_bundles(tmp_path, num_first):
    first, second = write_modules(tmp_path / "a", range(num_first)), write_modules(tmp_path / "b", range(10))
    build([first, second], clean := tmp_path / "clean", stages=INGEST)
    build(first, lake := tmp_path / "lake", stages=INGEST)
    first.rename(tmp_path / "away")
    build(second, lake, stages=INGEST)
    assert len(files_of(lake)) == len(files_of(clean)) < 10
    assert_same_tables(lake, clean, stages=INGEST)


def test_rows_leave_a_bundle_when_few_files_remain(source, lake, tmp_path):
    build(other := write_modules(tmp_path / "other", range(2)), lake, stages=INGEST)
    expected = table(lake, "instructions").filter(graph_id="other/m1")
    other.rename(tmp_path / "away")
    for number in range(5):
        (source / f"m{number}.pb").unlink()
    build(source, lake, stages=INGEST, allow_delete=True)
    assert held_by_shard(lake) == [["dump/m5"], ["other/m0"], ["other/m1"]]
    assert table(lake, "instructions").filter(graph_id="other/m1").equals(expected)


def test_some_files_of_a_bundle_get_longer_ids_while_their_source_is_away(source, lake, tmp_path):
    for number in (1, 2):
        written(tmp_path / f"later/dump/m{number}.pb", module(10 + number))
    build([source, tmp_path / "later"], clean := tmp_path / "clean", stages=INGEST)
    source.parent.rename(tmp_path / "away")
    build(tmp_path / "later", lake, stages=INGEST)
    assert {"dump/m0", "source/dump/m1", "later/dump/m1"} < set(graph_ids(lake))
    assert_same_tables(lake, clean, stages=INGEST)


@pytest.mark.parametrize("lost", [["manifests/xla-programs/xla_ingest.json"], ["manifests", "catalogs"]])
def test_lost_bookkeeping_is_rebuilt_from_the_bundles(source, lake, tmp_path, lost):
    before = shutil.copytree(lake, tmp_path / "before")
    source.rename(tmp_path / "away")
    for name in lost:
        LakeFolder.at(lake).storage.remove(f"{lake}/_graphlake/{name}")
    build(None, lake, stages=INGEST)
    assert len(files_of(lake)) == 2
    assert not (lake / "_graphlake/aside").exists()
    assert_same_tables(lake, before, stages=INGEST)


@pytest.mark.integration
def test_a_damaged_bundle_waits_in_quarantine_while_the_bundles_change(source, lake, tmp_path):
    other = write_modules(tmp_path / "other", range(10))
    build([source, other], clean := tmp_path / "clean", stages=INGEST)
    source.rename(tmp_path / "away")
    backup = {path.name: path.read_bytes() for path in files_of(lake, "operands")}
    files_of(lake, "operands")[0].unlink()
    build(None, lake, stages=INGEST)
    assert 0 < len(graph_ids(lake)) < 6
    build(other, lake, stages=INGEST)

    state = LakeState(LakeFolder.at(lake))
    [quarantine] = [
        each for _, notes in notes_in(state.manifest_of("xla-programs", "graphs")) for each in notes.quarantines
    ]
    file = quarantine.files["operands"]
    state.lake.storage.write(
        quarantine.path_of(state.lake, "xla-programs", "operands", file), backup[file.name.split("/")[1]]
    )
    build(other, lake, stages=INGEST)
    build(other, lake, stages=INGEST)
    assert_same_tables(lake, clean, stages=INGEST)
    assert len(files_of(lake)) == len(files_of(clean))


def test_verify_compares_each_file_of_a_bundle(source, tmp_path):
    build(source, lake := tmp_path / "lake")
    result = graphlake("verify", "--lake", lake, "--workers", 1)
    assert result.exit_code == 0
    assert "6 graphs" in result.output


def test_an_older_quarantine_keeps_the_former_id_of_its_file(lake):
    state = LakeState(LakeFolder.at(lake))
    manifest = state.manifest_of("xla-programs", "graphs")
    older = {"name": "q", "held": {"a/dump/m": "v"}, "files": {}, "lacking": ["nodes"], "former_id": "dump/m"}
    manifest = replace(manifest, format=5, shards=[replace(manifest.shards[0], notes={"aside": [older]})])
    [(_, notes)] = notes_in(upgraded(state.lake, "xla-programs", "xla_ingest", manifest))
    assert notes.quarantines[0].former_ids == {"a/dump/m": "dump/m"}
