"""How a format finds its files.

Each format has a `Finder`. The scan hands it a `Search` for each source, and the finder claims files with `Search.add`.
A file is *settled* once it has not been modified for a while, so that it is unlikely to be still growing.
"""

import posixpath
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, TypeVar

from graphlake.errors import BadFileError
from graphlake.lake.settings import Source
from graphlake.lake.splits import NO_SPLIT
from graphlake.sources.blob import Blob
from graphlake.sources.catalog import Rejection, SourceFile
from graphlake.storage import storage_for
from graphlake.storage.base import FileInfo
from graphlake.storage.memo import FileMemo
from graphlake.util.digest import content_digest
from graphlake.util.release import reader_digest
from graphlake.util.text import is_unicode

T = TypeVar("T")
BeforeReading = Callable[[int, int], None]
"""Is told how many new or changed files a scan is about to read, and their bytes."""


def is_junk(name: str) -> bool:
    """Return whether a name is what macOS, an editor or a copying tool leaves behind, or a lake's own folder."""
    return name.startswith("._") or name in ("__MACOSX", "_graphlake", ".git", ".ipynb_checkpoints", ".Trash")


@dataclass
class Search:
    """One source as the finders see it: its files, whether loose or in archives, and what they have made of them."""

    source: Source
    outermost_root: str
    """The outermost of the lake's sources that holds this one and has the same split. That is often this one."""
    memo_prefix: str | None
    settle_seconds: float
    may_read: bool
    before_reading: BeforeReading
    on_disk: dict[str, FileInfo] = field(default_factory=dict)
    blobs: dict[str, Blob] = field(default_factory=dict)
    """The files that the finders may claim, by their path, which continues through an archive."""
    in_inner_sources: list[str] = field(default_factory=list)
    """Files that are left out of `blobs`, because a source inside this one has them."""
    found: list[tuple[str, SourceFile]] = field(default_factory=list)
    """The files that were claimed, each with its collection."""
    refused: list[tuple[str, Rejection]] = field(default_factory=list)
    """Files that were found but must not be read, each with its collection."""
    explained: dict[str, str] = field(default_factory=dict)
    """The files that a finder knows. A skipped one has its cause. One that is found, or superseded, has none."""
    growing: set[str] = field(default_factory=set)
    """Files on disk that were wanted, but may still be being written."""
    unread: set[str] = field(default_factory=set)
    """Files on disk that would have had to be read."""
    undecided: set[str] = field(default_factory=set)
    """Files on disk of which a finder wanted to know something, and for any reason could not."""

    @property
    def root(self) -> str:
        return self.source.path

    def recall(
        self, topic: str, files: Collection[str], learn: Callable[[str], T], value_type: type[T]
    ) -> tuple[dict[str, T], dict[str, str]]:
        """Call `learn` on each settled file on disk, unless its answer is remembered under `topic`.

        Returns:
            The answer for each file, and the cause for each one that cannot be read.
        """
        memo = FileMemo(self.memo_prefix and f"{self.memo_prefix}-{topic}.json", value_type, reader_digest())
        infos, settling = {file: self.on_disk[file] for file in files}, self.settling(files)
        known, failed = memo.peek(infos, sure=self.may_read)
        if self.may_read:
            new = [info.size for file, info in infos.items() if file not in known]
            self.before_reading(len(new), sum(new))
            known, failed = memo.recall(infos, learn, settling)
        self.unread |= infos.keys() - known.keys() - failed.keys() - settling
        self.undecided |= (infos.keys() - known.keys()) | settling
        return {file: value for file, value in known.items() if file not in settling}, failed

    def settling(self, files: Iterable[str]) -> set[str]:
        """Return those of the files on disk that are not settled yet."""
        now = time.time()
        return {file for file in files if abs(now - self.on_disk[file].modified) < self.settle_seconds}

    def learn(
        self, topic: str, paths: Iterable[str], examine: Callable[[str, IO[bytes]], T], value_type: type[T]
    ) -> dict[str, T]:
        """Examine files, and return the answer for each one that is settled and can be read, by its path.

        Args:
            topic: The name under which answers are remembered, for as long as a file stays the same.
            paths: Some of the paths in `blobs`.
            examine: Is given a file's path and content. If it raises BadFileError, the file gets no answer.
            value_type: The type of the answers, which msgspec must be able to store.
        """
        inside = defaultdict(list)
        for path in paths:
            inside[self.blobs[path].file].append(path)

        def learn_all(file: str) -> dict[str, T]:
            learnt = {}
            with storage_for(file).open(file) as opened:
                for path in inside[file]:
                    # Ingesting a bad file meets the same error, and reports it.
                    with suppress(BadFileError), self.blobs[path].within(opened) as content:
                        learnt[path] = examine(path, content)
            return learnt

        known, _ = self.recall(topic, inside, learn_all, dict[str, value_type])  # type: ignore[valid-type]
        return {path: value for learnt in known.values() for path, value in learnt.items()}

    def fingerprints(self, topic: str, paths: Iterable[str]) -> dict[str, str]:
        """Return each file's fingerprint by its path. It is empty for a file that cannot be read."""
        return defaultdict(str, self.learn(topic, paths, lambda _, content: content_digest(content), str))

    def add(self, collection: str, file: SourceFile, *, is_guess: bool = False, refusal: str = "") -> None:
        """Claim a file for a collection.

        `is_guess` is for a file that is too damaged to tell its collection. With a `refusal`, the file is rejected for
        that cause, and the rows that the lake has of it stay.
        """
        on_disk = [each.blob.file for each in (file, file.model) if each]
        if self.settle_seconds and (fresh := self.settling(on_disk)):
            self.growing |= fresh
            return
        if not self.unread.isdisjoint(on_disk):
            return
        if refusal:
            self.refused.append((collection, Rejection(file.path, file.split, refusal)))
            return
        self.found.append((collection, file))
        if not is_guess:
            self.explained[file.path] = ""

    def include_neighbours(self, is_wanted: Callable[[str], bool]) -> None:
        """Add the wanted files of its folder to a source that is one file, and cannot be read without them."""
        storage, folder = storage_for(self.root), posixpath.dirname(self.root)
        for name in storage.children(folder):
            path = posixpath.join(folder, name)
            if (
                is_wanted(path)
                and is_unicode(name)
                and not is_junk(name)
                and (info := storage.walk(path).files.get(path))
            ):
                self.on_disk[path], self.blobs[path] = info, Blob(path, info.size)


@dataclass(frozen=True)
class Finder:
    """Finds a format's files in a source.

    This class takes every file with one of its suffixes for a graph of one collection. A subclass overrides `find`
    where names or content decide more than that.
    """

    collection: str
    suffixes: tuple[str, ...] = ()
    """The suffixes, in small letters. A file with one of them is rejected, and not ignored, if it cannot be opened."""
    name: str = ""
    """What messages call its files, if their suffixes do not say it."""

    def __str__(self) -> str:
        return self.name or f"{' or '.join(self.suffixes)} files"

    def claims(self, path: str) -> bool:
        """Return whether a file's name looks like that of one of this format's files."""
        return path.lower().endswith(self.suffixes)

    def find(self, search: Search) -> None:
        paths = list(filter(self.claims, search.blobs))
        fingerprints = search.fingerprints(self.collection, paths)
        for path in paths:
            file = SourceFile(path, NO_SPLIT, self.id_of(path), fingerprints[path], search.blobs[path])
            search.add(self.collection, file)

    def earlier_forms(self, paths: Iterable[str]) -> set[str]:
        """Return those of its files whose program is also among them in a later form, such as compiled."""
        return set()

    def id_of(self, path: str) -> str:
        return posixpath.splitext(posixpath.basename(path))[0]

    def place_of(self, search: Search, folder: str) -> tuple[str, str]:
        """Return the collection and the split under which to list a file of this folder that cannot be opened."""
        return self.collection, NO_SPLIT

    def collections_of(self, path: str) -> tuple[str, ...]:
        """Return the collections that a file may belong to, going by its path alone."""
        return (self.collection,)

    def role_of(self, folder: str) -> Hashable:
        """Return what a folder's path says of its files. A link to a known folder is followed only for a new role."""
        return ()
