"""The FLOPs of matrix products and convolutions: two for each multiply-add."""

import math
from collections.abc import Iterable

from graphlake.xla.limits import MAX_DILATION
from graphlake.xla.schema import Message
from graphlake.xla.sizes import UnknownSizeError, num_elements, sizes_of


def dot_flops(left: Message, contracting_axes: Iterable[int], result: Message) -> int:
    """Count a product from the shapes of its left operand and its result. Raises UnknownSizeError."""
    sizes = sizes_of(left)
    return 2 * num_elements(result) * math.prod(sizes[axis] for axis in contracting_axes)


def convolution_flops(instruction: Message, images: Message, result: Message) -> int | None:
    """Count a convolution from the shapes of its input and its result. Raises UnknownSizeError.

    Padding, and the holes of a dilated input, are free. The count is None if the axes do not fit the shapes.
    """
    axes, windows = instruction.convolution_axes, instruction.window.axes
    inputs, outputs = sizes_of(images), sizes_of(result)
    if not len(windows) == len(axes.input_spatial) == len(axes.output_spatial) == len(inputs) - 2 == len(outputs) - 2:
        return None
    taps = math.prod(
        num_taps(window, inputs[input_axis], outputs[output_axis])
        for window, input_axis, output_axis in zip(windows, axes.input_spatial, axes.output_spatial, strict=True)
    )
    features = inputs[axes.input_feature] // max(instruction.feature_groups, 1)
    batch = inputs[axes.input_batch] // max(instruction.batch_groups, 1)
    return int(2 * taps * features * batch * outputs[axes.output_feature])


def num_taps(window: Message, input_size: int, output_size: int) -> int:
    """Count the pairs of an output position and a kernel position that land on an element of the input, on one axis.

    Output position o and kernel position k land at `o × stride + k × window_dilation − padding_low`, and the input's
    elements lie at the multiples of `base_dilation`. The file sets every size, so nothing here loops over positions.
    """
    stride, spread, spacing = (max(each, 1) for each in (window.stride, window.window_dilation, window.base_dilation))
    last = window.padding_low + (input_size - 1) * spacing
    if input_size <= 0:
        return 0
    # Whether a pair lands on a multiple depends only on its two positions modulo the spacing.
    shared, total = math.gcd(stride, spacing), 0
    period = spacing // shared
    if min(spacing, window.size) > MAX_DILATION:
        raise UnknownSizeError
    for k in range(min(spacing, window.size)):
        wanted, remainder = divmod(window.padding_low - k * spread, shared)
        if not remainder:
            o = wanted * pow(stride // shared, -1, period) % period
            outputs = stride * period, len(range(o, output_size, period))
            kernel = spread * spacing, len(range(k, window.size, spacing))
            start = o * stride + k * spread
            total += _pairs_up_to(last - start, *outputs, *kernel)
            total -= _pairs_up_to(window.padding_low - 1 - start, *outputs, *kernel)
    return total


def _pairs_up_to(bound: int, a: int, num_i: int, b: int, num_j: int) -> int:
    """Count the pairs with `a × i + b × j ≤ bound`, for i below `num_i` and j below `num_j`."""
    beyond_i, beyond_j = a * num_i, b * num_j
    in_either = _triangle(bound - beyond_i, a, b) + _triangle(bound - beyond_j, a, b)
    return _triangle(bound, a, b) - in_either + _triangle(bound - beyond_i - beyond_j, a, b)


def _triangle(bound: int, a: int, b: int) -> int:
    """Count the pairs of natural numbers with `a × i + b × j ≤ bound`, in as many steps as Euclid's algorithm takes."""
    count = 0
    while bound >= 0:
        a, b = max(a, b), min(a, b)
        # Shearing j by `a // b` times i leaves a triangle under a smaller `a`. What it shears off is a sum of rows.
        rows, shear = bound // a + 1, a // b
        if a % b == 0:
            return count + rows * (bound // b + 1) - shear * rows * (rows - 1) // 2
        full_columns = (bound - a * (rows - 1)) // b + 1
        count += rows * full_columns + shear * rows * (rows - 1) // 2
        bound -= b * (shear * (rows - 1) + full_columns)
        a -= b * shear
    return count
