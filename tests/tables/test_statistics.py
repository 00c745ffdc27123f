"""The statistics of continuous features, through the whole lake."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from graphlake.hlo.names import NODE_FEATURES, TILE_FEATURES
from graphlake.lake import parquet_file
from graphlake.tables import value_counts
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.util import summaries
from tests.lakes import build, save, table

CONTINUOUS = slice(40, 50)


def graphs():
    rng = np.random.default_rng(0)
    made = {
        (kind, seed): make(seed)
        for kind, make in {"layout": layout_graph, "tile": tile_graph}.items()
        for seed in range(4)
    }
    for arrays in made.values():
        for values in (arrays["node_feat"][:, CONTINUOUS], arrays.get("config_feat", np.empty(0))):
            values[:] = rng.normal(3, 100, values.shape)
    return made


def lake_of(folder, made, name_of):
    for (kind, seed), arrays in made.items():
        tree = "tile/xla" if kind == "tile" else "layout/xla/random"
        save(folder / f"source/{tree}/train/{name_of(seed)}.npz", arrays)
    build(folder / "source", folder / "lake")
    return folder / "lake"


@pytest.fixture(autouse=True)
def _few_values_are_many(monkeypatch):
    monkeypatch.setattr(summaries, "MOST_VALUES_HELD", 20)


@pytest.mark.integration
def test_they_agree_with_numpy_however_the_rows_are_cut(tmp_path, monkeypatch):
    made = graphs()
    lake = lake_of(tmp_path / "whole", made, str)
    stats = table(lake, "feature_stats")
    for kind, feature_set, member, names in (
        ("layout", "nodes", "node_feat", NODE_FEATURES),
        ("tile", "configs", "config_feat", TILE_FEATURES),
    ):
        values = np.concatenate([made[kind, seed][member] for seed in range(4)]).astype(np.float64)
        rows = stats.filter(stats["collection"].str.starts_with(kind), feature_set=feature_set)
        by_name = {name: row for name, *row in rows["feature", "mean", "std", "min", "p25", "p99"].rows()}
        expected = [values.mean(axis=0), values.std(axis=0), *np.percentile(values, [0, 25, 99], axis=0)]
        assert_allclose([by_name[name] for name in names], np.transpose(expected), rtol=1e-12)

    monkeypatch.setattr(parquet_file, "ROW_GROUP_ROWS", 50)
    monkeypatch.setattr(value_counts, "_LONG_COLUMN", 40)
    monkeypatch.setattr(value_counts, "_VALUES_PER_BLOCK", 300)
    monkeypatch.setattr(value_counts, "_ROWS_PER_WRITE", 200)
    other = lake_of(tmp_path / "cut", made, lambda seed: f"other_{9 - seed}")
    for name in ("feature_stats", "focus_stats", "normalizers"):
        assert table(other, name).equals(table(lake, name)), name
