"""Storage on a POSIX file system."""

import os
import shutil
import stat
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from graphlake.storage.base import FileInfo, Listing, RoleOf, Skip, Storage
from graphlake.storage.exchange import exchange
from graphlake.storage.listers import ListingWatch

# A second write within one tick of the file system's clock would leave the times as they are.
_COARSEST_TICK_SECONDS = 2
_SYNCING_THREADS = 8
_LARGE_BYTES = 1 << 20


def native(path: str) -> str:
    """Spell a path as this process must. Everywhere else it is UTF-8, so that a lake is the same in any locale."""
    return os.fsdecode(path.encode("utf-8", "surrogateescape"))


def portable(path: str) -> str:
    """Spell a path of this process as UTF-8. It is the reverse of `native`."""
    try:
        return os.fsencode(path).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # Then it did not come from the system.
        return path


class LocalStorage(Storage):
    """The storage of all paths that are no URLs. It syncs what it writes to the disk, unless told not to."""

    listing_seconds = 0.25

    def exists(self, path: str) -> bool:
        return os.path.exists(native(path))

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(map(portable, os.listdir(native(folder))))
        except FileNotFoundError:
            return []

    def walk(self, path: str, skip: Skip = lambda name: False, role: RoleOf = lambda folder: None) -> Listing:
        listing, visited = Listing(), set()
        pending: deque[tuple[str, tuple[tuple[int, int], ...]]] = deque([(path, ())])
        while pending:
            current, ancestors = pending.pop()
            try:
                status = os.stat(native(current))
                inode = status.st_dev, status.st_ino
                if stat.S_ISREG(status.st_mode):
                    listing.files[current] = _info(status)
                elif stat.S_ISDIR(status.st_mode) and inode not in ancestors and (inode, role(current)) not in visited:
                    visited.add((inode, role(current)))
                    for entry in sorted(os.scandir(native(current)), key=lambda entry: entry.name):
                        if not skip(name := portable(entry.name)):
                            # Links wait, so that a folder goes by its own path if that leads to it.
                            add = pending.appendleft if entry.is_symlink() else pending.append
                            add((os.path.join(current, name), (*ancestors, inode)))
            except FileNotFoundError:
                if os.path.islink(native(current)):
                    listing.unreadable[current] = "it is a link to nothing"
            except OSError as error:
                listing.unreadable[current] = str(error.strerror)
        return listing

    def folder_links(self, path: str, depth: int) -> list[str]:
        if os.path.islink(native(path)):
            return [] if os.path.isfile(native(path)) else [path]
        if not depth or not os.path.isdir(native(path)):
            return []
        inside = (portable(entry.path) for entry in os.scandir(native(path)) if not entry.is_file())
        return [link for child in sorted(inside) for link in self.folder_links(child, depth - 1)]

    def open(self, path: str) -> IO[bytes]:
        return open(native(path), "rb")

    @contextmanager
    def create_in(self, folder: str, name: Callable[[], str], durable: bool = True) -> Iterator[IO[bytes]]:
        _make_folder(place := Path(native(folder)), durable)
        # Unique, because the workers of a killed run may outlive it by a moment.
        unfinished = place / f".{uuid.uuid4().hex}.unfinished"
        try:
            with unfinished.open("w+b") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
                elif file.seek(0, os.SEEK_END) > _LARGE_BYTES and hasattr(os, "posix_fadvise"):
                    # Of pages that are not written yet, this only starts the writing, which leaves less to wait for.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            os.rename(unfinished, place / native(name()))
            if durable:
                _sync(place)
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = folder
            raise
        finally:
            unfinished.unlink(missing_ok=True)

    def make_durable(self, folder: str, suffix: str, root: str) -> None:
        above = [each for each in Path(native(folder)).parents if each.is_relative_to(native(root)) and each.is_dir()]
        found = os.walk(native(folder))
        inside = [
            Path(place, name) for place, _, names in found for name in ("", *names) if name.endswith(suffix) or not name
        ]
        with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
            list(pool.map(_sync, inside + above))

    def remove(self, path: str) -> None:
        doomed = Path(native(path))
        if doomed.is_dir() and not doomed.is_symlink():
            shutil.rmtree(doomed)
        else:
            doomed.unlink(missing_ok=True)

    def remove_files(self, paths: Sequence[str]) -> None:
        files = [Path(native(path)) for path in paths]
        for file in files:
            file.unlink(missing_ok=True)
        for folder in {file.parent for file in files if file.parent.is_dir()}:
            _sync(folder)

    def move(self, path: str, target: str) -> None:
        folder = Path(native(target)).parent
        _make_folder(folder)
        os.rename(native(path), native(target))
        _sync(folder)

    def copy(self, path: str, target: str, size: int | None = None) -> None:
        folder = Path(native(target)).parent
        _make_folder(folder)
        self.remove(target)
        _link(Path(native(path)).resolve(), Path(native(target)))
        _sync(folder)

    def move_as_new_folder(self, staged: str, folder: str, names: Collection[str]) -> bool:
        if not names or self.exists(folder) or self.walk(staged).files.keys() != {f"{staged}/{name}" for name in names}:
            return False
        self.move(staged, folder)
        return True

    def swap_folder(self, folder: str, names: Collection[str], staged: str, scratch: str) -> bool:
        live, new = Path(native(folder)), Path(native(scratch), "new")
        self.remove(scratch)
        new.mkdir(parents=True)
        watch = ListingWatch(live)
        for name in names:
            if source := next((path for path in (Path(native(staged), name), live / name) if path.exists()), None):
                _link(source, new / name)
        for changed in (*new.iterdir(), new):
            _sync(changed)
        _make_folder(live.parent)
        if not live.exists():
            os.rename(new, live)
        elif watch.saw_a_reader() or not exchange(str(new), str(live)):
            return False
        _sync(live.parent)
        return True

    @contextmanager
    def lock(self, path: str, on_wait: Callable[[], None], guarded: str = "") -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(native(path), thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            on_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def local_folder(self, folder: str) -> str:
        return native(folder)

    def resolve(self, path: str) -> str:
        return portable(os.path.realpath(native(path)))


def _info(status: os.stat_result) -> FileInfo:
    # The change time is what gives away new content under an old size and modification time: no tool can set it.
    signature = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    is_fresh = time.time() - status.st_ctime < _COARSEST_TICK_SECONDS
    return FileInfo(status.st_size, status.st_mtime, signature, status.st_ctime, is_fresh)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(source, target)
        _sync(target)


def _make_folder(folder: Path, durable: bool = True) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent, durable)
        folder.mkdir(exist_ok=True)
        if durable:
            _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
