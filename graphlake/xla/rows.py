"""From the modules of a file to rows."""

import msgspec
import numpy as np

from graphlake.errors import BadFileError
from graphlake.hlo.graph_arrays import GraphFile, LayoutConfigs, TileConfigs
from graphlake.hlo.rows import GraphWriter, write_layout_configs
from graphlake.ir.buffers import MemoryRows
from graphlake.ir.costs import NODE_COSTS
from graphlake.ir.graphs import Roles
from graphlake.ir.pruning import kept_nodes
from graphlake.ir.rows import write_programs
from graphlake.lake.parquet import ShardWriter
from graphlake.sources.catalog import SourceFile
from graphlake.xla.arrays import configurable_nodes, graph_arrays
from graphlake.xla.contents import XlaGraph, graphs_in
from graphlake.xla.costs import node_costs
from graphlake.xla.instructions import program_columns
from graphlake.xla.memory import estimated_memory, scheduled_memory
from graphlake.xla.runs import TileRuns


def write_file(output: ShardWriter, source: SourceFile, collection: str) -> list[str]:
    """Returns warnings. Raises BadFileError, and for kernels with tile configs before it has written anything."""
    graphs, warnings = graphs_in(source, collection)
    files = _write_programs(output, graphs)
    writer = GraphWriter(output)
    for graph, file in zip(graphs, files, strict=True):
        writer.add(msgspec.structs.replace(source, graph_id=graph.graph_id), file)
    writer.flush()
    for graph, file in zip(graphs, files, strict=True):
        if isinstance(file.configs, LayoutConfigs):
            write_layout_configs(output, source, file.config_runtime, file.configs)
        elif not file.configs:
            _memory_of(graph, file).write(output)
            output.write(NODE_COSTS, node_costs(graph.module).columns(graph.graph_id))
    return warnings


def _write_programs(output: ShardWriter, graphs: list[XlaGraph]) -> list[GraphFile]:
    """Write the instructions, and return each graph's arrays. The instructions' columns are large, and end here."""
    programs = {graph.graph_id: program_columns(graph.module, configurable_nodes(graph.module)) for graph in graphs}
    files = [_as_in_the_dataset(graph, programs[graph.graph_id].roles) for graph in graphs]
    if len(graphs) > 1 and isinstance(files[0].configs, LayoutConfigs):
        raise BadFileError(f"it has layout runs of {len(graphs):,} modules; save each as a file of its own")
    write_programs(output, programs)
    return files


def _as_in_the_dataset(graph: XlaGraph, roles: Roles) -> GraphFile:
    arrays, runs = graph_arrays(graph.module), graph.runs
    configs: TileConfigs | LayoutConfigs | None = None
    if isinstance(runs, TileRuns):
        configs = TileConfigs(runs.config_feat, runs.config_runtime_normalizers)
    elif runs:
        configs = LayoutConfigs(runs.node_config_ids, runs)
    return GraphFile(
        arrays.node_feat,
        arrays.node_opcode.astype(np.int32),
        arrays.edge_index,
        node_splits=None if isinstance(runs, TileRuns) else arrays.node_splits.ravel(),
        config_runtime=runs.config_runtime if runs else np.empty(0, np.int64),
        configs=configs,
        is_call=arrays.is_call,
        roles=roles,
    )


def _memory_of(graph: XlaGraph, file: GraphFile) -> MemoryRows:
    if graph.module.schedule:
        return scheduled_memory(graph.graph_id, graph.module)
    # The lake's pruning options play no part, since these rows cannot be made again without the source.
    return estimated_memory(graph.graph_id, graph.module, kept_nodes(file.program))
