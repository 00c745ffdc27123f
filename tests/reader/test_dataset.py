import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphlake import GraphlakeError, Lake
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.reader.readings import LAYOUT, TILE, arrays_of, config_features, everything, lake_of
from tests.reference import DATA


def assert_equals_source(graph, arrays):
    assert_array_equal(graph.node_feat, arrays["node_feat"], strict=True)
    assert_array_equal(graph.node_opcode, arrays["node_opcode"])
    assert_array_equal(graph.edge_index, arrays["edge_index"], strict=True)
    assert_array_equal(graph.node_config_ids, arrays.get("node_config_ids", []))
    if "node_splits" in arrays:
        assert_array_equal(graph.node_splits, arrays["node_splits"].ravel())
    else:
        assert graph.node_splits is None
    assert_array_equal(graph.node_ids, np.arange(len(arrays["node_feat"])))
    assert_array_equal(graph.config_ids, np.arange(len(arrays["config_runtime"])))
    for ids in (graph.config_ids[::-1], [graph.num_configs - 1, 0, 0], []):
        batch = graph.configs(ids)
        assert_array_equal(batch.config_ids, ids)
        assert_array_equal(batch.features, config_features(arrays)[ids], strict=True)
        assert_array_equal(batch.runtime_ns, arrays["config_runtime"][ids], strict=True)
        assert batch.features.flags.c_contiguous
        if "config_feat" in arrays:
            assert_array_equal(batch.normalizer_ns, arrays["config_runtime_normalizers"][ids], strict=True)
        else:
            assert batch.normalizer_ns is None


def assert_lake_equals_source(path, source):
    lake, count = Lake(path), 0
    for collection, splits in lake.splits().items():
        for data in (lake.dataset(collection, split, view="full") for split in splits):
            for graph in data:
                assert_equals_source(graph, arrays_of(source, data, graph))
                count += 1
    assert count == len(list((source / "npz").rglob("*.npz")))


@pytest.mark.integration
def test_the_full_view_is_the_source(demo_lake, demo_source):
    assert_lake_equals_source(demo_lake, demo_source)


@pytest.mark.integration
def test_the_full_view_is_the_real_source(real_lake):
    assert_lake_equals_source(real_lake, DATA / "tpugraphs")


@pytest.mark.integration
def test_unusual_graphs(tmp_path, monkeypatch):
    monkeypatch.setattr("graphlake.lake.parquet_file.ROW_GROUP_ROWS", 20)
    many_layouts = layout_graph(1, 260)
    many_layouts["node_config_feat"][:, 0, 12:14] = np.stack(np.divmod(np.arange(260), 100), axis=1)
    no_slots = layout_graph(2) | {"node_config_ids": np.empty(0, int), "node_config_feat": np.empty((60, 0, 18), "f")}
    no_edges = layout_graph(3) | {"edge_index": np.empty((0, 2), np.int64)}
    no_edges["node_config_ids"] = no_edges["node_config_ids"][::-1]
    odd_values = tile_graph(4)
    odd_values["config_feat"][7, :6] = 0.5, -1, 256, 65536, 2.0**32, 1e30
    odd_values["config_runtime"][3] = 2**53 + 1
    layouts = {(LAYOUT, "train", str(n)): arrays for n, arrays in enumerate([many_layouts, no_slots, no_edges])}
    tiles = {(TILE, "train", str(n)): tile_graph(n, 1 + n) for n in range(5)} | {(TILE, "train", "odd"): odd_values}
    lake = lake_of(tmp_path, layouts | tiles)

    assert_lake_equals_source(tmp_path / "lake", tmp_path / "source")
    empty = lake.dataset(LAYOUT, "train", view="focus", normalize="log", dedup="min")["1"]
    assert (empty.node_feat.shape, empty.edge_index.shape) == ((0, 140), (0, 2))
    assert empty.sample_configs(5, np.random.default_rng(0)).features.shape == (1, 0, 18)


def test_graphs_by_id_by_position_and_in_order(demo_lake):
    data = Lake(demo_lake).dataset(LAYOUT, "valid")
    assert [graph.graph_id for graph in data] == list(data.graph_ids) == ["larch_batch_16", "maple_batch_16"]
    assert len(data) == 2
    assert data[np.int64(1)].graph_id == data[-1].graph_id == data["maple_batch_16"].graph_id == "maple_batch_16"
    assert "maple_batch_16" in data
    assert "maple" not in data
    with pytest.raises(KeyError, match="no graph 'maple_batch'; similar: maple_batch_16"):
        data["maple_batch"]
    with pytest.raises(IndexError, match="0 to 1, but not 2"):
        data[2]


@pytest.mark.parametrize(
    ("ids", "error"),
    [([120], IndexError), ([3, -1], IndexError), ([0.0], TypeError), ([True], TypeError), (3, TypeError)],
)
def test_bad_config_ids(demo_lake, ids, error):
    with pytest.raises(error, match="larch_batch_16"):
        Lake(demo_lake).dataset(TILE, "valid")[0].configs(ids)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"collection": "layout"}, "no graphs in layout/train. It has: tile-xla"),
        ({"collection": "layout-custom"}, r"no graphs in layout-custom/train. It has: tile-xla \(train, valid, test\)"),
        ({"split": "val"}, "'valid'"),
        ({"view": "all"}, "'focus'"),
        ({"dedup": True}, "'mean'"),
        ({"normalize": "zscore"}, "'standard'"),
    ],
)
def test_bad_options(demo_lake, arguments, message):
    with pytest.raises(GraphlakeError, match=message):
        Lake(demo_lake).dataset(**{"collection": LAYOUT, "split": "train"} | arguments)


@pytest.mark.parametrize("collection", [LAYOUT, TILE])
def test_changing_an_array_changes_no_later_reading(demo_lake, collection):
    data = Lake(demo_lake).dataset(collection, "train")
    before, graph = everything(data[0]), data[0]
    batch = graph.configs(graph.config_ids)
    for array in (graph.node_feat, graph.node_opcode, graph.edge_index, graph.node_config_ids, graph.config_ids):
        array += 1
    for array in (batch.features, batch.runtime_ns):
        array += 1
    assert everything(data[0]) == before


def test_pickles_hold_no_data(demo_lake):
    data = Lake(demo_lake).dataset(LAYOUT, "train", normalize="log")
    size, expected = len(pickle.dumps(data)), everything(data[1])
    assert len(pickle.dumps(data)) == size
    assert everything(pickle.loads(pickle.dumps(data))[1]) == expected


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.integration
def test_workers_read_what_their_parent_does(demo_lake, method):
    lake = Lake(demo_lake)
    lake.table("nodes").collect()
    layouts, tiles = lake.dataset(LAYOUT, "train", view="focus", normalize="log"), lake.dataset(TILE, "train")
    everything(layouts[0])
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        theirs = list(pool.map(everything, [*layouts, *tiles], timeout=120))
    assert theirs == [everything(graph) for graph in (*layouts, *tiles)]


@pytest.mark.integration
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_a_torch_data_loader(demo_lake, method):
    from torch.utils.data import DataLoader

    lake = Lake(demo_lake)
    lake.table("nodes").collect()
    data = lake.dataset(LAYOUT, "train", view="focus", dedup="min", normalize="standard")
    workers = {"num_workers": 1, "multiprocessing_context": method, "timeout": 120}
    assert list(DataLoader(data, batch_size=None, collate_fn=everything, **workers)) == list(map(everything, data))


def test_imports_only_what_is_used(demo_lake):
    script = f"""
import sys, graphlake
assert "numpy" not in sys.modules
assert graphlake.metrics.top_k_error([1, 2], [3, 2], 1) == 0.5
graph = graphlake.Lake(sys.argv[1]).dataset({LAYOUT!r}, "train", dedup="min", normalize="log")[0]
graph.node_feat, graph.configs([0])
print([name for name in ("dagster", "torch", "polars", "numba") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script, demo_lake], text=True) == "[]\n"
