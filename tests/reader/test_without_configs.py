"""A collection whose format writes no table of configs, and whose ids have slashes."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphlake import GraphlakeError, Lake
from graphlake.engine.format import FileReader, Format
from graphlake.engine.registry import Registry
from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.hlo.rows import GraphWriter
from graphlake.hlo.tables import NODES
from graphlake.ir.tables import EDGES, GRAPHS
from graphlake.sources.finder import Finder
from graphlake.tables.pruning import PRUNE
from graphlake.tpugraphs.graph_file import read_graph_file
from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import build, save
from tests.reader.readings import normalized

GRAPH_FILES = {"a": layout_graph(0), "b": layout_graph(1)}


class StructureReader(FileReader):
    def read(self, source):
        with source.open() as content:
            graph = replace(read_graph_file(content, "layout"), config_runtime=np.empty(0, int), node_splits=None)
        writer = GraphWriter(self.task.output)
        writer.add(msgspec.structs.replace(source, graph_id=f"dump/{source.graph_id}"), graph)
        writer.flush()
        return []


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, arrays in GRAPH_FILES.items():
        save(folder / f"source/{name}.program", arrays)
    structures = Format(
        name="structures",
        source="structure_files",
        collections={XLA_PROGRAMS: ("hlo_features", "programs")},
        finder=Finder(XLA_PROGRAMS, (".program",)),
        reader=StructureReader,
        writes=(GRAPHS, NODES, EDGES),
    )
    build(folder / "source", folder / "lake", stages=Registry([structures, replace(PRUNE, reads=structures.writes)]))
    return Lake(folder / "lake")


def test_they_are_layout_graphs_with_no_configs(lake):
    graph = lake.dataset(XLA_PROGRAMS, "none", view="full", dedup="min")["dump/b"]
    assert_array_equal(graph.node_feat, GRAPH_FILES["b"]["node_feat"])
    assert (graph.num_configs, graph.is_labelled, graph.node_splits, graph.normalizer_ns) == (0, False, None, None)
    assert graph.config_ids.size == graph.runtime_ns.size == graph.node_config_ids.size == 0
    for batch in (graph.configs([]), graph.sample_configs(4, np.random.default_rng(0), prefer_fast=True)):
        assert batch.features.shape == (0, 0, 18)
    with pytest.raises(IndexError, match="dump/b has no configs"):
        graph.configs([0])


def test_their_nodes_can_be_normalized(lake):
    data = lake.dataset(XLA_PROGRAMS, "none")
    nodes = np.concatenate([graph.node_feat for graph in data])
    scaled = lake.dataset(XLA_PROGRAMS, "none", normalize=data.fit_normalizer("log", configs=False))
    assert_allclose(scaled[0].node_feat, normalized(data[0].node_feat, nodes, "log"), rtol=1e-6, atol=1e-9)
    with pytest.raises(GraphlakeError, match="configs=False"):
        data.fit_normalizer()
    with pytest.raises(GraphlakeError, match=r"no train split.*fit_normalizer"):
        lake.dataset(XLA_PROGRAMS, "none", normalize="log")
    with pytest.raises(GraphlakeError, match="has no folds"):
        lake.dataset(XLA_PROGRAMS, "none", folds=[0])
