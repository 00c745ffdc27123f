"""Source files, and the *catalog* in which a lake records those of one collection.

A file's *key* is its split and its id. Its *fingerprint* is a digest of its content, and its *version* also covers any
other file that it is read with. A shard is redone when the version of one of its files changes.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Self

import msgspec

from graphlake.errors import BadFileError
from graphlake.lake.folder import LakeFolder
from graphlake.sources.blob import Blob
from graphlake.util.digest import content_digest, digest_of

Key = tuple[str, str]
"""A file's split and graph id."""


class SourceUnavailableError(BadFileError):
    """The content that was scanned could not be had. It may be there for the next run."""

    @classmethod
    def of(cls, error: OSError) -> "SourceUnavailableError":
        return cls(f"it cannot be read: {error.strerror or error}")


class SourceFile(msgspec.Struct, frozen=True, array_like=True):
    """A file in a source that holds one or more graphs, with the split and the id that its finder gave it."""

    path: str
    """Its path as people see it. For a member of an archive, that is the archive's path continued by the member's."""
    split: str
    graph_id: str
    fingerprint: str
    """A digest of the content. It is empty if that could not be read."""
    blob: Blob
    model: "SourceFile | None" = None
    """Another file that it cannot be read without."""

    @classmethod
    def known_by_rows(cls, path: str, key: Key, version: str) -> Self:
        """Make a file that cannot be opened, and stands for the rows that the lake has of it."""
        return cls(path, *key, version, Blob("", 0))

    @property
    def key(self) -> Key:
        return self.split, self.graph_id

    @property
    def version(self) -> str:
        """A digest of all that the file's rows come from."""
        if self.model is None:
            return self.fingerprint
        return digest_of(self.fingerprint, self.model.graph_id, self.model.fingerprint)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Give the very content that was scanned, as a seekable file.

        Raises:
            SourceUnavailableError: The file cannot be read, or has changed since the scan.
        """
        with ExitStack() as stack:
            try:
                content = stack.enter_context(self.blob.open())
                fingerprint = content_digest(content)
            except OSError as error:
                raise SourceUnavailableError.of(error) from error
            except BadFileError as error:
                raise SourceUnavailableError(str(error)) from error
            if fingerprint != self.fingerprint:
                raise SourceUnavailableError("it has changed since the lake looked at it")
            yield content


Holders = dict[Key, SourceFile | None]
"""For each key that a scan found files for, the one that is read. It is None where different files compete for it."""


class Rejection(msgspec.Struct, frozen=True, order=True):
    """A source file that cannot be used, and why."""

    source_path: str
    split: str
    cause: str


class Catalog(msgspec.Struct, frozen=True):
    """The record of a collection's source files. A file stays in it for as long as its rows stay in the lake."""

    files: list[SourceFile] = []
    """The one file that is read for each key, in key order."""
    refused: list[Rejection] = []
    """The files that were rejected before they reached a shard."""
    copies: list[SourceFile] = []
    """Files that are not read, because an equal one has their id. Only formats with longer ids record them."""

    def without(self, is_dropped: Callable[[str], bool]) -> "Catalog":
        """Return the catalog without the files whose path `is_dropped`."""
        files = [file for file in self.files if not is_dropped(file.path)]
        refused = [rejection for rejection in self.refused if not is_dropped(rejection.source_path)]
        return Catalog(files, refused, [file for file in self.copies if not is_dropped(file.path)])


class CollectionFiles(msgspec.Struct, frozen=True):
    """One collection's source files during a run: those that the lake has, and those that the scan found.

    It starts with the stored catalog. `reconcile` gives it the catalog that the ingest then reads.
    """

    catalog: Catalog
    held: Mapping[Key, str] = {}
    """The version of each file that the lake has rows of."""
    found: list[SourceFile] = []
    """The files that the sources offer now."""
    former_ids: Mapping[Key, str] = {}
    """For each file whose id has just changed, the id that its rows still have."""
    missing: list[str] = []
    """The paths of the files that have left their source, and whose rows stay."""
    moved: list[str] = []
    """The old paths of the files that have moved to another key."""


def load_catalog(lake: LakeFolder, collection: str) -> Catalog | None:
    """Return a collection's catalog, or None if it has none. Raises DamagedRecordError if it is damaged."""
    return lake.load(f"catalogs/{collection}.json", Catalog)


def save_catalog(lake: LakeFolder, collection: str, catalog: Catalog) -> None:
    if catalog != load_catalog(lake, collection):
        lake.save(f"catalogs/{collection}.json", catalog)
