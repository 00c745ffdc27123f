import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphlake import GraphlakeError, Lake, Neighbourhood
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState
from graphlake.reader.dataset import transient_graphs
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, table
from tests.reader.readings import BOTH, FOLDED, LAYOUT, RANDOM, TILE, everything, full_ids, lake_of, path_of


def test_collections_and_splits_follow_each_other_as_given(demo_lake):
    lake, options = Lake(demo_lake), {"view": "focus", "dedup": "min"}
    data = lake.dataset([RANDOM, LAYOUT], ("test", "valid"), **options)
    parts = {(c, s): lake.dataset(c, s, **options) for c in (RANDOM, LAYOUT) for s in ("test", "valid")}
    assert full_ids(data) == [(*key, graph_id) for key, part in parts.items() for graph_id in part.graph_ids]
    assert list(map(everything, data)) == [everything(graph) for part in parts.values() for graph in part]
    assert data.graph_ids == ("oak_batch_16", "larch_batch_16", "maple_batch_16") * 2


def test_a_plugins_graphs_know_their_place(demo_lake):
    stored = LakeState(LakeFolder.at(demo_lake)).shards(RANDOM, ["graphs"])[0]
    assert full_ids(transient_graphs(RANDOM, {"hlo_features", "layout_configs"}, stored, "pruned")) == [
        (RANDOM, "test", "oak_batch_16")
    ]


def test_a_shared_id_shows_how_to_choose(demo_lake):
    data = Lake(demo_lake).dataset(BOTH, "valid")
    with pytest.raises(KeyError, match="2 graphs have the id 'maple_batch_16'") as raised:
        data["maple_batch_16"]
    ways = raised.value.args[0].partition("Choose one: ")[2].split(" or ")
    assert [eval(way, {"data": data}).collection for way in ways] == BOTH
    assert "maple_batch_16" in data
    assert (RANDOM, "valid", "maple_batch_16") in data
    with pytest.raises(KeyError, match=r"the form is data\[collection, split, graph_id\]"):
        data[RANDOM, "maple_batch_16"]


def test_subsets_by_id_and_by_position(demo_lake):
    data = Lake(demo_lake).dataset(BOTH, "valid", normalize="log")
    ids = full_ids(data)
    assert full_ids(data.subset(["maple_batch_16"])) == [ids[1], ids[3]]
    assert full_ids(data.subset([-1, ids[0], 3, "larch_batch_16"])) == [ids[3], ids[0], ids[2]]
    assert full_ids(data.subset(np.array([2, 1, 0])).subset(range(2))) == [ids[2], ids[1]]
    assert everything(data.subset([3])["maple_batch_16"]) == everything(data[3])
    assert len(data.subset([])) == 0
    for choices, error in [(["oak"], KeyError), ([4], IndexError), ("maple_batch_16", TypeError), ([True], TypeError)]:
        with pytest.raises(error):
            data.subset(choices)
    with pytest.raises(TypeError, match=r"use data\.subset"):
        data[:2]


@pytest.mark.parametrize("collections", [BOTH, [TILE]])
def test_folds_are_those_of_the_table(demo_lake, collections):
    lake, rows = Lake(demo_lake), table(demo_lake, "folds")["collection", "split", "graph_id", "fold"].rows()
    for folds in ([0], [4, 1, 2], range(5), np.array([3])):
        expected = [row[:3] for row in rows if row[0] in collections and row[3] in folds]
        assert full_ids(lake.dataset(collections, FOLDED, folds=folds)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"collection": [LAYOUT, TILE]}, "cannot share a dataset"),
        ({"collection": [LAYOUT, "layout-custom"]}, "no graphs in layout-custom/train"),
        ({"collection": []}, "collection cannot be empty"),
        ({"split": ["train", "none"]}, f"no graphs in {LAYOUT}/none"),
        ({"folds": []}, "folds cannot be empty"),
        ({"folds": [0, 5]}, "A fold cannot be 5. Choose from: 0, 1, 2, 3, 4"),
        ({"folds": [0], "split": ["train", "test"]}, "test has no folds"),
        ({"folds": [0], "normalize": "standard"}, r"would leak.* fit_normalizer\(\)"),
        ({"folds": [0], "drop_constant": True}, r"would leak.* fit_normalizer\(\)"),
    ],
)
def test_what_does_not_compose(demo_lake, arguments, message):
    with pytest.raises(GraphlakeError, match=message):
        Lake(demo_lake).dataset(**{"collection": LAYOUT, "split": "train"} | arguments)


def test_a_collection_may_lack_a_split_and_a_fold_may_be_empty(tmp_path):
    places = [(LAYOUT, "train", "a"), (RANDOM, "valid", "a"), (RANDOM, "valid", "b")]
    lake = lake_of(tmp_path, {place: layout_graph(seed) for seed, place in enumerate(places)})
    assert lake.dataset(BOTH, FOLDED, normalize="log").graph_ids == ("a", "a", "b")
    assert lake.dataset(BOTH, FOLDED, folds=[1, 2, 3, 4]).graph_ids == ("b",)
    with pytest.raises(GraphlakeError, match=r"in the folds \[4\]. They are in \[0, 1\]"):
        lake.dataset(BOTH, FOLDED, folds=[4])


@pytest.mark.parametrize("view", ["pruned", "focus"])
def test_node_splits_cut_a_view_where_they_cut_the_source(demo_lake, demo_source, view):
    for graph in Lake(demo_lake).dataset(LAYOUT, "valid", view=view):
        [in_source] = np.load(path_of(demo_source, LAYOUT, "valid", graph.graph_id))["node_splits"]
        expected = [np.count_nonzero(graph.node_ids < boundary) for boundary in in_source]
        assert_array_equal(graph.node_splits, np.array(expected, np.int64), strict=True)
        assert expected != in_source.tolist()


def test_the_version_follows_the_options(demo_lake):
    lake = Lake(demo_lake)
    changes = [
        *({}, {"collection": RANDOM}, {"split": "valid"}, {"folds": [0]}, {"dedup": "min"}, {"drop_constant": True}),
        *({"view": view} for view in ("full", Neighbourhood(1), Neighbourhood(np.int64(2)))),
        *({"normalize": "log"}, {"normalize": "standard"}, {"repair_padding": True}, {"memory_features": True}),
    ]
    datasets = [lake.dataset(**{"collection": LAYOUT, "split": "train"} | change) for change in changes]
    data = datasets[0]
    datasets += [data.subset([0, 2]), data.subset([2, 0])]
    copies = pickle.loads(pickle.dumps(datasets))
    assert [each.version for each in copies] == [each.version for each in datasets]
    assert len({each.version for each in datasets}) == len(datasets)
    assert data.subset(data.graph_ids).version == lake.dataset([LAYOUT], ["train"], folds=range(5)).version
    assert data.subset(data.graph_ids).version == data.version


@pytest.mark.parametrize(("collection", "make"), [(LAYOUT, layout_graph), (TILE, tile_graph)])
@pytest.mark.integration
def test_the_version_follows_the_content_and_not_the_place(tmp_path, collection, make):
    def version(place):
        return Lake(tmp_path / place / "lake").dataset(collection, "train").subset(["a"]).version

    lake_of(tmp_path / "here", {(collection, "train", "a"): make(0)})
    lake_of(tmp_path / "there", {(collection, "train", name): make(seed) for seed, name in enumerate("abcd")})
    shutil.move(tmp_path / "there", tmp_path / "moved")
    first = version("here")
    assert version("moved") == first

    build(None, tmp_path / "moved/lake", options={"keep_unused_inputs": True})
    assert version("moved") != first
    lake_of(tmp_path / "here", {(collection, "train", "a"): make(0, configs_seed=1)})
    assert version("here") != first
