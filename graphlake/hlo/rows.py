"""From validated files to the rows of the ingest tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphlake.errors import BadFileError
from graphlake.hlo.choices import ChoiceEncoder
from graphlake.hlo.graph_arrays import GraphFile, LayoutConfigs, TileConfigs
from graphlake.hlo.groups import StreamedGroups, first_equal_rows
from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from graphlake.hlo.opcodes import is_call, opcode_names
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, TILE_CONFIGS
from graphlake.ir.tables import EDGE_KINDS, EDGES, GRAPHS
from graphlake.lake.parquet import ShardWriter
from graphlake.lake.parquet_file import ROW_GROUP_ROWS
from graphlake.lake.schema import list_of
from graphlake.sources.catalog import SourceFile
from graphlake.util.arrays import Array, Floats, Ints, Mask, offsets_of, positions_within
from graphlake.util.columns import labels, matrix_columns, repeated
from graphlake.util.progress import report_share
from graphlake.util.scratch import scratch_file

NODES_PER_BATCH = 1 << 16
CHOICES_PER_BATCH = 1 << 21


class _PendingGraph(NamedTuple):
    """A graph without the weight of its configs."""

    source: SourceFile
    num_configs: int
    node_feat: Floats
    node_opcode: Ints
    edge_index: Ints
    node_splits: Ints | None
    is_call: Mask | None


class GraphWriter:
    """Of all but layout configs, from one kind of file. Small graphs wait until they fill a row group."""

    def __init__(self, output: ShardWriter) -> None:
        self._output = output
        self._graphs: list[_PendingGraph] = []
        self._tiles: list[tuple[str, Ints, TileConfigs]] = []
        self._num_nodes = self._num_configs = 0

    def add(self, source: SourceFile, graph: GraphFile) -> None:
        num_nodes, num_configs = len(graph.node_opcode), len(graph.config_runtime)
        if self._num_nodes + num_nodes > NODES_PER_BATCH:
            self._flush_graphs()
        arrays = graph.node_feat, graph.node_opcode, graph.edge_index, graph.node_splits, graph.is_call
        self._graphs.append(_PendingGraph(source, num_configs, *arrays))
        self._num_nodes += num_nodes
        if isinstance(graph.configs, TileConfigs):
            if self._num_configs + num_configs > ROW_GROUP_ROWS:
                self._flush_tiles()
            self._tiles.append((source.graph_id, graph.config_runtime, graph.configs))
            self._num_configs += num_configs

    def flush(self) -> None:
        self._flush_tiles()
        self._flush_graphs()

    def _flush_graphs(self) -> None:
        if self._graphs:
            _write_graphs(self._output, self._graphs)
        self._graphs, self._num_nodes = [], 0

    def _flush_tiles(self) -> None:
        if self._tiles:
            _write_tile_configs(self._output, *zip(*self._tiles, strict=True))
        self._tiles, self._num_configs = [], 0


def _write_graphs(output: ShardWriter, graphs: Sequence[_PendingGraph]) -> None:
    ids = [graph.source.graph_id for graph in graphs]
    num_nodes = np.array([len(graph.node_opcode) for graph in graphs])
    num_edges = np.array([len(graph.edge_index) for graph in graphs])
    output.write(
        GRAPHS,
        {
            "graph_id": ids,
            "num_nodes": num_nodes,
            "num_edges": num_edges,
            "num_configs": [graph.num_configs for graph in graphs],
            "node_splits": [graph.node_splits for graph in graphs],
            "source_path": [graph.source.path for graph in graphs],
            "fingerprint": [graph.source.fingerprint for graph in graphs],
        },
    )

    opcodes, features = _joined([g.node_opcode for g in graphs]), _joined([g.node_feat for g in graphs])
    graph_ids, node_ids = _ids_of_rows(ids, num_nodes), positions_within(num_nodes)
    for start in range(0, len(opcodes), NODES_PER_BATCH):
        part = slice(start, start + NODES_PER_BATCH)
        keys = {"graph_id": graph_ids[part], "node_id": node_ids[part]}
        names = {"opcode": opcodes[part], "opcode_name": opcode_names(opcodes[part])}
        output.write(NODES, keys | names | matrix_columns(features[part], NODE_FEATURES))

    consumer, producer = _joined([graph.edge_index for graph in graphs]).T
    if stated := [graph.is_call for graph in graphs if graph.is_call is not None]:
        calls = _joined(stated)
    else:
        first_node = np.repeat(offsets_of(num_nodes)[:-1], num_edges)
        calls = is_call(opcodes, features[:, 0] == 1, first_node + consumer, first_node + producer)
    keys = {"graph_id": _ids_of_rows(ids, num_edges), "edge_id": positions_within(num_edges)}
    output.write(EDGES, keys | {"consumer": consumer, "producer": producer, "kind": labels(EDGE_KINDS, calls)})


def _write_tile_configs(
    output: ShardWriter, ids: Sequence[str], runtimes: Sequence[Ints], tiles: Sequence[TileConfigs]
) -> None:
    num_configs = np.array([len(tile.normalizers) for tile in tiles])
    columns = {
        "graph_id": _ids_of_rows(ids, num_configs),
        "config_id": positions_within(num_configs),
        "config_group": _joined([first_equal_rows(tile.config_feat) for tile in tiles]),
        "runtime_ns": _measured(_joined(runtimes)),
        "normalizer_ns": _joined([tile.normalizers for tile in tiles]),
    }
    output.write(TILE_CONFIGS, columns | matrix_columns([tile.config_feat for tile in tiles], TILE_FEATURES))


def write_layout_configs(output: ShardWriter, source: SourceFile, runtimes: Ints, configs: LayoutConfigs) -> None:
    """Streams them. May raise BadFileError after writing some."""
    encoder, start = ChoiceEncoder(len(configs.node_config_ids)), 0

    def identity(rows: int) -> dict[str, pa.Array]:
        return {"graph_id": repeated(source.graph_id, rows), "fingerprint": repeated(source.fingerprint, rows)}

    with ExitStack() as stack:
        is_one_batch = len(runtimes) <= _configs_per_batch(len(configs.node_config_ids))
        groups_of = (
            first_equal_rows if is_one_batch else StreamedGroups(len(runtimes), stack.enter_context(scratch_file())).add
        )
        for batch in _encoded_batches(configs, encoder):
            rows, slots = batch.shape
            offsets = np.arange(rows + 1, dtype=np.int32) * slots
            columns = {
                "config_id": np.arange(start, start + rows),
                "config_group": groups_of(batch),
                "runtime_ns": _measured(runtimes[start : start + rows]),
                "choices": pa.ListArray.from_arrays(offsets, batch.ravel(), list_of(pa.uint16())),
            }
            output.write(LAYOUT_CONFIGS, identity(rows) | columns)
            start += rows
            report_share(start / len(runtimes))

    found = encoder.choices()
    columns = {
        "slot": found.slot,
        "node_id": configs.node_config_ids[found.slot],
        "choice": found.choice,
        "num_configs": found.count,
    }
    output.write(LAYOUT_CHOICES, identity(len(found.slot)) | columns | matrix_columns(found.layouts, LAYOUT_FEATURES))


def _configs_per_batch(num_slots: int) -> int:
    return min(ROW_GROUP_ROWS, max(1, CHOICES_PER_BATCH // max(1, num_slots)))


def _encoded_batches(configs: LayoutConfigs, encoder: ChoiceEncoder) -> Iterator[Ints]:
    num_configs, slots, _ = configs.node_config_feat.shape
    wanted = _configs_per_batch(slots)
    batch, filled = np.empty((min(num_configs, wanted + configs.configs_per_chunk), slots), np.uint16), 0
    try:
        for chunk in configs.chunks():
            encoder.encode(chunk, batch[filled : filled + len(chunk)])
            filled += len(chunk)
            if filled >= wanted:
                yield batch[:filled]
                batch, filled = np.empty_like(batch), 0  # The writer may still hold the last one.
    except BadFileError:
        configs.node_config_feat.verify_rest()  # If the file is corrupt, that is the cause and a bad value the symptom.
        raise
    if filled:
        yield batch[:filled]


def _measured(runtimes: Ints) -> pa.Array:
    return pa.array(runtimes, mask=None if runtimes.all() else runtimes == 0)


def _ids_of_rows(ids: Sequence[str], counts: Ints) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.repeat(np.arange(len(ids), dtype=np.int32), counts), ids, safe=False)


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
