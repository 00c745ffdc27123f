"""Bringing the catalogs up to date with a scan.

There is one rule for deleting. A file that has rows in the lake and is no longer in its source is *missing*, and its
rows stay until the user allows their deletion. A file whose content has turned up under another name has *moved*, and
its rows follow it. Of the files that were found for one key, the one that the lake reads is the key's *holder*.
"""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from graphlake.sources.catalog import Catalog, CollectionFiles, Holders, Rejection, SourceFile
from graphlake.sources.moves import Moves, find_moves
from graphlake.sources.scan import Scan
from graphlake.storage import storage_for


def reconcile(
    scan: Scan, stored: Mapping[str, CollectionFiles], earlier_moves: Moves, *, allow_delete: bool
) -> tuple[dict[str, CollectionFiles], Moves]:
    """Work out what each collection should hold from now on. Nothing is written.

    Args:
        scan: What the sources hold now.
        stored: What the lake has of each collection. All of them are needed, because a file may move between two.
        earlier_moves: The moves that earlier runs saw.
        allow_delete: Whether missing files leave the catalogs.

    Returns:
        Each collection with its new catalog and its missing and moved files, and the moves to remember.
    """
    found = {file.path: file for files in stored.values() for file in files.found}
    seen = {*found, *scan.skipped, *(each.source_path for refused in scan.refused.values() for each in refused)}
    holders, updated = {}, {}
    for collection, files in stored.items():
        holders[collection], clashes = _choose_holders(scan, collection, files)
        refused = {r for r in files.catalog.refused if r.source_path not in seen and not scan.is_gone(r.source_path)}
        refused.update(scan.refused[collection], clashes)
        updated[collection] = replace(files, catalog=replace(files.catalog, refused=sorted(refused)))
    moves = find_moves(scan, stored, holders, earlier_moves)
    return {c: _with_new_files(scan, updated[c], holders[c], found, moves, allow_delete) for c in stored}, moves


def _with_new_files(
    scan: Scan,
    stored: CollectionFiles,
    holders: Holders,
    found: dict[str, SourceFile],
    moves: Moves,
    allow_delete: bool,
) -> CollectionFiles:
    """Put the holders into a collection's catalog, and decide what becomes of each file that was not found."""
    files, missing, moved = {key: file for key, file in holders.items() if file}, [], []
    damaged_keys = {found[path].key for path in found.keys() & scan.unknown}
    for file in stored.catalog.files:
        held_version = stored.held.get(file.key)
        if file.key in holders or not scan.is_gone(file.path):
            files.setdefault(file.key, file)
        elif held_version is None or file.path in scan.superseded:
            continue
        elif _has_moved(file, held_version, found, moves):
            moved.append(file.path)
        else:
            # It is not missing if its whole source is empty, or if a damaged file of its name has turned up elsewhere.
            is_missing = scan.would_have_found(file.path) and file.key not in damaged_keys
            if is_missing and allow_delete:
                continue
            is_bad = file.version != held_version
            files[file.key] = SourceFile.known_by_rows(file.path, file.key, held_version) if is_bad else file
            if is_missing:
                missing.append(file.path)
    paths, versions = {file.path for file in files.values()}, {file.version for file in files.values()}
    copies = [file for file in stored.catalog.copies if file.path not in paths and file.version in versions]
    copies.sort(key=lambda file: file.path)
    catalog = Catalog([files[key] for key in sorted(files)], stored.catalog.refused, copies)
    former_ids = {key: former for key, former in stored.former_ids.items() if key in files}
    return replace(stored, catalog=catalog, former_ids=former_ids, missing=missing, moved=moved)


def _has_moved(file: SourceFile, held_version: str, found: dict[str, SourceFile], moves: Moves) -> bool:
    if at_same_path := found.get(file.path):
        # It now has another key. If it is as bad as before, it gives no rows there, so its last good ones stay.
        return not at_same_path.version == file.version != held_version
    return file.path in moves


def _choose_holders(scan: Scan, collection: str, files: CollectionFiles) -> tuple[Holders, list[Rejection]]:
    """Choose each key's holder, and reject each file that differs from it or, where there is none, from its rivals."""
    by_key = defaultdict(list)
    # Of equal copies, one that lies on its own is read rather than one in an archive.
    for file in sorted(files.found, key=lambda file: (file.path != file.blob.file, file.path)):
        by_key[file.key].append(file)
    present = {file.key: file for file in files.catalog.files}
    holders = {key: _holder(scan, present.get(key), files.held.get(key), found) for key, found in by_key.items()}
    clashes = []
    for file in files.found:
        holder = holders[file.key]
        if rivals := [each.path for each in ([holder] if holder else by_key[file.key]) if each.version != file.version]:
            is_elsewhere = holder and scan.root_of(holder.path) != scan.root_of(file.path)
            advice = "rename one, or forget the other's source" if is_elsewhere else "rename or remove one"
            both = f"{file.path} and {' and '.join(rivals)} are both {collection}/{file.split}/{file.graph_id}"
            clashes.append(Rejection(file.path, file.split, f"{both}, but differ; {advice}"))
    return holders, clashes


def _holder(
    scan: Scan, present: SourceFile | None, held_version: str | None, found: list[SourceFile]
) -> SourceFile | None:
    """Choose the file that gets a key: the one that has it now, or a copy of that, or a new file without rivals."""
    if present:
        if same := next((file for file in found if file.path == present.path), None):
            return same
        is_out_of_sight = not scan.would_have_found(present.path) and scan.is_followed(present.path)
        if is_out_of_sight and storage_for(present.blob.file).exists(present.blob.file):
            return present
        if copy := next((file for file in found if file.version == held_version), None):
            return copy
        if is_out_of_sight and held_version is not None:  # Its source is away, so the lake has the only copy.
            return present
    readable = [file for file in found if file.fingerprint] or found
    return readable[0] if len({file.version for file in readable}) == 1 else None
