"""The source's arrays, rebuilt from a shard's tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from graphlake.hlo.collections import TPU_COLLECTIONS, XLA_PROGRAMS
from graphlake.hlo.graph_arrays import GraphFile, LayoutConfigs
from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, PRUNED_NODES, TILE_CONFIGS
from graphlake.ir.pruned_tables import PRUNED_EDGES
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGES, NODE_ROLES
from graphlake.lake.parquet import ShardReader
from graphlake.util.arrays import Array, Floats, Ints
from graphlake.util.columns import label_positions, matrix, numbers


@dataclass(frozen=True)
class LayoutStream:
    """`node_config_feat`, which may not fit in memory."""

    shard: ShardReader
    first_row: Ints
    """Where each slot's layouts start."""
    layouts: Floats

    def chunks(self, configs: int) -> Iterator[Floats]:
        """Of so many configs each, but for the last."""
        waiting = np.empty((0, len(self.first_row)), np.uint16)
        for batch in self.shard.batches(LAYOUT_CONFIGS, ["choices"]):
            choices = batch["choices"].combine_chunks().flatten().to_numpy()
            waiting = np.concatenate([waiting, choices.reshape(batch.num_rows, len(self.first_row))])
            while len(waiting) >= configs:
                yield self.layouts.take(waiting[:configs] + self.first_row, axis=0)
                waiting = waiting[configs:]
        if len(waiting):
            yield self.layouts.take(waiting + self.first_row, axis=0)


@dataclass(frozen=True)
class RebuiltGraph:
    graph_id: str
    arrays: dict[str, Array]
    """By their names in the dataset, in its types."""
    node_config_feat: LayoutStream | None

    def differences(self, source: GraphFile) -> Iterator[str]:
        expected = source.arrays
        for name in sorted(expected.keys() | self.arrays.keys()):
            if name not in expected or name not in self.arrays or not np.array_equal(expected[name], self.arrays[name]):
                yield name
        if isinstance(source.configs, LayoutConfigs) and self.node_config_feat:
            pairs = zip_longest(source.configs.chunks(), self.node_config_feat.chunks(source.configs.configs_per_chunk))
            if not all(np.array_equal(theirs, ours) for theirs, ours in pairs):
                yield "node_config_feat"


def rebuild_graphs(shard: ShardReader, collection: str, *, pruned: bool = False) -> Iterator[RebuiltGraph]:
    graphs = ShardGraphs(shard)
    nodes, edges = shard.read(NODES), graphs.read_own(PRUNED_EDGES if pruned else EDGES)
    if pruned:
        nodes = nodes.take(graphs.node_of(graphs.read_own(PRUNED_NODES, NODES.key)))
    node_ids, opcodes, features = numbers(nodes, "node_id"), numbers(nodes, "opcode"), matrix(nodes, NODE_FEATURES)
    ends = matrix(edges, ["pruned_consumer", "pruned_producer"] if pruned else ["consumer", "producer"])
    is_tile = TPU_COLLECTIONS.get(collection) == "tile"
    configs = shard.read(TILE_CONFIGS) if is_tile else shard.read(LAYOUT_CONFIGS, ["graph_id", "runtime_ns"])
    by_config = {} if collection == XLA_PROGRAMS else {"config_runtime": configs["runtime_ns"].fill_null(0).to_numpy()}
    if is_tile:
        by_config["config_feat"] = matrix(configs, TILE_FEATURES)
        by_config["config_runtime_normalizers"] = numbers(configs, "normalizer_ns")

    roles = shard.read(NODE_ROLES)
    tunable = roles.filter(label_positions(roles, "role", ["tunable"]) == 0)
    tunable_ids = {graph_id: numbers(tunable, "node_id")[rows] for graph_id, rows in graphs.slices(tunable)}
    all_splits = graphs.rows["node_splits"].to_pylist()
    for (graph_id, node_rows), (_, edge_rows), (_, config_rows), splits in zip(
        graphs.slices(nodes), graphs.slices(edges), graphs.slices(configs), all_splits, strict=True
    ):
        arrays = {
            "node_feat": features[node_rows],
            "node_opcode": opcodes[node_rows].astype(np.uint8 if opcodes[node_rows].max(initial=0) < 256 else np.int32),
            "edge_index": ends[edge_rows].astype(np.int64),
            **{name: values[config_rows] for name, values in by_config.items()},
        }
        positions: dict[str, Array] = {} if splits is None else {"node_splits": np.array([splits], np.int64)}
        stream = None
        if collection == XLA_PROGRAMS:
            positions["node_config_ids"] = np.intersect1d(tunable_ids[graph_id], node_ids[node_rows]).astype(np.int64)
        elif not is_tile:  # A layout file has its shard to itself.
            positions["node_config_ids"], stream = _layouts(shard, shard.read(LAYOUT_CHOICES))
        if pruned:
            positions = {name: np.searchsorted(node_ids[node_rows], ids) for name, ids in positions.items()}
        yield RebuiltGraph(graph_id, arrays | positions, stream)


def _layouts(shard: ShardReader, choices: pa.Table) -> tuple[Ints, LayoutStream]:
    first_row = np.flatnonzero(numbers(choices, "choice") == 0)
    stream = LayoutStream(shard, first_row, matrix(choices, LAYOUT_FEATURES).astype(np.float32))
    return numbers(choices, "node_id")[first_row].astype(np.int64), stream
