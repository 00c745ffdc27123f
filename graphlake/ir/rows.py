"""A program as whole columns, which is how every format hands it over to be written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.ir.graphs import ROLES, Roles
from graphlake.ir.tables import EDGE_KINDS, EDGES, GRAPHS, PROGRAM_TABLES
from graphlake.lake.parquet import ShardWriter
from graphlake.lake.schema import Table
from graphlake.sources.catalog import SourceFile
from graphlake.util.columns import label_positions, labels, repeated

Columns = Mapping[str, Any]
"""A list, a NumPy array or an Arrow array for each column of a table but `graph_id`."""


@dataclass(frozen=True)
class ProgramColumns:
    """One program's rows in `instructions`, `operands`, `tensors` and `node_roles`.

    Each table's columns come from a function, so that only one table of a large program is in memory at a time.
    """

    instructions: Callable[[], Columns]
    operands: Callable[[], Columns]
    tensors: Callable[[], Columns]
    roles: Roles

    def rows(self, table: Table, graph_id: str) -> pa.Table:
        """Return the rows of one of PROGRAM_TABLES."""
        makers = (self.instructions, self.operands, self.tensors, self._role_columns)
        columns = makers[PROGRAM_TABLES.index(table)]()
        return table.rows({"graph_id": repeated(graph_id, len(columns["node_id"])), **columns})

    def _role_columns(self) -> Columns:
        return {"node_id": self.roles.node, "role": labels(ROLES, self.roles.role), "root": self.roles.root}


def write_programs(output: ShardWriter, table: Table, programs: Mapping[str, ProgramColumns]) -> None:
    """Write one of PROGRAM_TABLES for some programs, which are given by their ids."""
    output.write(table, pa.concat_tables(program.rows(table, graph_id) for graph_id, program in programs.items()))


def write_graph(output: ShardWriter, source: SourceFile, program: ProgramColumns) -> None:
    """Write `graphs` and `edges` for a file's one program. Its edges are its distinct operands and calls."""
    operands = program.operands()
    uses = pa.table({name: operands[name] for name in ("node_id", "producer", "kind")})
    kinds = label_positions(uses, "kind", EDGE_KINDS)
    edges = np.column_stack([uses["node_id"].to_numpy(), uses["producer"].to_numpy(), kinds])[kinds >= 0]
    consumer, producer, kind = np.unique(edges, axis=0).T
    output.write(
        EDGES,
        {
            "graph_id": repeated(source.graph_id, len(kind)),
            "edge_id": np.arange(len(kind)),
            "consumer": consumer,
            "producer": producer,
            "kind": labels(EDGE_KINDS, kind),
        },
    )
    graph = {
        "graph_id": source.graph_id,
        "num_nodes": len(program.instructions()["node_id"]),
        "num_edges": len(kind),
        "num_configs": 0,
        "source_path": source.path,
        "fingerprint": source.fingerprint,
    }
    output.write(GRAPHS, GRAPHS.from_records([graph]))
