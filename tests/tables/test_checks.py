"""Each check fails when its table is wrong, and then nothing is published."""

import polars as pl
import pytest

from graphlake.errors import GraphlakeError
from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import CORE, build, parquet_files, save, spoil

FAULTS = [
    ("nodes", lambda rows: pl.concat([rows, rows[:1]]), "nodes.unique_key: train/g: 2 rows have graph_id g, node_id 0"),
    ("edges", lambda rows: rows[1:], "graphs.counts_agree: train/g: num_edges is"),
    ("nodes", lambda rows: rows.with_columns(graph_id=pl.lit("x")), "x .train.: has rows in nodes, but none in graphs"),
    ("edges", lambda rows: rows.with_columns(producer=999), "edges.point_at_nodes: train/g: edge 0 joins"),
    ("layout_choices", lambda rows: rows[1:], "cover_configs: train/g: the choices of slot 0 cover"),
    ("layout_choices", lambda rows: rows.with_columns(node_id=999), "configures node 999, which does not exist"),
    ("pruned_nodes", lambda rows: rows[1:], "operands_kept: train/g: kept node 2 lost its operand 0"),
    ("pruned_edges", lambda rows: rows[1:], "operands_kept: train/g: kept node 2 lost its operand 0"),
    ("pruned_nodes", lambda rows: rows.filter(pl.col("opcode_name") != "dot"), "configurable node 2 was removed"),
    ("pruned_edges", lambda rows: rows.with_columns(pruned_producer=0), "pruned_edges.point_at_nodes: train/g"),
    ("removed_nodes", lambda rows: rows[1:], "removed_nodes.counts_agree: train/g"),
    ("feature_stats", lambda rows: rows[1:], "feature_stats.counts_agree: is_root .train.: 0 values"),
]


@pytest.mark.parametrize(("name", "change", "finding"), FAULTS)
@pytest.mark.integration
def test_a_wrong_table_is_caught(tmp_path, monkeypatch, name, change, finding):
    lake = tmp_path / "lake"
    build(save(tmp_path / "train/g.npz", layout_graph(1)), lake, stages=CORE)
    before = parquet_files(lake / name)
    spoil(monkeypatch, name, change)
    with pytest.raises(GraphlakeError, match=finding):
        build(save(tmp_path / "train/g.npz", layout_graph(2)), lake, stages=CORE)
    assert parquet_files(lake / name) == before
