"""The reader's graphs for PyTorch Geometric. Needs the `torch` extra."""

import numpy as np
import torch
from torch_geometric.data import Data

from graphlake.hlo.costs import costs_of
from graphlake.reader.graph import Batch, Graph

__all__ = ["to_pyg"]


def to_pyg(graph: Graph, batch: Batch) -> Data:
    """Convert a graph with c of its configs. PyTorch Geometric's `DataLoader` can join graphs with the same c.

    The result has the attributes `x`, `opcode`, `edge_index`, `config_x`, `config_node_index`, `config_ids`, `target`
    and `y`. They are as in `Dataset.batches`, for a batch of one graph.

    Args:
        graph: A graph of a dataset.
        batch: Some of its configs.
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
