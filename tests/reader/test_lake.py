import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import Mock

import polars as pl
import pytest

from graphlake import GraphlakeError, Lake, LakeChangedError
from graphlake.tables import pruning
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.faults import Killed
from tests.lakes import CORE, STAGES, build, only_stages, save, tables
from tests.reader.readings import LAYOUT, TILE, everything, lake_of, path_of


@pytest.fixture(scope="module")
def small_lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    lake_of(folder, {(LAYOUT, "train", "a"): layout_graph(0), (TILE, "train", "1"): tile_graph(0)})
    return folder / "lake"


@pytest.mark.parametrize("place", ["plain", "a [1]*? %41", "year=2024/split=x"])
def test_tables_are_what_an_outside_reader_finds(small_lake, tmp_path, place):
    lake = Lake(shutil.copytree(small_lake, tmp_path / place))
    keys = {table.name: table.key for table in STAGES.tables}
    for name, expected in tables(small_lake).items():
        assert lake.table(name).sort("collection", "split", *keys[name]).collect().equals(expected), name
        assert lake.table(name).collect_schema() == expected.schema


def test_a_filter_skips_the_files_of_other_partitions(small_lake, tmp_path):
    nodes = Lake(shutil.copytree(small_lake, tmp_path / "lake")).table("nodes")
    shutil.rmtree(tmp_path / "lake/nodes/collection=tile-xla")
    assert nodes.filter(pl.col("collection") != TILE).collect().height > 0


def test_what_is_not_there(small_lake, tmp_path):
    with pytest.raises(GraphlakeError, match="There is no lake at"):
        Lake(tmp_path / "nothing")
    with pytest.raises(GraphlakeError, match=r"cannot be 'value_counts'.*'nodes'"):
        Lake(small_lake).table("value_counts")
    assert Lake(small_lake).splits() == {TILE: ["train"], LAYOUT: ["train"]}


@pytest.mark.integration
def test_an_open_dataset_gives_its_own_version_or_an_error(tmp_path):
    lake = lake_of(tmp_path, {(LAYOUT, "train", name): layout_graph(seed) for seed, name in enumerate("abc")})
    data = lake.dataset(LAYOUT, "train", normalize="standard")
    before = [everything(graph) for graph in lake.dataset(LAYOUT, "train", normalize="standard")]
    everything(data["a"])

    lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(7), (LAYOUT, "train", "b"): layout_graph(8)})

    assert [everything(data["a"]), everything(data["c"])] == [before[0], before[2]]
    for read in (lambda graph: graph.node_feat, lambda graph: graph.configs([0])):
        with pytest.raises(LakeChangedError, match="open the dataset again"):
            read(data["b"])
    assert everything(lake.dataset(LAYOUT, "train", normalize="standard")["c"]) != before[2]


def test_stages_of_different_versions_are_never_combined(tmp_path):
    lake = lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0)})
    save(path_of(tmp_path / "source", LAYOUT, "train", "a"), layout_graph(1, 9))
    build(tmp_path / "source", tmp_path / "lake", stages=only_stages("ingest"))

    assert lake.dataset(LAYOUT, "train", view="full")[0].num_configs == 9
    with pytest.raises(LakeChangedError, match=f"removed_nodes of {LAYOUT} is missing or out of date"):
        lake.dataset(LAYOUT, "train")
    with pytest.raises(LakeChangedError, match="normalizers"):
        lake.dataset(LAYOUT, "train", view="full", normalize="log")


def test_a_table_that_lags_or_is_not_built_is_an_error(tmp_path):
    source = save(tmp_path / "source/a.npz", tile_graph(0)).parent
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(pruning, "kept_nodes", Mock(side_effect=Killed))
        build(source, tmp_path / "lake")
    lake = Lake(tmp_path / "lake")
    with pytest.raises(LakeChangedError, match="has no table 'pruned_nodes' so far"):
        lake.table("pruned_nodes")
    build(source, tmp_path / "lake")
    save(source / "b.npz", tile_graph(1))
    build(source, tmp_path / "lake", stages=only_stages("ingest"))
    assert lake.table("graphs").collect().height == 2
    for name in ("pruned_nodes", "normalizers"):
        with pytest.raises(LakeChangedError, match=f"{name} of tile-custom is missing or out of date"):
            lake.table(name)
    build(source, tmp_path / "lake")
    assert lake.table("pruned_nodes").collect()["graph_id"].n_unique() == 2


@pytest.mark.integration
def test_a_pinned_lake_stays_at_its_version(tmp_path):
    lake = lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0)})
    pinned = lake.pin()
    lake_of(tmp_path, {(LAYOUT, "valid", "b"): layout_graph(1), (TILE, "train", "c"): tile_graph(0)})
    assert lake.table("graphs").collect().height == 3
    for each in (pinned, pinned.pin(), pickle.loads(pickle.dumps(pinned))):
        assert each.splits() == {LAYOUT: ["train"]}
        assert each.table("pruned_nodes").collect()["graph_id"].unique().to_list() == ["a"]
        assert each.dataset(LAYOUT, "train").graph_ids == ("a",)
    lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(2)})
    for read in (lambda: pinned.table("nodes"), lambda: pinned.dataset(LAYOUT, "train")):
        with pytest.raises(LakeChangedError, match="pin the lake again"):
            read()
    assert lake.pin().dataset(LAYOUT, "train").graph_ids == ("a",)


@pytest.mark.integration
def test_pinned_reads_that_race_a_writer_are_never_mixed(tmp_path):
    def write():
        for version in range(1, 9):
            build(save(tmp_path / "g.npz", layout_graph(version, 3)), tmp_path / "lake", stages=CORE)

    build(save(tmp_path / "g.npz", layout_graph(0, 3)), tmp_path / "lake", stages=CORE)
    lake, counts = Lake(tmp_path / "lake"), set()
    with ThreadPoolExecutor() as pool:
        writer, is_done = pool.submit(write), False
        while not is_done:
            is_done = writer.done()
            with suppress(LakeChangedError, FileNotFoundError):
                pinned = lake.pin()
                names = ("nodes", "pruned_nodes", "removed_nodes")
                counts.add(tuple(pinned.table(name).select("node_id").collect().height for name in names))
        writer.result()
    assert counts
    assert all(nodes == kept + removed for nodes, kept, removed in counts)


@pytest.mark.parametrize("name", ["nodes", "tile_configs"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:4] + bytes(40) + data[44:]])
def test_a_damaged_file_is_named(small_lake, tmp_path, name, damage):
    lake = shutil.copytree(small_lake, tmp_path / "lake", ignore=shutil.ignore_patterns("reader"))
    for path in lake.glob(f"{name}/collection={TILE}/*/*"):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(GraphlakeError, match=f"{name}/collection={TILE}"):
        everything(Lake(lake).dataset(TILE, "train")[0])


@pytest.mark.integration
def test_a_lake_on_s3(small_lake, bucket):
    build(small_lake.parent / "source", f"{bucket}/lake")
    remote, local = Lake(f"{bucket}/lake"), Lake(small_lake)
    assert remote.table("edges").collect().equals(local.table("edges").collect())
    for collection in local.splits():
        ours, theirs = (lake.dataset(collection, "train", normalize="log") for lake in (remote, local))
        assert list(map(everything, ours)) == list(map(everything, theirs))
