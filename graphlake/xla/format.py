"""The XLA format: modules as programs, and those that come with runs as TPU graphs."""

from graphlake.engine.format import FileReader, Format, Visit
from graphlake.hlo.checks import GRAPH_CHECKS, implied_graph_tables
from graphlake.hlo.collections import CUSTOM_COLLECTIONS, PROGRAMS
from graphlake.hlo.tables import EDGES, GRAPHS, NODE_ROLES, NODES
from graphlake.sources.catalog import SourceFile
from graphlake.tables.buffers import MEMORY_CHECKS, MEMORY_TABLES, WITHIN_RESERVED, implied_memory_tables
from graphlake.tables.pruning import REMOVED_NODES
from graphlake.xla.finding import XlaFinder, file_id_of, possible_ids
from graphlake.xla.instructions import INSTRUCTION_CHECKS, INSTRUCTIONS, OPERANDS, implied_instruction_tables

_OWN_TABLES = (INSTRUCTIONS, OPERANDS, NODE_ROLES)


class XlaReader(FileReader):
    def read(self, source: SourceFile) -> list[str]:
        from graphlake.xla.rows import write_file  # Most runs meet no module, and need no protobuf.

        return write_file(self.task.output, source, self.task.collection)


XLA = Format(
    name="xla_ingest",
    version=2,
    source="xla_files",
    source_description="XLA modules: protos, HLO text or StableHLO, from JAX, TensorFlow or a dump folder.",
    source_kind="xla",
    collections={PROGRAMS: ("hlo_features", "programs")},
    finder=XlaFinder(PROGRAMS),
    reader=XlaReader,
    file_id_of=file_id_of,
    possible_ids=possible_ids,
    writes=(GRAPHS, NODES, EDGES, *_OWN_TABLES, *MEMORY_TABLES),
    checks=(*GRAPH_CHECKS, *INSTRUCTION_CHECKS, *MEMORY_CHECKS, WITHIN_RESERVED),
    implied_tables=(implied_graph_tables, implied_instruction_tables, implied_memory_tables),
    visit=Visit(
        collections=CUSTOM_COLLECTIONS,
        writes=_OWN_TABLES,
        checks=INSTRUCTION_CHECKS,
        implied_tables=(implied_instruction_tables,),
        file_id_of=lambda graph_id: graph_id.partition("/")[0],
    ),
    totals={"nodes": (NODES,), "removed": (REMOVED_NODES,), "edges": (EDGES,)},
    example=(NODES, "opcode_name"),
)
