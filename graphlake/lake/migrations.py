"""From each format version to the next.

A step needs no source, and changes one manifest at a time. Each manifest states its own version, so a step may be
killed anywhere, and readers can take the same steps in memory. What changes in the tables' files is left to
`file_migration`, since readers that follow the manifests can read those as they are.
"""

from collections.abc import Callable

import msgspec

from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.lake.manifest import Manifest, TableRecord
from graphlake.util.digest import digest_of


def _describe_tables(lake: LakeFolder, collection: str, stage: str, manifest: Manifest) -> Manifest:
    """Version 1 left it to the code to know a manifest's tables, and to work out its version."""
    internal = lake.storage.children(lake.private("tables"))
    names = sorted({*manifest.placeholders, *(name for shard in manifest.shards for name in shard.files)})
    shard_versions = [
        digest_of(shard.fingerprint, {table: file.digest for table, file in shard.files.items()})
        for shard in manifest.shards
    ]
    tables = {name: TableRecord(name, name in internal, b"") for name in names}
    return msgspec.structs.replace(manifest, tables=tables, version=digest_of(shard_versions))


def _keep_manifest(lake: LakeFolder, collection: str, stage: str, manifest: Manifest) -> Manifest:
    """Version 3 changes only the names and the encodings of files."""
    return manifest


_HOLDINGS = {
    ("tile-xla", "ingest"): ("hlo_features", "tile_configs"),
    ("tile-custom", "ingest"): ("hlo_features", "tile_configs"),
    ("layout-xla-default", "ingest"): ("hlo_features", "layout_configs"),
    ("layout-xla-random", "ingest"): ("hlo_features", "layout_configs"),
    ("layout-nlp-default", "ingest"): ("hlo_features", "layout_configs"),
    ("layout-nlp-random", "ingest"): ("hlo_features", "layout_configs"),
    ("layout-custom", "ingest"): ("hlo_features", "layout_configs"),
    ("xla-programs", "xla_ingest"): ("hlo_features", "programs"),
    ("kaldi-nnet3", "nnet3_ingest"): ("cindex_graphs",),
}
"""What each collection of versions 1 to 3 holds, by its name and the stage that reads its sources."""


def _say_what_collections_hold(lake: LakeFolder, collection: str, stage: str, manifest: Manifest) -> Manifest:
    """Up to version 3, the code told from a collection's name what it holds."""
    return msgspec.structs.replace(manifest, holds=_HOLDINGS.get((collection, stage), ()))


STEPS: dict[int, Callable[[LakeFolder, str, str, Manifest], Manifest]] = {
    2: _describe_tables,
    3: _keep_manifest,
    4: _say_what_collections_hold,
}
"""By the version that each leads to."""


def upgraded(lake: LakeFolder, collection: str, stage: str, manifest: Manifest, target: int | None = None) -> Manifest:
    lake.require_readable(manifest.format)
    for version in range(manifest.format + 1, (target or FORMAT_VERSION) + 1):
        manifest = msgspec.structs.replace(STEPS[version](lake, collection, stage, manifest), format=version)
    return manifest
