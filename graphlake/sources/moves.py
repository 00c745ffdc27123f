"""Telling a file that was moved or renamed from one that was deleted.

A file has moved if its content arrives under a new name. An equal file that was there all along does not count, so
deleting one of two equal files is a deletion. One run may read the new name and a later one miss the old name, as when
they work on different collections or sources. The lake therefore remembers a move until the old rows are gone.
"""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Set
from contextlib import suppress

from graphlake.lake.folder import DamagedRecordError, LakeFolder

Moves = dict[str, str]
"""Each file's new path, by its old path."""

_RECORD = "moves.json"


def match_moves(departed: Mapping[str, str], offered: Mapping[str, str], arrived: Set[str], earlier: Moves) -> Moves:
    """Pair files that have departed with new files of the same content, one to one.

    Args:
        departed: The fingerprint of each file that has rows in the lake and was not found, by its path.
        offered: The fingerprint of each file that the lake has rows of or is about to read, by its path.
        arrived: The paths in `offered` whose content is new to the lake under their key.
        earlier: The moves that earlier runs saw.
    """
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
