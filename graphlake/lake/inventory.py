"""Comparing the files that are in the lake with those that should be."""

import time
from collections.abc import Iterator

from graphlake.digest import content_digest
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import Manifest
from graphlake.lake.stage import Stage, Stages
from graphlake.storage.base import FileInfo
from graphlake.storage.memo import FileMemo


class Inventory:
    """Of one stage's files in one collection."""

    def __init__(self, lake: LakeFolder, stage: Stage, collection: str, manifest: Manifest) -> None:
        self._storage = lake.storage
        self._memo = FileMemo(lake.private(f"cache/digests/{collection}/{stage.name}.json"), str)
        self._digests = {
            lake.path_of(table, collection, file): file.digest
            for table in stage.writes
            for file in manifest.files(table)
        }
        self._present: dict[str, FileInfo] = {}
        for table in stage.writes:
            listed = self._storage.walk(lake.collection_folder(table, collection)).files
            self._present |= {path: info for path, info in listed.items() if path in self._digests}

    def faults(self, *, reread: bool = False) -> dict[str, str]:
        """`missing` or `damaged`, by path. `reread` also finds damage that left no trace in a file's times."""
        if reread:
            self._memo.remember({}, {})
        found, _ = self._memo.recall(self._present, self._digest_of)
        return {
            path: "damaged" if path in self._present else "missing"
            for path, digest in self._digests.items()
            if found.get(path) != digest
        }

    def trust(self) -> None:
        """Take files that were just published as intact, which spares an object store a download."""
        self._memo.remember(self._present, self._digests)

    def _digest_of(self, path: str) -> str:
        with self._storage.open(path) as file:
            return content_digest(file)


def stray_files(lake: LakeFolder, stages: Stages) -> Iterator[str]:
    """Files in table folders that no manifest lists. Meaningful only while nothing is being published."""
    for stage in stages.all:
        manifests = {collection: lake.manifest(stage.name, collection) for collection in lake.collections()}
        for table in stage.writes:
            listed = {
                path
                for collection, manifest in manifests.items()
                if manifest
                for path in lake.paths_of(table, collection, manifest)
            }
            yield from sorted(lake.storage.walk(lake.table_folder(table)).files.keys() - listed)


def set_aside(lake: LakeFolder, path: str) -> str:
    """Move a stray file out of readers' way. It may be somebody's, so it is kept."""
    target = lake.private(f"strays/{time.strftime('%Y%m%d-%H%M%S')}{path.removeprefix(lake.root)}.stray")
    lake.storage.move(path, target)
    return target
