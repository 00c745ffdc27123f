"""Which instructions write their results into the buffers of their operands, by XLA's rules."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from graphlake.xla.devices import is_compiled_for_gpu
from graphlake.xla.module import Module
from graphlake.xla.opcodes import ELEMENTWISE, PRODUCTS
from graphlake.xla.schema import Message
from graphlake.xla.sizes import TUPLE

Index = Sequence[int]
"""A path through nested tuples to one array. It is empty for an array that is in no tuple."""


class Reuse(NamedTuple):
    """An array of an instruction's result, and the array of an operand whose buffer it is written into."""

    output_index: Index
    operand: int
    operand_index: Index = ()


class Reuses:
    """The reuse of buffers by the instructions of one module."""

    def __init__(self, module: Module) -> None:
        self._module, self._shape_of = module, module.distinct_shapes[1].data
        self._operands_of, self._called_by = module.operands.targets_of, module.calls.targets_of
        self._is_gpu = is_compiled_for_gpu(module)
        self._fused_updates = cache(self._updates_in_fusion)
        self._fused_mappings = cache(self._mappings_in_fusion)

    def in_place(self, node: int) -> list[Reuse]:
        """The results that always lie in an operand. XLA has copied that operand if anything needs it later."""
        opcode, instruction = self._module.opcodes[node], self._module.instructions[node]
        if opcode in ELEMENTWISE or opcode in PRODUCTS:
            return []
        declared = [
            Reuse(each.output_index, each.operand_number, each.operand_index) for each in instruction.operand_aliases
        ]
        match opcode:
            case "fusion" if self._called_by(node):
                return declared + self._fused_updates(self._called_by(node)[0])
            case "dynamic-update-slice" | "set-dimension-size":
                return [Reuse((), 0)]
            case "scatter":  # It takes its arrays, the indices, and an update for each array.
                return _one_for_each(len(self._operands_of(node)) // 2)
            case "ragged-all-to-all":
                return [Reuse((), 1)]
            # With slice sizes, a permutation updates part of its second operand.
            case "collective-permute" if instruction.dynamic_slice_sizes:
                return [Reuse((), 1)]
            case "collective-permute-start" if instruction.dynamic_slice_sizes:
                return [Reuse((1,), 1)]
            case "all-reduce-start":
                return _one_for_each(len(self._operands_of(node)))
        return declared

    def possible(self, node: int) -> list[Reuse]:
        """The results that can take over an operand, provided that nothing needs that operand later."""
        opcode, instruction = self._module.opcodes[node], self._module.instructions[node]
        if opcode in ELEMENTWISE:
            candidates = [Reuse((), operand) for operand in range(len(self._operands_of(node)))]
        elif opcode == "sort":
            candidates = _one_for_each(len(self._operands_of(node)))
        elif opcode == "triangular-solve":
            candidates = [Reuse((), 1)]
        elif opcode == "fusion" and self._called_by(node):
            candidates = self._fused_mappings(self._called_by(node)[0], instruction.fusion_kind)
        else:
            return []
        return [reuse for reuse in candidates if self._fits(node, reuse)]

    def _fits(self, node: int, reuse: Reuse) -> bool:
        """Whether the result has its operand's shape. A GPU's fusion needs only as many elements."""
        (shapes, _), operands = self._module.distinct_shapes, self._operands_of(node)
        result = _element_at(shapes[self._shape_of[node]], reuse.output_index)
        if result is None or result.element_type == TUPLE or not 0 <= reuse.operand < len(operands):
            return False
        operand = shapes[self._shape_of[operands[reuse.operand]]]
        if self._is_gpu and self._module.opcodes[node] == "fusion":
            return bool(math.prod(result.dimensions) == math.prod(operand.dimensions))
        return result is operand or bool(result == operand)

    def _updates_in_fusion(self, computation: int) -> list[Reuse]:
        """The results of a fusion that update one of its parameters in place."""
        module, updates = self._module, []
        for index, output in self._outputs_of(computation):
            update = self._behind_bitcasts(output)
            for reuse in self.in_place(update):
                if not 0 <= reuse.operand < len(self._operands_of(update)):
                    continue
                source = self._behind_bitcasts(self._operands_of(update)[reuse.operand])
                if module.opcodes[source] == "parameter":
                    number = module.instructions[source].parameter_number
                    updates.append(Reuse((*index, *reuse.output_index), number, reuse.operand_index))
        return updates

    def _mappings_in_fusion(self, computation: int, kind: str) -> list[Reuse]:
        """The parameters of a fusion that it reads element by element, in the order in which it writes a result."""
        if kind == "kOutput":
            return list(self._addend_of_product(computation))
        if kind == "kCustom" and not self._is_gpu:
            return []
        module, outputs = self._module, self._outputs_of(computation)
        nodes = module.nodes_in(computation)
        # Bit i of a node's entry says that its elements flow into output i.
        reaches = dict.fromkeys(nodes, 0)
        for position, (_, output) in enumerate(outputs):
            reaches[output] |= 1 << position
        reordered: set[int] = set()
        for node in reversed(nodes):
            if self._is_gpu and kind == "kInput" and module.opcodes[node] == "reduce":
                continue  # A GPU's reduction has read its operands before the other results are written.
            for position, operand in enumerate(self._operands_of(node)):
                reaches[operand] |= reaches[node]
                if node in reordered or not self._keeps_order(node, position):
                    reordered.add(operand)
        return [
            Reuse(index, module.instructions[node].parameter_number)
            for node in nodes
            if module.opcodes[node] == "parameter" and node not in reordered
            for position, (index, _) in enumerate(outputs)
            if reaches[node] >> position & 1 or not self._is_gpu
        ]

    def _keeps_order(self, node: int, operand: int) -> bool:
        """Whether a fused instruction needs each element of an operand only for the same element of its result."""
        opcode = self._module.opcodes[node]
        if opcode == "dynamic-update-slice":
            return operand == 0
        return opcode in ELEMENTWISE or opcode == "tuple" or (opcode == "bitcast" and self._is_gpu)

    def _addend_of_product(self, computation: int) -> Iterator[Reuse]:
        """A fusion that adds a product to a parameter, and has no other use for that, can accumulate into it."""
        module, root = self._module, int(self._module.roots[computation])
        terms = self._operands_of(root)
        if module.opcodes[root] != "add" or not any(module.opcodes[term] in PRODUCTS for term in terms):
            return
        uses = [operand for node in range(module.offsets[computation], root + 1) for operand in self._operands_of(node)]
        for term in terms:
            if module.opcodes[term] == "parameter" and uses.count(term) == 1:
                yield Reuse((), module.instructions[term].parameter_number)

    def _outputs_of(self, computation: int) -> list[tuple[Index, int]]:
        """The nodes that a fusion hands out, each with its index in the result."""
        root = int(self._module.roots[computation])
        if self._module.opcodes[root] != "tuple":
            return [((), root)]
        return [((position,), node) for position, node in enumerate(self._operands_of(root))]

    def _behind_bitcasts(self, node: int) -> int:
        while self._module.opcodes[node] == "bitcast" and self._operands_of(node):
            node = self._operands_of(node)[0]
        return node


def _one_for_each(count: int) -> list[Reuse]:
    """Result i lies in operand i. A single result is not in a tuple."""
    return [Reuse((operand,) if count > 1 else (), operand) for operand in range(count)]


def _element_at(shape: Message, index: Index) -> Message | None:
    for position in index:
        if position >= len(shape.elements):
            return None
        shape = shape.elements[position]
    return shape
