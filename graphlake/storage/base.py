"""What the lake and the sources need from a file system, so that a local disk and S3 serve alike."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import IO, NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")

Skip = Callable[[str], bool]
RoleOf = Callable[[str], Hashable]


class FileInfo(NamedTuple):
    """What a listing says of one file."""

    size: int
    modified: float
    """Seconds since the epoch."""
    signature: str
    """A text that differs after any change of content, unless the file `is_fresh`."""
    changed: float
    """When it last changed or arrived. No tool can set this."""
    is_fresh: bool = False
    """Whether it changed so recently that a further change could leave its signature as it is."""


@dataclass
class Listing:
    """The files under a path, and the places there that could not be listed."""

    files: dict[str, FileInfo] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The cause for each folder or link that could not be followed."""


class Storage(ABC):
    """A file system or an object store. Failures are OSErrors, and a missing file is a FileNotFoundError."""

    useful_threads = 1
    """How many small files are worth reading at once."""
    listing_seconds = 0.0
    """How long a file should outlive a reader's listing of its folder. A reader may skip one that goes any sooner."""

    @abstractmethod
    def exists(self, path: str) -> bool:
        """Return whether there is a file or a folder at the path."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """List the names directly in a folder. A missing folder has none."""

    @abstractmethod
    def walk(self, path: str, skip: Skip = lambda name: False, role: RoleOf = lambda folder: None) -> Listing:
        """List every file at or under a path, but for those with a name to `skip` below it. A missing path has none.

        Where links give a folder several paths, it is listed once for each `role` among them.
        """

    def folder_links(self, path: str, depth: int) -> list[str]:
        """List the links at a path, or at most so far below it, that lead to anything but a file."""
        return []

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """Open a file for reading. It is seekable."""

    @abstractmethod
    def create_in(
        self, folder: str, name: Callable[[], str], durable: bool = True
    ) -> AbstractContextManager[IO[bytes]]:
        """Create a file to write and read back. It appears, whole, only on a clean exit, and is named then.

        One that is not `durable` may be damaged by a power cut, until `make_durable`.
        """

    def make_durable(self, folder: str, suffix: str, root: str) -> None:
        """Sync the files under a folder that have a suffix, and the folders that lead to them from `root`.

        Doing all at once is much quicker than one by one.
        """
        return

    def create(self, path: str, durable: bool = True) -> AbstractContextManager[IO[bytes]]:
        folder, name = posixpath.split(path)
        return self.create_in(folder, lambda: name, durable)

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file or a folder, if it is there."""

    @abstractmethod
    def move(self, path: str, target: str) -> None:
        """Move one file."""

    @abstractmethod
    def remove_files(self, paths: Sequence[str]) -> None:
        """Delete those of these files that are there. They stay deleted after a power cut."""

    def move_as_new_folder(self, staged: str, folder: str, names: Collection[str]) -> bool:
        """In one step, move `staged` to `folder`, if that does not exist and `staged` has just these relative paths.

        Returns whether it did. This is a quicker way than `swap_folder` for a folder's first files.
        """
        return False

    def swap_folder(self, folder: str, names: Collection[str], staged: str, scratch: str) -> bool:
        """In one step, make `folder` hold just these relative paths, each from `staged` if it is there, else as it was.

        Returns False, with the folder as it was, where that cannot be one step or a reader is listing the folder.
        A name found in neither place is left out. `scratch` is for this folder alone, and may be removed once a call
        has returned.
        """
        return False

    @abstractmethod
    def lock(self, path: str, on_wait: Callable[[], None], guarded: str = "") -> AbstractContextManager[object]:
        """Exclude other processes and threads. The lock of a holder that died must come free by itself.

        Where a live holder can lose it, that holder's changes to the folder `guarded` fail from then on.
        """

    def cached_listing(self, folder: str) -> AbstractContextManager[object]:
        """Within it, questions about the folder may be answered as of one moment, until this process changes it."""
        return nullcontext()

    def local_folder(self, folder: str) -> str:
        """Return the folder if it is on a real file system, and else a cache folder that belongs to it."""
        return folder

    def resolve(self, path: str) -> str:
        """Return the path without links."""
        return path

    def polars_options(self) -> dict[str, str] | None:
        """Return the `storage_options` with which Polars reaches the same files."""
        return None

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    @abstractmethod
    def copy(self, path: str, target: str, size: int | None = None) -> None:
        """Copy a file that never changes, so that both may share its bytes. Knowing its size can spare a request."""

    def write(self, path: str, content: bytes, durable: bool = True) -> None:
        with self.create(path, durable) as file:
            file.write(content)


def map_in_threads(storage: Storage, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply a function that waits for the storage to each item, as many at once as the storage gains from."""
    with ThreadPoolExecutor(storage.useful_threads) as pool:
        return list(pool.map(action, items))
