"""Counting the graphs that a run adds, changes and removes."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from graphlake.engine.format import Format
from graphlake.engine.source_notes import notes_of
from graphlake.lake.parquet import ShardReader
from graphlake.lake.state import LakeState
from graphlake.util.text import counted

GraphCounts = Counter[tuple[str, str, str]]
"""How many graphs the tables hold of each source file, by the file's split, id and version."""


@dataclass(frozen=True)
class Changes:
    """These are numbers of graphs. A graph counts as changed when the content of its source file has changed."""

    added: int = 0
    changed: int = 0
    removed: int = 0

    @classmethod
    def between(cls, before: GraphCounts, after: GraphCounts) -> "Changes":
        old, new = (Counter({key[:2]: count for key, count in counts.items()}) for counts in (before, after))
        kept, unchanged = (old & new).total(), (before & after).total()
        return cls((new - old).total(), kept - unchanged, (old - new).total())

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(self.added + other.added, self.changed + other.changed, self.removed + other.removed)

    def __str__(self) -> str:
        return f"{counted(self.added, 'graph')} added, {self.changed:,} changed, {self.removed:,} removed"


def graphs_by_file(state: LakeState, its_format: Format, collection: str) -> GraphCounts:
    """Count the published graphs of each source file. The table is read only where the manifest cannot tell."""
    graphs, counts = its_format.graphs, GraphCounts()
    manifest = state.manifest_of(collection, graphs.name)
    if not manifest:
        return counts
    paths = {file.record: file.path for file in state.files(collection, graphs.name)}
    for record in (record for record in manifest.shards if graphs.name in record.files):
        held, file = notes_of(record).held, record.files[graphs.name]
        by_id = dict.fromkeys(held, file.rows if len(held) == 1 else 1)
        if 1 < len(held) < file.rows:
            # If the Parquet file is damaged, the run is about to replace it, and each source file counts as one graph.
            with suppress(OSError, pa.ArrowException), ShardReader({graphs.name: [paths[file]]}) as reader:
                graph_ids = reader.read(graphs, ["graph_id"])["graph_id"].to_pylist()
                by_id = Counter(its_format.file_of(graph_id, held) for graph_id in graph_ids)
        counts.update({(record.split, id_, version): by_id[id_] for id_, version in held.items()})
    return counts
