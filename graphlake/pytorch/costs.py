"""The FLOPs of each operator. As in torch's `FlopCounterMode`, only products, convolutions and attention count."""

import re
from collections.abc import Mapping

from graphlake.ir.products import (
    Shape,
    UnknownSizeError,
    attention_flops,
    convolution_flops,
    einsum_flops,
    known,
    product_flops,
    recurrence_flops,
)
from graphlake.pytorch.schema import Node, TensorMeta

# For each product, the argument whose last axis is summed over.
_LEFT_FACTORS = {
    **dict.fromkeys(["mm", "bmm", "matmul", "linalg_matmul", "mv", "dot", "vdot"], "self"),
    **dict.fromkeys(["_int_mm", "_scaled_mm", "_weight_int8pack_mm", "_weight_int4pack_mm"], "self"),
    **dict.fromkeys(["addmm", "_addmm_activation"], "mat1"),
    "addmv": "mat",
    "baddbmm": "batch1",
    "linear": "input",
}
_CONVOLUTION = re.compile(r"conv(_transpose)?[123]d|_?convolution")
_ATTENTION = re.compile(r"_?scaled_dot_product_(?!\w*backward)\w*attention\w*")
_RECURRENCE = re.compile(r"(lstm|gru|rnn_relu|rnn_tanh)(_cell)?")
# An operator of ATen's that no rule counts has an unknown cost if a word of its name says that it may hold a product.
_MAY_HOLD_PRODUCTS = re.compile(
    r"(?:^|_)(?:[a-z]*mm|matmul|conv(?:olution|[123]d)?|(?:tri)?linear|attention|transformer|rnn|lstm|gru|affine_grid|inner"
    r"|cdist|euclidean|cov|corrcoef|linalg|matrix|p?inverse|(?:sp)?solve|cholesky|svd|[a-z]*qrf?|(?:s?log)?det)(?:_|$)"
)
_ONLY_SOUNDS_SO = re.compile(r"_?upsample_\w+|linalg_(vector_norm|norm|cross|diagonal)|matrix_H|slice_inverse")
_WITHOUT_PRODUCTS = re.compile(r"_operator\.\w+|math\.\w+|builtins\.\w+|torch\._?sym_\w+|prims\.\w+\.\w+")
_RUNS_ONCE = re.compile(
    r"cond|wrap\w*|invoke_subgraph|invoke_quant\w*|hints_wrapper|strict_mode|tag_activation_checkpoint"
)

READS_NO_DATA = re.compile(
    r"sym_(size|numel|stride|storage_offset)|_assert_tensor_metadata|(empty|zeros|ones|full|randn?|randint)_like"
    r"|new_(empty|empty_strided|zeros|ones|full)"
)
"""These operators look only at their operands' shapes."""
GATHERS = re.compile(r"embedding|index|index_select|gather|take|take_along_dim|(slice|select|narrow)_copy")
"""These read only as much of their first operand as they write."""


def flops_of(node: Node, tensors: Mapping[str, TensorMeta]) -> int | None:
    """Return the FLOPs of one run of a node, without those of its subgraphs, or None if they are unknown."""
    try:
        return _flops(node, tensors)
    except UnknownSizeError:
        return None


def _flops(node: Node, tensors: Mapping[str, TensorMeta]) -> int | None:
    def shape(name: str) -> Shape:
        return known(tensors[name].shape[1])

    def operand(*arguments: str) -> Shape:
        return shape(next(node.argument(*arguments).names()))

    def result() -> Shape:
        return shape(node.result_names[0])

    name = node.aten_name.removesuffix("_")
    if name in _LEFT_FACTORS:
        return product_flops(result(), operand(_LEFT_FACTORS[name])[-1:])
    if name == "addbmm":
        return product_flops(result(), operand("batch1")[::2])
    if name == "tensordot":
        return product_flops(result(), [operand("self")[axis] for axis in node.argument("dims_self").as_ints])
    if name == "bilinear":
        return product_flops(result(), operand("weight")[1:]) + product_flops(result(), operand("weight")[2:])
    if name == "einsum":
        operands = list(map(shape, node.operand_names))
        return einsum_flops(node.argument("equation").as_string, operands, node.argument("path").as_ints)
    if _CONVOLUTION.fullmatch(name):
        is_transposed = "transpose" in name or bool(node.argument("transposed").as_bool)
        return convolution_flops(operand("input"), operand("weight"), result(), is_transposed=is_transposed)
    if name == "convolution_backward":
        shapes = operand("input"), operand("weight"), operand("grad_output")
        forward = convolution_flops(*shapes, is_transposed=bool(node.argument("transposed").as_bool))
        return forward * sum(node.argument("output_mask").as_bools[:2])
    if _ATTENTION.fullmatch(name) or node.operation == "higher_order.flex_attention":
        query, key = map(shape, node.operand_names[:2])
        return attention_flops([*result()[:-1], query[-1]], result(), key[-2])
    if _RECURRENCE.fullmatch(name):
        names = (each for argument in ("params", "w_ih", "w_hh") for each in node.argument(argument).names())
        return recurrence_flops(operand("input", "data"), [each for each in map(shape, names) if len(each) == 2])
    if name:
        return None if _MAY_HOLD_PRODUCTS.search(name) and not _ONLY_SOUNDS_SO.fullmatch(name) else 0
    return 0 if _WITHOUT_PRODUCTS.fullmatch(node.operation) else None


def trip_count_of(node: Node, tensors: Mapping[str, TensorMeta]) -> int | None:
    """Return how often a node runs each of its subgraphs. Like torch's counter, this counts both branches of a cond."""
    name = node.operation.removeprefix("higher_order.")
    if name in ("map_impl", "scan"):
        # A map takes its subgraph and then its sequences. A scan has its first state between the two.
        _, dims = tensors[next(node.inputs[1 if name == "map_impl" else 2].arg.names())].shape
        return dims[0] if dims else None
    return 1 if _RUNS_ONCE.fullmatch(name) else None
