"""The ONNX format."""

from collections.abc import Mapping
from typing import IO

from graphlake.ir.format import program_format
from graphlake.ir.program import Program


@program_format(suffixes=[".onnx"], takes_dims=True)
def onnx(file: IO[bytes], dims: Mapping[str, int]) -> Program:
    """ONNX models. Their external data is never opened."""
    from graphlake.onnx.outline import outline_of  # Most runs meet no such file.
    from graphlake.onnx.program import program_of

    return program_of(outline_of(file, dims), dims)
