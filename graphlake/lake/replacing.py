"""Changing a table's files so that a reader of its folders gets the old rows, the new rows or an error.

A collection's folder is swapped in one step, if the storage can do that and no reader is listing the folder. Otherwise
it is changed file by file, and meanwhile each split's folder that changes holds *markers*: files that look like Parquet
to a glob, and that no reader can open. Readers that follow the manifests never meet them.
"""

import posixpath
import time
from collections.abc import Collection, Iterable

from graphlake.lake.splits import split_word
from graphlake.storage.base import Storage, map_in_threads

# It must not be empty, because Polars skips empty files.
_MARKER_TEXT = (
    b"graphlake is changing this folder, and this file keeps readers from mixing old and new rows.\n"
    b"If no run is under way, `graphlake run` finishes the change.\n"
)

_MARKER_ENDING = "-unfinished.parquet"


def replace_folder(storage: Storage, folder: str, names: Collection[str], staged: str, scratch: str) -> list[str]:
    """Make `folder` hold just these relative paths, each from `staged` if it is there, and else as it was.

    Calling it again finishes an interrupted call. A name found in neither place is left out.
    `scratch` is for this folder alone, and may be removed once a call has returned.

    Returns:
        The old files and the markers that are left. Give them to `remove_leftovers` once no manifest names them.
    """
    if storage.swap_folder(folder, names, staged, scratch):
        return []
    present, ready = storage.walk(folder).files.keys(), storage.walk(staged).files
    wanted = {f"{folder}/{name}" for name in names}
    sizes = {name: ready[f"{staged}/{name}"].size for name in names if f"{staged}/{name}" in ready}
    changing, overwritten = present ^ wanted, present & {f"{folder}/{name}" for name in sizes}
    # One file comes or goes in one step. A file that is overwritten may be missing for a moment.
    markers = mark(storage, changing | overwritten, scratch) if len(changing) > 1 or overwritten else []
    map_in_threads(storage, lambda name: storage.copy(f"{staged}/{name}", f"{folder}/{name}", sizes[name]), sizes)
    return sorted((present - wanted).union(markers))


def remove_leftovers(storage: Storage, paths: Collection[str]) -> None:
    """Delete old files, and only then the markers that guard them."""
    if paths:
        time.sleep(storage.listing_seconds)  # A listing that began before the markers came must still find its files.
    storage.remove_files([path for path in paths if not path.endswith(_MARKER_ENDING)])
    storage.remove_files([path for path in paths if path.endswith(_MARKER_ENDING)])


def remove_folder(storage: Storage, folder: str, scratch: str) -> None:
    """Delete a table's folder, or that of one of its collections, so that no reader gets only a part of its rows."""
    files = storage.walk(folder).files.keys()
    remove_leftovers(storage, sorted({*files, *mark(storage, files, scratch)}))
    storage.remove(folder)


def mark(storage: Storage, paths: Iterable[str], scratch: str) -> list[str]:
    """Put markers into the folders of these files, and return the markers' paths."""
    folders = sorted({posixpath.dirname(path) for path in paths})
    # One sorts first, for a query that stops early. One sorts last, for a listing that began before the change.
    markers = [
        f"{folder}/{edge}-{split_word(posixpath.basename(folder).removeprefix('split='))}{_MARKER_ENDING}"
        for folder in folders
        for edge in "0z"
    ]
    # A write that is killed would leave its temporary file in the table's folder, and a copy does not.
    storage.write(draft := f"{scratch}/marker", _MARKER_TEXT)
    map_in_threads(storage, lambda marker: storage.copy(draft, marker, len(_MARKER_TEXT)), markers)
    return markers
