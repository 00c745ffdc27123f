"""Mending a lake's bookkeeping from its tables, which may be the only copy of the graphs."""

from collections.abc import Callable

from graphlake.engine.format import Format
from graphlake.engine.reconstruct import reconstruct_manifest
from graphlake.engine.registry import Registry
from graphlake.engine.rejections import rejections_in
from graphlake.engine.source_notes import notes_in
from graphlake.engine.staging import settled
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import FORMAT_VERSION, DamagedRecordError, LakeFolder
from graphlake.lake.inventory import move_to_strays, stray_files
from graphlake.lake.manifest import Manifest
from graphlake.lake.settings import LakeSettings
from graphlake.lake.state import LakeState, StoredFile, open_files
from graphlake.sources.catalog import Catalog, Key, SourceFile, load_catalog


def unmigrated(lake: LakeFolder) -> LakeState:
    """Open a lake for a command that holds its lock but only reads. A lake of an earlier format is left as it is.

    Raises:
        GraphlakeError: A run on such a lake was killed while it published, and finishing that would migrate it.
    """
    if lake.format_version() == FORMAT_VERSION:
        return settled(lake)
    if lake.unfinished_commits():
        raise GraphlakeError(
            f"A run on {lake.root} was interrupted while it published. Finish it first, with the release that began "
            "it or with `graphlake run`, which also migrates the lake."
        )
    return LakeState(lake)


def repaired(lake: LakeFolder, registry: Registry, warn: Callable[[str], None]) -> LakeState:
    """Open a lake for a run, which holds its lock. Each repair is reported through `warn`.

    The lake is migrated, publications are finished, damaged or lost records are made anew, and strays are moved away.
    """
    while True:
        try:
            state = settled(lake)
            lake.settings()
            state.all_manifests()
            for collection in registry.collections:
                load_catalog(lake, collection)
            break
        except DamagedRecordError as error:
            warn(f"{error.path} is damaged; moved to {move_to_strays(lake, error.path)}")
    strays = stray_files(state, registry.tables)
    for collection in collections_without_record(state, registry, strays):
        if reconstruct_manifest(state, registry.format_of[collection], collection, strays):
            warn(f"The record of {collection}'s graphs was lost, and has been rebuilt from its tables.")
            strays = stray_files(state, registry.tables)
    for path in strays:
        warn(f"{path} is no part of the lake; moved to {move_to_strays(lake, path)}")
    if state.collections and not lake.storage.exists(lake.private("settings.json")):
        manifests = (manifest for by_stage in state.all_manifests().values() for manifest in by_stage.values())
        options = {name: value for manifest in manifests for name, value in manifest.options.items()}
        lake.save_settings(LakeSettings(options=options))
        warn(f"{lake.root} has lost its settings. Its graphs stay; to have it follow a source, run that again.")
    return state


def collections_without_record(state: LakeState, registry: Registry, strays: list[str]) -> list[str]:
    """List the collections that have no ingest manifest, although other manifests or files show an ingest."""
    lost = []
    for collection, stage in registry.format_of.items():
        folders = tuple(f"{state.lake.collection_folder(table, collection)}/" for table in stage.writes)
        has_files = any(path.startswith(folders) for path in strays)
        has_later_stages = any(manifest.inputs for manifest in state.manifests(collection).values())
        if (has_files or has_later_stages) and not state.manifest_of(collection, stage.graphs.name):
            lost.append(collection)
    return lost


def held_versions(manifest: Manifest | None) -> dict[Key, str]:
    """Return the version of each source file that has rows in the tables or in quarantine, by its key."""
    return {
        (split, graph_id): version
        for split, notes in notes_in(manifest)
        for held in (*(quarantine.held for quarantine in notes.quarantines), notes.held)
        for graph_id, version in held.items()
    }


def stored_catalog(state: LakeState, stage: Format, collection: str) -> Catalog:
    """Return a collection's catalog, with an entry for every file that has rows.

    So the loss of a catalog deletes no rows: only the user does that.
    """
    catalog = load_catalog(state.lake, collection) or Catalog(refused=rejections_in(state, collection))
    manifest = state.manifest_of(collection, stage.graphs.name)
    held = held_versions(manifest)
    if not (unlisted := held.keys() - {file.key for file in catalog.files}):
        return catalog
    files = state.files(collection, stage.graphs.name)
    for _, notes in notes_in(manifest):
        files += [each.stored_rows(state.lake, collection).files[stage.graphs.name] for each in notes.quarantines]
    file_ids = {file_id for _, file_id in held}
    paths: dict[Key, str] = {}
    for file in filter(StoredFile.is_intact, files):
        with open_files({stage.graphs.name: file}) as reader:
            for row in reader.read(stage.graphs).to_pylist():
                paths.setdefault((file.split, stage.file_of(row["graph_id"], file_ids)), row["source_path"])
    restored = (SourceFile.known_by_rows(paths.get(key, "/".join(key)), key, held[key]) for key in unlisted)
    made_up = set(map("/".join, held))  # No scan would ever take back a rejection of such a path.
    refused = [rejection for rejection in catalog.refused if rejection.source_path not in made_up]
    return Catalog(sorted([*catalog.files, *restored], key=lambda file: file.key), refused, catalog.copies)
