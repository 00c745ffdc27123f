"""The FLOPs of each operator. As for PyTorch, they are those of products, convolutions and attention alone."""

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
from graphlake.ir.values import Value
from graphlake.onnx.outline import Node

READS_NO_DATA = re.compile("Shape|Size|EyeLike|Random(Normal|Uniform)Like")
"""These operators look only at their operands' shapes."""
GATHERS = re.compile("Gather(Elements|ND)?|Slice")
"""These read only as much of their first operand as they write."""
# An operator of ONNX's that no rule counts has an unknown cost if its name says that it may hold a product.
_MAY_HOLD_PRODUCTS = re.compile(r"MatMul|Conv|Attention|Det$|AffineGrid|DFT|STFT|Gradient|\.(Linear|SVM)")


def flops_of(node: Node, values: Mapping[str, Value]) -> int | None:
    """Return the FLOPs of one run of a node, without those of its subgraphs, or None if they are unknown."""
    try:
        return _flops(node, values) if node.is_known else None
    except (UnknownSizeError, LookupError, ValueError):  # The last two are for operands that the operator cannot take.
        return None


def _flops(node: Node, values: Mapping[str, Value]) -> int | None:
    def operand(position: int) -> Shape:
        return known(values[node.inputs[position]].dims)

    def result() -> Shape:
        return known(node.outputs[0].dims)

    match node.operation:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return product_flops(result(), [operand(0)[-1]])
        case "Gemm":
            return product_flops(result(), [operand(0)[0 if node.attributes.get("transA") else 1]])
        case "Conv" | "ConvInteger" | "DeformConv" | "QLinearConv" | "ConvTranspose":
            kernel = operand(3 if node.operation == "QLinearConv" else 1)
            return convolution_flops(operand(0), kernel, result(), is_transposed=node.operation == "ConvTranspose")
        case "Attention":
            past_keys = operand(4)[-2] if any(node.inputs[4:5]) else 0
            return attention_flops(operand(0), result(), past_keys + operand(1)[-2])
        case "Einsum":
            return einsum_flops(str(node.attributes["equation"]), list(map(operand, range(len(node.inputs)))))
        case "RNN" | "GRU" | "LSTM":
            return recurrence_flops(operand(0), [operand(1), operand(2)])
    return None if _MAY_HOLD_PRODUCTS.search(node.operation) else 0
