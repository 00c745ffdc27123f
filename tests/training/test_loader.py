import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphlake import GraphlakeError, Lake
from tests.reader.readings import BOTH, LAYOUT, TILE, lake_of, uneven_files

pytestmark = pytest.mark.integration


def loader(*arguments, **options):
    from graphlake.training.loader import loader

    return loader(*arguments, **options)


def contents(batches):
    return [{name: np.asarray(value).tolist() for name, value in batch} for batch in batches]


def singles(data, batch):
    """What `to_pyg` makes of each of a batch's graphs, without the padding."""
    from graphlake.training.pyg import to_pyg

    for position, ids, mask in zip(batch.position, batch.config_ids, batch.mask, strict=True):
        yield to_pyg(data[position], data[position].configs(ids[mask].numpy()))


@pytest.fixture(scope="module")
def uneven_lake(tmp_path_factory):
    files = uneven_files()
    folder = tmp_path_factory.mktemp("uneven")
    lake_of(folder, files)
    return folder / "lake"


@pytest.fixture(params=[(lake, name) for lake in ("uneven_lake", "real_lake") for name in (LAYOUT, TILE)], ids=str)
def data(request):
    lake, collection = request.param
    view = "pruned" if collection == TILE else "focus"
    return Lake(request.getfixturevalue(lake)).dataset(collection, "train", view=view, dedup="min", normalize="log")


def test_a_batch_is_its_graphs_with_padding(data):
    batches, seen = loader(data, 4, 32), []
    for batch in batches:
        assert batch.y.shape == batch.mask.shape == (batch.num_graphs, 32)
        assert (
            batch.y[~batch.mask].tolist() == (batch.config_ids[~batch.mask] + 1).tolist() == [0] * (~batch.mask).sum()
        )
        for row, single in enumerate(singles(data, batch)):
            nodes, mask, first = batch.batch == row, batch.mask[row], batch.ptr[row]
            assert len(set(single.config_ids[0].tolist())) == min(32, len(data[batch.position[row]].config_ids))
            assert_array_equal(batch.x[nodes], single.x, strict=True)
            assert_array_equal(batch.opcode[nodes], single.opcode, strict=True)
            assert_array_equal(batch.edge_index[:, nodes[batch.edge_index[0]]] - first, single.edge_index, strict=True)
            assert_array_equal(batch.y[row, mask], single.y[0], strict=True)
            assert_array_equal(batch.target[row, mask], single.target[0], strict=True)
            rows = [row]
            if "config_node_index" in single:
                rows = nodes[batch.config_node_index]
                assert_array_equal(batch.config_node_index[rows] - first, single.config_node_index, strict=True)
            assert_array_equal(batch.config_x[rows][:, mask], single.config_x, strict=True)
            assert (batch.config_x[rows][:, ~mask] == single.config_x[:, :1]).all()
        seen.append(batch.position.tolist())
    assert (len(seen), sorted(np.concatenate(seen))) == (len(batches), list(range(len(data))))


def test_its_batches_are_the_datasets(data):
    in_numpy = [{name: array.tolist() for name, array in batch.items()} for batch in data.batches(3, 5, seed=2)]
    expected = [batch | {"num_graphs": len(batch["position"])} for batch in in_numpy]
    assert contents(loader(data, 3, 5, seed=2)) == expected


def test_the_ranker_scores_a_batch_as_it_scores_each_graph(data, torch):
    from graphlake.training.ranker import Ranker, pairwise_loss

    model = Ranker(140, len(data.config_feature_names)).requires_grad_(False)
    for batch in loader(data, 4, 8):
        scores, losses = model(batch), []
        assert scores.shape == batch.y.shape
        for row, single in enumerate(singles(data, batch)):
            assert_allclose(scores[row, batch.mask[row]], alone := model(single), atol=1e-4)
            faster, slower = torch.nonzero(single.y > single.y.T).T
            losses += torch.log1p(torch.exp(alone[faster] - alone[slower])).tolist()
        assert pairwise_loss(scores, batch.y).item() == pytest.approx(np.mean(losses or [0]), abs=1e-4)


@pytest.mark.parametrize(("collection", "width"), [(LAYOUT, 18), (TILE, 24)])
def test_the_ranker_takes_pygs_own_batches(demo_lake, collection, width):
    from torch_geometric.data import Batch

    from graphlake.training.pyg import to_pyg
    from graphlake.training.ranker import Ranker

    graphs = [to_pyg(g, g.configs([3, 1, 4])) for g in Lake(demo_lake).dataset(collection, "valid", normalize="log")]
    model = Ranker(140, width).requires_grad_(False)
    assert_allclose(model(Batch.from_data_list(graphs)), [model(graph).numpy() for graph in graphs], atol=1e-4)


def test_the_seed_and_the_epoch_decide_the_batches(demo_lake, torch):
    data, state = Lake(demo_lake).dataset(BOTH, "train", view="focus"), torch.get_rng_state()
    batches, resumed = loader(data, seed=3), loader(data, seed=3)
    first, second = contents(batches), contents(batches)
    assert second != first == contents(loader(data, seed=3)) != contents(loader(data, seed=4))
    resumed.set_epoch(1)
    assert contents(resumed) == second
    assert torch.equal(torch.get_rng_state(), state)

    in_order = loader(data, 1, shuffle=False)
    both_epochs = [*in_order, *in_order]
    assert [batch.position.item() for batch in both_epochs] == [*range(len(data))] * 2
    assert len({str(batch.config_ids.tolist()) for batch in both_epochs}) == len(both_epochs)


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("spawn", True)])
def test_workers_change_nothing(demo_lake, method, persistent):
    lake = Lake(demo_lake)
    lake.table("nodes").collect()
    data = lake.dataset(BOTH, "train", view="focus", normalize="log")
    here = loader(data)
    there = loader(data, num_workers=2, multiprocessing_context=method, persistent_workers=persistent, timeout=300)
    for _ in range(2):
        assert contents(there) == contents(here)


def test_layouts_as_integers(demo_lake, torch):
    from graphlake.training.ranker import Ranker

    lake = Lake(demo_lake)
    data = lake.dataset(LAYOUT, "valid", normalize=lake.dataset(LAYOUT, "train").fit_normalizer("log", configs=False))
    [floats], [integers] = loader(data), loader(data, integer_layouts=True)
    assert_array_equal(integers.config_x, floats.config_x.long(), strict=True)
    model = Ranker(140, 18)
    assert torch.equal(model(integers), model(floats))


def test_it_can_prefer_fast_configs(demo_lake):
    data = Lake(demo_lake).dataset(LAYOUT, "train")
    [usual], [fast] = (loader(data, len(data), prefer_fast=prefer, shuffle=False) for prefer in (False, True))
    assert (fast.y.mean(1) < usual.y.mean(1)).all()


@pytest.mark.parametrize(
    ("collection", "options", "message"),
    [
        (LAYOUT, {"integer_layouts": True}, "configs=False"),
        (TILE, {"integer_layouts": True}, "for layout collections"),
        (TILE, {"graphs_per_batch": 0}, "graphs_per_batch must be a whole number from 1"),
        (TILE, {"configs_per_graph": 2.5}, "configs_per_graph must be"),
        (TILE, {"seed": -1}, "seed must be"),
        (TILE, {"batch_size": 8}, "takes no batch_size"),
    ],
)
def test_bad_options(demo_lake, collection, options, message):
    with pytest.raises(GraphlakeError, match=message):
        loader(Lake(demo_lake).dataset(collection, "train", normalize="log"), **options)


def test_the_benchmark_reports_every_case(demo_lake):
    script = Path(__file__).parents[2] / "benchmarks/loader.py"
    result = subprocess.run([sys.executable, script, demo_lake], capture_output=True, encoding="utf-8")
    assert result.stdout.count(" times") == 12, result.stderr
