"""The FLOPs of products, convolutions and attention from their shapes: two for each multiply-add, without biases."""

import math
from collections.abc import Iterable, Sequence

from graphlake.ir.shapes import Dims, known_sizes

Shape = Sequence[int]


class UnknownSizeError(Exception):
    """A count depends on a size that is unknown."""


def known(dims: Dims) -> Shape:
    """Return the sizes of a tensor. Raises UnknownSizeError unless all are known."""
    if (sizes := known_sizes(dims)) is None:
        raise UnknownSizeError
    return sizes


def product_flops(result: Shape, summed: Shape) -> int:
    """Count a product in which each element of the result is a sum over axes of the sizes `summed`."""
    return 2 * math.prod(result) * math.prod(summed)


def convolution_flops(operand: Shape, kernel: Shape, result: Shape, *, is_transposed: bool) -> int:
    """Count a convolution whose kernel is laid out as in PyTorch and ONNX. Padding counts like any other element."""
    return product_flops(operand if is_transposed else result, kernel[1:])


def attention_flops(query: Shape, result: Shape, num_keys: int) -> int:
    """Count the scores and the weighted sum of attention. A mask saves nothing."""
    return product_flops(query, [num_keys]) + product_flops(result, [num_keys])


def recurrence_flops(sequence: Shape, weights: Iterable[Shape]) -> int:
    """Count a recurrent layer, which multiplies by each of its weight matrices once for each vector that it reads."""
    return sum(product_flops(sequence[:-1], weight) for weight in weights)


def einsum_flops(equation: str, operands: Sequence[Shape], path: Sequence[int] = ()) -> int:
    """Count an einsum as a series of products of two operands. One that sums over nothing is element-wise, and free.

    Args:
        equation: Such as `bij,bjk->bik`.
        operands: Their shapes.
        path: The positions of each product's two operands, whose result goes last. By default, from left to right.
    """
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = [_axes_of(term, shape) for term, shape in zip(left.split(","), operands, strict=True)]
    kept: set[str | int] = set(result if arrow else (letter for letter in left if left.count(letter) == 1))
    if "..." in result or not arrow:
        kept |= {axis for term in terms for axis in term if isinstance(axis, int)}
    pairs = list(zip(path[::2], path[1::2], strict=True)) or [(0, -1 if step else 1) for step in range(len(terms) - 1)]
    flops = 0
    for pair in pairs:
        first, second = (terms[position] for position in pair)
        terms = [term for term in terms if term is not first and term is not second]
        product = {axis: size for axis, size in (first | second).items() if any(axis in t for t in (kept, *terms))}
        if summed := [size for axis, size in first.items() if axis in second and axis not in product]:
            flops += product_flops(list(product.values()), summed)
        terms.append(product)
    return flops


def _axes_of(term: str, shape: Shape) -> dict[str | int, int]:
    """Name the axes that are not broadcast. Those of an ellipsis are numbered from its end."""
    before, _, after = term.partition("...")
    names: list[str | int] = [*before, *range(len(shape) - len(before) - len(after), 0, -1), *after]
    return {name: size for name, size in zip(names, shape, strict=True) if size != 1}
