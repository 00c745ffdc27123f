"""A module as a program: its instructions, their operands and tensors, and their roles."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.ir.graphs import Roles
from graphlake.ir.rows import ProgramColumns
from graphlake.ir.tables import TENSORS, USE_KINDS
from graphlake.util.arrays import Ints, mask_of, offsets_of, positions_within
from graphlake.util.columns import labels
from graphlake.xla.effects import has_side_effect, must_stay
from graphlake.xla.limits import MAX_SHARED_NAME
from graphlake.xla.module import Module
from graphlake.xla.schema import Message
from graphlake.xla.shapes import shape_text, type_name
from graphlake.xla.sizes import TOKEN, TUPLE, unpadded_bytes

# MLIR gives an op without a location its place in the text that is being parsed, under this name for the file.
_THE_TEXT_ITSELF = "-"


def program_columns(module: Module, tunable: Ints) -> ProgramColumns:
    """Hand a module over as a program. `tunable` lists the nodes whose layouts could be configured."""
    return ProgramColumns(_instructions(module), _operands(module), _tensors(module), _roles(module, tunable))


def _instructions(module: Module) -> dict[str, Any]:
    shapes, shape_of = module.distinct_shapes
    shape_texts = list(map(shape_text, shapes))
    computations = [computation.name[:MAX_SHARED_NAME] for computation in module.proto.computations]
    op_names, files, lines = zip(*_origins(module), strict=True)
    return {
        "node_id": np.arange(module.num_nodes),
        "name": [instruction.name for instruction in module.instructions],
        "computation": labels(computations, module.computation_of),
        "operation": module.opcodes,
        "shape": [shape_texts[number] for number in shape_of.tolist()],
        "op_name": op_names,
        "source_file": files,
        "source_line": lines,
        "has_side_effect": has_side_effect(module),
        "module": pa.nulls(module.num_nodes),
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
    arrays_by_shape = [list(_arrays_in(shape)) for shape in shapes]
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


def _arrays_in(shape: Message) -> Iterator[Message]:
    if shape.element_type == TUPLE:
        for element in shape.elements:
            yield from _arrays_in(element)
    elif shape.element_type != TOKEN:
        yield shape


def _roles(module: Module, tunable: Ints) -> Roles:
    nodes_by_role = {
        "output": mask_of(module.roots[[module.entry]], module.num_nodes),
        **must_stay(module),
        "input": module.nodes_with(["parameter"]),
        "tunable": mask_of(tunable, module.num_nodes),
    }
    return Roles.of(nodes_by_role, module.roots[module.computation_of])


def _origins(module: Module) -> Iterator[tuple[str | None, str | None, int | None]]:
    """Each node's op name, file and line. JAX now gives a stack frame where others fill the fields in."""
    place_of_frame = _frame_places(module.proto.stack_frames)
    for metadata in module.each("metadata"):
        if source_file := metadata.source_file:
            file, line = _text(source_file[:MAX_SHARED_NAME]), metadata.source_line
        else:
            file, line = place_of_frame.get(metadata.frame_id, (None, 0))
        if file == _THE_TEXT_ITSELF:
            file = None
        yield _text(metadata.op_name), file, line if file and line > 0 else None


def _frame_places(index: Message) -> dict[int, tuple[str | None, int]]:
    """Ids count from 1. One that leads nowhere costs a line, which is no reason to refuse the module."""
    files = {number: _text(name[:MAX_SHARED_NAME]) for number, name in enumerate(index.file_names, 1)}
    places = {number: (files.get(each.file_id), each.line) for number, each in enumerate(index.locations, 1)}
    return {number: places.get(frame.location_id, (None, 0)) for number, frame in enumerate(index.frames, 1)}


def _text(content: bytes) -> str | None:
    return content.decode(errors="replace") or None
