"""The custom calls whose cost is known: products and convolutions of the GPU libraries, and the compiler's markers.

ROCm's libraries are called by the same names as cuBLAS and cuDNN.
"""

import re

from graphlake.xla.backend_configs import backend_config
from graphlake.xla.module import Module
from graphlake.xla.products import convolution_flops, dot_flops
from graphlake.xla.sizes import arrays_in

MARKERS = re.compile(
    rb"Sharding|SPMDFullToShardShape|SPMDShardToFullShape|xla\.sdy\.\w+|LayoutConstraint|annotate_device_placement"
    rb"|MoveToHost|MoveToDevice|AllocateBuffer"
)
"""These calls only tell the compiler where an array should lie, so they cost nothing."""

_MATRIX_PRODUCTS = (b"__cublas$gemm", b"__cublas$lt$matmul", b"__cublas$lt$matmul$f8", b"__cublas$lt$matmul$mx")
_FORWARD_CONVOLUTIONS = (b"__cudnn$convForward", b"__cudnn$convBiasActivationForward", b"__cudnn$convForwardGraph")


def library_flops(module: Module, node: int) -> int | None:
    """Return the FLOPs of the product or the convolution that a custom call computes, or None for any other call."""
    instruction, operands = module.instructions[node], module.operand_shapes(node)
    target, results = instruction.custom_call_target, list(arrays_in(instruction.shape))
    # The first result is the product. Scratch space follows it.
    if target in _MATRIX_PRODUCTS:
        config = backend_config(module, node)
        axes = config.gemm_backend_config.dot_dimension_numbers or config.dot_dimension_numbers
        return dot_flops(operands[0], axes.lhs_contracting_dimensions, results[0]) if axes else None
    # The window and the axes of a backward call are those of the forward convolution, which has as many multiply-adds.
    if target in _FORWARD_CONVOLUTIONS:
        return convolution_flops(instruction, operands[0], results[0])
    if target == b"__cudnn$convBackwardInput":
        return convolution_flops(instruction, results[0], operands[0])
    if target == b"__cudnn$convBackwardFilter":
        return convolution_flops(instruction, operands[0], operands[1])
    return None
