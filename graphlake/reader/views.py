"""Views: which nodes and edges of a shard's graphs a model is given."""

from functools import cached_property
from typing import Literal

import numpy as np

from graphlake.graph.neighbourhood import Neighbourhood, Subgraph
from graphlake.hlo.tables import LAYOUT_CHOICES
from graphlake.ir.pruned_tables import stored_kept
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGES
from graphlake.lake.parquet import ShardReader
from graphlake.util.arrays import Ints, mask_of, offsets_of
from graphlake.util.columns import numbers

NamedView = Literal["full", "pruned", "focus"]
View = NamedView | Neighbourhood

FEATURE_SETS = {"full": "nodes", "pruned": "pruned_nodes", "focus": "focus_nodes"}
"""The `feature_set` that describes each named view's nodes."""

_FOCUS = Neighbourhood(hops=1, direction="both", induced=False)


def view_for_scaling(view: View) -> NamedView:
    """The lake has no statistics for each neighbourhood."""
    return view if isinstance(view, str) else "pruned"


def feature_set_of(view: View) -> str:
    return FEATURE_SETS[view_for_scaling(view)]


class ShardViews:
    """Nodes are numbered across the shard, as in `ShardGraphs`."""

    def __init__(self, shard: ShardReader) -> None:
        self._shard = shard
        self.graphs = ShardGraphs(shard)
        self.num_nodes = int(self.graphs.num_nodes.sum())
        edges = shard.read(EDGES, ["graph_id", "consumer", "producer"])
        self.consumer, self.producer = (self.graphs.node_of(edges, end) for end in ("consumer", "producer"))

    @cached_property
    def slot_nodes(self) -> Ints:
        """The configurable nodes, in the order of their slots."""
        choices = self._shard.read(LAYOUT_CHOICES, ["graph_id", "node_id", "choice"])
        return self.graphs.node_of(choices.filter(numbers(choices, "choice") == 0))

    def select(self, view: View) -> Subgraph:
        if view == "full":
            return Subgraph(np.ones(self.num_nodes, bool), np.ones(len(self.consumer), bool))
        if view == "pruned":
            return self._pruned
        # Dead code stays out, even where it consumes a configurable node.
        live, neighbourhood = self._pruned.edges, view if isinstance(view, Neighbourhood) else _FOCUS
        near = neighbourhood.around(mask_of(self.slot_nodes, self.num_nodes), self.consumer[live], self.producer[live])
        return Subgraph(near.nodes, mask_of(np.flatnonzero(live)[near.edges], len(live)))

    def offsets_in(self, chosen: Subgraph) -> tuple[Ints, Ints]:
        """Return where each graph starts among the chosen nodes, and among the chosen edges."""
        edge_offsets = offsets_of(numbers(self.graphs.rows, "num_edges"))
        return offsets_of(chosen.nodes)[self.graphs.node_offsets], offsets_of(chosen.edges)[edge_offsets]

    @cached_property
    def _pruned(self) -> Subgraph:
        kept = stored_kept(self._shard, self.graphs)
        return Subgraph(kept, kept[self.consumer])
