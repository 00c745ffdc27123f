"""The TpuGraphs format: `.npz` files into tables."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from graphlake.engine.format import FileReader, Format
from graphlake.engine.plots import Plot, histogram_of, largest
from graphlake.engine.stage import Task
from graphlake.hlo.checks import CONFIG_CHECKS, GRAPH_CHECKS, implied_graph_tables
from graphlake.hlo.collections import CONFIGS, FEATURES, TPU_COLLECTIONS
from graphlake.hlo.graph_arrays import LayoutConfigs
from graphlake.hlo.rows import GraphWriter, write_layout_configs
from graphlake.hlo.soundness import is_plainly_sound
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, TILE_CONFIGS
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.tables import EDGES, GRAPHS
from graphlake.lake.parquet import ShardReader
from graphlake.sources.catalog import SourceFile
from graphlake.tpugraphs.finding import NpzFinder
from graphlake.tpugraphs.graph_file import read_graph_file
from graphlake.tpugraphs.rebuild import RebuiltGraph, rebuild_graphs
from graphlake.util.columns import texts
from graphlake.util.digest import digest_of

# Tile files are tiny, and thousands of tiny Parquet files read slowly.
_TILE_BUCKETS = {"train": 16, "valid": 2, "test": 2}


def _shard_name(collection: str, split: str, graph_id: str) -> str:
    return (
        str(int(digest_of(graph_id), 16) % _TILE_BUCKETS[split]) if TPU_COLLECTIONS[collection] == "tile" else graph_id
    )


class NpzReader(FileReader):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._writer = GraphWriter(task.output)

    def read(self, source: SourceFile) -> list[str]:
        with source.open() as content:
            graph = read_graph_file(content, TPU_COLLECTIONS[self.task.collection])
            if isinstance(graph.configs, LayoutConfigs):
                write_layout_configs(self.task.output, source, graph.config_runtime, graph.configs)
        self._writer.add(source, graph)
        warnings = []
        if not is_plainly_sound(graph.node_opcode, graph.node_feat[:, 0], *graph.edge_index.T):
            warnings += [f"not pruned, because {doubt}" for doubt in graph.program.doubts.values()]
        if graph.ignored_arrays:
            warnings.append(f"ignored the extra arrays {', '.join(graph.ignored_arrays)}")
        return warnings

    def flush(self) -> None:
        self._writer.flush()

    def differences(self, source: SourceFile, its_format: Format) -> Iterator[str]:
        with source.open() as content:
            yield from self._rebuilt[source.graph_id].differences(
                read_graph_file(content, TPU_COLLECTIONS[self.task.collection])
            )

    @cached_property
    def _rebuilt(self) -> dict[str, RebuiltGraph]:
        return {graph.graph_id: graph for graph in rebuild_graphs(self.task.inputs, self.task.collection)}


def _largest_graphs(rows: ShardReader) -> dict[str, int]:
    """Return the sizes of the largest graphs. An id that several splits have is followed by its split."""
    graphs = rows.read(GRAPHS, ["graph_id", "num_nodes"])
    ids, sizes = texts(graphs, "graph_id"), graphs["num_nodes"].to_pylist()
    counts = Counter(ids)
    names = [
        f"{id_} ({split})" if counts[id_] > 1 else id_ for id_, split in zip(ids, rows.splits(GRAPHS), strict=True)
    ]
    return largest(dict(zip(names, sizes, strict=True)))


TPUGRAPHS = Format(
    name="ingest",
    description="Nodes, edges and configs, read from each new or changed file.",
    group="ingest",
    source="tpugraphs_files",
    source_description="The raw TpuGraphs `.npz` files: in folders, or in the official archives.",
    source_kind="numpy",
    collections={name: (FEATURES, CONFIGS[kind]) for name, kind in TPU_COLLECTIONS.items()},
    usual_split="train",
    finder=NpzFinder("layout-custom", (".npz",)),
    reader=NpzReader,
    shard_name=_shard_name,
    writes=(GRAPHS, NODES, EDGES, TILE_CONFIGS, LAYOUT_CONFIGS, LAYOUT_CHOICES),
    checks=GRAPH_CHECKS + CONFIG_CHECKS,
    implied_tables=(implied_graph_tables,),
    plots=(
        histogram_of(GRAPHS, "num_nodes", "graph_sizes", "Graphs by number of nodes"),
        Plot(NODES.name, "largest_graphs", "Nodes of the largest graphs", _largest_graphs),
    ),
    totals={
        "nodes": (NODES,),
        "removed": (REMOVED_NODES,),
        "edges": (EDGES,),
        "configs": (TILE_CONFIGS, LAYOUT_CONFIGS),
    },
    example=(NODES, "opcode_name"),
)
