"""What a format passes to a `Program` and gets back from it, and the checks of those arguments."""

import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from graphlake.ir.shapes import MAX_SIZE, Dims, tensor_bytes

if TYPE_CHECKING:
    from graphlake.ir.program import Program

_MAX_LINE = (1 << 31) - 1

Source = tuple[str | os.PathLike[str], int | None]
"""A file and a line in it."""


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """One tensor that an instruction computes. Pass it to later instructions as an operand."""

    program: "Program" = field(repr=False)
    node_id: int
    position: int
    dtype: str | None
    dims: Dims

    @property
    def shape(self) -> tuple[str | None, Dims]:
        return self.dtype, self.dims


class Result(NamedTuple):
    """One of an instruction's several results. A plain tuple does as well."""

    dtype: str | None
    dims: Dims
    view_of: Value | None = None


@dataclass(eq=False)
class Computation:
    """A graph that instructions can call, such as a loop's body. `Program.computation` makes one."""

    name: str
    number: int
    inputs: list[int] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    side_effects: list[int] = field(default_factory=list)

    @property
    def roots(self) -> list[int]:
        """The nodes that a caller needs."""
        return list(dict.fromkeys([*(value.node_id for value in self.outputs), *self.side_effects]))


def total_bytes(tensors: Iterable[Value | Result]) -> int | None:
    """Return the size of some tensors together, or None if that of one is unknown."""
    sizes = [tensor_bytes(each.dtype, each.dims) for each in tensors]
    return None if None in sizes else sum(filter(None, sizes))


def bytes_of_gather(operands: Sequence[Value], results: Sequence[Result]) -> int | None:
    """Return the bytes that an op accesses if it reads only as much of its first operand as it writes."""
    return total_bytes([*operands[1:], *results, *results])


def checked_shape(name: str, result: Result) -> tuple[str | None, Dims]:
    """Return a result's type and sizes as they are stored."""
    dtype = None if result.dtype is None else checked_text(f"the dtype of {name!r}", result.dtype)
    try:
        dims = None if result.dims is None else tuple(n if n is None else operator.index(n) for n in result.dims)
    except TypeError:
        raise TypeError(f"the dims of {name!r} must be a list of integers and Nones, not {result.dims!r}") from None
    if not all(size is None or 0 <= size <= MAX_SIZE for size in dims or ()):
        raise ValueError(f"{name!r} cannot have the dims {result.dims!r}; give None for a size that is unknown")
    return dtype, dims


def described(
    name: str, operation: str, op_name: str | None, source: Source | None, module: str | None
) -> dict[str, Any]:
    """Return the columns of `instructions` that name an instruction, and say where it comes from."""
    row: dict[str, Any] = {"name": checked_text("an instruction's name", name)}
    row["operation"] = checked_text(f"the operation of {name!r}", operation)
    if op_name is not None:
        row["op_name"] = checked_text(f"the op_name of {name!r}", op_name)
    if module is not None:
        row["module"] = checked_text(f"the module of {name!r}", module)
    if source is not None:
        if isinstance(source, str) or len(source) != 2:
            raise TypeError(f"the source of {name!r} must be a pair of a file and a line, not {source!r}")
        file, line = source
        if line is not None and not 0 < operator.index(line) <= _MAX_LINE:
            raise ValueError(f"{name!r} cannot come from line {line}; lines count from 1, and None is an unknown one")
        row |= {"source_file": checked_text(f"the source of {name!r}", os.fspath(file)), "source_line": line}
    return row


def checked_text(what: str, given: object) -> str:
    if not isinstance(given, str):
        raise TypeError(f"{what} must be a str, not {given!r}")
    return given
