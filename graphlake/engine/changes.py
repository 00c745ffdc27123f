"""Counting the graphs that a run adds, changes and removes."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from graphlake.engine.format import Format
from graphlake.engine.sourcing import notes_of
from graphlake.lake.parquet import ShardReader
from graphlake.lake.state import LakeState, StoredFile
from graphlake.sources.catalog import Key
from graphlake.util.text import counted


class FileGraphs(NamedTuple):
    """What the tables hold of one source file."""

    version: str
    num_graphs: int


@dataclass(frozen=True)
class Changes:
    """Numbers of graphs. A graph counts as changed when the content of its source file has changed."""

    added: int = 0
    changed: int = 0
    removed: int = 0

    @classmethod
    def between(cls, before: Mapping[Key, FileGraphs], after: Mapping[Key, FileGraphs]) -> "Changes":
        added = changed = removed = 0
        for key in before.keys() | after.keys():
            old, new = (each.get(key, FileGraphs("", 0)) for each in (before, after))
            added += max(new.num_graphs - old.num_graphs, 0)
            removed += max(old.num_graphs - new.num_graphs, 0)
            if old.version != new.version:
                changed += min(old.num_graphs, new.num_graphs)
        return cls(added, changed, removed)

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(self.added + other.added, self.changed + other.changed, self.removed + other.removed)

    def __str__(self) -> str:
        return f"{counted(self.added, 'graph')} added, {self.changed:,} changed, {self.removed:,} removed"


def graphs_by_file(state: LakeState, its_format: Format, collection: str) -> dict[Key, FileGraphs]:
    """List the source files that have rows in a collection's tables."""
    if not (manifest := state.manifest_of(collection, its_format.graphs.name)):
        return {}
    stored = {(shard.split, shard.name): shard for shard in state.shards(collection, [its_format.graphs.name])}
    files: dict[Key, FileGraphs] = {}
    for record in manifest.shards:
        if shard := stored.get((record.split, record.name)):
            held = notes_of(record).held
            counts = _count_graphs(its_format, shard.files[its_format.graphs.name], list(held))
            files |= {(record.split, id_): FileGraphs(version, counts[id_]) for id_, version in held.items()}
    return files


def _count_graphs(its_format: Format, graphs: StoredFile, file_ids: list[str]) -> Counter[str]:
    """By the id of each file in a shard. The table is read only where the manifest cannot tell."""
    if len(file_ids) == 1:
        return Counter({file_ids[0]: graphs.record.rows})
    if graphs.record.rows > len(file_ids):
        with suppress(OSError, pa.ArrowException), ShardReader({its_format.graphs.name: [graphs.path]}) as reader:
            graph_ids = reader.read(its_format.graphs, ["graph_id"])["graph_id"].to_pylist()
            known = set(file_ids)
            return Counter(its_format.file_of(graph_id, known) for graph_id in graph_ids)
    return Counter(file_ids)
