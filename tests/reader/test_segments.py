"""`Graph.segments`."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphlake import GraphlakeError, Lake
from graphlake.graph.partition import partition
from graphlake.pytorch.synthetic import write_sample as write_archive
from graphlake.xla.synthetic import write_sample as write_module
from tests.lakes import build, only_stages
from tests.reader.readings import LAYOUT, RANDOM, TILE


def segment_of_node(graph, segments):
    """This also checks that the segments hold every node once."""
    ids = np.concatenate([segment.node_ids for segment in segments])
    assert_array_equal(np.sort(ids), graph.node_ids)
    return np.repeat(np.arange(len(segments)), [len(segment.node_ids) for segment in segments])[np.argsort(ids)]


def assert_is_part_of(segment, graph):
    rows, ids = np.searchsorted(graph.node_ids, segment.node_ids), [5, 0, 17]
    assert_array_equal(segment.node_feat, graph.node_feat[rows], strict=True)
    assert_array_equal(segment.node_opcode, graph.node_opcode[rows], strict=True)
    assert_array_equal(rows[segment.edge_index], graph.edge_index[np.isin(graph.edge_index, rows).all(axis=1)])
    assert_array_equal(segment.slots, np.flatnonzero(np.isin(graph.node_config_ids, rows)))
    assert_array_equal(rows[segment.node_config_ids], graph.node_config_ids[segment.slots])
    ours, whole = segment.configs(ids), graph.configs(ids)
    assert_array_equal(ours.features, whole.features if graph.collection == TILE else whole.features[:, segment.slots])
    assert_array_equal(ours.target, whole.target)


@pytest.mark.parametrize("max_nodes", [1, 7, 20, 1000])
@pytest.mark.parametrize(("collection", "view"), [(LAYOUT, "full"), (LAYOUT, "focus"), (TILE, "pruned")])
def test_segments_are_the_parts_of_their_graph(demo_lake, collection, view, max_nodes):
    graph = Lake(demo_lake).dataset(collection, "train", view=view, normalize="log")[-1]
    segments = pickle.loads(pickle.dumps(graph.segments(max_nodes)))
    sizes = np.bincount(segment_of_node(graph, segments))
    assert 0 < sizes.min() <= sizes.max() <= max_nodes
    assert len(segments) <= 1 + 2 * len(graph.node_ids) // max_nodes
    for segment in segments:
        assert_is_part_of(segment, graph)


def test_a_segment_can_be_cut_again_whatever_its_caller_did_to_its_arrays(demo_lake):
    data = Lake(demo_lake).dataset(LAYOUT, "train")
    graph = data[0]
    graph.edge_index[:] = 0
    segments = graph.segments(20)
    for segment in segments:
        segment.node_config_ids[:] = segment.slots[:] = 0
    smaller = [part for segment in segments for part in segment.segments(6)]
    assert np.bincount(segment_of_node(graph, smaller)).max() <= 6
    for part in smaller:
        assert_is_part_of(part, data[0])
    for name in ("padded_bytes", "num_changed", "changed_bytes"):
        assert_array_equal(sum(part.config_summary()[name] for part in smaller), graph.config_summary()[name])


def test_a_computation_that_fits_stays_together(demo_lake):
    for graph in Lake(demo_lake).dataset(LAYOUT, "train", view="full"):
        for limit in np.diff(graph.node_splits):  # The demo's files mark every computation.
            segment = segment_of_node(graph, graph.segments(limit))
            for start, end in pairwise(graph.node_splits):
                assert (len(set(segment[start:end])) == 1) == (end - start <= limit)


def test_programs_go_by_their_own_computations(tmp_path):
    write_module(tmp_path / "source")
    write_archive(tmp_path / "source")
    build(tmp_path / "source", tmp_path / "lake", stages=only_stages("xla_ingest", "pytorch_ingest", "prune"))
    for collection in ("xla-programs", "pytorch-programs"):
        [graph] = Lake(tmp_path / "lake").dataset(collection, "none")
        segments = graph.segments(5)
        rows = graph.instructions.with_columns(segment=segment_of_node(graph, segments))
        for computation in rows.partition_by("computation"):
            assert (computation["segment"].n_unique() == 1) == (len(computation) <= 5)
        assert segments[-1].instructions.equals(rows.filter(segment=len(segments) - 1).drop("segment"))
    with pytest.raises(GraphlakeError, match="no node features to make batches of"):
        Lake(tmp_path / "lake").dataset(collection, "none").batches()


def test_the_real_graph_loses_far_fewer_edges_than_runs_of_nodes_do(real_lake):
    [graph] = Lake(real_lake).dataset(RANDOM, "valid")
    segments, (consumer, producer) = graph.segments(1000), graph.edge_index.T
    num_cut = len(consumer) - sum(len(segment.edge_index) for segment in segments)
    assert len(segments) == 4
    assert num_cut < np.count_nonzero(consumer // 1000 != producer // 1000) / 2


def test_dense_groups_of_nodes_are_found_in_any_order():
    blocks = np.random.default_rng(0).permutation(60).reshape(6, 10)
    cliques = [(u, v) for block in blocks for u in block for v in block if u < v]
    part = partition(np.zeros(60, int), np.array([*cliques, *pairwise(blocks[:, 0])]), 10)
    assert [len(set(part[block])) for block in blocks] == [1] * 6
    assert np.bincount(part).tolist() == [10] * 6
    assert partition(np.zeros(5, int), np.empty((0, 2), int), 2).tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("max_nodes", [0, 2.5, None])
def test_a_bad_limit(demo_lake, max_nodes):
    with pytest.raises(GraphlakeError, match="max_nodes must be a whole number from 1"):
        Lake(demo_lake).dataset(TILE, "train")[0].segments(max_nodes)
