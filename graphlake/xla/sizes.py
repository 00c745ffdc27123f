"""How many elements an array has, and how many bytes it takes with and without the padding of its layout."""

import math
import re
from collections.abc import Iterator

from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.xla.limits import MAX_ARRAY_BYTES
from graphlake.xla.schema import Message
from graphlake.xla.shapes import ELEMENT_TYPES

TUPLE, TOKEN = map(ELEMENT_TYPES.index, ("tuple", "token"))

# A type's name starts with its bits. One with fewer than 8 takes a whole byte, unless the layout packs it.
_ELEMENT_BITS = {
    number: 8 * math.ceil(int(bits[1]) / 8)
    for number, name in enumerate(ELEMENT_TYPES)
    if (bits := re.match(r"[a-z]+(\d+)", name))
} | {ELEMENT_TYPES.index("pred"): 8, TOKEN: 0}


class UnknownSizeError(Exception):
    """A cost depends on a size that the module does not give."""


def arrays_in(shape: Message) -> Iterator[Message]:
    """Yield the arrays of a shape, through nested tuples. A token is none."""
    if shape.element_type == TUPLE:
        for element in shape.elements:
            yield from arrays_in(element)
    elif shape.element_type != TOKEN:
        yield shape


def sizes_of(shape: Message) -> list[int]:
    """Return the size of each axis, or its bound. Raises UnknownSizeError for one without a bound."""
    sizes = list(shape.dimensions)
    if min(sizes, default=0) < 0:
        raise UnknownSizeError
    return sizes


def num_elements(shape: Message) -> int:
    """Count an array's elements. Raises UnknownSizeError."""
    return math.prod(sizes_of(shape))


def total_bytes(shape: Message) -> int:
    """Add up the unpadded bytes of a shape's arrays. Raises UnknownSizeError."""
    sizes = list(map(unpadded_bytes, arrays_in(shape)))
    if UNKNOWN_BYTES in sizes:
        raise UnknownSizeError
    return sum(sizes)


def array_bytes(shape: Message) -> int:
    """The bytes that an array takes in memory, padding included, or UNKNOWN_BYTES, as for a tuple.

    A dynamic dimension counts with its bound.
    """
    if not _has_size(shape):
        return UNKNOWN_BYTES
    elements = _rounded_up(_tiled_elements(shape), max(shape.layout.tail_alignment, 1))
    return _bytes_of(elements, _stored_bits(shape))


def unpadded_bytes(shape: Message) -> int:
    """The bytes that an array would take without tiles and without widened elements, or UNKNOWN_BYTES."""
    if not _has_size(shape):
        return UNKNOWN_BYTES
    return _bytes_of(math.prod(shape.dimensions), min(_stored_bits(shape), _ELEMENT_BITS[shape.element_type]))


def _has_size(shape: Message) -> bool:
    return shape.element_type in _ELEMENT_BITS and min(shape.dimensions, default=0) >= 0


def _stored_bits(shape: Message) -> int:
    stated: int = shape.layout.element_bits
    return stated if stated > 0 else _ELEMENT_BITS[shape.element_type]


def _tiled_elements(shape: Message) -> int:
    """The first tile pads the axes that are most minor in memory. Further tiles only order the elements within it."""
    layout = shape.layout
    if not layout.tiles or sorted(layout.minor_to_major) != list(range(len(shape.dimensions))):
        return int(math.prod(shape.dimensions))
    tile = list(layout.tiles[0].dimensions)
    sizes = [shape.dimensions[axis] for axis in reversed(layout.minor_to_major)]
    # A tile with more axes than its array pads it all the same: a scalar under T(128) takes 128 elements.
    sizes = [1] * (len(tile) - len(sizes)) + sizes
    num_untiled = len(sizes) - len(tile)
    elements, merged = math.prod(sizes[:num_untiled]), 1
    for size, tile_size in zip(sizes[num_untiled:], tile, strict=True):
        merged *= size
        if tile_size > 0:  # Otherwise the tile has a `*` here, which merges the axis with the next.
            elements *= _rounded_up(merged, tile_size)
            merged = 1
    return int(elements * merged)


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _bytes_of(elements: int, bits: int) -> int:
    size = _rounded_up(elements * bits, 8) // 8
    return size if size <= MAX_ARRAY_BYTES else UNKNOWN_BYTES
