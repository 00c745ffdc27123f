"""What the page of a lake needs to know of one collection."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from graphlake.engine.planner import Lag, lag_of
from graphlake.engine.registry import Registry
from graphlake.engine.rejections import rejections_in
from graphlake.ir.buffers import GRAPH_MEMORY
from graphlake.ir.costs import GRAPH_COSTS
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.splits import ALL_SPLITS, NO_SPLIT
from graphlake.lake.state import LakeState, changed
from graphlake.reader.found import GraphKey
from graphlake.tables.quality import GRAPH_QUALITY, quality_warnings
from graphlake.tables.runtimes import RUNTIME_STATS

Row = dict[str, Any]

TOTALS = {"nodes": "Nodes", "removed": "Removed by pruning", "edges": "Edges", "configs": "Configs"}
"""The caption of each of a format's `totals`."""
_READ = (
    *("graph_id", "num_nodes", "num_configs", "explanation", "min_ns", "spread"),
    *("peak_bytes", "kind", "num_unsized_buffers", "flops"),
)


class Collection:
    """A collection's graphs and totals. A table that lags counts as absent, so all figures are of the same graphs."""

    def __init__(self, state: LakeState, registry: Registry, name: str) -> None:
        self.name, self.state, self.registry = name, state, registry
        self._format, stages = registry.format_of[name], registry.stage_graphs[name]
        self._tables = {table for table in stages.table_names if lag_of(state, stages, name, table) is not Lag.NEW}
        self.lagging: set[str] = set()
        """The tables that were asked for, and are missing or out of date."""
        self.rejections = rejections_in(state, name)
        self.graphs = self._graphs()
        """Each graph's row of several tables, with its `warnings`, in the order of splits and ids."""
        self.totals = self._totals()

    def has(self, table: str) -> bool:
        """Return whether a table can have rows here, and is up to date."""
        if table in self._tables and self.state.lags(self.name, table):
            self.lagging.add(table)
        return table in self._tables - self.lagging

    def rows(self, table: Table, columns: Sequence[str] | None = None) -> Iterator[Row]:
        """Yield a table's rows with their split. Columns that the table lacks are left out."""
        shards = self.state.shards(self.name, [table.name]) if self.has(table.name) else []
        for shard in sorted(shards, key=lambda shard: ALL_SPLITS.index(shard.split)):
            with shard.open(by_size=True) as reader:
                yield from (row | {"split": shard.split} for row in reader.read(table, columns).to_pylist())

    @contextmanager
    def open(self, *tables: Table) -> Iterator[ShardReader]:
        """Give a reader of all the collection's rows. A file's name holds its digest, so no other version is read."""
        files = {table.name: self.state.files(self.name, table.name) for table in tables}
        try:
            with ShardReader({name: [file.path for file in each] for name, each in files.items()}) as reader:
                yield reader
        except (OSError, pa.ArrowInvalid):
            if damaged := next((file for each in files.values() for file in each if not file.is_intact()), None):
                raise changed(damaged.path) from None
            raise

    def _graphs(self) -> dict[GraphKey, Row]:
        graphs = {(row["split"], row["graph_id"]): row for row in self.rows(self._format.graphs, _READ)}
        for table in (RUNTIME_STATS, GRAPH_MEMORY, GRAPH_COSTS):
            for row in self.rows(table, _READ):
                graphs[row["split"], row["graph_id"]] |= row
        warnings = quality_warnings(self.state, self.name) if graphs and self.has(GRAPH_QUALITY.name) else {}
        in_order = sorted(graphs, key=lambda key: (ALL_SPLITS.index(key[0]), key[1]))
        return {GraphKey(self.name, *key): graphs[key] | {"warnings": warnings.get(key, [])} for key in in_order}

    def _totals(self) -> Counter[str]:
        totals = Counter({"Graphs": len(self.graphs), "Rejected files": len(self.rejections)})
        totals.update(key.split.title() for key in self.graphs if key.split != NO_SPLIT)
        for total, tables in self._format.totals.items():
            for table in (table for table in tables if self.graphs and self.has(table.name)):
                totals[TOTALS[total]] += sum(file.record.rows for file in self.state.files(self.name, table.name))
        if self.graphs and self.has(GRAPH_QUALITY.name):
            totals["With warnings"] = sum(bool(graph["warnings"]) for graph in self.graphs.values())
        return totals


def collections_of(state: LakeState, registry: Registry) -> list[Collection]:
    """Read the collections that have graphs or rejected files, and whose format is loaded."""
    known = (Collection(state, registry, name) for name in registry.collections if name in state.collections)
    return [each for each in known if each.graphs or each.rejections]
