"""Remembering what was learnt from files, so that unchanged ones need not be read again."""

import contextlib
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextvars import ContextVar
from typing import Generic, TypeVar

import msgspec

from graphlake.storage import storage_for
from graphlake.storage.base import FileInfo, map_in_threads
from graphlake.util import checked_json

T = TypeVar("T")

# A failure may pass without a trace on the file, so `peek` goes by it for only so long.
_FAILURE_SECONDS = 3600

_may_save = ContextVar("may_save", default=True)


@contextlib.contextmanager
def memos_unsaved() -> Iterator[None]:
    """Within this block, memos are used but never written."""
    token = _may_save.set(False)
    try:
        yield
    finally:
        _may_save.reset(token)


class _Entries(msgspec.Struct, Generic[T]):
    """The content of a memo's file. Each entry is found by a path, and starts with the signature that it holds for."""

    learnt: dict[str, tuple[str, bool, T]] = {}
    """Each value, after whether its file was fresh."""
    failed: dict[str, tuple[str, float, str]] = {}
    """The time and the cause of each failure to read."""


class FileMemo(Generic[T]):
    """A cache of one value for each file, which holds for as long as the file's signature does.

    Losing it costs only time.

    Args:
        path: The file that keeps the cache, or None to keep nothing.
        value_type: The type of the values, which msgspec must be able to store.
        method: A text that changes with the way of learning the values, and so outdates them all.
    """

    def __init__(self, path: str | None, value_type: type[T], method: str = "") -> None:
        self._path, self._method = path, method
        self._entries: _Entries[T] = _Entries()
        if path:
            with contextlib.suppress(OSError, ValueError):
                self._entries = checked_json.decode(storage_for(path).read(path), _Entries[value_type])  # type: ignore[valid-type]

    def peek(self, files: Mapping[str, FileInfo], *, sure: bool = False) -> tuple[dict[str, T], dict[str, str]]:
        """Do as `recall`, but leave out what would have to be read. `sure` also leaves out what was learnt fresh."""
        keys = {path: info.signature + self._method for path, info in files.items()}
        learnt, failed, now = self._entries.learnt.items(), self._entries.failed.items(), time.time()
        return (
            {path: value for path, (key, fresh, value) in learnt if key == keys.get(path) and not (sure and fresh)},
            {path: why for path, (key, at, why) in failed if key == keys.get(path) and now - at < _FAILURE_SECONDS},
        )

    def recall(
        self, files: Mapping[str, FileInfo], learn: Callable[[str], T], leave: Container[str] = ()
    ) -> tuple[dict[str, T], dict[str, str]]:
        """Learn the new and changed files. Return the value of each file, and why others could not be read.

        Files to `leave` are not read, but what is known of them is kept.
        """
        known, failed = self.peek(files, sure=True)[0], {}

        def learn_all(paths: list[str]) -> None:
            for path in paths:
                try:
                    known[path] = learn(path)
                except OSError as error:
                    failed[path] = str(error.strerror)

        if unknown := [path for path in files if path not in known and path not in leave]:
            storage = storage_for(unknown[0])
            threads = storage.useful_threads
            map_in_threads(storage, learn_all, (unknown[start::threads] for start in range(threads)))
        self.remember(files, known, failed)
        return known, failed

    def remember(self, files: Mapping[str, FileInfo], values: Mapping[str, T], failed: Mapping[str, str] = {}) -> None:
        """Replace all that is known."""
        keys = {path: info.signature + self._method for path, info in files.items()}
        entries = _Entries(
            {path: (key, files[path].is_fresh, values[path]) for path, key in keys.items() if path in values},
            {path: (keys[path], time.time(), why) for path, why in failed.items()},
        )
        if self._path and entries != self._entries and _may_save.get():
            self._entries = entries
            with contextlib.suppress(OSError):  # Readers may have no right to write.
                storage_for(self._path).write(self._path, checked_json.encode(entries), durable=False)
