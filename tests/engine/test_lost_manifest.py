"""The ingest manifest is lost together with files that it listed, and no source is left."""

import shutil

import pytest

from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.nnet3.cache import serialize_cache
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.xla.synthetic import write_sample as write_program
from tests.lakes import STAGES, assert_same_tables, build, graph_ids, graphlake, only_stages, save, table
from tests.nnet3.caches import SMALL_CONFIG, small_cache
from tests.xla.modules import layout_tuning, written

INGEST = only_stages("ingest", "nnet3_ingest", "xla_ingest", "rejections")
MEMORY = ["commands", "buffers", "buffer_accesses", "graph_memory"]
MODULE = ["instructions", "operands", "node_roles"]
LOSSES = [
    *(("layout-custom", "a", name) for name in ["graphs", "nodes", "edges", "layout_configs", "layout_choices"]),
    *(("layout-custom", "tuned", name) for name in MODULE),
    ("tile-custom", "t", "tile_configs"),
    *(("xla-programs", "xla/mlp", name) for name in [*MODULE, *MEMORY]),
    *(("kaldi-nnet3", "tiny/cache", name) for name in ["nnet3_graphs", "nnet3_nodes", "nnet3_edges", *MEMORY]),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A lake whose source is forgotten and has moved to `away`."""
    folder = tmp_path_factory.mktemp("original")
    source = folder / "source"
    for seed, name in enumerate("abt"):
        save(source / f"{name}.npz", (tile_graph if name == "t" else layout_graph)(seed, 4))
    written(source / "tuned.pb", layout_tuning())
    write_program(source / "xla")
    written(source / "tiny/nnet.config", SMALL_CONFIG.encode())
    written(source / "tiny/cache", serialize_cache(small_cache(), binary=True))
    build(source, folder / "lake")
    assert graphlake("forget", source, "--lake", folder / "lake").exit_code == 0
    source.rename(folder / "away")
    return folder


@pytest.fixture
def lake(original, tmp_path):
    return shutil.copytree(original / "lake", tmp_path / "lake")


def lose(lake, collection, shard_name=None, *tables):
    its_format, snapshot = STAGES.format_of[collection], LakeState(LakeFolder.at(lake))
    for shard in snapshot.shards(collection, tables):
        if shard.name == its_format.shard_name(collection, shard.split, shard_name):
            for file in shard.files.values():
                snapshot.lake.storage.remove(file.path)
    (lake / f"_graphlake/manifests/{collection}/{its_format.name}.json").unlink()


def advice(lake):
    return graphlake("status", "--lake", lake).output


@pytest.mark.parametrize(("collection", "file_id", "name"), LOSSES)
@pytest.mark.integration
def test_every_lost_file_is_noticed(lake, collection, file_id, name):
    lose(lake, collection, file_id, name)
    build(None, lake, stages=INGEST, only=[collection])
    assert f"the lake has lost the {name} of {file_id}," in advice(lake)
    graphs = table(lake, STAGES.format_of[collection].graphs.name)
    assert not graphs["graph_id"].str.starts_with(file_id).filter(graphs["collection"] == collection).any()


def test_a_lost_manifest_alone_costs_nothing(original, lake):
    for collection in ("layout-custom", "tile-custom", "xla-programs", "kaldi-nnet3"):
        lose(lake, collection)
    build(None, lake)
    assert_same_tables(lake, original / "lake")


def test_a_graph_of_which_no_file_is_left(lake):
    lose(lake, "tile-custom", "t", "graphs", "nodes", "edges", "tile_configs")
    build(None, lake, stages=INGEST)
    assert "the lake has lost the graphs of t," in advice(lake)


@pytest.mark.integration
def test_runs_fail_until_the_source_returns_even_if_the_manifest_is_lost_again(original, lake):
    lose(lake, "layout-custom", "a", "layout_choices")
    for _ in range(2):
        for command in ("run", "verify"):
            result = graphlake(command, "--lake", lake, "--workers", 1)
            assert (result.exit_code, "set aside in" in result.output) == (1, True)
        assert "a" not in graph_ids(lake, "pruned_nodes")
        assert list(lake.glob("_graphlake/aside/*/layout_configs/*/*/*.parquet"))
        lose(lake, "layout-custom")
    assert graphlake("run", original / "away", "--lake", lake, "--workers", 1).exit_code == 0
    assert_same_tables(lake, original / "lake", ignoring=["source_path", "model_path"])
    assert not list(lake.glob("_graphlake/aside/*"))
