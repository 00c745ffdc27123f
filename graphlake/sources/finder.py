"""How a format knows its files, and a source as the format sees it."""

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
    """What macOS, editors and copying tools leave among people's files, and a lake's own folder."""
    return name.startswith("._") or name in ("__MACOSX", "_graphlake", ".git", ".ipynb_checkpoints", ".Trash")


@dataclass
class Search:
    """One source's files, whether loose or in archives, and what the formats make of them."""

    source: Source
    outermost_root: str
    """The outermost of the lake's sources that holds this one and has the same split. That is often this one."""
    memo_prefix: str
    settle_seconds: float
    may_read: bool
    before_reading: BeforeReading
    on_disk: dict[str, FileInfo] = field(default_factory=dict)
    blobs: dict[str, Blob] = field(default_factory=dict)
    """By path, which continues through an archive."""
    in_inner_sources: list[str] = field(default_factory=list)
    """Files that are left out of `blobs`, because a source inside this one has them."""
    found: list[tuple[str, SourceFile]] = field(default_factory=list)
    """Each with its collection."""
    refused: list[tuple[str, Rejection]] = field(default_factory=list)
    """Files that were found but must not be read, each with its collection."""
    explained: dict[str, str] = field(default_factory=dict)
    """Files that are known for what they are: found, skipped for this reason, or superseded by one that was found."""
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
        """Of files on disk that are settled: what is known, and why the others cannot be read."""
        memo = FileMemo(f"{self.memo_prefix}-{topic}.json", value_type, reader_digest())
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
        now = time.time()
        return {file for file in files if abs(now - self.on_disk[file].modified) < self.settle_seconds}

    def learn(
        self, topic: str, paths: Iterable[str], examine: Callable[[str, IO[bytes]], T], value_type: type[T]
    ) -> dict[str, T]:
        """Of each file that is settled and can be read. It is remembered for as long as the file stays the same."""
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
        """Empty for a file that cannot be read."""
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
        """For a source that is one file, but needs others of its folder."""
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
    """Takes every file with a suffix for a graph of one collection, named by its stem. Subclasses know better."""

    collection: str
    suffixes: tuple[str, ...] = ()
    """In small letters. A file with one of them is rejected, rather than passed over, if it cannot be opened."""
    name: str = ""
    """For its files, if their suffixes do not say it."""

    def __str__(self) -> str:
        return self.name or f"{' or '.join(self.suffixes)} files"

    def claims(self, path: str) -> bool:
        return path.lower().endswith(self.suffixes)

    def find(self, search: Search) -> None:
        paths = list(filter(self.claims, search.blobs))
        fingerprints = search.fingerprints(self.collection, paths)
        for path in paths:
            file = SourceFile(path, NO_SPLIT, self.id_of(path), fingerprints[path], search.blobs[path])
            search.add(self.collection, file)

    def id_of(self, path: str) -> str:
        return posixpath.splitext(posixpath.basename(path))[0]

    def place_of(self, search: Search, folder: str) -> tuple[str, str]:
        """The collection and split under which to list a file that cannot be opened."""
        return self.collection, NO_SPLIT

    def collections_of(self, path: str) -> tuple[str, ...]:
        """Those that a file may belong to, going by its path alone."""
        return (self.collection,)

    def role_of(self, folder: str) -> Hashable:
        """What a folder's path says of its files. A link to a known folder is followed only to give it a new role."""
        return ()
