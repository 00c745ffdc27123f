"""A program as whole columns, which is how every format hands it over to be written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.ir.graphs import ROLES, Roles
from graphlake.ir.tables import EDGE_KINDS, EDGES, GRAPHS, PROGRAM_TABLES
from graphlake.lake.parquet import ShardWriter
from graphlake.sources.catalog import SourceFile
from graphlake.util.columns import label_positions, labels

Columns = Mapping[str, Any]
"""A list, a NumPy array or an Arrow array for each column of a table but `graph_id`."""


@dataclass(frozen=True)
class ProgramColumns:
    """One program's rows in `instructions`, `operands`, `tensors` and `node_roles`."""

    instructions: Columns
    operands: Columns
    tensors: Columns
    roles: Roles

    def tables(self, graph_id: str) -> list[pa.Table]:
        """Return the rows for each of PROGRAM_TABLES."""
        roles = {"node_id": self.roles.node, "role": labels(ROLES, self.roles.role), "root": self.roles.root}
        return [
            table.rows({"graph_id": pa.repeat(graph_id, len(columns["node_id"])), **columns})
            for table, columns in zip(
                PROGRAM_TABLES, (self.instructions, self.operands, self.tensors, roles), strict=True
            )
        ]


def write_programs(output: ShardWriter, programs: Mapping[str, ProgramColumns]) -> None:
    """Write PROGRAM_TABLES for some programs, which are given by their ids."""
    by_program = [program.tables(graph_id) for graph_id, program in programs.items()]
    for table, *parts in zip(PROGRAM_TABLES, *by_program, strict=True):
        output.write(table, pa.concat_tables(parts))


def write_graph(output: ShardWriter, source: SourceFile, program: ProgramColumns) -> None:
    """Write `graphs` and `edges` for a file's one program. Its edges are its distinct operands and calls."""
    uses = pa.table({name: program.operands[name] for name in ("node_id", "producer", "kind")})
    kinds = label_positions(uses, "kind", EDGE_KINDS)
    edges = np.column_stack([uses["node_id"].to_numpy(), uses["producer"].to_numpy(), kinds])[kinds >= 0]
    consumer, producer, kind = np.unique(edges, axis=0).T
    output.write(
        EDGES,
        {
            "graph_id": pa.repeat(source.graph_id, len(kind)),
            "edge_id": np.arange(len(kind)),
            "consumer": consumer,
            "producer": producer,
            "kind": labels(EDGE_KINDS, kind),
        },
    )
    graph = {
        "graph_id": source.graph_id,
        "num_nodes": len(program.instructions["node_id"]),
        "num_edges": len(kind),
        "num_configs": 0,
        "source_path": source.path,
        "fingerprint": source.fingerprint,
    }
    output.write(GRAPHS, GRAPHS.from_records([graph]))
