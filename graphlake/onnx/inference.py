"""Finding the shapes of a whole model, one node at a time, so that each folded shape serves the nodes after it."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from graphlake.errors import BadFileError
from graphlake.ir.nesting import require_nesting
from graphlake.onnx.facts import Fact, facts_after
from graphlake.onnx.nodes import nodes_in_order, subgraphs_of
from graphlake.onnx.outline import Graph, Node, Tensor

Scope = ChainMap[str, Fact]
_MAIN_DOMAIN = "ai.onnx"
_TRUE = Fact(TensorProto.BOOL, (), np.array(True))


class _Call(NamedTuple):
    """What a node's subgraphs come to."""

    subgraphs: dict[str, Graph]
    trip_counts: list[int | None]
    results: list[Fact]


class Inference:
    """The shapes that follow from those of a model's inputs.

    The shapes that the file declares only fill gaps, as after a custom operator. They are often left over from other
    input sizes, so none is believed once one has proved wrong, or once a node has not fitted its operands.
    """

    def __init__(self, model: ModelProto, sizes: Mapping[str, int]) -> None:
        self._model, self._sizes, self._believes_the_file = model, sizes, True
        for opset in model.opset_import:
            opset.domain = "" if opset.domain == _MAIN_DOMAIN else opset.domain

    def outline(self) -> Graph:
        """Return the main graph with its shapes. Raises BadFileError if it makes no sense."""
        graph, _ = self._graph(self._model.graph, ChainMap(), None)
        return graph

    def _graph(self, graph: GraphProto, around: Scope, passed: Sequence[Fact] | None) -> tuple[Graph, list[Fact]]:
        """Infer a graph and its outputs. Its inputs are what its caller passes, or else as it declares them."""
        require_nesting(len(around.maps) - 1)
        weights = {each.name: Fact.of_tensor(each) for each in graph.initializer}
        weights |= {
            each.values.name: Fact(each.values.data_type, tuple(each.dims)) for each in graph.sparse_initializer
        }
        facts = [Fact.of_type(each.type, self._sizes) for each in graph.input] if passed is None else passed
        inputs = {each.name: fact for each, fact in zip(graph.input, _padded(facts), strict=False)}
        inputs = {name: fact for name, fact in inputs.items() if name not in weights}
        scope, nodes = around.new_child(inputs | weights), []
        declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        for node in nodes_in_order(graph):
            node.domain = "" if node.domain == _MAIN_DOMAIN else node.domain
            call = self._call(node, [_fact(scope, name) if name else Fact() for name in node.input], scope)
            for name, fact in zip(node.output, _padded(call.results), strict=False):
                if name:
                    scope[name] = self._completed(fact, declared.get(name))
            nodes.append(_outlined(node, call, scope))
        outputs = [each.name for each in graph.output]
        return Graph(_tensors(inputs), _tensors(weights), nodes, outputs), [_fact(scope, name) for name in outputs]

    def _completed(self, inferred: Fact, declared: onnx.TypeProto | None) -> Fact:
        if declared is None or not self._believes_the_file:
            return inferred
        completed = inferred.completed_by(Fact.of_type(declared, self._sizes))
        self._believes_the_file = completed is not None
        return completed or inferred

    def _call(self, node: NodeProto, operands: list[Fact], scope: Scope) -> _Call:
        graphs = subgraphs_of(node)
        match node.domain, node.op_type, sorted(graphs):
            case _, _, []:
                results = facts_after(node, operands, self._model)
                self._believes_the_file &= results is not None
                return _Call({}, [], results or [])
            case "", "If", ["else_branch", "then_branch"] if operands:
                return self._if(graphs, operands[0], scope)
            case "", "Loop", ["body"] if len(operands) >= 2:
                limit, condition, *state = operands
                return self._loop(graphs["body"], limit.scalar, condition if node.input[1] else _TRUE, state, scope)
            case "", "Scan", ["body"] if len(operands) == len(graphs["body"].input) and self._version() > 8:
                return self._scan(graphs["body"], node, operands, scope)
        inferred = {name: self._graph(graph, scope, None)[0] for name, graph in graphs.items()}
        return _Call(inferred, [None] * len(inferred), [])

    def _version(self) -> int:
        return next((int(each.version) for each in self._model.opset_import if not each.domain), 0)

    def _if(self, branches: Mapping[str, GraphProto], condition: Fact, scope: Scope) -> _Call:
        """A condition on a shape is known, and then only one branch runs."""
        then, if_true = self._graph(branches["then_branch"], scope, [])
        otherwise, if_false = self._graph(branches["else_branch"], scope, [])
        graphs = {"then_branch": then, "else_branch": otherwise}
        if condition.scalar is None:
            return _Call(graphs, [1, 1], list(map(Fact.shared_with, if_true, if_false)))
        return _Call(graphs, [1, 0], if_true) if condition.scalar else _Call(graphs, [0, 1], if_false)

    def _loop(self, body: GraphProto, limit: Any, condition: Fact, first: list[Fact], scope: Scope) -> _Call:
        """A size of the state is known only if no trip changes it. The trips are known if only the limit ends them."""
        state, before = [fact.without_data() for fact in first], None
        while state != before:
            graph, results = self._graph(body, scope, [Fact(TensorProto.INT64, ()), _TRUE, *state])
            before, state = state, list(map(Fact.shared_with, state, _padded(results[1:])))
        trips = 0 if condition.scalar is False else None
        if isinstance(limit, int) and condition.scalar and results and results[0].scalar:
            trips = max(limit, 0)
        return _Call(
            {"body": graph}, [trips], [*state, *(_stacked(each, 0, trips) for each in results[1 + len(state) :])]
        )

    def _scan(self, body: GraphProto, node: NodeProto, operands: list[Fact], scope: Scope) -> _Call:
        attributes = {each.name: each for each in node.attribute}
        count, in_axes, out_axes = (
            attributes.get(name, AttributeProto())
            for name in ("num_scan_inputs", "scan_input_axes", "scan_output_axes")
        )
        state = [fact.without_data() for fact in operands[: len(operands) - count.i]]
        slices = list(map(_sliced, operands[len(state) :], chain(in_axes.ints, repeat(0))))
        trips = next((length for _, length in slices if length is not None), None)
        graph, results = self._graph(body, scope, [*state, *(fact for fact, _ in slices)])
        stacked = map(_stacked, results[len(state) :], chain(out_axes.ints, repeat(0)), repeat(trips))
        return _Call({"body": graph}, [trips], [*state, *stacked])


def _fact(scope: Scope, name: str) -> Fact:
    if name not in scope:
        raise BadFileError(f"it is damaged: the value {name!r} is used, but nothing computes it")
    return scope[name]


def _tensors(facts: Mapping[str, Fact]) -> list[Tensor]:
    return [fact.as_tensor(name) for name, fact in facts.items()]


def _padded(facts: Sequence[Fact]) -> chain[Fact]:
    return chain(facts, repeat(Fact()))


def _sliced(sequence: Fact, axis: int) -> tuple[Fact, int | None]:
    """Return one slice of a tensor along an axis, and the number of slices."""
    dims = list(sequence.dims or ())
    if not -len(dims) <= axis < len(dims):
        return Fact(sequence.element), None
    length = dims.pop(axis)
    return Fact(sequence.element, tuple(dims)), length


def _stacked(each: Fact, axis: int, trips: int | None) -> Fact:
    if each.dims is None:
        return Fact(each.element)
    axis %= len(each.dims) + 1
    return Fact(each.element, (*each.dims[:axis], trips, *each.dims[axis:]))


def _outlined(node: NodeProto, call: _Call, scope: Scope) -> Node:
    texts = {each.name: each.s.decode(errors="replace") for each in node.attribute if each.name == "equation"}
    return Node(
        node.name,
        f"{node.domain}.{node.op_type}" if node.domain else node.op_type,
        onnx.defs.has(node.op_type, node.domain),
        list(node.input),
        [scope[name].as_tensor(name) for name in node.output if name],
        {**{each.name: each.i for each in node.attribute if each.HasField("i")}, **texts},
        {each.key: each.value for each in node.metadata_props},
        call.subgraphs,
        call.trip_counts,
    )
