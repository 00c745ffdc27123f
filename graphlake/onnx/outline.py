"""The outline of a model: its graphs with their shapes, and without their weights."""

import json
import os
from collections.abc import Mapping
from typing import IO

import msgspec
from msgspec import Struct

from graphlake.errors import BadFileError, GraphlakeError, require_extra
from graphlake.util.isolation import IsolatedFunction, LibraryError

MAX_FILE_BYTES = (1 << 31) - 1
"""This is protobuf's own limit."""

encoded_outline = IsolatedFunction("graphlake.onnx.reading:encoded_outline")


class Tensor(Struct):
    """A value's name and shape. A sequence, a map or an optional has neither a type nor sizes."""

    name: str
    dtype: str | None
    dims: tuple[int | None, ...] | None


class Node(Struct):
    """One call of an operator. Local functions have been inlined."""

    name: str
    operation: str
    """Such as `MatMul`, or outside ONNX's main domain `com.microsoft.Attention`."""
    is_known: bool
    """Whether the installed ONNX defines the operator."""
    inputs: list[str]
    """An input that is left out has an empty name."""
    outputs: list[Tensor]
    attributes: dict[str, int | str]
    """Those that are one integer, and an `Einsum`'s equation."""
    metadata: dict[str, str]
    subgraphs: dict[str, "Graph"]
    trip_counts: list[int | None]
    """How often it runs each subgraph."""


class Graph(Struct):
    """Nodes in an order in which they can run. A subgraph may use the values around it by their names."""

    inputs: list[Tensor]
    """One that has an initializer is among the initializers alone."""
    initializers: list[Tensor]
    nodes: list[Node]
    outputs: list[str]


class Outline(Struct):
    graph: Graph
    sizes: dict[str, int]
    """The value that was taken for each symbolic size of the inputs."""


def outline_of(file: IO[bytes], dims: Mapping[str, int]) -> Outline:
    """Read a model at the given sizes. Raises BadFileError, or MemoryError if it does not fit in memory."""
    if (size := file.seek(0, os.SEEK_END)) > MAX_FILE_BYTES:
        raise BadFileError(
            f"it has {size:,} bytes, which is over the limit of {MAX_FILE_BYTES:,}; save it with external data"
        )
    try:
        require_extra("onnx", "onnx")
    except GraphlakeError as error:
        raise BadFileError(f"it is an ONNX model. {error}") from None
    try:
        return msgspec.msgpack.decode(encoded_outline(json.dumps(dict(dims)), file), type=Outline)
    except msgspec.ValidationError:  # protobuf gives bytes in place of a string that it cannot decode.
        raise BadFileError("it is damaged: one of its names is not UTF-8") from None
    except LibraryError as error:
        raise BadFileError(f"the installed onnx cannot read it ({error.summary}), so it may be damaged") from None
