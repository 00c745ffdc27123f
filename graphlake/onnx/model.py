"""Parsing a model, and inlining its local functions, whose shapes differ from call to call."""

import math
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import FunctionProto, ModelProto, NodeProto

from graphlake.errors import BadFileError
from graphlake.ir.nesting import MAX_NESTING
from graphlake.onnx.facts import MAX_FOLDED_ELEMENTS
from graphlake.onnx.nodes import all_nodes

MAX_NODES = 500_000
"""This counts the nodes of subgraphs, and those of a local function once for each call."""
_FIRST_VERSION_WITH_OPSETS = 3

Operator = tuple[str, str, str]
"""A domain, a name and an overload."""


def model_in(content: bytes) -> ModelProto:
    """Parse a model, and inline its local functions. Raises BadFileError."""
    model = _parsed(content)
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    calls = {name: _operators_of(function.node) for name, function in functions.items()}
    levels, sizes = _levels(calls), dict[Operator, int]()
    for level in levels:
        sizes |= {name: min(sum(sizes.get(each, 1) for each in calls[name]), MAX_NODES + 1) for name in level}
    if sum(sizes.get(each, 1) for each in _operators_of(model.graph.node)) > MAX_NODES:
        raise BadFileError(f"it has more nodes than the limit of {MAX_NODES:,}")
    if not functions:
        return model
    _prepare_for_inlining(model)
    if not any(function.attribute_proto for function in functions.values()):
        return onnx.inliner.inline_local_functions(model)
    # The inliner leaves out the defaults of attributes. So each level's calls get them before that level is inlined.
    for level in reversed(levels):
        for node in all_nodes(model.graph.node):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                given = {each.name for each in node.attribute}
                node.attribute.extend(each for each in function.attribute_proto if each.name not in given)
        model = onnx.inliner.inline_selected_functions(model, [(domain, name) for domain, name, _ in level])
    return model


def _parsed(content: bytes) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(content)
    except DecodeError:
        raise BadFileError(
            "it cannot be parsed as an ONNX model: it is cut short, damaged or another kind of file, "
            f"or its graphs are nested deeper than the limit of {MAX_NESTING}"
        ) from None
    if not model.graph.output:
        raise BadFileError("it is no ONNX model, or is damaged: it has no graph with an output")
    if not model.opset_import:
        if model.ir_version >= _FIRST_VERSION_WITH_OPSETS:
            raise BadFileError("it is cut short or damaged: it imports no operator set")
        model.opset_import.add(version=1)
    return model


def _operators_of(nodes: Iterable[NodeProto]) -> list[Operator]:
    return [(node.domain, node.op_type, node.overload) for node in all_nodes(nodes)]


def _levels(calls: Mapping[Operator, list[Operator]]) -> list[tuple[Operator, ...]]:
    """Group the functions so that each calls only those of earlier groups."""
    sorter, levels = TopologicalSorter({name: calls.keys() & called for name, called in calls.items()}), []
    try:
        sorter.prepare()
    except CycleError as error:
        raise BadFileError(f"it is damaged: the local function {error.args[1][0][1]!r} calls itself") from None
    while level := sorter.get_ready():
        levels.append(level)
        sorter.done(*level)
    return levels


def _prepare_for_inlining(model: ModelProto) -> None:
    """The inliner copies all weights, and passes over a function that imports another version of an operator set."""
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > MAX_FOLDED_ELEMENTS:
            tensor.ClearField("raw_data")
    versions = {each.domain: each.version for each in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            wanted = versions.setdefault(opset.domain, opset.version)
            if _definitions(function, opset.domain, wanted) == _definitions(function, opset.domain, opset.version):
                opset.version = wanted


def _definitions(function: FunctionProto, domain: str, version: int) -> dict[str, int]:
    """Return the version that last changed each operator which a function takes from an operator set."""
    names = {node.op_type for node in all_nodes(function.node) if node.domain == domain}
    defined = (name for name in names if onnx.defs.has(name, version, domain))
    return {name: onnx.defs.get_schema(name, version, domain).since_version for name in defined}
