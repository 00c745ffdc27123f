"""Changing a table's files so that a reader of its folders gets the old rows, the new rows or an error.

A collection's folder is swapped in one step where the storage can do that. Elsewhere it is changed file by file, and
meanwhile each split's folder that changes holds *markers*: files that look like Parquet to a glob, and that no reader
can open. Readers that follow the manifests never meet them.
"""

import posixpath
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from graphlake.lake.file_names import split_word
from graphlake.storage.base import Storage, map_in_threads

# It must not be empty, because Polars skips empty files.
_MARKER_TEXT = (
    b"graphlake is changing this folder, and this file keeps readers from mixing old and new rows.\n"
    b"If no run is under way, `graphlake run` finishes the change.\n"
)


@dataclass(frozen=True)
class Leftovers:
    """What a change made file by file leaves to delete, once no manifest names the old files."""

    files: list[str] = field(default_factory=list)
    markers: list[str] = field(default_factory=list)

    def remove(self, storage: Storage) -> None:
        storage.remove_files(self.files)
        storage.remove_files(self.markers)


def replace_folder(storage: Storage, folder: str, names: Collection[str], staged: str, scratch: str) -> Leftovers:
    """Make `folder` hold just these relative paths, each from `staged` if it is there, and else as it was.

    Calling it again finishes an interrupted call. A name found in neither place is left out.
    `scratch` is for this folder alone, and may be removed once a call has returned.
    """
    if storage.swap_folder(folder, names, staged, scratch):
        return Leftovers()
    present, ready = storage.walk(folder).files.keys(), storage.walk(staged).files
    wanted = {f"{folder}/{name}" for name in names}
    changing = present ^ wanted
    markers = mark(storage, changing, scratch) if len(changing) > 1 else []  # One file comes or goes in one step.

    def copy_in(name: str) -> None:
        if info := ready.get(f"{staged}/{name}"):
            storage.copy(f"{staged}/{name}", f"{folder}/{name}", info.size)

    map_in_threads(storage, copy_in, names)
    return Leftovers(sorted(present - wanted - set(markers)), markers)


def remove_folder(storage: Storage, folder: str, scratch: str) -> None:
    """Delete a table's folder, or that of one of its collections, so that no reader gets only a part of its rows."""
    files = storage.walk(folder).files.keys()
    markers = mark(storage, files, scratch)
    Leftovers(sorted(files - set(markers)), markers).remove(storage)
    storage.remove(folder)


def mark(storage: Storage, paths: Iterable[str], scratch: str) -> list[str]:
    """Put markers into the folders of these files, and return the markers' paths."""
    folders = sorted({posixpath.dirname(path) for path in paths})
    # One sorts first, for a query that stops early. One sorts last, for a listing that began before the change.
    markers = [
        f"{folder}/{edge}-{split_word(posixpath.basename(folder).removeprefix('split='))}-unfinished.parquet"
        for folder in folders
        for edge in "0z"
    ]
    # A write that is killed would leave its temporary file in the table's folder, and a copy does not.
    storage.write(draft := f"{scratch}/marker", _MARKER_TEXT)
    map_in_threads(storage, lambda marker: storage.copy(draft, marker, len(_MARKER_TEXT)), markers)
    return markers
