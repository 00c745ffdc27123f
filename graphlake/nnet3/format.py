"""The nnet3 format: caches, request files and lone models into cindex graphs and memory tables."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check, first_faults
from graphlake.engine.format import FileReader, Format
from graphlake.engine.plots import commonest_of, histogram_of
from graphlake.errors import BadFileError
from graphlake.graph.depth import command_depths
from graphlake.ir.buffers import MEMORY_CHECKS, MEMORY_TABLES, MemoryRows, implied_memory_tables
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.lake.parquet import ShardReader, ShardWriter
from graphlake.lake.schema import Table
from graphlake.nnet3.accesses import memory_of
from graphlake.nnet3.cache import parse_cache
from graphlake.nnet3.cindex_graph import RequestGraph, build_graph
from graphlake.nnet3.computation import COMPONENT_OPS, Cache, CachedRequest, Entry
from graphlake.nnet3.consistency import wrong_model
from graphlake.nnet3.default_request import default_request
from graphlake.nnet3.finding import GRAPH_NUMBER, ModelFinder, is_request_name
from graphlake.nnet3.model import parse_network
from graphlake.nnet3.network import Network
from graphlake.nnet3.request import Request, Rows, parse_request
from graphlake.nnet3.stream import inflated, naming
from graphlake.nnet3.tables import NNET3_EDGES, NNET3_GRAPHS, NNET3_NODES, NNET3_REMOVED_NODES
from graphlake.sources.catalog import SourceFile
from graphlake.util.columns import labels, numbers

_COLLECTION = "kaldi-nnet3"


class KaldiReader(FileReader):
    def read(self, source: SourceFile) -> list[str]:
        _write_file(self.task.output, source)
        return []


def _write_file(output: ShardWriter, source: SourceFile) -> None:
    assert source.model, "the scan pairs every nnet3 file with a model"
    is_lone_model = source.path == source.model.path
    with nullcontext() if is_lone_model else naming(f"its model {source.model.path}"):
        network = parse_network(_content(source.model))
    if is_lone_model or is_request_name(source.path):
        request = default_request(network) if is_lone_model else parse_request(_content(source))
        graphs = [{"kind": "request"} | _write_graph(output, source.graph_id, network, build_graph(network, request))]
    else:
        graphs = list(_write_cache(output, source.graph_id, network, parse_cache(_content(source))))
    paths = {"source_path": source.path, "model_path": source.model.path}
    output.write(NNET3_GRAPHS, NNET3_GRAPHS.from_records(graph | paths for graph in graphs))


def _content(source: SourceFile) -> bytes:
    with source.open() as file:
        return inflated(file.read())


def _write_cache(output: ShardWriter, file_id: str, network: Network, cache: Cache) -> Iterator[dict[str, object]]:
    for number, entry in enumerate(cache.entries):
        graph_id = f"{file_id}#{number}" if entry.request else file_id
        with naming(f"computation {number}"):
            if entry.request:
                result = _graph_of(network, entry, entry.request)
                yield {"kind": "cache"} | _write_graph(output, graph_id, network, result)
            else:
                yield {"graph_id": graph_id, "kind": "computation", "num_nodes": 0, "num_edges": 0}
            _write_computation(output, graph_id, network, entry)


def _write_computation(output: ShardWriter, graph_id: str, network: Network, entry: Entry) -> None:
    """Analyse one of Kaldi's computations into the memory tables."""
    memory, commands = memory_of(entry, network), entry.computation.commands
    if problems := memory.problems():
        raise BadFileError(problems[0])
    components = [network.components[args[0]].name if op in COMPONENT_OPS else None for op, _, args in commands]
    shapes = [f"f32[{matrix.rows},{matrix.cols}]" for matrix in entry.computation.matrices]
    rows = MemoryRows(
        [graph_id],
        "scheduled",
        memory,
        node_id=pa.nulls(len(commands), pa.int32()),
        operation=pa.array([command.op.kaldi_name for command in commands], pa.string()),
        component=pa.array(components, pa.string()),
        depth=command_depths(memory),
        holder=pa.nulls(len(shapes), pa.int32()),
        shape=pa.array(shapes, pa.string()),
        first_buffer=1,
    )
    rows.write(output)


def _graph_of(network: Network, entry: Entry, cached: CachedRequest) -> RequestGraph:
    inputs, outputs = ([Rows(io.name, io.indexes) for io in side] for side in (cached.inputs, cached.outputs))
    result = build_graph(network, Request(inputs, outputs))
    if not result.all_outputs_computable:
        raise wrong_model(entry, f"it was compiled for another model: with this one, {result.explanation[0]}")
    return result


def _write_graph(output: ShardWriter, graph_id: str, network: Network, result: RequestGraph) -> dict[str, object]:
    """Writes the nodes and edges, and returns what `nnet3_graphs` says of them."""
    node, n, t, x = np.ascontiguousarray(result.graph.cindexes.T)
    dependencies = result.graph.dependencies
    num_nodes, num_edges = len(node), len(dependencies.targets)
    output.write(
        NNET3_NODES,
        {
            "graph_id": labels([graph_id], np.zeros(num_nodes, np.int32)),
            "node_id": np.arange(num_nodes),
            "node_name": labels(network.node_names, node),
            "n": n,
            "t": t,
            "x": x,
            "node_kind": labels([each.kind for each in network.nodes], node),
            "component_type": labels([each.component.type if each.component else None for each in network.nodes], node),
            "is_input": result.graph.is_input,
            "is_output": result.is_output,
            "is_computable": result.computable,
        },
    )
    output.write(
        NNET3_EDGES,
        {
            "graph_id": labels([graph_id], np.zeros(num_edges, np.int32)),
            "edge_id": np.arange(num_edges),
            "consumer": dependencies.sources,
            "producer": dependencies.targets,
            "is_used": result.used,
        },
    )
    explanation = "\n".join(result.explanation) or None
    return {"graph_id": graph_id, "num_nodes": num_nodes, "num_edges": num_edges, "explanation": explanation}


def _failed_outputs(shard: ShardReader) -> Iterator[str]:
    for row in shard.read(NNET3_GRAPHS, ["graph_id", "explanation"]).drop_null().to_pylist():
        yield f"{row['graph_id']}: {row['explanation'].splitlines()[0]}"


def _unusable_edges(shard: ShardReader) -> Iterator[str]:
    graphs, edges = ShardGraphs(shard, NNET3_GRAPHS), shard.read(NNET3_EDGES)
    computable = numbers(shard.read(NNET3_NODES, ["is_computable"]), "is_computable")
    for end in ("consumer", "producer"):
        ids = numbers(edges, end)
        is_faulty = (ids < 0) | (ids >= graphs.num_nodes[graphs.graph_of(edges)])
        used = numbers(edges, "is_used") & ~is_faulty
        is_faulty[used] = ~computable[graphs.node_of(edges, end)[used]]
        for row in first_faults(edges, is_faulty):
            yield f"{row['graph_id']}: the {end} of edge {row['edge_id']} is no node, or is used but not computable"


def _implied_graph_tables(collection: str, shard: ShardReader) -> Iterator[Table]:
    graphs = shard.read(NNET3_GRAPHS, ["num_nodes", "num_edges"])
    if numbers(graphs, "num_nodes").any():
        yield NNET3_NODES
    if numbers(graphs, "num_edges").any():
        yield NNET3_EDGES


NNET3 = Format(
    name="nnet3_ingest",
    description="The graph of each request in a new or changed file.",
    group="nnet3",
    source="nnet3_files",
    source_description="Folders that hold a Kaldi nnet3 model, and computation caches or request files for it.",
    source_kind="kaldi",
    collections={_COLLECTION: ("cindex_graphs",)},
    finder=ModelFinder(_COLLECTION, name="nnet3 models"),
    reader=KaldiReader,
    file_id_of=partial(GRAPH_NUMBER.sub, ""),
    writes=(NNET3_GRAPHS, NNET3_NODES, NNET3_EDGES, *MEMORY_TABLES),
    totals={"nodes": (NNET3_NODES,), "removed": (NNET3_REMOVED_NODES,), "edges": (NNET3_EDGES,)},
    example=(NNET3_NODES, "graph_id"),
    plots=(
        histogram_of(NNET3_GRAPHS, "num_nodes", "graph_sizes", "Graphs by number of nodes"),
        commonest_of(NNET3_NODES, "component_type", "component_mix", "Nodes of the commonest components"),
    ),
    implied_tables=(_implied_graph_tables, implied_memory_tables),
    checks=(
        Check(NNET3_GRAPHS, "outputs_computable", "Every output is computable.", _failed_outputs, blocking=False),
        Check(
            NNET3_EDGES,
            "point_at_nodes",
            "Both ends of every edge are nodes, and those of a used edge are computable.",
            _unusable_edges,
        ),
        *MEMORY_CHECKS,
    ),
)
