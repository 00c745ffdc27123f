"""The reader's graphs for PyTorch Geometric. Needs the `torch` extra."""

import numpy as np
import torch
from torch_geometric.data import Data

from graphlake.hlo.costs import costs_of
from graphlake.reader.graph import Batch, Graph

__all__ = ["to_pyg"]


def to_pyg(graph: Graph, batch: Batch) -> Data:
    """Convert a graph with c of its configs. PyTorch Geometric's `DataLoader` can join graphs with the same c.

    Args:
        graph: A graph of a dataset.
        batch: Some of its configs.

    The result has:
    x: (nodes, features). opcode: (nodes,).
    edge_index: (2, edges), from consumer to producer as in the source.
    config_x: (configurable nodes, c, features) for layout, and (1, c, features) for tile.
    config_node_index: (configurable nodes,), their rows in x. Layout only.
    config_ids: (1, c).
    y: (1, c), float64: the runtime, for tile ÷ the normalizer. 0 where it was not measured.
    target: (1, c), float32: y ÷ that of the graph's fastest config.
    """
    data = Data(
        x=torch.from_numpy(graph.node_feat),
        opcode=torch.from_numpy(graph.node_opcode),
        edge_index=torch.from_numpy(np.ascontiguousarray(graph.edge_index.T)),
        config_ids=torch.from_numpy(batch.config_ids)[None],
        y=torch.from_numpy(costs_of(batch.runtime_ns, batch.normalizer_ns))[None],
        target=torch.from_numpy(batch.target)[None],
    )
    if batch.normalizer_ns is None:
        data.config_x = torch.from_numpy(batch.features).transpose(0, 1)
        data.config_node_index = torch.from_numpy(graph.node_config_ids)
    else:
        data.config_x = torch.from_numpy(batch.features)[None]
    return data
