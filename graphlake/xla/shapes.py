"""The shapes of instructions: which are acceptable, and how XLA prints them."""

# ruff: noqa: SIM905

import math
from collections.abc import Iterable
from itertools import zip_longest

from graphlake.errors import BadFileError
from graphlake.xla.limits import MAX_ELEMENTS, MAX_RANK, MAX_TUPLE_DEPTH
from graphlake.xla.module import Module
from graphlake.xla.schema import Message

# By their numbers in the proto.
ELEMENT_TYPES = tuple(
    """
    invalid pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128 f8e5m2 f8e4m3fn s4 u4
    f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 s1 u1 f4e2m1fn f8e8m0fnu buffer f6e3m2fn f6e2m3fn
    """.split()
)
_TYPE_NAMES = dict(enumerate(ELEMENT_TYPES))
# Stands for a dimension without a bound, and for an axis of a tile that is merged with the next.
_UNSIZED = -(1 << 63)
_ELEMENTS_PER_COMMENT = 5


def type_name(shape: Message) -> str:
    """Name a shape's element type. One that is newer than ELEMENT_TYPES is given by its number."""
    return _TYPE_NAMES.get(shape.element_type, f"type{shape.element_type}")


def shape_text(shape: Message) -> str:
    """Return a shape as XLA prints it, with its layout."""
    name = type_name(shape)
    if name in ("tuple", "buffer"):
        elements = ", ".join(_index_comment(index) + shape_text(each) for index, each in enumerate(shape.elements))
        return f"({elements})" if name == "tuple" else f"b({elements})"
    sizes = (
        "?" if size == _UNSIZED else f"<={size}" if is_dynamic else size
        for size, is_dynamic in zip_longest(shape.dimensions, shape.is_dynamic[: len(shape.dimensions)])
    )
    layout = _layout_text(shape.layout)
    return f"{name}[{_joined(sizes)}]" + (f"{{{layout}}}" if layout else "")


def check_shapes(module: Module) -> None:
    """Raises BadFileError."""
    shapes, shape_of = module.distinct_shapes
    for number, shape in enumerate(shapes):
        if fault := _fault_of(shape, 0):
            raise BadFileError(f"the shape of {module.instructions[(shape_of == number).argmax()].name!r} {fault}")


def _fault_of(shape: Message, depth: int) -> str | None:
    sizes = [size for size in shape.dimensions if size != _UNSIZED]
    if depth > MAX_TUPLE_DEPTH:
        return f"nests tuples deeper than the limit of {MAX_TUPLE_DEPTH}"
    if len(shape.dimensions) > MAX_RANK:
        return f"has {len(shape.dimensions):,} dimensions, past the limit of {MAX_RANK}"
    if min(sizes, default=0) < 0:
        return f"is damaged: it has a dimension of {min(sizes)}"
    if math.prod(filter(None, sizes)) > MAX_ELEMENTS:
        return f"is past the limit of {MAX_ELEMENTS:,} elements"
    return next(filter(None, (_fault_of(element, depth + 1) for element in shape.elements)), None)


def _index_comment(index: int) -> str:
    return f"/*index={index}*/" if index and index % _ELEMENTS_PER_COMMENT == 0 else ""


def _layout_text(layout: Message) -> str:
    tiles = "".join(f"({_joined('*' if n == _UNSIZED else n for n in tile.dimensions)})" for tile in layout.tiles)
    details = (
        f"T{tiles}" * bool(tiles)
        + f"L({layout.tail_alignment})" * (layout.tail_alignment > 1)
        + f"E({layout.element_bits})" * bool(layout.element_bits)
        + f"S({layout.memory_space})" * bool(layout.memory_space)
    )
    return _joined(layout.minor_to_major) + f":{details}" * bool(details)


def _joined(values: Iterable[object]) -> str:
    return ",".join(map(str, values))
