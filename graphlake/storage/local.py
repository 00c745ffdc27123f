"""A POSIX file system."""

import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from graphlake.storage.base import FileInfo, Listing, Storage
from graphlake.storage.exchange import exchange

# A second write within one tick of the file system's clock would leave the times as they are.
_COARSEST_TICK_SECONDS = 2


class LocalStorage(Storage):
    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(folder))
        except FileNotFoundError:
            return []

    def walk(self, path: str, skip: Callable[[str], bool] = lambda name: False) -> Listing:
        listing = Listing()
        pending: list[tuple[str, tuple[tuple[int, int], ...]]] = [(path, ())]
        while pending:
            current, ancestors = pending.pop()
            try:
                status = os.stat(current)
                if stat.S_ISREG(status.st_mode):
                    listing.files[current] = _info(status)
                elif stat.S_ISDIR(status.st_mode) and (inode := (status.st_dev, status.st_ino)) not in ancestors:
                    names = (name for name in os.listdir(current) if not skip(name))
                    pending += [(os.path.join(current, name), (*ancestors, inode)) for name in names]
            except FileNotFoundError:
                if os.path.islink(current):
                    listing.unreadable[current] = "it is a link to nothing"
            except OSError as error:
                listing.unreadable[current] = str(error.strerror)
        return listing

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        folder = Path(path).parent
        _make_folder(folder)
        # Unique, because the workers of a killed run may outlive it by a moment.
        unfinished = folder / f".{uuid.uuid4().hex}.unfinished"
        try:
            with unfinished.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.rename(unfinished, path)
            _sync(folder)
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = path
            raise
        finally:
            unfinished.unlink(missing_ok=True)

    def remove(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            Path(path).unlink(missing_ok=True)

    def move(self, path: str, target: str) -> None:
        _make_folder(Path(target).parent)
        os.rename(path, target)
        _sync(Path(target).parent)

    def replace_folder(self, folder: str, names: Collection[str], staged: str, scratch: str) -> None:
        live, new, old = Path(folder), Path(scratch, "new"), Path(scratch, "old")
        if old.exists() and not live.exists():  # Interrupted between the two renames below.
            os.rename(old, live)
        self.remove(scratch)
        new.mkdir(parents=True)
        for name in names:
            if source := next((path for path in (Path(staged, name), live / name) if path.exists()), None):
                _link(source, new / name)
        for changed in (*new.iterdir(), new):
            _sync(changed)
        _make_folder(live.parent)
        if not live.exists():
            os.rename(new, live)
        elif not exchange(str(new), str(live)):
            os.rename(live, old)
            os.rename(new, live)
        _sync(live.parent)

    @contextmanager
    def lock(self, path: str, on_wait: Callable[[], None], guarded: str = "") -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(path, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            on_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)


def _info(status: os.stat_result) -> FileInfo:
    # The change time is what gives away new content under an old size and modification time: no tool can set it.
    signature = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    is_fresh = time.time() - status.st_ctime < _COARSEST_TICK_SECONDS
    return FileInfo(status.st_size, status.st_mtime, "" if is_fresh else signature)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(source, target)
        _sync(target)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
