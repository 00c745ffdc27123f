"""Building the `Program` of an ONNX model from its outline."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from graphlake.ir.frames import module_at, source_in
from graphlake.ir.program import Program
from graphlake.ir.values import Computation, Result, Value, bytes_of_gather, total_bytes
from graphlake.onnx.costs import GATHERS, READS_NO_DATA, flops_of
from graphlake.onnx.outline import Graph, Node, Outline

Scope = ChainMap[str, Value]


def program_of(outline: Outline, dims: Mapping[str, int]) -> Program:
    """Build the program of a model. `dims` are the sizes that were given."""
    program, scope = Program(), Scope()
    for name, size in outline.sizes.items():
        program.assume(name, size, "given" if name in dims else "default")
    for tensor in outline.graph.inputs:
        scope[tensor.name] = program.input(tensor.name, tensor.dtype, tensor.dims)
    _add_graph(program, outline.graph, scope)
    return program


def _add_graph(program: Program, graph: Graph, scope: Scope) -> None:
    """Add a graph's initializers, nodes and outputs. Its inputs must be in the scope."""
    for tensor in graph.initializers:
        module = module_at(tensor.name.rpartition(".")[0]) if re.fullmatch(r"[\w.]+", tensor.name) else None
        scope[tensor.name] = program.input(
            tensor.name, tensor.dtype, tensor.dims, module=module, role="parameter", of_program=True
        )
    for node in graph.nodes:
        _add_node(program, node, scope)
    program.output(*(scope[name] for name in graph.outputs))


def _add_node(program: Program, node: Node, scope: Scope) -> None:
    """A node is named after its first output, since its own name may be empty or repeated."""
    names, operands = [each.name for each in node.outputs], [scope[name] for name in node.inputs if name]
    name = names[0] if names else node.name or node.operation
    calls = [_add_subgraph(program, f"{name}/{key}", graph, scope) for key, graph in node.subgraphs.items()]
    results, flops = list(_results(node, calls)), flops_of(node, scope)
    bytes_accessed = total_bytes(results) if READS_NO_DATA.fullmatch(node.operation) else None
    values = program.op(
        name,
        node.operation,
        operands,
        results=results,
        side_effect=not node.is_known and not names,  # It can be there for no other reason.
        calls=calls,
        trip_count=node.trip_counts,
        is_conditional=node.operation == "If" and all(node.trip_counts),
        op_name=node.name or None,
        source=source_in(node.metadata.get("pkg.torch.onnx.stack_trace", "")),
        module=_module_of(node),
        flops=flops,
        matmul_flops=flops or 0,
        bytes_accessed=bytes_of_gather(operands, results) if GATHERS.fullmatch(node.operation) else bytes_accessed,
    )
    scope.update(zip(names, values, strict=True))


def _add_subgraph(program: Program, name: str, graph: Graph, around: Scope) -> Computation:
    """An input that nothing uses, as a loop's counter often is, is no dead code: the operator requires it."""
    scope, used = around.new_child(), set(_used_names(graph))
    with program.computation(name) as computation:
        for tensor in graph.inputs:
            if tensor.name in used:
                scope[tensor.name] = program.input(tensor.name, tensor.dtype, tensor.dims)
        _add_graph(program, graph, scope)
    return computation


def _used_names(graph: Graph) -> Iterator[str]:
    yield from graph.outputs
    for node in graph.nodes:
        yield from node.inputs
        for inner in node.subgraphs.values():
            yield from _used_names(inner)


def _results(node: Node, calls: Sequence[Computation]) -> Iterator[Result]:
    """An `If` hands on what its branch has returned, and a `Loop` or a `Scan` the last state of its body."""
    ran = [call for call, trips in zip(calls, node.trip_counts, strict=True) if trips != 0 and node.is_known]
    returned = ran[-1].outputs[node.operation == "Loop" :] if ran else []
    for position, tensor in enumerate(node.outputs):
        shape = tensor.dtype, tensor.dims
        yield Result(*shape, next((each for each in returned[position : position + 1] if each.shape == shape), None))


def _module_of(node: Node) -> str | None:
    """torch's newer exporter lists the scopes, as in `['', 'mlp', 'mlp.0', 'linear']`. Others have them in the name."""
    if listed := node.metadata.get("pkg.torch.onnx.name_scopes"):
        scopes = re.findall(r"'([^']*)'", listed)[-2:-1]
    else:
        # In a name such as `/mlp/mlp.0/Gemm`, the scope of a numbered module repeats that of its container.
        parts = pairwise(node.name.split("/"))
        scopes = [scope for scope, inner in parts if scope and not inner.startswith(f"{scope}.")]
    return module_at(".".join(scopes))
