"""From the modules of a file to rows."""

import msgspec
import numpy as np

from graphlake.errors import BadFileError
from graphlake.hlo.graph_arrays import GraphFile, LayoutConfigs, TileConfigs
from graphlake.hlo.rows import GraphWriter, write_layout_configs
from graphlake.ir.costs import NODE_COSTS
from graphlake.ir.pruning import kept_nodes
from graphlake.ir.rows import write_programs
from graphlake.ir.tables import PROGRAM_TABLES
from graphlake.lake.parquet import ShardWriter
from graphlake.sources.catalog import SourceFile
from graphlake.util.process import give_back_freed_memory
from graphlake.xla.arrays import GraphArrays, configurable_nodes, graph_arrays
from graphlake.xla.contents import XlaGraph, graphs_in
from graphlake.xla.costs import node_costs
from graphlake.xla.instructions import program_columns, program_graph
from graphlake.xla.memory import estimated_memory, scheduled_memory
from graphlake.xla.runs import LayoutRuns, TileRuns

_MANY_INSTRUCTIONS = 50_000
_Runs = LayoutRuns | TileRuns | None


def write_file(output: ShardWriter, graph_writer: GraphWriter, source: SourceFile, collection: str) -> list[str]:
    """Write the rows of a file's modules, and return warnings.

    Raises:
        BadFileError: The file cannot be used. The graph writer has been given nothing then. For kernels with tile
            configs, nor has the output.
    """
    graphs, warnings = _write_as_programs(output, source, collection)
    _tidy_up(sum(len(arrays.node_opcode) for _, arrays, _ in graphs))
    for graph_id, arrays, runs in graphs:
        file = _as_in_the_dataset(arrays, runs)
        if isinstance(file.configs, LayoutConfigs):
            write_layout_configs(output, source, file.config_runtime, file.configs)
        graph_writer.add(msgspec.structs.replace(source, graph_id=graph_id), file)
    return warnings


def _write_as_programs(
    output: ShardWriter, source: SourceFile, collection: str
) -> tuple[list[tuple[str, GraphArrays, _Runs]], list[str]]:
    """Write all that needs the parsed modules. Return each graph's id, arrays and runs, and the warnings."""
    graphs, warnings = graphs_in(source, collection)
    if len(graphs) > 1 and isinstance(graphs[0].runs, LayoutRuns):
        raise BadFileError(f"it has layout runs of {len(graphs):,} modules; save each as a file of its own")
    size = sum(graph.module.num_nodes for graph in graphs)
    for write in (_write_memory, _write_costs):
        write(output, graphs)
        _tidy_up(size)
    programs = {graph.graph_id: program_columns(graph.module, configurable_nodes(graph.module)) for graph in graphs}
    for table in PROGRAM_TABLES:
        write_programs(output, table, programs)
        _tidy_up(size)
    return [(graph.graph_id, graph_arrays(graph.module), graph.runs) for graph in graphs], warnings


def _tidy_up(num_instructions: int) -> None:
    """After a step on a large module, free its memory for the next step."""
    if num_instructions > _MANY_INSTRUCTIONS:
        give_back_freed_memory()


def _write_memory(output: ShardWriter, graphs: list[XlaGraph]) -> None:
    for graph in (graph for graph in graphs if not graph.runs):
        if graph.module.schedule:
            scheduled_memory(graph.graph_id, graph.module).write(output)
        else:
            # The lake's pruning options play no part, since these rows cannot be made again without the source.
            estimated_memory(graph.graph_id, graph.module, kept_nodes(program_graph(graph.module))).write(output)


def _write_costs(output: ShardWriter, graphs: list[XlaGraph]) -> None:
    for graph in (graph for graph in graphs if not graph.runs):
        output.write(NODE_COSTS, node_costs(graph.module).columns(graph.graph_id))


def _as_in_the_dataset(arrays: GraphArrays, runs: _Runs) -> GraphFile:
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
    )
