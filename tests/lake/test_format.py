"""A lake of each format version, from generated data. Every later release must pass these as they are."""

import itertools
import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from graphlake import Lake
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.lake.state import LakeState
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import STAGES, build, graph_ids, graphlake, rejected, save

FROZEN_VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.fixture(params=[f"format-{version}.zip" for version in FROZEN_VERSIONS])
def old(request, tmp_path):
    """Holds `lake`, the `source` that it was made from (at another path), and `tables.json`."""
    with zipfile.ZipFile(Path(__file__).with_name(request.param)) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.integration
def test_every_table_opens_whole(old):
    for name, expected in json.loads((old / "tables.json").read_text()).items():
        rows = Lake(old / "lake").table(name).collect()
        assert len(rows) == expected["rows"], name
        assert set(expected["columns"]) <= set(rows.columns), name
    assert "bad.npz: it is not a zip file" in graphlake("status", "--lake", old / "lake").output


def test_a_shard_gives_every_column_that_is_declared_today(old):
    state, tables_read = LakeState(LakeFolder.at(old / "lake")), set()
    for table, collection in itertools.product(STAGES.public_tables, state.collections):
        for shard in state.shards(collection, [table.name]):
            with shard.open(table) as reader:
                rows, last = reader.read(table), table.schema.names[-1:]
                assert rows.column_names == table.schema.names
                assert pa.concat_tables(reader.batches(table)).equals(rows)
                assert reader.read(table, last).equals(rows.select(last))
                assert reader.head(table, 1, last).to_pylist() == rows.select(last).slice(0, 1).to_pylist()
            tables_read.add(table.name)
    assert {"buffers", "graph_memory", "graph_quality"} <= tables_read


def test_the_reader_and_export_give_the_source(old):
    graph = Lake(old / "lake").dataset("layout-xla-default", "train", view="full")["a"]
    source = np.load(old / "source/npz/layout/xla/default/train/a.npz")
    assert np.array_equal(graph.configs(graph.config_ids).features, source["node_config_feat"])
    assert graphlake("export", old / "out", "--lake", old / "lake", "--workers", 1).exit_code == 0
    for name in ("layout/xla/default/train/a.npz", "tile/xla/train/b.npz"):
        np.testing.assert_equal(dict(np.load(old / "out/npz" / name)), dict(np.load(old / "source/npz" / name)))


@pytest.mark.integration
def test_a_run_adds_to_it_without_its_old_source(old):
    for number in range(20):  # Enough that one shares a shard with the old graph.
        save(old / f"more/tile/xla/train/new{number}.npz", tile_graph(number, 3))
    build(old / "more", old / "lake")
    assert {"a", "b", "new0"} <= set(graph_ids(old / "lake", "pruned_nodes"))
    assert graph_ids(old / "lake", "nnet3_graphs") == ["tiny/one.json"]
    assert list(rejected(old / "lake")) == ["bad.npz"]
