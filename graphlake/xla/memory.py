"""The memory tables of a module: as it is scheduled, or as an estimate if it is not compiled yet."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from graphlake.graph.depth import command_depths
from graphlake.graph.lifetimes import MAIN_MEMORY, analyze_memory
from graphlake.graph.sharing import shared_buffers
from graphlake.ir.buffers import MemoryRows
from graphlake.util.arrays import Ints, Mask
from graphlake.util.columns import labels
from graphlake.xla.arguments import arguments_of
from graphlake.xla.blame import blame, roles_of
from graphlake.xla.devices import is_compiled_for_gpu, num_devices
from graphlake.xla.limits import MAX_SHARED_NAME
from graphlake.xla.module import Module
from graphlake.xla.shapes import shape_text
from graphlake.xla.sizes import TUPLE, array_bytes, unpadded_bytes
from graphlake.xla.walk import trace_of


def scheduled_memory(graph_id: str, module: Module) -> MemoryRows:
    """The memory of a compiled module, in the order of its schedule. Raises BadFileError."""
    return _memory_in_order(graph_id, module, module.schedule)


def estimated_memory(graph_id: str, module: Module, is_kept: Mask) -> MemoryRows:
    """The memory of a module without a schedule, if its kept nodes ran in the file's order. Raises BadFileError."""
    # The caller holds an argument whether the program uses it or not.
    is_argument = module.nodes_with(["parameter"]) & (module.computation_of == module.entry)
    nodes = np.flatnonzero(is_kept | is_argument)
    order: defaultdict[int, list[int]] = defaultdict(list)
    for node, computation in zip(nodes.tolist(), module.computation_of[nodes].tolist(), strict=True):
        order[computation].append(node)
    return _memory_in_order(graph_id, module, dict(order))


def _memory_in_order(graph_id: str, module: Module, order: Mapping[int, list[int]]) -> MemoryRows:
    trace = trace_of(module, order)
    programs, buffer_of = shared_buffers(trace.values)
    memory = analyze_memory(programs)
    value, holder = blame(module, trace, buffer_of, int(memory.peak_command[0]))
    shape_of = trace.shape_of[value]
    return MemoryRows(
        [graph_id],
        "scheduled" if module.schedule else "estimate",
        memory,
        node_id=pa.array(trace.node),
        operation=labels(module.opcodes, trace.node),
        component=pa.nulls(len(trace.node), pa.string()),
        depth=command_depths(memory),
        holder=pa.array(holder),
        shape=labels([shape_text(shape)[:MAX_SHARED_NAME] for shape in trace.shapes], shape_of),
        role=pa.array(roles_of(trace, buffer_of, arguments_of(module)), pa.string()),
        unpadded_bytes=np.array(list(map(unpadded_bytes, trace.shapes)), np.int64)[shape_of],
        constant_bytes=_constant_bytes(module, trace.node),
        num_devices=num_devices(module),
        reserved_bytes=_reserved_bytes(module, programs.memory_space),
    )


def _constant_bytes(module: Module, nodes_run: Ints) -> int:
    """Each constant counts once, however often its computation runs. Scalars become part of the code."""
    constants = np.intersect1d(nodes_run, np.flatnonzero(module.nodes_with(["constant"])))
    waiting, total = [module.instructions[node].shape for node in constants], 0
    while waiting:
        shape = waiting.pop()
        if shape.element_type == TUPLE:
            waiting += shape.elements
        elif shape.dimensions and shape.layout.memory_space == MAIN_MEMORY:
            total += max(array_bytes(shape), 0)
    return total


def _reserved_bytes(module: Module, memory_spaces: Ints) -> int | None:
    """What XLA allocates in main memory. Like the peak, it is without constants."""
    if module.buffer_assignment is None:
        return None
    allocations = module.buffer_assignment.allocations
    colors = {MAIN_MEMORY}
    if is_compiled_for_gpu(module):
        # Its allocator may give a part of main memory a color of its own, which the layouts do not show.
        colors |= {allocation.color for allocation in allocations} - set(np.unique(memory_spaces).tolist())
    sizes = [
        allocation.size
        for allocation in allocations
        if allocation.color in colors and not allocation.is_constant and not allocation.is_thread_local
    ]
    # A damaged assignment is no reason to refuse its module.
    is_sound = min(sizes, default=0) >= 0 and sum(sizes) <= np.iinfo(np.int64).max
    return sum(sizes) if is_sound else None
