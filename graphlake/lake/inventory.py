"""Comparing the files that are in the lake with those that should be."""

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
    """Of one stage's files in one collection."""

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
        """`missing` or `damaged`, by path. `reread` also finds damage that left no trace in a file's times."""
        if reread:
            self._memo.remember({}, {})
        found, _ = self._memo.recall(self._present, self._digest_of) if may_read else (self._likely_digests(), None)
        return {
            path: "damaged" if path in self._present else "missing"
            for path, digest in self._digests.items()
            if found.get(path) != digest
        }

    def trust(self) -> None:
        """Take files that were just published as intact, which spares an object store a download."""
        self._memo.remember(self._present, self._digests)

    def _likely_digests(self) -> dict[str, str]:
        """Links change a file's signature. Writing to it would also have made it younger than its manifest."""
        published = max((info.modified for info in self._storage.walk(self._manifest).files.values()), default=0)
        older = {path: self._digests[path] for path, info in self._present.items() if info.modified <= published}
        return older | self._memo.peek(self._present)[0]

    def _digest_of(self, path: str) -> str:
        with self._storage.open(path) as file:
            return content_digest(file)


def refuse_misleading_path(lake: LakeFolder) -> None:
    """Outside readers take `collection` and `split` from any folder of a file's path, even one above the lake."""
    if folder := re.search(r"/((collection|split)=[^/]*)", lake.root, re.IGNORECASE):
        raise GraphlakeError(
            f"The lake's path holds the folder {folder[1]}, so DuckDB and other readers of its files would give every "
            f"row that {folder[2].lower()}. Rename the folder, or put the lake elsewhere."
        )


def refuse_links_in_bookkeeping(lake: LakeFolder) -> None:
    """A run would write and delete wherever they lead."""
    refuse_links(lake, lake.private(), 1)
    for name in _MANAGED:
        refuse_links(lake, lake.private(name), _DEEPEST)


def refuse_links(lake: LakeFolder, folder: str, depth: int) -> None:
    for link in lake.storage.folder_links(folder, depth):
        raise _leads_outside(link)


def stray_files(state: LakeState, declared: Iterable[Table]) -> list[str]:
    """Files and links in table folders that no manifest lists. Meaningful only while nothing is being published."""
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
    """Out of readers' way. It may be somebody's, so it is kept."""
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
