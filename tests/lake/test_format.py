"""A lake of each format version, from generated data. Every later release must pass these as they are."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from graphlake import Lake
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import build, graph_ids, graphlake, rejected, save


@pytest.fixture(params=["format-1.zip", "format-2.zip", "format-3.zip"])
def old(request, tmp_path):
    """Holds `lake`, the `source` that it was made from (at another path), and `tables.json`."""
    with zipfile.ZipFile(Path(__file__).with_name(request.param)) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_every_table_opens_whole(old):
    for name, expected in json.loads((old / "tables.json").read_text()).items():
        rows = Lake(old / "lake").table(name).collect()
        assert len(rows) == expected["rows"], name
        assert set(expected["columns"]) <= set(rows.columns), name
    assert "bad.npz: it is not a zip file" in graphlake("status", "--lake", old / "lake").output


def test_the_reader_and_export_give_the_source(old):
    graph = Lake(old / "lake").dataset("layout-xla-default", "train", view="full")["a"]
    source = np.load(old / "source/npz/layout/xla/default/train/a.npz")
    assert np.array_equal(graph.configs(graph.config_ids).features, source["node_config_feat"])
    assert graphlake("export", old / "out", "--lake", old / "lake", "--workers", 1).exit_code == 0
    for name in ("layout/xla/default/train/a.npz", "tile/xla/train/b.npz"):
        np.testing.assert_equal(dict(np.load(old / "out/npz" / name)), dict(np.load(old / "source/npz" / name)))


def test_a_run_adds_to_it_without_its_old_source(old):
    for number in range(20):  # Enough that one shares a shard with the old graph.
        save(old / f"more/tile/xla/train/new{number}.npz", tile_graph(number, 3))
    build(old / "more", old / "lake")
    assert {"a", "b", "new0"} <= set(graph_ids(old / "lake", "pruned_nodes"))
    assert graph_ids(old / "lake", "nnet3_graphs") == ["tiny/one.json"]
    assert list(rejected(old / "lake")) == ["bad.npz"]
