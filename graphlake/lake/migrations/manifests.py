"""Bringing manifests from each format version to the next.

A *step* changes one manifest, and leads to one version. Each manifest states its own version, so a migration may be
killed anywhere, and readers can take the same steps in memory.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from graphlake.lake.folder import FORMAT_VERSION, DamagedRecordError, LakeFolder
from graphlake.lake.manifest import Manifest, ShardRecord, TableRecord
from graphlake.lake.migrations.dagster_home import remove_outdated_config
from graphlake.util.digest import digest_of

_ABSENT_IN_VERSION_1 = {"tables": {}, "version": "", "stage_version": 1, "options": {}, "format": 1}
_OPTION_OF_STAGE = {"prune": "keep_unused_inputs", "folds": "folds"}
_LAYOUT_COLLECTIONS = ("xla-default", "xla-random", "nlp-default", "nlp-random", "custom")
_HOLDINGS = {
    **{(f"tile-{name}", "ingest"): ("hlo_features", "tile_configs") for name in ("xla", "custom")},
    **{(f"layout-{name}", "ingest"): ("hlo_features", "layout_configs") for name in _LAYOUT_COLLECTIONS},
    ("xla-programs", "xla_ingest"): ("hlo_features", "programs"),
    ("kaldi-nnet3", "nnet3_ingest"): ("cindex_graphs",),
}
"""What each collection of versions 1 to 3 holds, by its name and the stage that reads its sources."""


def _to_version_2(lake: LakeFolder, collection: str, stage: str, manifest: Manifest) -> Manifest:
    """List the manifest's tables and work out its version, both of which version 1 left to the code."""
    internal = lake.storage.children(lake.private("tables"))
    names = sorted({*manifest.placeholders, *(name for shard in manifest.shards for name in shard.files)})
    shard_versions = [
        digest_of(shard.fingerprint, {table: file.digest for table, file in shard.files.items()})
        for shard in manifest.shards
    ]
    tables = {name: TableRecord(name, name in internal, b"") for name in names}
    return replace(manifest, tables=tables, version=digest_of(shard_versions))


def _to_version_4(lake: LakeFolder, collection: str, stage: str, manifest: Manifest) -> Manifest:
    """Record what the collection holds, which the code used to tell from its name.

    Also record the schemas and options that version 1 left out, since the steps to versions 2 and 3 did not always.
    """
    tables = dict(manifest.tables)
    for name, table in manifest.tables.items():
        if not table.arrow_schema:
            schema = _schema_in_files(lake, collection, stage, manifest, name)
            tables[name] = TableRecord.of(name, table.internal, schema)
    options = manifest.options
    if stage in _OPTION_OF_STAGE and manifest.inputs and not options:
        # Version 1 kept the options of all stages together, in the lake's settings.
        options = {name: value for name, value in lake.settings().options.items() if name == _OPTION_OF_STAGE[stage]}
    if stage == "xla_ingest" and manifest.stage_version == 1:
        # Its peaks are wrong for GPUs and TPUs. Readers warn of the rows of a file that is pending.
        shards = [replace(s, notes=s.notes | {"pending": list(s.notes.get("held", ()))}) for s in manifest.shards]
        manifest = replace(manifest, shards=shards)
    return replace(manifest, tables=tables, options=options, holds=_HOLDINGS.get((collection, stage), ()))


def _to_version_6(lake: LakeFolder, collection: str, stage: str, manifest: Manifest) -> Manifest:
    """Update the notes of a format's shards, and have the next run redo those that may be wrong."""
    if not manifest.holds:
        return manifest
    shards = [_with_former_ids(shard) for shard in manifest.shards]
    return replace(manifest, shards=[replace(s, provisional=True) if _may_be_out_of_order(s) else s for s in shards])


def _with_former_ids(shard: ShardRecord) -> ShardRecord:
    """Let each quarantine name a former id for each of its files. It used to name one, for its only file."""
    quarantines = (shard.notes or {}).get("aside", [])
    if not any(each.get("former_id") for each in quarantines):
        return shard
    quarantines = [
        each | {"former_ids": dict.fromkeys(each["held"], each["former_id"])} if each.get("former_id") else each
        for each in quarantines
    ]
    # Doing the shard again renews the copy of the record that lies in the quarantine's folder.
    return replace(shard, notes=shard.notes | {"aside": quarantines}, provisional=True)


def _may_be_out_of_order(shard: ShardRecord) -> bool:
    """A large shard of both tile arrays and tile protos could list its graphs and their configs in different orders."""
    rows = {table: file.rows for table, file in shard.files.items()}
    is_large = rows.get("tile_configs", 0) > 1 << 17 or rows.get("nodes", 0) > 1 << 16
    return is_large and {"instructions", "tile_configs"} <= rows.keys()


def _schema_in_files(lake: LakeFolder, collection: str, stage: str, manifest: Manifest, table: str) -> pa.Schema:
    """Read a table's schema from a file that is published or staged. It has no columns if every file is lost."""
    live = lake.collection_folder(manifest.tables[table], collection)
    for file in manifest.files(table):
        for folder in (live, lake.private(f"staging/{collection}/{stage}/{table}")):
            with suppress(FileNotFoundError, pa.ArrowException), lake.storage.open(f"{folder}/{file.name}") as content:
                return pq.read_schema(content)
    return pa.schema([])


STEPS: dict[int, Callable[[LakeFolder, str, str, Manifest], Manifest]] = {
    2: _to_version_2,
    4: _to_version_4,
    6: _to_version_6,
}
"""Each step, by the version that it leads to. Versions 3 and 5 changed only the Parquet files: see `files`."""


def upgraded(lake: LakeFolder, collection: str, stage: str, manifest: Manifest, target: int | None = None) -> Manifest:
    """Return a stage's manifest in the format version `target`, by default today's. Nothing is written.

    Raises:
        GraphlakeError: A newer release wrote the manifest.
    """
    lake.require_readable(manifest.format)
    for version in range(manifest.format + 1, (target or FORMAT_VERSION) + 1):
        if version in STEPS:
            manifest = STEPS[version](lake, collection, stage, manifest)
        manifest = replace(manifest, format=version)
    return manifest


def load_manifest(lake: LakeFolder, name: str) -> Manifest | None:
    """Read the manifest `_graphlake/<name>` in whichever format version it has. Return None if it is not there.

    Raises:
        DamagedRecordError: The file is not as it was written.
    """
    fields = lake.load(name, dict[str, Any])
    try:
        return None if fields is None else msgspec.convert(_ABSENT_IN_VERSION_1 | fields, Manifest)
    except msgspec.ValidationError as error:
        raise DamagedRecordError(lake.private(name), error) from error


def migrate(lake: LakeFolder) -> None:
    """Save a lake's manifests in today's format, or make a new lake. The caller holds the lock.

    That includes the manifests that a killed run was about to publish.
    """
    for version in range((lake.format_version() or 1) + 1, FORMAT_VERSION + 1):
        commits = [(c, stage, f"staging/{c}/{stage}/commit.json") for c, stage in lake.unfinished_commits()]
        published = [(c, stage, f"manifests/{c}/{stage}.json") for c in lake.collections() for stage in lake.stages(c)]
        for collection, stage, name in commits + published:
            if (manifest := load_manifest(lake, name)) and manifest.format < version:
                manifest = upgraded(lake, collection, stage, manifest, version)
                if name.startswith("staging/"):
                    _undo_half_swaps(lake, collection, manifest)
                lake.save(name, manifest)
        remove_outdated_config(lake)
        lake.save_format_version(version)


def _undo_half_swaps(lake: LakeFolder, collection: str, manifest: Manifest) -> None:
    """Put back each folder that a run had moved away when it was killed. Older releases swapped by two renames."""
    for table in manifest.tables.values():
        live, moved = lake.collection_folder(table, collection), lake.private(f"retired/{collection}/{table.name}/old")
        if lake.storage.exists(moved) and not lake.storage.exists(live):
            lake.storage.move(moved, live)
