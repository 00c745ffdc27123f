"""Telling what a file holds from its first fields, without parsing it. No proto has a magic number.

The test must pass a module that is cut short, so that it is rejected, and fail every other proto.
"""

import re
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from typing import IO, NamedTuple

from graphlake.hlo.collections import Kind
from graphlake.util.text import text_of
from graphlake.xla.wire import NESTED, NUMBER, WireField, WireReader

_TEXT_HEAD_BYTES = 1 << 20
_HLO_TEXT = re.compile(rb"(?:\s|//[^\n]*+)*+HloModule\s")
_MLIR_BYTECODE = b"ML\xefR"
_MLIR_TEXT = re.compile(rb"^[ \t]*+\"?(?:module|builtin\.module|func\.func)\b", re.MULTILINE)
_HLO_DIALECT = re.compile(rb"[Ss]table(?:hlo|HLO)|[mv]hlo")
# The opcode of a module's first instruction, between the tags around it.
_FIRST_OPCODE = re.compile(rb"\x12(?:\x09parameter|\x08constant)\x1a")
_FIRST_OPCODE_BYTES = 256
_NAME = re.compile(rb"[^\x00-\x1f]*")
_NAME_BYTES = 256
_MOST_FIELDS = 1000


class Container(Enum):
    """A proto's value is its message in the schema."""

    MODULE = "Module"
    HLO_PROTO = "HloProto"
    MODULE_TUNING = "ModuleTuningData"
    TUNING = "TuningData"
    SNAPSHOT = "HloSnapshot"
    HLO_TEXT = "hlo"
    STABLEHLO = "stablehlo"
    DAMAGED = "damaged"
    """It has instructions where a module does, but does not start as one."""


class Outline(NamedTuple):
    container: Container | None
    """None for a file that is not XLA's."""
    runs: Kind | None = None
    is_cut: bool = False
    """Whether it ends before it could tell if it has runs."""


def outline_of(file: IO[bytes]) -> Outline:
    if outline := _WireWalk(file).outline():
        return outline
    file.seek(0)
    head = file.read(_TEXT_HEAD_BYTES)
    if _HLO_TEXT.match(text := for_jaxlib(head)):
        return Outline(Container.HLO_TEXT)
    is_mlir = head.startswith(_MLIR_BYTECODE) or (b"\0" not in text and _MLIR_TEXT.search(text))
    if is_mlir and _HLO_DIALECT.search(text):
        return Outline(Container.STABLEHLO)
    return Outline(Container.DAMAGED if _FIRST_OPCODE.search(head, 0, _FIRST_OPCODE_BYTES) else None)


def for_jaxlib(content: bytes) -> bytes:
    """Bytecode as it is, and text as UTF-8."""
    return content if content.startswith(_MLIR_BYTECODE) else text_of(content).encode()


class _WireWalk:
    """Tells the containers apart by the numbers and wire types of their first fields."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._wire = file, WireReader(file)
        self._size = self._wire.whole.end

    def outline(self) -> Outline | None:
        """The module is the file, its first field, or the first field of that."""
        whole = self._wire.whole
        if self._is_module(whole):
            return Outline(Container.MODULE)
        if not (outer := self._first(whole)):
            return None
        if self._is_module(outer):
            if self._has_fingerprint(whole):
                return self._with_runs(Container.MODULE_TUNING, [whole])
            return Outline(Container.HLO_PROTO, is_cut=outer.end > self._size)
        if not (inner := self._first(outer)) or not self._is_module(inner):
            return None
        if self._has_fingerprint(outer) or outer.end > self._size:
            return self._with_runs(Container.TUNING, self._nested(whole, 1))
        return Outline(Container.SNAPSHOT)

    def _is_module(self, message: WireField) -> bool:
        """Its name, its entry's name, and a computation. A node of a TensorFlow graph has three names there."""
        fields = list(islice(self._fields(message), 3))
        if not fields or any(field[:2] != (number, NESTED) for number, field in enumerate(fields, 1)):
            return False
        if not all(map(self._is_name, fields[:2])):
            return False
        if len(fields) < 3:
            return max(message.end, fields[-1].end) > self._size
        parts = [field[:2] for field in islice(self._fields(fields[2]), 2)]
        expected = [(1, NESTED), (2, NESTED)]
        return parts == expected or (fields[2].end > self._size and parts == expected[: len(parts)])

    def _is_name(self, field: WireField) -> bool:
        self._file.seek(field.start)
        return bool(_NAME.fullmatch(self._file.read(min(field.end - field.start, _NAME_BYTES))))

    def _has_fingerprint(self, message: WireField) -> bool:
        return any(field[:2] == (2, NUMBER) for field in islice(self._fields(message), 2))

    def _with_runs(self, container: Container, modules: list[WireField]) -> Outline:
        runs = (run for module in modules for run in self._nested(module, 3))
        for run in islice(runs, _MOST_FIELDS):
            if configs := {field.number for field in self._fields(run)} & {1, 2}:
                return Outline(container, "layout" if 2 in configs else "tile")
        last_fields = [modules[-1], *self._fields(modules[-1])]
        return Outline(container, is_cut=any(field.end > self._size for field in last_fields))

    def _first(self, message: WireField) -> WireField | None:
        field = next(self._fields(message), None)
        return field if field and field[:2] == (1, NESTED) else None

    def _nested(self, message: WireField, number: int) -> list[WireField]:
        return [field for field in self._fields(message) if field[:2] == (number, NESTED)]

    def _fields(self, message: WireField) -> Iterator[WireField]:
        """The first of them, which is enough for an outline."""
        return islice(self._wire.fields(message), _MOST_FIELDS)
