"""Building the `Program` of an exported PyTorch program."""

from collections.abc import Sequence

from graphlake.errors import BadFileError
from graphlake.ir.frames import module_at, source_in
from graphlake.ir.nesting import require_nesting
from graphlake.ir.program import Program
from graphlake.ir.shapes import Dims
from graphlake.ir.tables import INPUT_ROLE
from graphlake.ir.values import Computation, Result, Value, bytes_of_gather, total_bytes
from graphlake.pytorch.archive import Archive
from graphlake.pytorch.costs import GATHERS, READS_NO_DATA, flops_of, trip_count_of
from graphlake.pytorch.operators import bases_of, has_side_effect, writes
from graphlake.pytorch.schema import Graph, Node, Subgraph

_ROLES = {"parameter": "parameter", "buffer": "buffer", "tensor_constant": "constant"}


def program_of(archive: Archive) -> Program:
    """Build the program of an archive. Raises BadFileError if its graph makes no sense."""
    scope = _Scope(Program(), archive.module.graph)
    _add_inputs(scope, archive)
    scope.add_nodes()
    return scope.program


def _add_inputs(scope: "_Scope", archive: Archive) -> None:
    """Add the program's inputs. Of several names for one weight, the first that is used holds the storage."""
    graph, specs = archive.module.graph, archive.module.signature.input_specs
    if len(specs) != len(graph.inputs):
        raise BadFileError("it is damaged: its signature and its graph have different numbers of inputs")
    used, holders, symbols = graph.used_names(), dict[object, Value](), set[str]()
    inputs = [
        (next(argument.names(), spec.name or kind), kind, spec.weight_name)
        for argument, union in zip(graph.inputs, specs, strict=True)
        for kind, spec in union.items()
    ]
    used_storages = {archive.storages.get(weight or "") for name, _, weight in inputs if name in used} - {None}
    inputs.sort(key=lambda each: each[0] not in used and archive.storages.get(each[2] or "") in used_storages)
    for name, kind, weight in inputs:
        meta, storage = graph.tensor_values.get(name), archive.storages.get(weight or "")
        place = (storage, meta.storage_offset.value, meta.shape) if meta and storage else name
        scope.values[name] = scope.program.input(
            name,
            *scope.shape_of(name),
            view_of=holders.get(place),
            op_name=weight,
            module=module_at((weight or "").rpartition(".")[0]),
            role=_ROLES.get(kind, INPUT_ROLE),
        )
        holders.setdefault(place, scope.values[name])
        for axis, size in enumerate(meta.sizes if meta else ()):
            if size.as_expr and size.value is not None and size.as_expr.expr_str not in symbols:
                symbols.add(size.as_expr.expr_str)
                scope.program.assume(f"{name}.shape[{axis}]", size.value, "example")


class _Scope:
    """One graph while it is being added to the program, and its values by name."""

    def __init__(self, program: Program, graph: Graph, module: str | None = None, depth: int = 0) -> None:
        require_nesting(depth)
        self.program, self.values = program, dict[str, Value]()
        self._graph, self._callers_module, self._depth = graph, module, depth

    def shape_of(self, name: str) -> tuple[str | None, Dims]:
        if meta := self._graph.tensor_values.get(name):
            return meta.shape
        return (None, None) if name in self._graph.custom_obj_values else ("scalar", ())

    def add_nodes(self) -> None:
        """Add the graph's nodes and its outputs. Its inputs must be among the values."""
        for node in self._graph.nodes:
            try:
                self._add(node)
            except (LookupError, StopIteration) as error:
                raise BadFileError(f"it is damaged: a call of {node.operation} lacks an argument or a shape") from error
        self.program.output(*(self._value(name) for each in self._graph.outputs for name in each.names()))

    def _add(self, node: Node) -> None:
        tensors, names = self._graph.tensor_values, node.result_names
        operands, module = list(map(self._value, node.operand_names)), _module_of(node, self._callers_module)
        calls = [self._call(subgraph, operands, module) for subgraph in node.subgraphs]
        bases = [self._value(base) if base else None for base in bases_of(node, tensors)]
        if calls and len(calls[-1].outputs) == len(names):  # The caller hands on what its subgraph has returned.
            pairs = zip(calls[-1].outputs, names, strict=True)
            bases = [value if value.shape == self.shape_of(name) else None for value, name in pairs]
        results = [Result(*self.shape_of(name), base) for name, base in zip(names, bases, strict=True)]
        flops = flops_of(node, tensors)
        values = self.program.op(
            node.name or (names[0] if len(names) == 1 else node.aten_name or node.operation),
            node.operation,
            operands,
            results=results,
            side_effect=has_side_effect(node),
            calls=calls,
            trip_count=trip_count_of(node, tensors),
            source=source_in(node.metadata.get("stack_trace", "")),
            module=module,
            flops=flops,
            matmul_flops=flops or 0,
            bytes_accessed=_bytes_accessed(node, operands, results),
        )
        self.values.update(zip(names, values, strict=True))

    def _call(self, subgraph: Subgraph, operands: Sequence[Value], module: str | None) -> Computation:
        """Add a subgraph. Its inputs are its caller's last operands, or in a map or a scan slices of them."""
        inner, used = _Scope(self.program, subgraph.graph, module, self._depth + 1), subgraph.graph.used_names()
        names, passed = [name for each in subgraph.graph.inputs for name in each.names()], list(operands)
        with self.program.computation(subgraph.name) as computation:
            for name in reversed(names):
                value, shape = passed.pop() if passed else None, inner.shape_of(name)
                if value and value.shape == shape:
                    inner.values[name] = value
                elif name in used:
                    inner.values[name] = self.program.input(name, *shape, view_of=value, module=module)
            inner.add_nodes()
        return computation

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise BadFileError(f"it is damaged: the value {name!r} is used before anything computes it")
        return self.values[name]


def _bytes_accessed(node: Node, operands: Sequence[Value], results: Sequence[Result]) -> int | None:
    """Return the bytes of a node that does not touch all of its operands, and None for any other."""
    if READS_NO_DATA.fullmatch(node.aten_name):
        return total_bytes(results)
    if GATHERS.fullmatch(node.aten_name):
        return bytes_of_gather(operands, results)
    return 0 if results and all(result.view_of for result in results) and not writes(node) else None


def _module_of(node: Node, callers_module: str | None) -> str | None:
    """The stack has `key,path,class` for each module, innermost last. The nodes of a branch have no stack."""
    fields = node.metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")
    return module_at(fields[1]) if len(fields) == 3 else callers_module
