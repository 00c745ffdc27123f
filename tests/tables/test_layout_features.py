"""The table `layout_features`, its sums for each config, and the features that the reader appends."""

import math

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphlake import GraphlakeError, Lake
from graphlake.hlo.names import NODE_FEATURES
from graphlake.metrics import kendall_tau
from tests.lakes import build, only_stages, save, table
from tests.reference import DATA
from tests.tpugraphs.programs import Node, layout_file

CUBE = Node("dot", element="bf16", shape=(3, 20, 130))
CASES = {
    # A node, whose own layout has its last axis as the minor one; the axes that a config names; and the row for that.
    "no axis": (CUBE, [], (15_600, 2 * 3 * 24 * 256, True)),
    "its own minor axes": (CUBE, [2, 1], (15_600, 2 * 3 * 24 * 256, True)),
    "its own whole layout": (CUBE, [2, 1, 0], (15_600, 2 * 3 * 24 * 256, True)),
    "other minor axes": (CUBE, [0, 2], (15_600, 2 * 128 * 20 * 136, False)),
    "one other axis": (CUBE, [1], (15_600, 2 * 3 * 128 * 136, False)),
    "its own minor axis alone": (CUBE, [2], (15_600, 2 * 3 * 24 * 256, True)),
    "other major axes": (Node("dot", shape=(2, 3, 8, 128)), [3, 2, 0, 1], (24_576, 24_576, False)),
    "a vector": (Node("reshape", shape=(130,)), [0], (520, 1024, True)),
    "a scalar": (Node("reshape"), [], (4, 4, True)),
    "no elements": (Node("reshape", shape=(0, 5)), [0, 1], (0, 0, False)),
    "more than float32 holds": (
        Node("dot", shape=(4099, 4099, 129)),
        [],
        (4 * 4099**2 * 129, 4 * 4099 * 4104 * 256, True),
    ),
    "a tuple": (Node("fusion", element="tuple"), [], (None, None, True)),
    "an axis that it lacks": (CUBE, [3, 1], (15_600, None, False)),
    "an axis twice": (CUBE, [1, 1], (15_600, None, False)),
    "a gap": (CUBE, [-1, 0], (15_600, None, False)),
    "a seventh axis": (Node("reshape", shape=(2,) * 7), [], (512, None, True)),
    "two of the first six axes": (Node("reshape", shape=(2,) * 7), [0, 1], (512, 512 * 64 * 4, False)),
}
SUMS = ["padded_bytes", "padding_share", "num_changed", "changed_bytes", "num_unknown"]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """The graph `cases` has a slot for each case. Its config 0 names no axis, and its config 1 those of the cases."""
    nodes, folder = [node for node, *_ in CASES.values()], tmp_path_factory.mktemp("layouts")
    root = Node("tuple", tuple(range(len(nodes))), "tuple", is_root=True)
    arrays = layout_file([*nodes, root], range(len(nodes)))
    configs = arrays["node_config_feat"].repeat(2, axis=0)
    for slot, (node, named, _) in enumerate(CASES.values()):
        own = [*reversed(range(len(node.shape)))][:6]
        arrays["node_feat"][slot, NODE_FEATURES.index("layout_minor_to_major_0") :][: len(own)] = own
        configs[1, slot, : len(named)] = named
    save(folder / "source/cases.npz", arrays | {"node_config_feat": configs, "config_runtime": np.array([5, 7])})
    save(folder / "source/no_slots.npz", layout_file([Node("iota", is_root=True)]))
    build(folder / "source", folder / "lake", stages=only_stages("ingest", "prune", "layout_features"))
    return folder / "lake"


@pytest.mark.parametrize(("slot", "case"), [*enumerate(CASES)], ids=list(CASES))
def test_a_choices_row(lake, slot, case):
    row = table(lake, "layout_features").filter(slot=slot).row(-1, named=True)
    size, padded, _ = expected = CASES[case][-1]
    assert (row["bytes"], row["padded_bytes"], row["keeps_layout"]) == expected
    assert row["padding_share"] == (padded and pytest.approx(1 - size / padded))


def test_a_summary_leaves_out_what_is_unknown_and_counts_it(lake):
    data, rows = Lake(lake).dataset("layout-custom", "train"), [row for *_, row in CASES.values()]
    known = [(size, padded, keeps) for size, padded, keeps in rows if padded is not None]
    sizes, padded_sizes, _ = map(sum, zip(*known, strict=True))
    assert {name: column.item() for name, column in data["cases"].config_summary([1]).items()} == {
        "padded_bytes": padded_sizes,
        "padding_share": pytest.approx(1 - sizes / padded_sizes),
        "num_changed": sum(not keeps for *_, keeps in rows),
        "changed_bytes": sum(size for size, _, keeps in known if not keeps),
        "num_unknown": 5,
    }
    assert [column.tolist() for column in data["no_slots"].config_summary().values()] == [[0]] * len(SUMS)
    assert [len(column) for column in data["cases"].config_summary([]).values()] == [0] * len(SUMS)


@pytest.mark.parametrize(
    ("fixture", "collection", "split"),
    [
        ("lake", "layout-custom", "train"),
        ("demo_lake", "layout-nlp-random", "train"),
        ("real_lake", "layout-xla-default", "valid"),
    ],
)
@pytest.mark.integration
def test_the_view_has_the_readers_sums(request, fixture, collection, split):
    opened = Lake(request.getfixturevalue(fixture))
    database = opened.duckdb()
    query = f"FROM config_summary WHERE collection = '{collection}' AND split = '{split}' ORDER BY graph_id, config_id"
    rows = pl.from_arrow(database.sql(query).to_arrow_table())
    summaries = [graph.config_summary() for graph in opened.dataset(collection, split)]
    assert rows.columns == ["collection", "split", "graph_id", "config_id", "runtime_ns", *SUMS, "graph_key"]
    for name in SUMS:
        assert_array_equal(rows[name], np.concatenate([summary[name] for summary in summaries]), name)


def padded_bytes(features, named):
    """Work out one real node's padded size, axis by axis."""
    node = dict(zip(NODE_FEATURES, features.astype(int).tolist(), strict=True))
    sizes = [size for axis in range(6) if (size := node[f"shape_dimensions_{axis}"])]
    own = [node[f"layout_minor_to_major_{position}"] for position in range(len(sizes))]
    order = dict.fromkeys([*(int(axis) for axis in named if axis >= 0), *own])
    for axis, tile in zip(order, (128, 8), strict=False):
        sizes[axis] = -(-sizes[axis] // tile) * tile
    [width] = (
        width
        for name, width in {"bf16": 2, "f32": 4, "s32": 4, "u32": 4, "pred": 1}.items()
        if node[f"shape_element_type_is_{name}"]
    )
    return width * math.prod(sizes)


@pytest.mark.parametrize(
    ("name", "tau"),
    [
        ("random/valid/unet_3d.4x4.bf16", 0.58),
        ("default/valid/unet_3d.4x4.bf16", 0.29),
        ("default/train/unet3d", -0.03),
    ],
)
def test_the_real_graphs(real_lake, name, tau):
    search, split, graph_id = name.split("/")
    graph, source = (
        Lake(real_lake).dataset(f"layout-xla-{search}", split)[graph_id],
        np.load(DATA / f"tpugraphs/npz/layout/xla/{name}.npz"),
    )
    nodes, ids = source["node_feat"][source["node_config_ids"]], [400, 3, 3, 0]
    expected = [sum(map(padded_bytes, nodes, config[:, :6])) for config in source["node_config_feat"][ids]]
    assert graph.config_summary(ids)["padded_bytes"].tolist() == expected
    assert round(kendall_tau(graph.config_summary()["padded_bytes"], graph.target), 2) == tau


def test_appended_features_follow_the_scaled_ones(demo_lake):
    options = {"normalize": "log", "drop_constant": True}
    plain, data = (
        Lake(demo_lake).dataset("layout-xla-default", "valid", layout_features=on, **options) for on in (False, True)
    )
    assert data.config_feature_names == (*plain.config_feature_names, "added_padding", "padding_share", "is_changed")
    assert data.version != plain.version
    features = data[0].configs([7]).features[0]
    assert_array_equal(features[:, :-3], plain[0].configs([7]).features[0], strict=True)
    choices = table(demo_lake, "layout_configs").filter(graph_key=data[0].graph_key)["choices"][7]
    rows = table(demo_lake, "layout_features").filter(graph_key=data[0].graph_key)
    rows = rows.filter(rows["choice"] == choices.gather(rows["slot"]))
    added = ((rows["padded_bytes"] - rows["bytes"]) / rows["bytes"].mean()).log1p()
    assert_allclose(features[:, -3:], np.column_stack([added, rows["padding_share"], ~rows["keeps_layout"]]), rtol=1e-6)


def test_what_has_no_layouts_is_refused(demo_lake):
    lake = Lake(demo_lake)
    with pytest.raises(GraphlakeError, match="has tile configs"):
        lake.dataset("tile-xla", "train")[0].config_summary([0])
    with pytest.raises(GraphlakeError, match="no layout configs"):
        lake.dataset("tile-xla", "train", layout_features=True)
    data = lake.dataset("layout-xla-default", "train", layout_features=True)
    with pytest.raises(GraphlakeError, match="no whole numbers"):
        data.batches(integer_layouts=True)
    with pytest.raises(IndexError, match="but not 120"):
        data[0].config_summary([120])
