"""A module as the arrays of a TpuGraphs file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphlake.hlo.names import NODE_FEATURES, OPCODES
from graphlake.util.arrays import Array, Floats, Ints, Mask, mask_of
from graphlake.xla.module import Module
from graphlake.xla.ragged import RaggedRows
from graphlake.xla.schema import Message, distinct
from graphlake.xla.shapes import ELEMENT_TYPES

_OPCODE_NUMBERS = {name: number for number, name in enumerate(OPCODES)}
_FEATURED_TYPES = [
    ELEMENT_TYPES.index(name.removeprefix("shape_element_type_is_").removesuffix("_type"))
    for name in NODE_FEATURES
    if name.startswith("shape_element_type_is_")
]
_WINDOW_FIELDS = ("size", "stride", "padding_low", "padding_high", "window_dilation", "base_dilation")
_CONFIGURABLE = ("convolution", "dot", "reshape")
_GROUPED = ("convolution", "custom-call")
_SPLIT_WORDS = ("cluster", "while", "cond")


@dataclass(frozen=True)
class GraphArrays:
    node_opcode: Ints
    """uint8; 0 for an opcode that the dataset lacks."""
    node_feat: Floats
    edge_index: Ints
    """Distinct rows of (consumer, producer), sorted."""
    node_config_ids: Ints
    node_splits: Ints
    """Of one row."""
    is_call: Mask
    """Which edges lead to the root of a called computation."""


def graph_arrays(module: Module) -> GraphArrays:
    edge_index = _edges(module)
    computations = module.computation_of[edge_index]
    return GraphArrays(
        node_opcode=np.array([_OPCODE_NUMBERS.get(opcode, 0) for opcode in module.opcodes], np.uint8),
        node_feat=_features(module),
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


def _edges(module: Module) -> Ints:
    consumers = np.concatenate([module.operands.sources, module.calls.sources])
    producers = np.concatenate([module.operands.targets, module.roots[module.calls.targets]])
    return np.column_stack(np.divmod(np.unique(consumers * module.num_nodes + producers), module.num_nodes))


def _splits(module: Module) -> Ints:
    is_marked = [any(word in each.name for word in _SPLIT_WORDS) for each in module.proto.computations]
    return np.unique([0, *module.offsets[1:][is_marked], module.num_nodes])[np.newaxis]


def _features(module: Module) -> Floats:
    features, filled = np.empty((module.num_nodes, len(NODE_FEATURES)), np.float32), 0
    for block in _feature_blocks(module):
        columns = block.reshape(module.num_nodes, -1)
        features[:, filled : filled + columns.shape[1]] = columns
        filled += columns.shape[1]
    return features


def _feature_blocks(module: Module) -> Iterator[Array]:
    """The columns of NODE_FEATURES, from left to right."""
    nodes, (shapes, shape_of) = module.instructions, module.distinct_shapes
    yield mask_of(module.roots, module.num_nodes)
    yield np.zeros(module.num_nodes)
    yield np.equal.outer([shape.element_type for shape in shapes], _FEATURED_TYPES)[shape_of]
    yield RaggedRows(shape.dimensions for shape in shapes).summary(6)[shape_of]
    yield np.array([len(shape.elements) for shape in shapes])[shape_of]
    yield np.array([node.parameter_number for node in nodes])
    yield RaggedRows(node.dimensions for node in nodes).first(6)
    yield from _window_blocks(*distinct(module.each("window")))
    yield from _convolution_blocks(*distinct(module.each("convolution_axes")))
    groups = np.array([(node.feature_groups, node.batch_groups) for node in nodes])
    yield np.maximum(groups, 1) * module.nodes_with(_GROUPED)[:, np.newaxis]
    slices = [node.slices or () for node in nodes]
    for field in ("start", "stride", "limit"):
        yield _along(slices, field).summary(2)
    yield RaggedRows(node.dynamic_slice_sizes for node in nodes).summary(2)
    paddings, padding_of = distinct(module.each("padding"))
    for field in ("low", "high"):
        yield _along([padding.axes for padding in paddings], field).summary(2)[padding_of]
    yield np.array([node.is_stable for node in nodes])
    yield RaggedRows(shape.layout.minor_to_major for shape in shapes).first(6)[shape_of]


def _window_blocks(windows: list[Message], window_of: Ints) -> Iterator[Ints]:
    axes = [window.axes for window in windows]
    for field in _WINDOW_FIELDS:
        yield _along(axes, field).summary(6)[window_of]
    reversals = _along(axes, "is_reversed")
    yield np.column_stack([reversals.first(6), reversals.sums(), reversals.lengths - reversals.sums()])[window_of]


def _convolution_blocks(axes: list[Message], axes_of: Ints) -> Iterator[Ints]:
    yield np.array([(each.input_batch, each.input_feature) for each in axes])[axes_of]
    yield RaggedRows(each.input_spatial for each in axes).first(4)[axes_of]
    yield np.array([(each.kernel_input_feature, each.kernel_output_feature) for each in axes])[axes_of]
    yield RaggedRows(each.kernel_spatial for each in axes).first(4)[axes_of]
    yield np.array([(each.output_batch, each.output_feature) for each in axes])[axes_of]


def _along(rows: list[Message], field: str) -> RaggedRows:
    """Of rows that have a message for each axis, one field of those."""
    return RaggedRows([getattr(axis, field) for axis in axes] if axes else () for axes in rows)
