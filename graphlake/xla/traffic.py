"""The bytes that one run of each instruction reads and writes, by the rules of XLA's cost analysis.

An instruction reads its operands and writes its result, unless it needs only a part of them. A fusion has all the bytes
of the instructions inside it, whose own values never reach memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np

from graphlake.xla import opcodes
from graphlake.xla.library_calls import MARKERS
from graphlake.xla.module import Module
from graphlake.xla.sizes import TUPLE, UnknownSizeError, num_elements, total_bytes

_POINTER_BYTES = 8
_WITHOUT_BYTES = opcodes.FREE | opcodes.CONTROL_FLOW | {"async-start"}


def bytes_accessed(module: Module) -> list[int | None]:
    """Return each node's bytes, or None where they are unknown."""
    counter, counts = _Counter(module), list[int | None]([0] * module.num_nodes)
    for node in np.flatnonzero(~module.is_fused & ~module.nodes_with(_WITHOUT_BYTES)).tolist():
        try:
            counts[node] = counter.bytes_of(node, module.opcodes[node])
        except (UnknownSizeError, IndexError, RecursionError):  # The last two come of a damaged module.
            counts[node] = None
    return counts


class _Counter:
    """The state of `bytes_accessed`."""

    def __init__(self, module: Module) -> None:
        self._module = module
        shapes, shape_of = module.distinct_shapes
        self._shape_of, self._bytes_of_shape = shape_of.tolist(), cache(lambda shape: total_bytes(shapes[shape]))
        self._elements_of_shape = cache(lambda shape: num_elements(shapes[shape]))
        self._read_of_parameters = cache(self._reads_in)

    def bytes_of(self, node: int, opcode: str) -> int | None:
        module, size = self._module, self._size
        operands = module.operands_of(node)
        match opcode:
            case "fusion":
                return self._of_fusion(module.called_by(node)[0])
            case "custom-call" if MARKERS.fullmatch(module.instructions[node].custom_call_target):
                return 0
            case "tuple":
                return _POINTER_BYTES * len(operands)
            case "slice":
                return 2 * size(node)
            case "dynamic-slice" | "gather":
                return 2 * size(node) + sum(map(size, operands[1:2]))
            case "dynamic-update-slice":
                return 2 * size(operands[1]) + sum(map(size, operands[2:3]))
            case "scatter":  # It takes its arrays, the indices, and an update for each array.
                indices, *updates = operands[len(operands) // 2 :]
                return size(indices) + 3 * sum(map(size, updates))
            case "triangular-solve":
                return size(node) + size(operands[0]) // 2 + size(operands[1])
            case "cholesky":
                return size(operands[0])
            case "transpose" if self._moves_nothing(node, operands[0]):
                return 0
        return size(node) + sum(map(size, operands))

    def _size(self, node: int) -> int:
        return self._bytes_of_shape(self._shape_of[node])

    def _moves_nothing(self, transpose: int, operand: int) -> bool:
        """Whether the result's layout undoes the transposition, so that memory stays as it is."""
        instruction, before = self._module.instructions[transpose], self._module.instructions[operand].shape
        after = [instruction.dimensions[axis] for axis in instruction.shape.layout.minor_to_major]
        return len(after) == len(before.dimensions) and after == list(before.layout.minor_to_major)

    def _of_fusion(self, computation: int) -> int:
        module, results = self._module, self._module.results_of(computation)
        # An update in place writes only its slice.
        written = [module.operands_of(n)[1] if module.opcodes[n] == "dynamic-update-slice" else n for n in results]
        constants = [node for node in module.nodes_in(computation) if module.opcodes[node] == "constant"]
        tables = [node for node in constants if self._elements_of_shape(self._shape_of[node]) > 1]
        return sum(map(self._size, [*written, *tables])) + sum(self._read_of_parameters(computation).values())

    def _reads_in(self, computation: int) -> dict[int, int]:
        """Return the bytes that a fusion reads of each of its parameters, by the parameter's number."""
        module, users = self._module, defaultdict[int, list[int]](list)
        for node in module.nodes_in(computation):
            for operand in dict.fromkeys(module.operands_of(node)):
                users[operand].append(node)
        parameters = [node for node in module.nodes_in(computation) if module.opcodes[node] == "parameter"]
        return {module.instructions[node].parameter_number: sum(self._reads_of(node, users)) for node in parameters}

    def _reads_of(self, array: int, users: defaultdict[int, list[int]]) -> Iterator[int]:
        """Yield the bytes of each read of a fusion's parameter, or of an element of one that is a tuple."""
        module, is_read_in_order = self._module, False
        for user in users[array]:
            opcode, operands = module.opcodes[user], module.operands_of(user)
            if opcode == "get-tuple-element" and module.instructions[array].shape.element_type == TUPLE:
                yield from self._reads_of(user, users)
            elif opcode in ("slice", "dynamic-slice") and operands[0] == array:
                yield self._size(user)
            elif opcode in ("broadcast", "reshape"):
                yield self._size(array)
            elif opcode == "fusion":
                inner = self._read_of_parameters(module.called_by(user)[0])
                yield from (inner.get(number, 0) for number, operand in enumerate(operands) if operand == array)
            elif not (opcode == "dynamic-update-slice" and operands[0] == array):
                is_read_in_order = True
        if is_read_in_order:  # All these users share one pass over it.
            yield self._size(array)
