"""What is known of a value before the model runs, and what follows from that for the outputs of one node."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from graphlake.ir.shapes import known_sizes
from graphlake.onnx.outline import Tensor
from graphlake.onnx.symbols import value_of

MAX_FOLDED_ELEMENTS = 1024
"""The content of a larger tensor is no shape, so it is neither read nor computed."""
# These are the operators that exporters compute shapes with.
_FOLDED = re.compile(
    "Constant|ConstantOfShape|Range|Identity|Cast|CastLike|Reshape|Flatten|Squeeze|Unsqueeze|Transpose|Expand|Tile|Pad"
    "|Concat|Split|Slice|Gather(Elements|ND)?|Scatter(Elements|ND)|Where|Reduce(Prod|Sum|Min|Max)|CumSum|Add|Sub|Mul"
    "|Div|Mod|Pow|Sqrt|Reciprocal|Neg|Abs|Sign|Floor|Ceil|Round|Min|Max|Clip|Equal|(Less|Greater)(OrEqual)?|Not|And|Or"
)
_SHORT_KINDS = {"float": "f", "bfloat": "bf", "int": "s", "uint": "u", "complex": "c"}
_OTHER_DTYPES = {"float": "f32", "double": "f64", "bool": "pred", "undefined": None}
_DTYPES = {
    number: _OTHER_DTYPES.get(
        name.lower(), re.sub(r"^\D+", lambda kind: _SHORT_KINDS.get(kind[0], kind[0]), name.lower())
    )
    for name, number in TensorProto.DataType.items()
}


class Fact(NamedTuple):
    """A value's type, as far as it is known."""

    element: int = TensorProto.UNDEFINED
    dims: tuple[int | None, ...] | None = None
    data: np.ndarray[Any, Any] | None = None
    """The content, if it is small and does not depend on the model's inputs."""
    container: TypeProto | None = None
    """The type of a value that is no tensor, such as a sequence."""

    @classmethod
    def of_type(cls, declared: TypeProto, sizes: Mapping[str, int]) -> Self:
        if not declared.HasField("tensor_type"):
            return cls(container=declared if declared.WhichOneof("value") else None)
        tensor = declared.tensor_type
        dims = (n.dim_value if n.HasField("dim_value") else value_of(n.dim_param, sizes) for n in tensor.shape.dim)
        return cls(tensor.elem_type, _without_negatives(list(dims)) if tensor.HasField("shape") else None)

    @classmethod
    def of_tensor(cls, tensor: TensorProto) -> Self:
        fact = cls(tensor.data_type, _without_negatives(tensor.dims))
        if fact.is_small and tensor.data_location != TensorProto.EXTERNAL and tensor.data_type != TensorProto.STRING:
            with suppress(ValueError, TypeError, KeyError):  # A model can be measured without its weights.
                return fact._replace(data=numpy_helper.to_array(tensor))
        return fact

    @property
    def sizes(self) -> list[int] | None:
        return known_sizes(self.dims)

    @property
    def is_small(self) -> bool:
        return (sizes := self.sizes) is not None and math.prod(size or 1 for size in sizes) <= MAX_FOLDED_ELEMENTS

    @property
    def scalar(self) -> Any:
        """The content if it is known and is one number, and otherwise None."""
        return self.data.item() if self.data is not None and self.data.size == 1 else None

    def without_data(self) -> Self:
        return self._replace(data=None)

    def shared_with(self, other: "Fact") -> "Fact":
        """Return what holds for a value that may be either of two."""
        dims = None
        if self.dims is not None and other.dims is not None and len(self.dims) == len(other.dims):
            dims = tuple(mine if mine == theirs else None for mine, theirs in zip(self.dims, other.dims, strict=True))
        container = self.container if self.container == other.container else None
        return Fact(self.element or other.element, dims, None, container)

    def completed_by(self, other: "Fact") -> "Fact | None":
        """Return what two facts on one value say together, or None if they contradict each other."""
        dims = other.dims if self.dims is None else self.dims
        if self.dims is not None and other.dims is not None:
            pairs = list(zip(self.dims, other.dims, strict=False))
            if len(self.dims) != len(other.dims) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
                return None
            dims = tuple(theirs if mine is None else mine for mine, theirs in pairs)
        return Fact(self.element or other.element, dims, self.data, self.container or other.container)

    def as_type(self) -> TypeProto:
        return helper.make_tensor_type_proto(self.element, self.dims) if self.element else self.container or TypeProto()

    def as_tensor(self, name: str) -> Tensor:
        return Tensor(name, _DTYPES.get(self.element), self.dims)


def facts_after(node: NodeProto, operands: Sequence[Fact], model: ModelProto) -> list[Fact] | None:
    """Infer the outputs of a node without subgraphs, or return None if the node does not fit its operands."""
    alone = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    alone.graph.node.append(node)
    named = dict(zip(node.input, operands, strict=True))
    for name, fact in named.items():
        if name:
            alone.graph.input.add(name=name, type=fact.as_type())
            if fact.data is not None:
                alone.graph.initializer.append(numpy_helper.from_array(fact.data, name))
    try:
        values = onnx.shape_inference.infer_shapes(alone, strict_mode=True).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        is_all_known = all(fact.element and fact.sizes is not None for name, fact in named.items() if name)
        return None if is_all_known else []
    inferred = {each.name: Fact.of_type(each.type, {}) for each in values}
    facts = [inferred.get(name, Fact()) for name in node.output]
    if node.op_type == "Reshape" and not _can_be_reshaped(operands[0], facts[0]):
        return None
    if node.domain or not all(fact.is_small for fact in facts):
        return facts
    contents = _contents(node, operands, alone)
    if [list(each.shape) for each in contents] != [fact.sizes for fact in facts]:
        return facts
    return [fact._replace(data=content) for fact, content in zip(facts, contents, strict=True)]


def _can_be_reshaped(old: Fact, new: Fact) -> bool:
    """ONNX's inference takes a constant shape at its word, even one that holds the batch size of the export."""
    return old.sizes is None or new.sizes is None or math.prod(old.sizes) == math.prod(new.sizes)


def _contents(node: NodeProto, operands: Sequence[Fact], alone: ModelProto) -> list[np.ndarray[Any, Any]]:
    """Compute the small outputs of a node, or return none if they depend on the model's inputs."""
    if node.op_type == "Shape":
        bounds = {each.name: each.i for each in node.attribute}
        dims = (operands[0].dims or ())[bounds.get("start") : bounds.get("end")]
        return [] if None in dims else [np.array(dims, np.int64)]
    if node.op_type == "Size":
        sizes = operands[0].sizes
        return [] if sizes is None or math.prod(sizes) >> 63 else [np.array(math.prod(sizes), np.int64)]
    # The evaluator would open the file that an attribute's external data names.
    if any(each.t.data_location == TensorProto.EXTERNAL or each.HasField("sparse_tensor") for each in node.attribute):
        return []
    if not _FOLDED.fullmatch(node.op_type) or len(alone.graph.initializer) < len(alone.graph.input):
        return []
    try:
        results = ReferenceEvaluator(alone).run(list(node.output), {})
    except Exception:  # Each operator has its own ways to refuse operands that make no sense.
        return []
    return [content for content in map(np.asarray, results) if content.dtype.kind in "biuf"]


def _without_negatives(dims: Sequence[int | None]) -> tuple[int | None, ...]:
    """Some exporters write -1 for an unknown size, and inference gives less than 0 for an input that is too small."""
    return tuple(None if size is None or size < 0 else size for size in dims)
