"""A module as a program: its instructions, their operands and tensors, and their roles."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.ir.graphs import ProgramGraphs, Roles
from graphlake.ir.rows import ProgramColumns
from graphlake.ir.tables import TENSORS, USE_KINDS
from graphlake.util.arrays import Ints, mask_of, offsets_of, positions_within
from graphlake.util.columns import labels
from graphlake.xla.arguments import arguments_of
from graphlake.xla.arrays import edges_of
from graphlake.xla.effects import has_side_effect, must_stay
from graphlake.xla.limits import MAX_SHARED_NAME
from graphlake.xla.module import Module
from graphlake.xla.schema import text_in
from graphlake.xla.scopes import modules_of
from graphlake.xla.shapes import shape_text, type_name
from graphlake.xla.sizes import arrays_in, unpadded_bytes
from graphlake.xla.source_lines import source_lines


def program_columns(module: Module, tunable: Ints) -> ProgramColumns:
    """Hand a module over as a program. `tunable` lists the nodes whose layouts could be configured."""
    instructions, operands, tensors = (
        partial(columns_of, module) for columns_of in (_instructions, _operands, _tensors)
    )
    return ProgramColumns(instructions, operands, tensors, _roles(module, tunable))


def program_graph(module: Module) -> ProgramGraphs:
    """Return a module's nodes, edges and roles, which is all that pruning needs."""
    (opcodes, opcode_of), (consumer, producer) = module.distinct_opcodes, edges_of(module).T
    offsets, is_root = np.array([0, module.num_nodes]), mask_of(module.roots, module.num_nodes)
    is_call = module.computation_of[consumer] != module.computation_of[producer]
    roles = _roles(module, np.empty(0, np.int64))
    return ProgramGraphs(offsets, opcode_of, opcodes, is_root, consumer, producer, is_call, roles)


def _instructions(module: Module) -> dict[str, Any]:
    shapes, shape_of = module.distinct_shapes
    (opcodes, opcode_of), (metadata, metadata_of) = module.distinct_opcodes, module.distinct_metadata
    computations = [computation.name[:MAX_SHARED_NAME] for computation in module.proto.computations]
    op_names = [text_in(each.op_name) for each in metadata]
    files, lines = zip(*source_lines(module, metadata), strict=True)
    arguments = arguments_of(module)
    argument_of = np.full(module.num_nodes, len(arguments))
    argument_of[list(arguments)] = np.arange(len(arguments))
    return {
        "node_id": np.arange(module.num_nodes),
        "name": [instruction.name for instruction in module.instructions],
        "computation": labels(computations, module.computation_of),
        "operation": labels(opcodes, opcode_of),
        "shape": labels(list(map(shape_text, shapes)), shape_of),
        "op_name": labels(op_names, metadata_of),
        "source_file": labels(files, metadata_of),
        "source_line": pa.array(lines, pa.int32()).take(metadata_of),
        "has_side_effect": has_side_effect(module),
        "module": modules_of(module, [op_names[number] for number in metadata_of.tolist()], arguments),
        "argument": labels([*(each.name for each in arguments.values()), None], argument_of),
        "role": labels([*(each.role for each in arguments.values()), None], argument_of),
    }


def _operands(module: Module) -> dict[str, Any]:
    uses = (module.operands, module.calls, module.controls)
    users = np.concatenate([each.sources for each in uses])
    kinds = np.repeat(np.arange(len(uses)), [len(each.targets) for each in uses])
    producers = np.concatenate([module.operands.targets, module.roots[module.calls.targets], module.controls.targets])
    by_user = np.argsort(users, kind="stable")
    return {
        "node_id": users[by_user],
        "kind": labels(USE_KINDS, kinds[by_user]),
        "position": np.concatenate([positions_within(each.degrees) for each in uses])[by_user],
        "producer": producers[by_user],
        "result": pa.nulls(len(users)),
    }


def _tensors(module: Module) -> dict[str, Any]:
    shapes, shape_of = module.distinct_shapes
    arrays_by_shape = [list(arrays_in(shape)) for shape in shapes]
    arrays = [array for of_shape in arrays_by_shape for array in of_shape]
    lengths = np.array(list(map(len, arrays_by_shape)))
    node, position = np.repeat(np.arange(module.num_nodes), lengths[shape_of]), positions_within(lengths[shape_of])
    array_of = offsets_of(lengths)[shape_of[node]] + position
    sizes = np.array(list(map(unpadded_bytes, arrays)), np.int64)[array_of]
    dims = [[size if size >= 0 else None for size in array.dimensions] for array in arrays]
    return {
        "node_id": node,
        "position": position,
        "dtype": labels(list(map(type_name, arrays)), array_of),
        "dims": pa.array(dims, TENSORS.schema.field("dims").type).take(array_of),
        "bytes": pa.array(sizes, mask=sizes == UNKNOWN_BYTES),
        "is_output": node == module.roots[module.entry],
        "base_node_id": pa.nulls(len(node)),
        "base_position": pa.nulls(len(node)),
    }


def _roles(module: Module, tunable: Ints) -> Roles:
    """Return the reasons for which a module's nodes matter in themselves."""
    nodes_by_role = {
        "output": mask_of(module.roots[[module.entry]], module.num_nodes),
        **must_stay(module),
        "input": module.nodes_with(["parameter"]),
        "tunable": mask_of(tunable, module.num_nodes),
    }
    return Roles.of(nodes_by_role, module.roots[module.computation_of])
