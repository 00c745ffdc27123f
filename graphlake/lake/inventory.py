"""Comparing the files that are in a lake with those that should be.

A *fault* is a file that a manifest lists and that is missing or damaged. A *stray* is a file in a table's folder that
no manifest lists.
"""

import re
import time
from collections.abc import Iterable

from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState
from graphlake.storage import is_under
from graphlake.storage.base import FileInfo
from graphlake.storage.memo import FileMemo
from graphlake.util.digest import content_digest

# Runs write and delete all over these. The others hold what is Dagster's or the user's.
_MANAGED = ("aside", "cache", "catalogs", "manifests", "retired", "staging")
_DEEPEST = 5


class Inventory:
    """Finds the faults among one stage's files in one collection. It reads only the files that may have changed."""

    def __init__(self, state: LakeState, collection: str, stage: str) -> None:
        lake, tables = state.lake, state.manifests(collection)[stage].tables
        self._storage, self._manifest = lake.storage, lake.private(f"manifests/{collection}/{stage}.json")
        self._memo = FileMemo(lake.private(f"cache/digests/{collection}/{stage}.json"), str)
        self._digests = {file.path: file.record.checksum for name in tables for file in state.files(collection, name)}
        self._present: dict[str, FileInfo] = {}
        for table in tables.values():
            listed = self._storage.walk(lake.collection_folder(table, collection)).files
            self._present |= {path: info for path, info in listed.items() if path in self._digests}

    def faults(self, *, reread: bool = False, may_read: bool = True) -> dict[str, str]:
        """Return `missing` or `damaged` for each faulty file, by its path.

        Args:
            reread: Whether to read every file, which also finds damage that left no trace in a file's times.
            may_read: Whether any file is read. Otherwise the answer goes by the times and by earlier readings.
        """
        if reread:
            self._memo.remember({}, {})
        found = self._memo.recall(self._present, self._digest_of)[0] if may_read else self._likely_digests()
        return {
            path: "damaged" if path in self._present else "missing"
            for path, digest in self._digests.items()
            if found.get(path) != digest
        }

    def trust(self) -> None:
        """Take files that were just published as intact, which spares an object store a download."""
        self._memo.remember(self._present, self._digests)

    def _likely_digests(self) -> dict[str, str]:
        """Return the digests that can be had without reading.

        A new link to a file changes its signature, but only writing to it makes it younger than its manifest.
        """
        published = max((info.modified for info in self._storage.walk(self._manifest).files.values()), default=0)
        older = {path: self._digests[path] for path, info in self._present.items() if info.modified <= published}
        return older | self._memo.peek(self._present)[0]

    def _digest_of(self, path: str) -> str:
        with self._storage.open(path) as file:
            return content_digest(file)


def refuse_misleading_path(lake: LakeFolder) -> None:
    """Raise GraphlakeError if a folder above the lake would pass for a collection or a split with other readers."""
    if folder := re.search(r"/((collection|split)=[^/]*)", lake.root, re.IGNORECASE):
        raise GraphlakeError(
            f"The lake's path holds the folder {folder[1]}, so DuckDB and other readers of its files would give every "
            f"row that {folder[2].lower()}. Rename the folder, or put the lake elsewhere."
        )


def refuse_links_in_bookkeeping(lake: LakeFolder) -> None:
    """Raise GraphlakeError if a folder that runs write and delete in is a link, which may lead outside the lake."""
    refuse_links(lake, lake.private(), 1)
    for name in _MANAGED:
        refuse_links(lake, lake.private(name), _DEEPEST)


def refuse_links(lake: LakeFolder, folder: str, depth: int) -> None:
    """Raise GraphlakeError if a folder is a link, or has a link to a folder at most so far below it."""
    if links := lake.storage.folder_links(folder, depth):
        raise _leads_outside(links[0])


def stray_files(state: LakeState, declared: Iterable[Table]) -> list[str]:
    """List the strays in the folders of the published and the `declared` tables. Nothing may be publishing meanwhile.

    Raises:
        GraphlakeError: A folder that holds a table's files is a link.
    """
    lake, published, strays = state.lake, state.tables(), set()
    listed = {file.path for c in state.collections for table in published for file in state.files(c, table)}
    for folder in {*map(lake.table_folder, declared), *map(lake.table_folder, published.values())}:
        links = lake.storage.folder_links(folder, _DEEPEST)
        for link in links:
            if link == folder or any(is_under(path, link) and path != link for path in listed):
                raise _leads_outside(link)
        files = lake.storage.walk(folder).files
        strays |= {*links, *(path for path in files if not any(is_under(path, link) for link in links))}
    return sorted(strays - listed)


def move_to_strays(lake: LakeFolder, path: str) -> str:
    """Move a file out of readers' way, and return its new path. It may be somebody's, so it is not deleted."""
    target = lake.private(f"strays/{time.strftime('%Y%m%d-%H%M%S')}{path.removeprefix(lake.root)}.stray")
    while lake.storage.exists(target):
        target += ".stray"
    lake.storage.move(path, target)
    return target


def _leads_outside(link: str) -> GraphlakeError:
    return GraphlakeError(
        f"{link} is a link, and graphlake changes nothing outside the lake. "
        "Put the folder itself in its place. The lake as a whole may be a link."
    )
