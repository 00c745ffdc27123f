"""A small GraphSAGE network that ranks a graph's configs. Needs the `torch` extra."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv

_OPCODE_VALUES = 256
# In standard deviations. A feature that is rare in training would otherwise drown a node's others.
_FEATURE_LIMIT = 5


class Ranker(nn.Module):
    """A model that gives each node a cost under each config, and adds the costs up, as runtimes mostly do.

    Args:
        node_features: The width of a graph's `node_feat`.
        config_features: The width of a config's features.
        width: The size of a node's hidden state.
        depth: How many times nodes pass messages along their edges.
    """

    def __init__(self, node_features: int, config_features: int, width: int = 48, depth: int = 2) -> None:
        super().__init__()
        self.opcode = nn.Embedding(_OPCODE_VALUES, width)
        # An opcode that training never meets then adds nothing, instead of noise.
        nn.init.zeros_(self.opcode.weight)
        self.node = nn.Linear(node_features, width)
        self.config = nn.Sequential(nn.Linear(config_features, width), nn.GELU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(_TwoWayLayer(width) for _ in range(depth))
        self.cost = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))

    def forward(self, data: Data) -> Tensor:
        """Lower for faster: (configs,) for one graph from `to_pyg`, and (graphs, configs) for a batch."""
        nodes = self.node(data.x.clamp(-_FEATURE_LIMIT, _FEATURE_LIMIT)) + self.opcode(data.opcode)
        configs = self.config(data.config_x.to(nodes.dtype)).transpose(0, 1)
        if "config_node_index" in data:
            states = nodes.expand(len(configs), -1, -1).index_add(1, data.config_node_index, configs)
        else:
            states = nodes + (configs if data.batch is None else configs.index_select(1, data.batch))
        for layer in self.layers:
            states = layer(states, data.edge_index)
        costs: Tensor = self.cost(states).squeeze(2)
        if data.batch is None:
            return costs.sum(1) / math.sqrt(max(len(nodes), 1))
        sizes: Tensor = data.ptr.diff().clamp(min=1)
        return costs.new_zeros(data.num_graphs, len(costs)).index_add(0, data.batch, costs.T) / sizes.sqrt()[:, None]


class _TwoWayLayer(nn.Module):
    """A node hears from its consumers and from its producers, and can tell which is which."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.from_consumers = SAGEConv(width, width)
        self.from_producers = SAGEConv(width, width, root_weight=False, flow="target_to_source")

    def forward(self, states: Tensor, edge_index: Tensor) -> Tensor:
        normal = self.norm(states)
        heard = self.from_consumers(normal, edge_index) + self.from_producers(normal, edge_index)
        return states + functional.gelu(heard)


def pairwise_loss(scores: Tensor, runtime: Tensor) -> Tensor:
    """Return the mean logistic loss over all pairs of a graph's configs in which one is faster, or 0 without any.

    Args:
        scores: The model's, lower for faster, as (configs,) or (graphs, configs).
        runtime: A batch's `target` or `y`, in the same shape. A 0, as in the loader's padding, is in no pair.
    """
    faster = (runtime[..., :, None] > 0) & (runtime[..., :, None] < runtime[..., None, :])
    losses = functional.softplus(scores[..., :, None] - scores[..., None, :])[faster.to(scores.device)]
    return torch.sum(losses) / max(len(losses), 1)
