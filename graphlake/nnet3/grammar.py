"""Declaring the layout of a stream once, for both reading and writing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlake.nnet3 import indexes
from graphlake.nnet3.stream import Reader
from graphlake.nnet3.writer import Writer

NEWLINE = "\n"


class Item(NamedTuple):
    """One value of a stream, simple or composed."""

    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], None]


def _basic(method: str) -> Item:
    return Item(lambda reader: getattr(reader, method)(), lambda writer, value: getattr(writer, method)(value))


WORD, FLAG, INTEGER, REAL = map(_basic, ("word", "flag", "integer", "real"))
COUNT, SIZE = map(_basic, ("count", "size"))
INTS, PAIRS, VECTOR = map(_basic, ("ints", "pairs", "vector"))
INDEXES = Item(indexes.read_indexes, indexes.write_indexes)
CINDEXES = Item(indexes.read_cindexes, indexes.write_cindexes)


def record(*parts: str | Item, into: Callable[..., Sequence[Any]] = lambda *values: values) -> Item:
    """Tags, NEWLINEs and items in a fixed order. Its value is a tuple of the items' values."""

    def read(reader: Reader) -> Sequence[Any]:
        values = []
        for part in parts:
            if isinstance(part, Item):
                values.append(part.read(reader))
            elif part != NEWLINE:
                reader.expect(part)
        return into(*values)

    def write(writer: Writer, values: Sequence[Any]) -> None:
        remaining = iter(values)
        for part in parts:
            if isinstance(part, Item):
                part.write(writer, next(remaining))
            elif part == NEWLINE:
                writer.newline()
            else:
                writer.word(part)

    return Item(read, write)


def tagged(*parts: str | Item) -> Item:
    """One item among tags and NEWLINEs. Its value is that of the item."""
    whole = record(*parts)
    return Item(lambda reader: whole.read(reader)[0], lambda writer, value: whole.write(writer, [value]))


def repeated(count: Item, element: Item) -> Item:
    """A count and that many elements. Its value is a list."""

    def write(writer: Writer, values: Sequence[Any]) -> None:
        count.write(writer, len(values))
        for value in values:
            element.write(writer, value)

    return Item(lambda reader: [element.read(reader) for _ in range(count.read(reader))], write)


def presence_of(tag: str) -> Item:
    """A tag that may be left out. Its value says whether it is there."""
    return Item(lambda reader: reader.accept(tag), lambda writer, present: writer.word(tag) if present else None)
