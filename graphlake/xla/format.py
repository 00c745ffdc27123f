"""The XLA format: modules as programs, and those that come with runs as TPU graphs."""

from graphlake.engine.format import FileReader, Format, Visit
from graphlake.engine.stage import Task
from graphlake.hlo.checks import GRAPH_CHECKS, implied_graph_tables
from graphlake.hlo.collections import CUSTOM_COLLECTIONS, FEATURES, XLA_PROGRAMS
from graphlake.hlo.rows import GraphWriter
from graphlake.hlo.tables import NODES
from graphlake.ir.buffers import MEMORY_CHECKS, MEMORY_TABLES, WITHIN_RESERVED, implied_memory_tables
from graphlake.ir.checks import INSTRUCTION_CHECKS, implied_instruction_tables
from graphlake.ir.costs import NODE_COSTS, implied_cost_tables
from graphlake.ir.pruned_tables import REMOVED_NODES
from graphlake.ir.tables import EDGES, GRAPHS, PROGRAM_TABLES, PROGRAMS
from graphlake.sources.catalog import SourceFile
from graphlake.xla.finding import XlaFinder, file_id_of, possible_ids


class XlaReader(FileReader):
    """Reads files of XLA modules. The nodes and edges of small modules are written together."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._graphs = GraphWriter(task.output)

    def read(self, source: SourceFile) -> list[str]:
        from graphlake.xla.rows import write_file  # Most runs meet no module, and need no protobuf.

        return write_file(self.task.output, self._graphs, source, self.task.collection)

    def flush(self) -> None:
        self._graphs.flush()


XLA = Format(
    name="xla_ingest",
    version=3,
    source="xla_files",
    source_description="XLA modules: protos, HLO text or StableHLO, from JAX, TensorFlow or a dump folder.",
    source_kind="xla",
    collections={XLA_PROGRAMS: (FEATURES, PROGRAMS)},
    finder=XlaFinder(XLA_PROGRAMS),
    reader=XlaReader,
    file_id_of=file_id_of,
    possible_ids=possible_ids,
    bundles_small_files=True,
    writes=(GRAPHS, NODES, EDGES, *PROGRAM_TABLES, *MEMORY_TABLES, NODE_COSTS),
    checks=(*GRAPH_CHECKS, *INSTRUCTION_CHECKS, *MEMORY_CHECKS, WITHIN_RESERVED),
    implied_tables=(implied_graph_tables, implied_instruction_tables, implied_memory_tables, implied_cost_tables),
    visit=Visit(
        collections=tuple(CUSTOM_COLLECTIONS),
        writes=PROGRAM_TABLES,
        checks=INSTRUCTION_CHECKS,
        implied_tables=(implied_instruction_tables,),
        file_id_of=lambda graph_id: graph_id.partition("/")[0],
    ),
    totals={"nodes": (NODES,), "removed": (REMOVED_NODES,), "edges": (EDGES,)},
    example=(NODES, "opcode_name"),
)
