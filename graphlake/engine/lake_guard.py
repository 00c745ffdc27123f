"""Keeping plugins from reading the lake that is being built.

Such a plugin would get the rows of an earlier run, and nothing would redo its table when they change.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphlake.errors import GraphlakeError
from graphlake.storage import storage_for

_being_built: ContextVar[str | None] = ContextVar("being_built", default=None)
_read_while_loading: ContextVar[set[str] | None] = ContextVar("read_while_loading", default=None)

_ADVICE = "Name the tables that it needs in `reads`, as in reads=['graphs'], and they are given to its function."


@contextmanager
def loading_plugin() -> Iterator[set[str]]:
    """Collect the lakes that are read within the block. It is not yet known which lake will be built."""
    lakes: set[str] = set()
    token = _read_while_loading.set(lakes)
    try:
        yield lakes
    finally:
        _read_while_loading.reset(token)


@contextmanager
def building(root: str, plugin: str, read_while_loading: Iterable[str]) -> Iterator[None]:
    """Refuse a plugin that has read this lake, and any reading of it within the block."""
    if any(_is_same(root, other) for other in read_while_loading):
        raise GraphlakeError(f"{plugin} reads the lake that is being built while it is loaded. {_ADVICE}")
    token = _being_built.set(root)
    try:
        yield
    finally:
        _being_built.reset(token)


def note_reading(root: str) -> None:
    """Call this before reading a lake. Raises GraphlakeError within a shard that builds the same one."""
    if (built := _being_built.get()) and _is_same(built, root):
        raise GraphlakeError(f"It opens the lake that is being built, whose rows may be out of date. {_ADVICE}")
    if (lakes := _read_while_loading.get()) is not None:
        lakes.add(root)


def _is_same(one: str, other: str) -> bool:
    return storage_for(one).resolve(one) == storage_for(other).resolve(other)
