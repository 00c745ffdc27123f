"""`Dataset.batches`, and the `target` of graphs and batches."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphlake import Lake
from graphlake.metrics import kendall_tau
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import build, only_stages, save
from tests.reader.readings import LAYOUT, TILE, path_of, uneven_files

MASKS = {"node_mask", "edge_mask", "slot_mask"}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    files = uneven_files()
    tiles = {"config_feat": np.eye(24, dtype="f")[[0, 1, 0, 2, 3]], "config_runtime": np.array([8, 12, 2, 0, 6]) << 32}
    files[TILE, "valid", "k"] = tile_graph(0, 5) | tiles | {"config_runtime_normalizers": np.array([1, 2, 1, 1, 0])}
    folder = tmp_path_factory.mktemp("batches")
    for key, arrays in files.items():
        save(path_of(folder / "source", *key), arrays)
    build(folder / "source", folder / "lake", stages=only_stages("ingest", "prune"))
    return Lake(folder / "lake")


@pytest.fixture(params=[(LAYOUT, "focus"), (LAYOUT, "full"), (TILE, "pruned")], ids=str)
def data(request, lake):
    collection, view = request.param
    scaling = lake.dataset(collection, "train", view=view).fit_normalizer("log")
    return lake.dataset(collection, "train", view=view, dedup="min", normalize=scaling, layout_features=view == "full")


def as_lists(batches):
    return [{name: array.tolist() for name, array in batch.items()} for batch in batches]


@pytest.mark.parametrize(
    ("dedup", "expected"),
    [(None, [4, 3, 1, 0, 0]), ("min", [1, 3, 0, 0]), ("first", [4 / 3, 1, 0, 0]), ("mean", [1, 1.2, 0, 0])],
)
def test_a_target_is_the_share_of_the_fastest_and_0_if_not_measured(lake, dedup, expected):
    [graph] = lake.dataset(TILE, "valid", dedup=dedup)
    assert_array_equal(graph.target, np.float32(expected), strict=True)
    assert_array_equal(graph.configs(graph.config_ids[1::-1]).target, np.float32(expected[1::-1]), strict=True)
    assert lake.dataset(LAYOUT, "train", dedup=dedup)["blind"].target.tolist() == [0] * 60


def test_the_target_of_the_real_graph_keeps_the_order_that_32_bits_lose(real_lake):
    graph = Lake(real_lake).dataset(LAYOUT, "train")["unet3d"]
    assert kendall_tau(graph.runtime_ns.astype(np.int32), graph.runtime_ns) < 0.1
    assert kendall_tau(graph.target, graph.runtime_ns) > 0.999  # float32 ties runtimes that agree to seven digits.
    assert_array_equal(graph.target, (graph.runtime_ns / graph.runtime_ns.min()).astype(np.float32), strict=True)


def test_a_batch_is_its_graphs_one_after_the_other(data):
    batches, seen = data.batches(4, 8), []
    for batch in batches:
        seen += batch["position"].tolist()
        for row, graph in enumerate(data[position] for position in batch["position"]):
            nodes, mask, first = batch["batch"] == row, batch["mask"][row], batch["ptr"][row]
            configs = graph.configs(batch["config_ids"][row, mask])
            assert len(set(configs.config_ids)) == min(8, len(graph.config_ids))
            assert_array_equal(batch["x"][nodes], graph.node_feat, strict=True)
            assert_array_equal(batch["opcode"][nodes], graph.node_opcode, strict=True)
            assert_array_equal(
                batch["edge_index"].T[nodes[batch["edge_index"][0]]] - first, graph.edge_index, strict=True
            )
            assert_array_equal(batch["target"][row], np.pad(configs.target, (0, (~mask).sum())), strict=True)
            if graph.collection == TILE:
                assert_array_equal(batch["config_x"][row, mask], configs.features, strict=True)
            else:
                slots = nodes[batch["config_node_index"]]
                assert_array_equal(batch["config_node_index"][slots] - first, graph.node_config_ids, strict=True)
                assert_array_equal(batch["config_x"][slots][:, mask].swapaxes(0, 1), configs.features, strict=True)
    assert (len(batches), sorted(seen)) == (2, list(range(len(data))))


@pytest.mark.parametrize("size", [1, 4, 50])
def test_padded_batches_have_one_shape_and_the_same_content(data, size):
    plain, padded, forms = data.batches(size, 8, seed=1), data.batches(size, 8, seed=1, pad=True), set()
    for _ in range(4):
        for expected, batch in zip(plain, padded, strict=True):
            forms.add(tuple((name, array.shape, array.dtype) for name, array in batch.items()))
            num_nodes, last = len(expected["x"]), len(batch["x"]) - 1
            padding = {"batch": size, "ptr": num_nodes, "position": -1, "config_ids": -1}
            padding |= {"edge_index": last, "config_node_index": last}
            assert batch.keys() - MASKS == expected.keys()
            for name, array in expected.items():
                widths = [(0, room - used) for room, used in zip(batch[name].shape, array.shape, strict=True)]
                assert_array_equal(batch[name], np.pad(array, widths, constant_values=padding.get(name, 0)), name)
            assert_array_equal(batch["node_mask"], np.arange(last + 1) < num_nodes)
            assert not batch["node_mask"][last]
            assert_array_equal(batch["edge_mask"], batch["edge_index"][0] != last)
            if "config_node_index" in batch:
                assert_array_equal(batch["slot_mask"], batch["config_node_index"] != last)
    assert len(forms) == 1
    assert last == sum(sorted(len(graph.node_ids) for graph in data)[-size:])


def test_later_batches_leave_alone_what_is_still_held_of_a_padded_one(data):
    batches = data.batches(2, pad=True)
    views = [batch[name][:9].T for batch in batches for name in ("x", "config_x")]
    copies = [view.copy() for view in views]
    gc.collect()
    as_lists(batches)
    assert all(map(np.array_equal, views, copies))
    with pytest.raises(ValueError, match="read-only"):
        views[0][:] = 1


def test_the_seed_and_the_epoch_decide_the_batches(data):
    batches, resumed = data.batches(seed=3), data.batches(seed=3)
    first, second = as_lists(batches), as_lists(batches)
    assert second != first == as_lists(data.batches(seed=3)) != as_lists(data.batches(seed=4))
    resumed.set_epoch(1)
    assert as_lists(resumed) == second


def test_a_subset_is_padded_for_its_own_graphs(data):
    [batch] = data.subset(["5"]).batches(1, pad=True)
    assert (len(batch["x"]), list(data.subset([]).batches(pad=True))) == (len(data["5"].node_ids) + 1, [])
