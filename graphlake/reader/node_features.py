"""The features of a view's nodes: as in the source, with their padding repaired, and from the memory analysis."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphlake.hlo.layouts import OWN_LAYOUT_FEATURES, own_layouts
from graphlake.hlo.names import NODE_FEATURES
from graphlake.hlo.tables import NODES
from graphlake.hlo.training_tables import MEMORY_FEATURES
from graphlake.ir.buffers import COMMANDS
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.lake.parquet import ShardReader
from graphlake.util.arrays import Floats, Mask
from graphlake.util.columns import matrix

_NODES_PER_BLOCK = 2048  # Blocks that fit the processor's cache transpose faster.


def feature_batches(shard: ShardReader, nodes: Mask) -> Iterator[pa.Table]:
    """The source's features of some of a shard's nodes."""
    start = 0
    for batch in shard.batches(NODES, NODE_FEATURES):
        chosen = nodes[start : (start := start + batch.num_rows)]
        yield batch if chosen.all() else batch.take(np.flatnonzero(chosen))


def node_features(shard: ShardReader, nodes: Mask, *, repair_padding: bool, with_memory: bool) -> Floats:
    """float32, (chosen nodes, features)."""
    width, start = len(NODE_FEATURES), 0
    features = np.empty((np.count_nonzero(nodes), width + len(MEMORY_FEATURES) * with_memory), np.float32)
    for batch in feature_batches(shard, nodes):
        for block in batch.to_batches(_NODES_PER_BLOCK):
            features[start : (start := start + block.num_rows), :width] = block.to_tensor()
    if repair_padding:
        features[:, width - len(OWN_LAYOUT_FEATURES) : width] = repaired_padding(shard)[nodes]
    if with_memory:
        features[:, width:] = memory_features(shard)[nodes]
    return features


def memory_features(shard: ShardReader) -> Floats:
    """The MEMORY_FEATURES of all of a shard's nodes. 0 for an unknown size, and for a node without a command.

    A schedule may run a node several times. It then has the highest of each.
    """
    commands = (graphs := ShardGraphs(shard)).read_own(COMMANDS, [*NODES.key, *MEMORY_FEATURES])
    nodes = graphs.node_of(commands)
    features = np.zeros((shard.num_rows(NODES), len(MEMORY_FEATURES)), np.float32)
    values = np.nan_to_num(matrix(commands, MEMORY_FEATURES)).astype(np.float32)
    for column, of_commands in zip(features.T, values.T, strict=True):
        np.maximum.at(column, nodes, of_commands)
    return features


def repaired_padding(shard: ShardReader) -> Floats:
    """The OWN_LAYOUT_FEATURES of all of a shard's nodes, with −1 beyond each node's rank."""
    return own_layouts(shard.read(NODES, [*OWN_LAYOUT_FEATURES, "shape_dimensions_sum"]))
