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
    """By path. Each starts with the signature and method that it holds for."""

    learnt: dict[str, tuple[str, bool, T]] = {}
    """With whether the file was fresh."""
    failed: dict[str, tuple[str, float, str]] = {}
    """With the time and the cause."""


class FileMemo(Generic[T]):
    """A cache keyed by each file's path and signature, and by the `method` of learning. Losing it costs only time."""

    def __init__(self, path: str, value_type: type[T], method: str = "") -> None:
        self._path, self._method = path, method
        self._entries: _Entries[T] = _Entries()
        with contextlib.suppress(OSError, ValueError):
            self._entries = checked_json.decode(storage_for(path).read(path), _Entries[value_type])  # type: ignore[valid-type]

    def peek(self, files: Mapping[str, FileInfo], *, sure: bool = False) -> tuple[dict[str, T], dict[str, str]]:
        """As `recall`, but it leaves out what would have to be read. `sure` also leaves out what was learnt fresh."""
        keys = {path: info.signature + self._method for path, info in files.items()}
        learnt, failed, now = self._entries.learnt.items(), self._entries.failed.items(), time.time()
        return (
            {path: value for path, (key, fresh, value) in learnt if key == keys.get(path) and not (sure and fresh)},
            {path: why for path, (key, at, why) in failed if key == keys.get(path) and now - at < _FAILURE_SECONDS},
        )

    def recall(
        self, files: Mapping[str, FileInfo], learn: Callable[[str], T], leave: Container[str] = ()
    ) -> tuple[dict[str, T], dict[str, str]]:
        """What is known of each file, after learning the new and changed ones; and why others could not be read.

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
        if entries != self._entries and _may_save.get():
            self._entries = entries
            with contextlib.suppress(OSError):  # Readers may have no right to write.
                storage_for(self._path).write(self._path, checked_json.encode(entries), durable=False)
