import numpy as np
import pytest

from graphlake.hlo.names import NODE_FEATURES
from graphlake.tables.quality import QUALITY
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, findings, save, table

FLAGS = (
    "has_one_config",
    "has_many_duplicates",
    "is_noisy",
    "is_in_other_splits",
    "has_drifted",
    "has_unsound_structure",
)


def rows_of(lake):
    return {row["graph_id"]: row for row in table(lake, "graph_quality").to_dicts()}


def flags_of(row):
    return [flag for flag in FLAGS if row[flag]]


def with_configs(arrays, picks):
    return {name: array[picks] if name.startswith("config_") else array for name, array in arrays.items()}


def with_opcode(arrays, nodes, opcode):
    arrays["node_opcode"][nodes] = opcode
    return arrays


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quality")
    noisy, rescaled, larger = tile_graph(4, 200), tile_graph(5, 200), tile_graph(1)
    np.random.default_rng(0).shuffle(noisy["config_runtime"])
    for name in ("config_runtime", "config_runtime_normalizers"):
        rescaled[name] *= np.arange(200) % 9 + 1
    larger["node_feat"][:, NODE_FEATURES.index("shape_dimensions_0")] = 4096
    graphs = {
        "train/clean": tile_graph(0, 200),
        "train/twin": tile_graph(1, 200),
        "train/single": with_configs(tile_graph(2), [0]),
        "train/repeated": with_configs(tile_graph(3, 200), [*range(200)] * 2),
        "train/noisy": noisy,
        "train/rescaled": rescaled,
        "valid/larger": larger,
        "test/new_op": with_opcode(tile_graph(0, 200, labelled=False), [-2, -3, -4], 120),
    }
    for name, arrays in graphs.items():
        save(folder / f"source/{name}.npz", arrays)
    build(folder / "source", folder / "lake")
    return folder / "lake"


def test_each_fault_raises_its_own_flag_and_no_other(lake):
    assert {graph_id: flags_of(row) for graph_id, row in rows_of(lake).items()} == {
        "clean": [],
        "rescaled": [],
        "twin": ["is_in_other_splits"],
        "single": ["has_one_config"],
        "repeated": ["has_many_duplicates"],
        "noisy": ["is_noisy"],
        "larger": ["is_in_other_splits", "has_drifted"],
        "new_op": ["has_drifted"],
    }


def test_the_figures_behind_the_flags(lake):
    rows, kept = rows_of(lake), table(lake, "pruned_nodes").filter(graph_id="new_op")
    assert (rows["twin"]["other_splits"], rows["larger"]["other_splits"]) == (["valid"], ["train"])
    assert [rows[name]["drift"] for name in ("clean", "larger", "new_op")] == [None, 1, 3 / len(kept)]
    assert rows["repeated"]["duplicate_share"] == 1 - len(np.unique(tile_graph(3, 200)["config_feat"], axis=0)) / 400
    assert rows["new_op"]["noise_ratio"] is None


def test_findings_are_warnings_that_name_the_graph(lake):
    found = findings(lake, "tile-custom", QUALITY)
    assert {name: [finding.split(":")[0] for finding in lines] for name, lines in found.items()} == {
        "configs_differ": ["train/single"],
        "few_duplicates": ["train/repeated"],
        "low_noise": ["train/noisy"],
        "splits_are_disjoint": ["train/twin", "valid/larger"],
        "no_drift": ["test/new_op", "valid/larger"],
        "sound_structure": [],
    }


@pytest.mark.integration
def test_a_change_in_one_split_updates_the_others(tmp_path):
    source, lake = tmp_path / "source", tmp_path / "lake"
    save(source / "valid/a.npz", layout_graph(0))
    build(source, lake)
    assert (rows_of(lake)["a"]["other_splits"], rows_of(lake)["a"]["drift"]) == ([], None)
    save(source / "train/b.npz", layout_graph(0))
    build(source, lake)
    assert (rows_of(lake)["a"]["other_splits"], rows_of(lake)["a"]["drift"]) == (["train"], 0)
    save(source / "train/b.npz", layout_graph(1, batch=1))
    build(source, lake)
    assert flags_of(rows_of(lake)["a"]) == ["has_drifted"]


@pytest.mark.parametrize("sound_lake", ["demo_lake", "real_lake"])
def test_no_real_or_demo_graph_is_unsound(sound_lake, request):
    assert table(request.getfixturevalue(sound_lake), "graph_quality")["has_unsound_structure"].unique().to_list() == [
        False
    ]


def test_the_real_graph_that_was_reported_as_unreliable_is_noisy(real_lake):
    rows = table(real_lake, "graph_quality").filter(collection="layout-xla-default")
    assert rows.filter("is_noisy")["graph_id"].to_list() == ["unet_3d.4x4.bf16"]
    assert rows.filter(graph_id="unet3d")["duplicate_share"].item() == (1159 - 681) / 1159
