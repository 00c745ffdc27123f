"""The page of a whole lake."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from graphlake.engine.registry import Registry
from graphlake.ir.assumed_sizes import assumed_sizes_of, sentences_on
from graphlake.lake.splits import NO_SPLIT, SPLITS
from graphlake.lake.state import LakeState
from graphlake.reader.found import GraphKey
from graphlake.report import figures
from graphlake.report.collection import TOTALS, Collection, Row, collections_of
from graphlake.report.page import Cell, Chart, Page, Section, Sheet, Unit
from graphlake.report.source_paths import SourcePaths
from graphlake.tables.peak import is_peak_known
from graphlake.tables.statistics import FEATURE_STATS, feature_shifts
from graphlake.util.text import counted

_MOST_FEATURES = 8
_FEATURE_SETS = {"pruned_nodes": "Node features", "configs": "Config features"}
_GRAPH_UNITS: dict[str, Unit] = {
    "Graph": "text",
    "Split": "text",
    "Nodes": "count",
    "Configs": "count",
    "Fastest": "ns",
    "Slowest ÷ fastest": "ratio",
    "FLOPs of a step": "flops",
    "Peak memory": "bytes",
    "The peak is": "text",
    "Warnings": "lines",
}


def lake_page(
    state: LakeState,
    registry: Registry,
    graph_command: str = "",
    links: Mapping[GraphKey, str] | None = None,
    collections: list[Collection] | None = None,
) -> Page:
    """Make the page of a lake.

    Args:
        state: The lake.
        registry: Its formats and stages.
        graph_command: The command that writes a graph's page, if the graph's key is added at its end.
        links: The link to the page of each graph that has one.
        collections: The lake's collections, if they have been read already.
    """
    collections = collections_of(state, registry) if collections is None else collections
    totals = sum((each.totals for each in collections), Counter[str]())
    summary = Section(posixpath.basename(state.lake.live.root), _facts(totals))
    if not collections:
        summary.warnings.append("This lake holds no graphs yet. Add some with: graphlake run SOURCE")
    if unknown := [name for name in state.collections if name not in registry.collections]:
        summary.warnings.append(
            f"These collections are left out, because the plugin of their format is not loaded: {', '.join(unknown)}. "
            "Give it with --plugin."
        )
    if links and len(links) < totals["Graphs"]:
        summary.notes.append(
            f"{len(links):,} of the {totals['Graphs']:,} graphs have a page of their own: the largest of each "
            "collection. The row of any other gives the command that writes its page."
        )
    if len(collections) > 1:
        summary.sheets.append(_collections_sheet(collections))
    sections = [_section(each, links or {}) for each in collections]
    return Page(subtitle_of(state, counted(len(collections), "collection")), summary, sections, graph_command)


def subtitle_of(state: LakeState, *parts: str) -> str:
    """Add to some parts the name of the lake's snapshot, if it is one, and its version."""
    snapshot = [] if state.lake.live is state.lake else [f"snapshot {posixpath.basename(state.lake.root)}"]
    return " · ".join([*parts, *snapshot, f"version {state.version}"])


def _facts(totals: Counter[str]) -> dict[str, str]:
    captions = ("Graphs", *TOTALS.values(), "With warnings", "Rejected files")
    return {caption: f"{totals[caption]:,}" for caption in captions if caption in totals}


def _collections_sheet(collections: list[Collection]) -> Sheet:
    headings = ["Graphs", *map(str.title, SPLITS), "Nodes", "Configs", "With warnings", "Rejected files"]
    rows = [[each.name, *(each.totals[heading] or None for heading in headings)] for each in collections]
    return Sheet("Collections", {"Collection": "text", **dict.fromkeys(headings, "count")}, rows)


def _section(collection: Collection, links: Mapping[GraphKey, str]) -> Section:
    section = Section(collection.name, _facts(collection.totals))
    section.warnings += sentences_on(assumed_sizes_of(collection.state, collection.name))
    section.charts += _plots(collection)
    for feature_set, title in _FEATURE_SETS.items():
        section.charts += _features(collection, feature_set, title)
    if graphs := collection.graphs:
        keys = [(str(key), links.get(key)) for key in graphs]
        section.sheets.append(Sheet("Graphs", _GRAPH_UNITS, list(map(_graph_row, graphs.values())), graphs=keys))
    if rejections := collection.rejections:
        sources = (source.path for source in collection.state.lake.live.settings().sources)
        short = SourcePaths(sources, (each.source_path for each in rejections))
        causes = [[short(each.source_path), short(each.cause)] for each in rejections]
        section.sheets.append(Sheet("Rejected files", {"File": "text", "Cause": "lines"}, causes))
    if collection.lagging:
        tables = ", ".join(sorted(collection.lagging))
        section.warnings.append(f"These tables are missing or out of date, and left out: {tables}. Run: graphlake run")
    return section


def _graph_row(graph: Row) -> list[Cell]:
    peak = graph.get("peak_bytes")
    kind = None if peak is None else graph["kind"]  # Without a peak, it would be that of a Kaldi graph.
    if peak is not None and not is_peak_known(peak, graph["num_unsized_buffers"]):
        peak, kind = None, "unknown"
    return [
        graph["graph_id"],
        None if graph["split"] == NO_SPLIT else graph["split"],
        graph.get("num_nodes"),
        graph.get("num_configs") or None,
        *(graph.get(name) for name in ("min_ns", "spread", "flops")),
        peak,
        "an estimate" if kind == "estimate" else kind,
        "\n".join(filter(None, [*graph["warnings"], graph.get("explanation")])),
    ]


def _plots(collection: Collection) -> Iterator[Chart]:
    """Yield the plots of Dagster's metadata. One that has nothing to compare is left out."""
    for stage in collection.registry.stages if collection.graphs else ():
        with collection.open(*stage.writes) as reader:
            for plot in (plot for plot in stage.plots if plot.is_in_report and collection.has(plot.table)):
                if len(bars := plot.bars(reader)) > 1 and any(bars.values()):
                    yield Chart(plot.title, figures.bars(bars))


def _features(collection: Collection, feature_set: str, title: str) -> Iterator[Chart]:
    stats: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in collection.rows(FEATURE_STATS):
        if row["feature_set"] == feature_set:
            stats[row["split"]][row["feature"]] = row
    if len(stats) < 2:
        return
    with collection.open(FEATURE_STATS) as reader:
        shifts = feature_shifts(reader, feature_set)
    if features := sorted(shifts, key=lambda feature: -shifts[feature])[:_MOST_FEATURES]:
        note = "These differ most. Boxes span the quartiles, and whiskers 1% to 99%. ◆ is the mean logarithm."
        yield Chart(f"{title}, by split", figures.boxes(features, stats), note, is_wide=True)
