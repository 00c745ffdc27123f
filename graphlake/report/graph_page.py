"""The page of one graph."""

from collections import Counter
from collections.abc import Iterator

from graphlake.engine.registry import Registry
from graphlake.hlo.collections import config_kind
from graphlake.ir.assumed_sizes import sentences_on
from graphlake.ir.buffers import GRAPH_MEMORY, MEMORY_TABLES
from graphlake.ir.costs import COSTS, GRAPH_COSTS
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.tables import GRAPHS
from graphlake.lake.parquet import ShardReader
from graphlake.lake.splits import NO_SPLIT
from graphlake.nnet3.tables import NNET3_GRAPHS, NNET3_NODES, NNET3_REMOVED_NODES
from graphlake.reader.found import FoundGraph, Question
from graphlake.reader.programs import PRUNED_GRAPH_TABLES, pruned_graph
from graphlake.report.config_sections import CONFIG_TABLES, config_sections
from graphlake.report.cost_section import cost_section
from graphlake.report.lake_page import subtitle_of
from graphlake.report.memory_section import memory_section
from graphlake.report.page import Page, Section, Sheet, Unit
from graphlake.report.program_sections import program_sections
from graphlake.tables.quality import GRAPH_QUALITY, quality_warnings


def page_question(registry: Registry) -> Question:
    """Say what the page of a graph reads. Any format's graph has a page."""
    listings = list({each.graphs.name: each.graphs for each in registry.formats}.values())
    tables = (
        *PRUNED_GRAPH_TABLES,
        *CONFIG_TABLES,
        *MEMORY_TABLES,
        COSTS,
        GRAPH_COSTS,
        NNET3_NODES,
        NNET3_REMOVED_NODES,
    )
    return Question("graph", listings, tables)


def graph_page(found: FoundGraph) -> Page:
    """Make the page of a graph that was found for `page_question`."""
    (collection, split, graph_id), holds = found.key, found.holds
    summary = Section(graph_id)
    summary.warnings += sentences_on(found.assumed_sizes)
    if found.state and not found.state.lags(collection, GRAPH_QUALITY.name):
        summary.warnings += quality_warnings(found.state, collection).get((split, graph_id), [])
    sections: list[Section] = []
    with found.open() as reader:
        if reader.num_rows(GRAPHS):
            found.require_current(REMOVED_NODES, GRAPH_MEMORY)
            graph = pruned_graph(reader, graph_id)
            sections += program_sections(graph, summary)
            if kind := config_kind(holds):
                sections += config_sections(reader, graph_id, graph, kind, summary)
            # A lake from before there were costs has none until its next run.
            if rows_of(reader, GRAPH_COSTS, graph_id).num_rows:
                found.require_current(GRAPH_COSTS)
                sections.append(cost_section(reader, graph_id, summary))
        elif reader.num_rows(NNET3_GRAPHS):
            found.require_current(NNET3_REMOVED_NODES, GRAPH_MEMORY)
            sections += _network_sections(reader, graph_id, summary)
        if rows_of(reader, GRAPH_MEMORY, graph_id).num_rows:
            sections.append(memory_section(reader, graph_id, holds, summary))
    place = [collection] if split == NO_SPLIT else [collection, split]
    return Page(subtitle_of(found.state, *place) if found.state else "Read from its file", summary, sections)


def _network_sections(reader: ShardReader, graph_id: str, summary: Section) -> Iterator[Section]:
    """A cindex graph repeats a few network nodes many times, so it is counted by those."""
    [graph] = rows_of(reader, NNET3_GRAPHS, graph_id).to_pylist()
    summary.warnings += filter(None, [graph["explanation"]])
    if not graph["num_nodes"]:
        return
    columns = ["node_name", "node_kind", "component_type"]
    nodes = rows_of(reader, NNET3_NODES, graph_id, [*columns, "t"]).unify_dictionaries()
    by_name = nodes.group_by(columns, use_threads=False).aggregate([("t", "count"), ("t", "min"), ("t", "max")])
    removed = Counter(rows_of(reader, NNET3_REMOVED_NODES, graph_id, ["node_name"])["node_name"].to_pylist())
    counts = {"Nodes": graph["num_nodes"], "Removed by pruning": removed.total(), "Edges": graph["num_edges"]}
    summary.facts |= {caption: f"{count:,}" for caption, count in counts.items()}
    units: dict[str, Unit] = {"Network node": "text", "Kind": "text", "Component": "text", "Cindexes": "count"}
    units |= {"First t": "id", "Last t": "id", "Removed": "count"}
    rows = [
        [*(row[column] for column in (*columns, "t_count", "t_min", "t_max")), removed[row["node_name"]]]
        for row in by_name.to_pylist()
    ]
    yield Section("Network", sheets=[Sheet("Cindexes of each network node", units, rows)])
