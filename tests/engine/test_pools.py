"""Small shards share derived files. Nobody who reads the lake can tell."""

import numpy as np
import pytest

from graphlake import Lake, LakeChangedError
from graphlake.engine import pools
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import assert_same_tables, build, graphlake, save


@pytest.fixture
def source(tmp_path):
    for seed in range(6):
        save(tmp_path / f"source/layout/xla/random/train/{seed}.npz", layout_graph(seed, 9))
    for seed in range(3):
        save(tmp_path / f"source/tile/xla/train/t{seed}.npz", tile_graph(seed, 9))
    return tmp_path / "source"


def files_of(lake, table):
    return len(list(lake.glob(f"{table}/collection=layout-xla-random/*/*.parquet")))


@pytest.mark.integration
def test_tables_reader_and_export_are_the_same_however_shards_are_pooled(source, tmp_path, monkeypatch):
    limits = {"one": (1 << 20, 1 << 23), "none": (0, 1), "some": (9000, 1 << 17)}
    for name, (small, pool) in limits.items():
        monkeypatch.setattr(pools, "_SMALL", small)
        monkeypatch.setattr(pools, "_POOL", pool)
        build(source, tmp_path / name)
        assert (
            graphlake(
                "export", tmp_path / f"{name}.out", "--pruned", "--lake", tmp_path / name, "--workers", 1
            ).exit_code
            == 0
        )
    counts = [files_of(tmp_path / name, "pruned_nodes") for name in ("one", "some", "none")]
    assert 1 == counts[0] < counts[1] < counts[2] == files_of(tmp_path / "one", "nodes") == 6

    def arrays(name):
        graphs = (
            graph
            for c in ("layout-xla-random", "tile-xla")
            for graph in Lake(tmp_path / name).dataset(c, "train", memory_features=True)
        )
        exported = [dict(np.load(path)) for path in sorted((tmp_path / f"{name}.out").rglob("*.npz"))]
        return [(graph.node_feat, graph.edge_index) for graph in graphs], exported

    for name in ("one", "some"):
        assert_same_tables(tmp_path / name, tmp_path / "none")
        np.testing.assert_equal(arrays(name), arrays("none"))


@pytest.mark.integration
def test_a_graph_stays_readable_until_its_own_rows_change(source, tmp_path):
    build(source, lake := tmp_path / "lake")
    data = Lake(lake).dataset("layout-xla-random", "train")
    expected = Lake(lake).dataset("layout-xla-random", "train")["1"].node_ids
    save(source / "layout/xla/random/train/0.npz", layout_graph(50, 9))
    build(source, lake)
    assert np.array_equal(data["1"].node_ids, expected)
    build(source, lake, options={"keep_unused_inputs": True})
    with pytest.raises(LakeChangedError):
        len(data["2"].node_ids)
