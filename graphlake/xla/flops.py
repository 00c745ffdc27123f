"""The arithmetic of one run of each instruction, by the rules of XLA's cost analysis.

An op such as `reduce` *applies* a small computation to many elements, and has all of that arithmetic as its own. A
fusion or a loop has none, because the instructions inside it have theirs.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from graphlake.xla import opcodes
from graphlake.xla.library_calls import MARKERS, library_flops
from graphlake.xla.module import Module
from graphlake.xla.products import convolution_flops, dot_flops
from graphlake.xla.schema import Message
from graphlake.xla.sizes import UnknownSizeError, arrays_in, num_elements


class Arithmetic(NamedTuple):
    """What one run of an instruction or of a computation computes."""

    flops: int = 0
    matmul_flops: int = 0
    transcendentals: int = 0


_NONE = Arithmetic()
_INLINED = opcodes.CONTROL_FLOW | {"fusion"}


def arithmetic_of(module: Module) -> list[Arithmetic | None]:
    """Return each node's own arithmetic, or None where that is unknown."""
    return _Counter(module).count()


class _Counter:
    """The state of `arithmetic_of`. A computation comes before its callers, so it has been counted when they are."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._own: list[Arithmetic | None] = [_NONE] * module.num_nodes
        self._totals: dict[int, Arithmetic | None] = {}

    def count(self) -> list[Arithmetic | None]:
        module, (shapes, numbers) = self._module, self._module.distinct_shapes
        shape_of = numbers.tolist()
        # Most instructions repeat the shapes of an earlier one.
        of_elements = cache(lambda opcode, shape: _for_each_element(opcode, shapes[shape]))
        of_dot = cache(lambda left, axes, result: _product(dot_flops(shapes[left], axes, shapes[result])))
        for node in np.flatnonzero(~module.nodes_with(opcodes.WITHOUT_ARITHMETIC)).tolist():
            try:
                if (opcode := module.opcodes[node]) == "dot":
                    axes = tuple(module.instructions[node].dot_axes.left_contracting[:])
                    self._own[node] = of_dot(shape_of[module.operands_of(node)[0]], axes, shape_of[node])
                else:
                    self._own[node] = of_elements(opcode, shape_of[node]) or self._of(node, opcode)
            except (UnknownSizeError, IndexError):  # An index fails where a damaged op lacks an operand or an axis.
                self._own[node] = None
        return self._own

    def _of(self, node: int, opcode: str) -> Arithmetic | None:
        module = self._module
        instruction, operands = module.instructions[node], module.operand_shapes(node)
        if opcode == "custom-call":
            return _NONE if MARKERS.fullmatch(instruction.custom_call_target) else _product(library_flops(module, node))
        match opcode:
            case "convolution":
                return _product(convolution_flops(instruction, operands[0], instruction.shape))
            case "sort":
                elements = num_elements(operands[0])
                return Arithmetic(elements * max(elements - 1, 0).bit_length())
            case "fft":
                steps = math.prod(max(length.bit_length() - 1, 0) for length in instruction.fft_lengths)
                return Arithmetic(8 * num_elements(operands[0]) * steps)
            case "triangular-solve":
                return Arithmetic(2 * operands[0].dimensions[-1] * num_elements(operands[1]))
            case "cholesky":
                return Arithmetic(operands[0].dimensions[-1] * num_elements(operands[0]) // 3)
        results = list(map(num_elements, arrays_in(instruction.shape)))
        window = math.prod(axis.size for axis in instruction.window.axes) if instruction.HasField("window") else 1
        match opcode:
            case "map":
                return self._applied(node, results[0])
            case "reduce":
                return self._applied(node, max(num_elements(operands[0]) - results[0], 0))
            case "reduce-window":
                return self._applied(node, results[0] * (window - 1))
            case "select-and-scatter":
                sources = num_elements(operands[1])
                return self._applied(node, sources * (window - 1), sources)
            case "scatter":  # It takes its arrays, the indices, and an update for each array.
                return self._applied(node, num_elements(operands[len(operands) // 2 + 1]))
        return None

    def _applied(self, node: int, *times: int) -> Arithmetic | None:
        """Return the arithmetic of applying each of a node's computations so many times."""
        called = self._module.called_by(node)
        return _sum([(self._total_of(called[position]), count) for position, count in enumerate(times)])

    def _total_of(self, computation: int) -> Arithmetic | None:
        """Return the arithmetic of an applied computation, with that of the fusions and calls in it."""
        module, waiting = self._module, [computation]
        while waiting:
            nodes = module.nodes_in(waiting[-1])
            inner = [each for node in nodes if module.opcodes[node] in _INLINED for each in module.called_by(node)]
            if waiting[-1] in self._totals:
                waiting.pop()
            elif uncounted := [each for each in inner if each not in self._totals]:
                waiting += uncounted
            else:
                parts = [*(self._own[node] for node in nodes), *(self._totals[each] for each in inner)]
                self._totals[waiting.pop()] = _sum([(part, 1) for part in parts])
        return self._totals[computation]


def _for_each_element(opcode: str, shape: Message) -> Arithmetic | None:
    """Count an op whose arithmetic depends on the size of its result alone. Return None for any other."""
    elements = sum(map(num_elements, arrays_in(shape)))
    if opcode in opcodes.ARITHMETIC or opcode in ("all-reduce", "all-reduce-start"):
        return Arithmetic(elements)
    if opcode in opcodes.TRANSCENDENTAL or opcode in ("rng", "rng-bit-generator"):
        return Arithmetic(transcendentals=elements)
    return Arithmetic(2 * elements) if opcode == "fma" else None


def _product(flops: int | None) -> Arithmetic | None:
    return None if flops is None else Arithmetic(flops, flops)


def _sum(terms: list[tuple[Arithmetic | None, int]]) -> Arithmetic | None:
    """Add up parts, each so many times. The sum is unknown if a part is."""
    scaled = [[figure * times for figure in part] for part, times in terms if part is not None]
    return Arithmetic(*map(sum, zip(*scaled, strict=True))) if len(scaled) == len(terms) else None
