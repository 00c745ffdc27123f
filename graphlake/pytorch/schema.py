"""The part of an exported program's JSON that graphlake reads. Its other keys are passed over.

A *union* is an object with one key, which says what kind of value it holds. Here that is a struct of optional fields.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from graphlake.ir.shapes import Dims

_DTYPES = {
    **dict(enumerate(["u8", "s8", "s16", "s32", "s64", "f16", "f32", "f64", "c32", "c64", "c128", "pred", "bf16"], 1)),
    **dict(enumerate(["u16", "f8e4m3fn", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz", "f8e8m0fnu", "u32", "u64"], 28)),
}


class Hint(Struct):
    """The value that a symbolic size has in the example."""

    as_int: int | None = None


class Expression(Struct):
    """A symbolic size. Its text is never evaluated. It has no hint if it depends on the data."""

    expr_str: str
    hint: Hint | None = None


class Size(Struct):
    """The union of a fixed size and a symbolic one."""

    as_int: int | None = None
    as_expr: Expression | None = None

    @property
    def value(self) -> int | None:
        """The size in the example, or None if it depends on the data."""
        return self.as_expr.hint.as_int if self.as_expr and self.as_expr.hint else self.as_int


class Device(Struct):
    type: str
    index: int | None = None


class TensorMeta(Struct):
    """A tensor's type, and where its elements lie in its storage."""

    dtype: int
    sizes: list[Size]
    strides: list[Size]
    storage_offset: Size
    device: Device

    @property
    def shape(self) -> tuple[str | None, Dims]:
        """The type and the sizes, as a `Program` takes them."""
        return _DTYPES.get(self.dtype), tuple(size.value for size in self.sizes)

    @property
    def axes(self) -> list[tuple[int | None, int | None]]:
        """The size and the stride of each axis but those of size 1, whose strides mean nothing."""
        axes = zip(self.sizes, self.strides, strict=False)
        return [(size.value, stride.value) for size, stride in axes if size.value != 1]


class Reference(Struct):
    """A value's name, under whichever key its kind has it. A constant in a list of values has none."""

    name: str | None = None
    as_name: str | None = None
    as_tensor: "Reference | None" = None

    @property
    def value_name(self) -> str | None:
        return self.as_tensor.name if self.as_tensor else self.name or self.as_name


class Subgraph(Struct):
    name: str
    graph: "Graph"


class Argument(Struct):
    """The union of all that a node can take or give."""

    as_tensor: Reference | None = None
    as_optional_tensor: Reference | None = None
    as_custom_obj: Reference | None = None
    as_sym_int: Reference | None = None
    as_sym_bool: Reference | None = None
    as_sym_float: Reference | None = None
    as_tensors: list[Reference] = []
    as_optional_tensors: list[Reference] = []
    as_sym_ints: list[Reference] = []
    as_sym_bools: list[Reference] = []
    as_sym_floats: list[Reference] = []
    as_nested_tensors: list[list[Reference]] = []
    as_string_to_argument: dict[str, "Argument"] = {}
    as_graph: Subgraph | None = None
    as_bool: bool | None = None
    as_bools: list[bool] = []
    as_float: float | str | None = None
    as_ints: list[int] = []
    as_string: str = ""

    def names(self) -> Iterator[str]:
        """Yield the names of the values that it holds, in order."""
        tensors = self.as_tensor, self.as_optional_tensor, *self.as_tensors, *self.as_optional_tensors
        nested = (each for tensors in self.as_nested_tensors for each in tensors)
        numbers = self.as_sym_int, self.as_sym_bool, self.as_sym_float
        lists = *self.as_sym_ints, *self.as_sym_bools, *self.as_sym_floats
        for reference in (*tensors, *nested, *numbers, *lists, self.as_custom_obj):
            if reference and reference.value_name:
                yield reference.value_name
        for inner in self.as_string_to_argument.values():
            yield from inner.names()


class NamedArgument(Struct):
    name: str
    arg: Argument


class Node(Struct):
    """One call of an operator. Taking one of its results apart from the others is no node."""

    target: str
    inputs: list[NamedArgument]
    outputs: list[Argument]
    metadata: dict[str, str]
    name: str | None = None
    """Older releases of torch, such as 2.8, give a node no name."""

    def argument(self, *names: str) -> Argument:
        """Return the first argument with one of these names. One that has its default may be absent, and is empty."""
        return next((each.arg for each in self.inputs if each.name in names), Argument())

    @property
    def operand_names(self) -> list[str]:
        return [name for each in self.inputs for name in each.arg.names()]

    @property
    def result_names(self) -> list[str]:
        return [name for each in self.outputs for name in each.names()]

    @property
    def subgraphs(self) -> list[Subgraph]:
        return [each.arg.as_graph for each in self.inputs if each.arg.as_graph]

    @property
    def operation(self) -> str:
        """Such as `aten.add.Tensor`, `higher_order.cond` or `_operator.mul`."""
        return self.target.removeprefix("torch.ops.")

    @property
    def aten_name(self) -> str:
        """Such as `add` for `aten.add.Tensor`. It is empty for an operator that is not ATen's."""
        return self.operation.split(".")[1] if self.operation.startswith("aten.") else ""


class Graph(Struct):
    """Nodes in the order in which they run. A subgraph has names of its own, and captures nothing."""

    inputs: list[Argument]
    outputs: list[Argument]
    nodes: list[Node]
    tensor_values: dict[str, TensorMeta]
    custom_obj_values: dict[str, Any] = {}

    def used_names(self) -> set[str]:
        """Return the names that a node takes or that the graph returns."""
        returned = (name for each in self.outputs for name in each.names())
        return {*returned, *(name for node in self.nodes for name in node.operand_names)}


class InputSpec(Struct):
    """What the signature says of one input. A weight has its name in the module under one of three keys."""

    name: str | None = None
    """Only a constant has its name here."""
    parameter_name: str | None = None
    buffer_name: str | None = None
    tensor_constant_name: str | None = None

    @property
    def weight_name(self) -> str | None:
        return self.parameter_name or self.buffer_name or self.tensor_constant_name


class Signature(Struct):
    input_specs: list[dict[str, InputSpec]]
    """A union for each of the graph's inputs. Its key is the kind, such as `parameter` or `user_input`."""


class GraphModule(Struct):
    graph: Graph
    signature: Signature


class ExportedProgram(Struct):
    graph_module: GraphModule


class Payload(Struct):
    path_name: str


class PayloadConfig(Struct):
    """Which member of the archive holds each weight, by the weight's name in the module."""

    config: dict[str, Payload]
