"""The record that a format's manifest keeps of each shard's source files."""

from collections.abc import Iterator

import msgspec

from graphlake.engine.stored_rows import Quarantine
from graphlake.lake.manifest import Manifest, ShardRecord
from graphlake.sources.catalog import Rejection


class SourceNotes(msgspec.Struct, omit_defaults=True):
    """What became of each source file of one shard. The manifest keeps it as the shard's notes."""

    held: dict[str, str] = {}
    """For each file that has rows in the tables, by its id, the version of the content that they come from."""
    rejected: list[Rejection] = []
    warnings: list[str] = []
    pending: list[str] = []
    """The ids of files to read again once a source offers them: they were out of reach, or their rows are outdated."""
    moved: list[str] = []
    """The ids of files whose rows are right, but still name a former path. They too are read again when possible."""
    quarantines: list[Quarantine] = msgspec.field(default_factory=list, name="aside")
    rejected_by: str = ""
    """The `reader_digest` of the installation that rejected the files. Any other installation tries them again."""


def notes_of(shard: ShardRecord) -> SourceNotes:
    return msgspec.convert(shard.notes, SourceNotes)


def notes_in(manifest: Manifest | None) -> Iterator[tuple[str, SourceNotes]]:
    """Yield the split and the notes of each shard of a format's manifest."""
    if manifest:
        yield from ((shard.split, notes_of(shard)) for shard in manifest.shards)
