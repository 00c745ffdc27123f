"""A module as the arrays of a TpuGraphs file."""

from dataclasses import dataclass

import numpy as np

from graphlake.hlo.names import OPCODES
from graphlake.util.arrays import Floats, Ints, Mask, sorted_distinct
from graphlake.xla.features import NodeFeatures
from graphlake.xla.module import Module

_OPCODE_NUMBERS = {name: number for number, name in enumerate(OPCODES)}
_CONFIGURABLE = ("convolution", "dot", "reshape")
_SPLIT_WORDS = ("cluster", "while", "cond")


@dataclass(frozen=True)
class GraphArrays:
    """A module's arrays, under the names that the dataset has for them."""

    features: NodeFeatures
    node_opcode: Ints
    """uint8; 0 for an opcode that the dataset lacks."""
    edge_index: Ints
    """Distinct rows of (consumer, producer), sorted."""
    node_config_ids: Ints
    node_splits: Ints
    """Of one row."""
    is_call: Mask
    """Which edges lead to the root of a called computation."""

    @property
    def node_feat(self) -> Floats:
        return self.features.matrix()


def graph_arrays(module: Module) -> GraphArrays:
    edge_index, (opcodes, opcode_of) = edges_of(module), module.distinct_opcodes
    computations = module.computation_of[edge_index]
    return GraphArrays(
        features=NodeFeatures(module),
        node_opcode=np.array([_OPCODE_NUMBERS.get(opcode, 0) for opcode in opcodes], np.uint8)[opcode_of],
        edge_index=edge_index,
        node_config_ids=configurable_nodes(module),
        node_splits=_splits(module),
        is_call=computations[:, 0] != computations[:, 1],
    )


def configurable_nodes(module: Module) -> Ints:
    """Those that the file lists, or else those that the dataset would."""
    if module.configurable is not None:
        return module.configurable
    return np.flatnonzero(module.nodes_with(_CONFIGURABLE) & ~module.is_fused)


def edges_of(module: Module) -> Ints:
    """Return the distinct pairs of a consumer and an operand or the root of a called computation, sorted."""
    consumers = np.concatenate([module.operands.sources, module.calls.sources])
    producers = np.concatenate([module.operands.targets, module.roots[module.calls.targets]])
    return np.column_stack(np.divmod(sorted_distinct(consumers * module.num_nodes + producers), module.num_nodes))


def _splits(module: Module) -> Ints:
    is_marked = [any(word in each.name for word in _SPLIT_WORDS) for each in module.proto.computations]
    return np.unique([0, *module.offsets[1:][is_marked], module.num_nodes])[np.newaxis]
