"""Snapshots: versions of a lake that are kept under a name.

Each is a lake of its own in `_snapshots/<name>/`, whose files are links to those that were live.
"""

import os
import re
from datetime import UTC, datetime

from graphlake.errors import GraphlakeError
from graphlake.lake.card import renew_card
from graphlake.lake.folder import IGNORED_NAMES, SNAPSHOT_RECORD, SNAPSHOTS, LakeFolder, SnapshotRecord
from graphlake.lake.inventory import Inventory, refuse_links
from graphlake.lake.replacing import remove_leftovers, replace_folder
from graphlake.lake.state import LakeState

_NAME = re.compile(r"[^\W_][\w.-]{0,59}")


def lake_to_read(path: str | os.PathLike[str], snapshot: str | None = None) -> LakeFolder:
    """Return the lake at a path, or one of its snapshots. Raises GraphlakeError if that is not there."""
    lake = LakeFolder.existing(path)
    if snapshot is None:
        return lake
    if not (folder := _folder_of(lake, snapshot)).snapshot_record():
        raise _no_such(lake, snapshot)
    return LakeFolder.existing(folder.root)


def list_snapshots(lake: LakeFolder) -> dict[str, SnapshotRecord | None]:
    """Return each snapshot's record by its name, or None for one whose making or deleting was interrupted."""
    names = (name for name in lake.storage.children(f"{lake.root}/{SNAPSHOTS}") if name not in IGNORED_NAMES)
    return {name: _folder_of(lake, name).snapshot_record() for name in names if _NAME.fullmatch(name)}


def take_snapshot(state: LakeState, name: str) -> LakeFolder:
    """Keep the lake's tables under a name, and return the snapshot's folder. The caller holds the lock.

    Raises:
        GraphlakeError: The name is taken or not allowed, a table lags, or a file is missing or damaged.
    """
    lake, kept = state.lake, _folder_of(state.lake, name)
    if kept.snapshot_record():
        raise GraphlakeError(f"There is a snapshot {name} already. Choose another name, or delete it first.")
    _require_complete(state)
    refuse_links(lake, f"{lake.root}/{SNAPSHOTS}", 0)
    lake.storage.remove(kept.root)
    scratch = kept.private("retired")
    for collection, manifests in state.all_manifests().items():
        for table in (table for manifest in manifests.values() for table in manifest.tables.values()):
            names = [file.record.name for file in state.files(collection, table.name)]
            target, live = (each.collection_folder(table, collection) for each in (kept, lake))
            remove_leftovers(lake.storage, replace_folder(lake.storage, target, names, live, scratch))
    for part in ("format.json", "settings.json", "catalogs", "manifests"):
        for path in lake.storage.walk(lake.private(part)).files:
            lake.storage.write(kept.root + path.removeprefix(lake.root), lake.storage.read(path))
    renew_card(LakeState(kept))
    lake.storage.remove(scratch)
    kept.save(
        SNAPSHOT_RECORD, SnapshotRecord(datetime.now(UTC).replace(microsecond=0), state.version), with_checksum=False
    )
    return kept


def delete_snapshot(lake: LakeFolder, name: str) -> None:
    """Delete a snapshot. Raises GraphlakeError if there is none of that name. The caller holds the lock."""
    if not lake.storage.exists((folder := _folder_of(lake, name)).root):
        raise _no_such(lake, name)
    refuse_links(lake, f"{lake.root}/{SNAPSHOTS}", 1)
    lake.storage.remove(folder.private(SNAPSHOT_RECORD))
    lake.storage.remove(folder.root)


def _require_complete(state: LakeState) -> None:
    if not state.collections:
        raise GraphlakeError(f"{state.lake.root} has no tables yet. Run first: graphlake run")
    tables = [*state.lake.settings().tables, *state.public_tables()]
    for collection, manifests in state.all_manifests().items():
        state.require_current(collection, tables)
        for stage in manifests:
            if faults := Inventory(state, collection, stage).faults():
                path, fault = next(iter(faults.items()))
                raise GraphlakeError(f"{path} is {fault}, so no snapshot was taken. Run first: graphlake run")


def _folder_of(lake: LakeFolder, name: str) -> LakeFolder:
    if not _NAME.fullmatch(name):
        raise GraphlakeError(
            f"{name!r} cannot name a snapshot. Start with a letter or a digit, and go on with up to 59 of those, "
            "dots, dashes or underscores."
        )
    return LakeFolder(f"{lake.root}/{SNAPSHOTS}/{name}")


def _no_such(lake: LakeFolder, name: str) -> GraphlakeError:
    whole = [each for each, record in list_snapshots(lake).items() if record]
    return GraphlakeError(f"{lake.root} has no snapshot {name}. It has: {', '.join(whole) or 'none'}.")
