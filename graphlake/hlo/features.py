"""The feature columns, described from their names."""

import re

import pyarrow as pa

from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from graphlake.lake.schema import Column

_SINGLE = {
    "is_root": "1 for the root of a computation, whether it is the entry or is called.",
    "element_size_in_bits": "Always 0 in the dataset; use the element type.",
    "shape_tuple_shapes_size": "How many elements a tuple-shaped output has.",
    "parameter_number": "A parameter's position in its computation's signature.",
    "feature_group_count": "A convolution's number of feature groups.",
    "batch_group_count": "A convolution's number of batch groups.",
    "is_stable": "1 for a stable sort.",
    "window_window_reversal_true_count": "How many axes of the window are reversed.",
    "window_window_reversal_false_count": "How many axes of the window are not reversed.",
}
_UNNAMED = ". A config often names only the two minor axes, or none, and has −1 in place of the others"
_SEQUENCES = {
    "shape_dimensions": "the output's dimensions",
    "dimensions": "the op's `dimensions` attribute",
    "window_size": "the window's sizes",
    "window_stride": "the window's strides",
    "window_padding_low": "the window's low padding",
    "window_padding_high": "the window's high padding",
    "window_window_dilation": "the window's dilation",
    "window_base_dilation": "the window's base dilation",
    "window_window_reversal": "the window's reversal flags",
    "convolution_dim_numbers_input_spatial_dims": "a convolution's spatial input axes",
    "convolution_dim_numbers_kernel_spatial_dims": "a convolution's spatial kernel axes",
    "slice_dims_start": "a slice's starts",
    "slice_dims_stride": "a slice's strides",
    "slice_dims_limit": "a slice's limits",
    "dynamic_slice_sizes": "a dynamic slice's sizes",
    "padding_config_edge_padding_low": "a pad's low padding",
    "padding_config_edge_padding_high": "a pad's high padding",
    "layout_minor_to_major": "the output's axes from minor to major, padded with 0",
    "kernel_bounds": "the kernel's tile sizes",
    "output_bounds": "the output's tile sizes",
    "input_bounds": "the input's tile sizes",
    "output_layout": f"the output's axes from minor to major{_UNNAMED}",
    "input_layout": f"the input's axes from minor to major{_UNNAMED}",
    "kernel_layout": f"the kernel's axes from minor to major{_UNNAMED}",
}


def _describe(feature: str) -> str:
    if match := re.fullmatch(r"(\w+)_(\d|sum|product)", feature):
        part = f"Entry {match[2]}" if match[2].isdigit() else f"The {match[2]}"
        return f"{part} of {_SEQUENCES[match[1]]}."
    if match := re.fullmatch(r"shape_element_type_is_(\w+)", feature):
        return f"1 if the output's element type is {match[1].removesuffix('_type')}."
    if match := re.fullmatch(r"convolution_dim_numbers_([a-z]+)_(\w+)_dim", feature):
        return f"The {match[2].replace('_', ' ')} axis of a convolution's {match[1]}."
    return _SINGLE[feature]


NODE_FEATURE_COLUMNS = tuple(Column(name, pa.float32(), _describe(name)) for name in NODE_FEATURES)
TILE_FEATURE_COLUMNS = tuple(Column(name, pa.float32(), _describe(name)) for name in TILE_FEATURES)
LAYOUT_FEATURE_COLUMNS = tuple(Column(name, pa.int8(), _describe(name)) for name in LAYOUT_FEATURES)
