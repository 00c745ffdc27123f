"""The page of a whole lake."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from graphlake.engine.planner import Lag, lag_of
from graphlake.engine.registry import Registry
from graphlake.engine.rejections import rejections_in
from graphlake.ir.assumed_sizes import assumed_sizes_of, sentences_on
from graphlake.ir.buffers import GRAPH_MEMORY
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.splits import ALL_SPLITS, NO_SPLIT, SPLITS
from graphlake.lake.state import LakeState, changed
from graphlake.report import figures
from graphlake.report.page import Chart, Page, Section, Sheet, Unit
from graphlake.tables.quality import FLAGS, GRAPH_QUALITY
from graphlake.tables.runtimes import RUNTIME_STATS
from graphlake.tables.statistics import FEATURE_STATS, feature_shifts
from graphlake.util.text import counted

_Row = dict[str, Any]

_MOST_FEATURES = 8
_FEATURE_SETS = {"pruned_nodes": "Node features", "configs": "Config features"}
_TOTALS = {"nodes": "Nodes", "removed": "Removed by pruning", "edges": "Edges", "configs": "Configs"}
_GRAPH_COLUMNS: dict[str, tuple[str, Unit]] = {
    "graph_id": ("Graph", "text"),
    "split": ("Split", "text"),
    "num_nodes": ("Nodes", "count"),
    "num_configs": ("Configs", "count"),
    "min_ns": ("Fastest", "ns"),
    "spread": ("Spread", "ratio"),
    "peak_bytes": ("Peak memory", "bytes"),
    "flags": ("Flags", "text"),
    "explanation": ("Not computable", "text"),
}


def lake_page(state: LakeState, registry: Registry) -> Page:
    known = (_Collection(state, registry, name) for name in registry.collections if name in state.collections)
    collections = [each for each in known if each.graphs or each.rejections]
    summary = Section(posixpath.basename(state.lake.live.root), _facts(sum((c.totals for c in collections), Counter())))
    if not collections:
        summary.warnings.append("This lake holds no graphs yet. Add some with: graphlake run SOURCE")
    if unknown := [name for name in state.collections if name not in registry.collections]:
        summary.warnings.append(
            f"Left out, because the plugin of their format is not loaded: {', '.join(unknown)}. Give it with --plugin."
        )
    if len(collections) > 1:
        headings = ["Graphs", *map(str.title, SPLITS), "Nodes", "Configs", "Flagged graphs", "Rejected files"]
        rows = [[each.name, *(each.totals[heading] or None for heading in headings)] for each in collections]
        units: dict[str, Unit] = {"Collection": "text", **dict.fromkeys(headings, "count")}
        summary.sheets.append(Sheet("Collections", units, rows))
    return Page(
        subtitle_of(state, counted(len(collections), "collection")), summary, [c.section() for c in collections]
    )


def subtitle_of(state: LakeState, *parts: str) -> str:
    lake = state.lake
    named = [f"snapshot {posixpath.basename(lake.root)}"] * (lake.live is not lake)
    return " · ".join([*parts, *named, f"version {state.version}"])


def _facts(totals: Counter[str]) -> dict[str, str]:
    captions = ("Graphs", *_TOTALS.values(), "Flagged graphs", "Rejected files")
    return {caption: f"{totals[caption]:,}" for caption in captions if caption in totals}


class _Collection:
    """A table that lags counts as one that it lacks, so that all its figures are of the same graphs."""

    def __init__(self, state: LakeState, registry: Registry, name: str) -> None:
        self.name, self._state, self._registry = name, state, registry
        self._format = registry.format_of[name]
        stages = registry.stage_graphs[name]
        self._tables = {table for table in stages.table_names if lag_of(state, stages, name, table) is not Lag.NEW}
        self._lagging: set[str] = set()
        self.rejections = rejections_in(state, name)
        self.graphs = self._graphs()
        self.totals = self._totals()

    def section(self) -> Section:
        section = Section(self.name, _facts(self.totals))
        section.warnings += sentences_on(assumed_sizes_of(self._state, self.name))
        section.charts += self._plots()
        for feature_set, title in _FEATURE_SETS.items():
            section.charts += self._features(feature_set, title)
        if self.graphs:
            rows = [[graph.get(column) for column in _GRAPH_COLUMNS] for graph in self.graphs]
            raised = (c for c in GRAPH_QUALITY.columns if c.name in FLAGS and any(g.get(c.name) for g in self.graphs))
            note = " ".join(f"{flag.name}: {flag.description.replace('`', '')}" for flag in raised)
            section.sheets.append(Sheet("Graphs", dict(_GRAPH_COLUMNS.values()), rows, note))
        if self.rejections:
            causes = [[rejection.source_path, rejection.cause] for rejection in self.rejections]
            section.sheets.append(Sheet("Rejected files", {"File": "text", "Cause": "text"}, causes))
        if self._lagging:
            tables = ", ".join(sorted(self._lagging))
            section.warnings.append(f"Left out, as missing or out of date: {tables}. Run first: graphlake run")
        return section

    def _has(self, table: str) -> bool:
        if table in self._tables and self._state.lags(self.name, table):
            self._lagging.add(table)
        return table in self._tables - self._lagging

    def _rows(self, table: Table, columns: Sequence[str] | None = None) -> Iterator[_Row]:
        """With their split. Columns that the table lacks are left out."""
        shards = self._state.shards(self.name, [table.name]) if self._has(table.name) else []
        for shard in sorted(shards, key=lambda shard: ALL_SPLITS.index(shard.split)):
            with shard.open(by_size=True) as reader:
                yield from (row | {"split": shard.split} for row in reader.read(table, columns).to_pylist())

    @contextmanager
    def _open(self, *tables: Table) -> Iterator[ShardReader]:
        """All of the collection's rows. A file's name holds its digest, so no other version's can be read."""
        files = {table.name: self._state.files(self.name, table.name) for table in tables}
        try:
            with ShardReader({name: [file.path for file in each] for name, each in files.items()}) as reader:
                yield reader
        except (OSError, pa.ArrowInvalid):
            for file in (file for each in files.values() for file in each if not file.is_intact()):
                raise changed(file.path) from None
            raise

    def _graphs(self) -> list[_Row]:
        columns = [*_GRAPH_COLUMNS, *FLAGS]
        graphs = {(row["split"], row["graph_id"]): row for row in self._rows(self._format.graphs, columns)}
        for table in (RUNTIME_STATS, GRAPH_MEMORY, GRAPH_QUALITY):
            for row in self._rows(table, columns):
                graphs[row["split"], row["graph_id"]] |= row
        for graph in graphs.values():
            graph["flags"] = ", ".join(filter(graph.get, FLAGS))
            graph["num_configs"] = graph.get("num_configs") or None
            graph["split"] = None if graph["split"] == NO_SPLIT else graph["split"]
        return sorted(
            graphs.values(), key=lambda graph: (ALL_SPLITS.index(graph["split"] or NO_SPLIT), graph["graph_id"])
        )

    def _totals(self) -> Counter[str]:
        totals = Counter({"Graphs": len(self.graphs), "Rejected files": len(self.rejections)})
        totals.update(graph["split"].title() for graph in self.graphs if graph["split"])
        for total, tables in self._format.totals.items():
            for table in (table for table in tables if self.graphs and self._has(table.name)):
                totals[_TOTALS[total]] += sum(file.record.rows for file in self._state.files(self.name, table.name))
        if self.graphs and self._has(GRAPH_QUALITY.name):
            totals["Flagged graphs"] = sum(bool(graph["flags"]) for graph in self.graphs)
        return totals

    def _plots(self) -> Iterator[Chart]:
        """Those of Dagster's metadata, unless they have nothing to show."""
        for stage in self._registry.stages if self.graphs else ():
            with self._open(*stage.writes) as reader:
                for plot in (plot for plot in stage.plots if self._has(plot.table)):
                    if any((bars := plot.bars(reader)).values()):
                        yield Chart(plot.title, figures.bars(bars))

    def _features(self, feature_set: str, title: str) -> Iterator[Chart]:
        stats: dict[str, dict[str, _Row]] = defaultdict(dict)
        for row in self._rows(FEATURE_STATS):
            if row["feature_set"] == feature_set:
                stats[row["split"]][row["feature"]] = row
        if len(stats) < 2:
            return
        with self._open(FEATURE_STATS) as reader:
            shifts = feature_shifts(reader, feature_set)
        if features := sorted(shifts, key=lambda feature: -shifts[feature])[:_MOST_FEATURES]:
            note = "Those that differ most. Boxes span the quartiles, whiskers 1% to 99%, and ◆ is the mean logarithm."
            yield Chart(f"{title}, by split", figures.boxes(features, stats), note, is_wide=True)
