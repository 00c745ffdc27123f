"""Telling a file that was moved or renamed from one that was deleted.

A file has moved if its content arrives under a new name. An equal file that was there all along does not count, so
deleting one of two equal files is a deletion. One run may read the new name and a later one miss the old name, as when
they work on different collections or sources. The lake therefore remembers a move until the old rows are gone.
"""

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from graphlake.lake.folder import DamagedRecordError, LakeFolder
from graphlake.sources.catalog import CollectionFiles, Holders
from graphlake.sources.scan import Scan

Moves = dict[str, str]
"""Each file's new path, by its old path."""

_RECORD = "moves.json"


def find_moves(scan: Scan, stored: Mapping[str, CollectionFiles], holders: dict[str, Holders], earlier: Moves) -> Moves:
    """Pair the files that have rows and were not found with new files of the same content, one to one.

    Args:
        scan: What the sources hold now.
        stored: What the lake has of each collection.
        holders: The files that each collection is about to read.
        earlier: The moves that earlier runs saw.
    """
    found = {file.path for files in stored.values() for file in files.found}
    departed, offered, arrived = {}, {}, set()
    for collection, files in stored.items():
        for file in files.catalog.files:
            if file.key in files.held and file.key not in holders[collection] and file.path not in found:
                departed[file.path] = file.fingerprint if file.version == files.held[file.key] else files.held[file.key]
                if not scan.is_gone(file.path):  # This scan did not look at its source.
                    offered[file.path] = departed[file.path]
        for file in filter(None, holders[collection].values()):
            offered[file.path] = file.fingerprint
            if files.held.get(file.key) != file.version:
                arrived.add(file.path)
    moves = {old: new for old, new in earlier.items() if old in departed and offered.get(new) == departed[old]}
    unclaimed: dict[str, list[str]] = defaultdict(list)
    for path in sorted(arrived - set(moves.values())):
        unclaimed[offered[path]].append(path)
    # Among equal files, one that kept its name is the likeliest to have moved.
    for needs_same_name in (True, False):
        for old in sorted(departed.keys() - moves.keys()):
            options = unclaimed[departed[old]]
            ending = f"/{posixpath.basename(old)}" if needs_same_name else ""
            if new := next((path for path in options if path.endswith(ending)), None):
                moves[old] = new
                options.remove(new)
    return moves


def load_moves(lake: LakeFolder) -> Moves:
    """Return the moves of earlier runs. Without the record, a moved file counts as missing, which loses nothing."""
    with suppress(DamagedRecordError):
        return lake.load(_RECORD, dict[str, str]) or {}
    return {}


def save_moves(lake: LakeFolder, moves: Moves) -> None:
    if moves != load_moves(lake):
        lake.save(_RECORD, moves)
