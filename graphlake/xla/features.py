"""The dataset's 140 features of each instruction of a module."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphlake.hlo.names import NODE_FEATURES
from graphlake.util.arrays import Array, Floats, Ints
from graphlake.xla.module import Module
from graphlake.xla.opcodes import ARITHMETIC, FREE, TRANSCENDENTAL
from graphlake.xla.ragged import RaggedRows
from graphlake.xla.schema import Message, distinct
from graphlake.xla.shapes import ELEMENT_TYPES

_FEATURED_TYPES = [
    ELEMENT_TYPES.index(name.removeprefix("shape_element_type_is_").removesuffix("_type"))
    for name in NODE_FEATURES
    if name.startswith("shape_element_type_is_")
]
_WINDOW_FIELDS = ("size", "stride", "padding_low", "padding_high", "window_dilation", "base_dilation")
_SLICE_FIELDS = ("start", "stride", "limit")
_GROUPED = ("convolution", "custom-call")
# Most instructions are of these kinds, and XLA gives them none of the attributes that features are made of.
_WITHOUT_ATTRIBUTES = ARITHMETIC | TRANSCENDENTAL | FREE | {"copy", "dot", "fusion", "tuple"}
# The product of an attribute that a node lacks is 1.
_IS_PRODUCT = np.array([name.endswith("_product") for name in NODE_FEATURES])


class NodeFeatures:
    """The features of a module's nodes in a compact form, which does not keep the module in memory."""

    def __init__(self, module: Module) -> None:
        shapes, self._shape_of = module.distinct_shapes
        self._roots = module.roots
        self._of_shapes, self._of_attributes = list(_shape_blocks(shapes)), list(_attribute_blocks(module))

    def matrix(self) -> Floats:
        """Return a row of NODE_FEATURES for each node. It is stored by column, so unused columns take no memory."""
        features = np.zeros((len(self._shape_of), len(NODE_FEATURES)), np.float32, order="F")
        features[:, _IS_PRODUCT] = 1
        features[self._roots, NODE_FEATURES.index("is_root")] = 1
        for name, block in self._of_shapes:
            start = NODE_FEATURES.index(name)
            for column in np.flatnonzero(block.any(axis=0) | _IS_PRODUCT[start : start + block.shape[1]]).tolist():
                features[:, start + column] = block[self._shape_of, column]
        for name, nodes, block in self._of_attributes:
            start = NODE_FEATURES.index(name)
            features[nodes, start : start + block.shape[1]] = block
        return features


def _shape_blocks(shapes: list[Message]) -> Iterator[tuple[str, Array]]:
    """Yield runs of features that follow from a shape: the first one's name, and a row for each shape."""
    yield "shape_element_type_is_invalid_type", np.equal.outer([each.element_type for each in shapes], _FEATURED_TYPES)
    yield "shape_dimensions_0", RaggedRows(shape.dimensions for shape in shapes).summary(6)
    yield "shape_tuple_shapes_size", np.array([[len(shape.elements)] for shape in shapes])
    yield "layout_minor_to_major_0", RaggedRows(shape.layout.minor_to_major for shape in shapes).first(6)


def _attribute_blocks(module: Module) -> Iterator[tuple[str, list[int], Array]]:
    """Yield runs of features that few nodes have: the first one's name, those nodes, and a row for each of them."""
    instructions = module.instructions
    parameters = np.flatnonzero(module.nodes_with(["parameter"])).tolist()
    yield (
        "parameter_number",
        parameters,
        np.array([instructions[node].parameter_number for node in parameters])[:, None],
    )
    candidates = np.flatnonzero(~module.nodes_with(_WITHOUT_ATTRIBUTES)).tolist()

    def having(field: str) -> tuple[list[int], list[Any]]:
        """Return the nodes in which a number or a list is set, and its values."""
        nodes = [node for node in candidates if getattr(instructions[node], field)]
        return nodes, [getattr(instructions[node], field) for node in nodes]

    nodes, _ = having("is_stable")
    if nodes:
        yield "is_stable", nodes, np.ones((len(nodes), 1))
    nodes, values = having("dimensions")
    if nodes:
        yield "dimensions_0", nodes, RaggedRows(values).first(6)
    nodes, values = having("dynamic_slice_sizes")
    if nodes:
        yield "dynamic_slice_sizes_0", nodes, RaggedRows(values).summary(2)
    nodes, values = having("slices")
    if nodes:
        yield "slice_dims_start_0", nodes, np.hstack([_along(values, field).summary(2) for field in _SLICE_FIELDS])
    for field, (name, blocks_of) in _BLOCKS_OF_MESSAGES.items():
        if nodes := [node for node in candidates if instructions[node].HasField(field)]:
            messages, message_of = distinct(getattr(instructions[node], field) for node in nodes)
            yield name, nodes, np.hstack(list(blocks_of(messages)))[message_of]
    if nodes := np.flatnonzero(module.nodes_with(_GROUPED)).tolist():
        groups = [(instructions[node].feature_groups, instructions[node].batch_groups) for node in nodes]
        yield "feature_group_count", nodes, np.maximum(groups, 1)


def _window_blocks(windows: list[Message]) -> Iterator[Ints]:
    axes = [window.axes for window in windows]
    for field in _WINDOW_FIELDS:
        yield _along(axes, field).summary(6)
    reversals = _along(axes, "is_reversed")
    yield np.column_stack([reversals.first(6), reversals.sums(), reversals.lengths - reversals.sums()])


def _convolution_blocks(axes: list[Message]) -> Iterator[Ints]:
    yield np.array([(each.input_batch, each.input_feature) for each in axes])
    yield RaggedRows(each.input_spatial for each in axes).first(4)
    yield np.array([(each.kernel_input_feature, each.kernel_output_feature) for each in axes])
    yield RaggedRows(each.kernel_spatial for each in axes).first(4)
    yield np.array([(each.output_batch, each.output_feature) for each in axes])


def _padding_blocks(paddings: list[Message]) -> Iterator[Ints]:
    for field in ("low", "high"):
        yield _along([padding.axes for padding in paddings], field).summary(2)


_BLOCKS_OF_MESSAGES = {
    "window": ("window_size_0", _window_blocks),
    "convolution_axes": ("convolution_dim_numbers_input_batch_dim", _convolution_blocks),
    "padding": ("padding_config_edge_padding_low_0", _padding_blocks),
}
"""For each field of an instruction that is a message: its first feature, and what computes the features."""


def _along(rows: list[Message], field: str) -> RaggedRows:
    """Of rows that have a message for each axis, one field of those."""
    return RaggedRows([getattr(axis, field) for axis in axes] if axes else () for axes in rows)
