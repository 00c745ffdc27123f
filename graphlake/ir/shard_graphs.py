"""The graphs of a shard, as arrays. Within a shard, every table lists graphs in the order of `graphs`."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphlake.ir.tables import GRAPHS
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.util.arrays import Ints, offsets_of
from graphlake.util.columns import label_positions, numbers, rows_of_graphs, texts


class ShardGraphs:
    """Numbers a shard's graphs from 0, and its nodes from 0 across all of them."""

    def __init__(self, shard: ShardReader, graphs: Table = GRAPHS) -> None:
        self._shard = shard
        self.rows = shard.read(graphs)
        self.ids = texts(self.rows, "graph_id")
        self.num_nodes: Ints = numbers(self.rows, "num_nodes")

    @cached_property
    def node_offsets(self) -> Ints:
        return offsets_of(self.num_nodes)

    def graph_of(self, rows: pa.Table) -> Ints:
        """The number of each row's graph; −1 if `graphs` has no such row."""
        return label_positions(rows, "graph_id", self.ids)

    def read_own(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        """Read these graphs' rows of a derived table, whose file may have other shards' graphs too."""
        rows = self._shard.read(table, columns)
        return rows if (is_own := self.graph_of(rows) >= 0).all() else rows.filter(is_own)

    def node_of(self, rows: pa.Table, column: str = "node_id") -> Ints:
        """A column of node ids, as numbers across the shard."""
        nodes: Ints = self.node_offsets[self.graph_of(rows)] + numbers(rows, column)
        return nodes

    def rows_per_graph(self, rows: pa.Table) -> Ints:
        return np.bincount(self.graph_of(rows) + 1, minlength=len(self.ids) + 1)[1:]

    def slices(self, rows: pa.Table) -> Iterator[tuple[str, slice]]:
        """Each graph's id and its rows, for a table that has all of a graph's rows together."""
        offsets = offsets_of(self.rows_per_graph(rows)).tolist()
        return zip(self.ids, map(slice, offsets, offsets[1:]), strict=True)


def rows_of(shard: ShardReader, table: Table, graph_id: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Read one graph's rows of a table."""
    return rows_of_graphs(shard.read(table, columns and ["graph_id", *columns]), graph_id.__eq__)
