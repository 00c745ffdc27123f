"""Seeded random files through the whole lake and back."""

import numpy as np
import polars as pl
import pytest

from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from tests.lakes import CORE, build, graphlake, save, table
from tests.tpugraphs.random_graphs import naively_kept, random_graph

GRAPHS = {f"layout/xla/random/train/l{seed}": random_graph(seed) for seed in range(15)}
GRAPHS |= {f"tile/xla/valid/t{seed}": random_graph(seed, "tile") for seed in range(300)}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("round-trip")
    for name, arrays in GRAPHS.items():
        save(folder / "source" / f"{name}.npz", arrays)
    build(folder / "source", folder / "lake")
    return folder / "lake"


def by_graph(lake, name):
    return {graph_id: rows for (graph_id,), rows in table(lake, name).partition_by("graph_id", as_dict=True).items()}


def test_export_gives_every_array_back(lake, tmp_path):
    assert graphlake("export", tmp_path, "--lake", lake, "--workers", 1).exit_code == 0
    for name, arrays in GRAPHS.items():
        exported = dict(np.load(tmp_path / "npz" / f"{name}.npz"))
        assert exported.keys() == arrays.keys()
        for key, array in arrays.items():
            np.testing.assert_array_equal(exported[key], array, strict=True)


def test_pruning_matches_the_plain_rule(lake):
    kept = by_graph(lake, "pruned_nodes")
    for name, arrays in GRAPHS.items():
        rows = kept[name.rpartition("/")[2]]
        assert rows["node_id"].to_list() == naively_kept(arrays), name
        assert rows["pruned_id"].to_list() == list(range(len(rows)))
    reasons = table(lake, "removed_nodes").select(pl.col("opcode_name") == "parameter", "reason").unique()
    assert set(reasons.rows()) == {(True, "unused_input"), (False, "unreachable")}


@pytest.mark.integration
def test_pruning_is_idempotent(lake, tmp_path):
    assert graphlake("export", tmp_path / "out", "--pruned", "--lake", lake, "--workers", 1).exit_code == 0
    build(tmp_path / "out", tmp_path / "again", stages=CORE)
    assert table(tmp_path / "again", "removed_nodes").is_empty()
    columns = ["graph_id", "opcode", *NODE_FEATURES]
    assert table(tmp_path / "again", "nodes")[columns].equals(table(lake, "pruned_nodes")[columns])
    ends = table(lake, "pruned_edges")["pruned_consumer", "pruned_producer"]
    assert table(tmp_path / "again", "edges")["consumer", "producer"].rows() == ends.rows()


def test_config_groups_and_unmeasured_runtimes(lake):
    configs = by_graph(lake, "tile_configs") | by_graph(lake, "layout_configs")
    for name, arrays in GRAPHS.items():
        rows, first = configs[name.rpartition("/")[2]], {}
        features = arrays.get("config_feat", arrays.get("node_config_feat"))
        assert rows["config_group"].to_list() == [first.setdefault(row.tobytes(), i) for i, row in enumerate(features)]
        assert rows["runtime_ns"].to_list() == [runtime or None for runtime in arrays["config_runtime"].tolist()]


@pytest.mark.parametrize("collection", ["tile-xla", "layout-xla-random"])
@pytest.mark.parametrize("feature_set", ["nodes", "pruned_nodes", "configs"])
def test_feature_stats_equal_numpy_on_the_pooled_values(lake, collection, feature_set):
    graphs = [arrays for name, arrays in GRAPHS.items() if name[:4] == collection[:4]]
    names, parts = NODE_FEATURES, [graph["node_feat"] for graph in graphs]
    if feature_set == "pruned_nodes":
        parts = [graph["node_feat"][naively_kept(graph)] for graph in graphs]
    elif feature_set == "configs" and collection == "tile-xla":
        names, parts = TILE_FEATURES, [graph["config_feat"] for graph in graphs]
    elif feature_set == "configs":
        names, parts = LAYOUT_FEATURES, [graph["node_config_feat"].reshape(-1, 18) for graph in graphs]
    values = np.concatenate(parts).astype(np.float64)
    logs = np.sign(values) * np.log1p(np.abs(values))
    expected = {
        "count": len(values),
        **{name: getattr(values, name)(axis=0) for name in ("mean", "std", "min", "max")},
        **{f"p{percent:02}": np.percentile(values, percent, axis=0) for percent in (1, 25, 50, 75, 99)},
        "zero_share": (values == 0).mean(axis=0),
        "log_mean": logs.mean(axis=0),
        "log_std": logs.std(axis=0),
    }
    stats = table(lake, "feature_stats").filter(collection=collection, feature_set=feature_set)
    stats = stats.sort(pl.col("feature").cast(pl.Enum(names)))
    for column, wanted in expected.items():
        np.testing.assert_allclose(stats[column], wanted, rtol=1e-10, atol=1e-12, err_msg=column)


def test_opcode_and_runtime_stats(lake):
    counted = table(lake, "nodes").group_by("collection", "opcode").agg(n=pl.len(), graphs=pl.n_unique("graph_id"))
    stats = table(lake, "opcode_stats")
    assert sorted(stats["collection", "opcode", "num_nodes", "num_graphs"].rows()) == sorted(counted.rows())
    assert stats["num_pruned_nodes"].sum() == len(table(lake, "pruned_nodes"))

    runtime, ratio = pl.col("runtime_ns"), pl.col("runtime_ns") / pl.col("normalizer_ns")
    expected = table(lake, "tile_configs").group_by("graph_id", maintain_order=True)
    expected = expected.agg(
        num_distinct=pl.n_unique("config_group"),
        num_measured=runtime.count(),
        median_ns=runtime.median(),
        std_ns=runtime.std(ddof=0),
        spread=ratio.max() / ratio.min(),
    )
    stats = table(lake, "runtime_stats").filter(collection="tile-xla")
    for column in expected.columns[1:]:
        np.testing.assert_allclose(stats[column].to_numpy(), expected[column].to_numpy(), rtol=1e-9, atol=2)
