"""What a lake holds, from its manifests alone."""

from collections import Counter
from dataclasses import dataclass, field

from graphlake.lake.folder import LakeFolder
from graphlake.sources.catalog import Rejection
from graphlake.stages.registry import STAGES
from graphlake.stages.rejections import rejections_in
from graphlake.stages.sourcing import notes_in


@dataclass
class Overview:
    rows: Counter[str] = field(default_factory=Counter)
    """By table, like `sizes`."""
    sizes: Counter[str] = field(default_factory=Counter)
    source_files: dict[str, Counter[str]] = field(default_factory=dict)
    """How many have rows in the lake, by collection and split."""
    rejections: dict[str, list[Rejection]] = field(default_factory=dict)
    """By collection."""


def overview_of(lake: LakeFolder) -> Overview:
    overview = Overview()
    for collection in lake.collections():
        for stage in STAGES.all:
            if not (manifest := lake.manifest(stage.name, collection)):
                continue
            for table in stage.public_tables:
                overview.rows[table.name] += manifest.rows(table)
                overview.sizes[table.name] += manifest.size(table)
            for split, notes in notes_in(None if stage.reads else manifest):
                if notes.held:
                    overview.source_files.setdefault(collection, Counter())[split] += len(notes.held)
        overview.rejections[collection] = rejections_in(lake, collection)
    return overview
