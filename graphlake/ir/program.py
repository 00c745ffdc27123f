"""`Program`, in which a format builds what it has read of a file."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict, Unpack, overload

import numpy as np
import pyarrow as pa

from graphlake.ir.assumed_sizes import ORIGINS, AssumedSize, Origin
from graphlake.ir.cost_ledger import CostLedger
from graphlake.ir.costs import Calls, NodeCosts
from graphlake.ir.graphs import ALWAYS, Roles
from graphlake.ir.rows import ProgramColumns
from graphlake.ir.shapes import MAX_SIZE, Dims, shape_text, tensor_bytes
from graphlake.ir.tables import INPUT_ROLE, INSTRUCTIONS, OPERANDS, TENSORS
from graphlake.ir.values import Computation, Result, Source, Value, checked_shape, checked_text, described, total_bytes
from graphlake.lake.parquet import columns_of
from graphlake.util.arrays import mask_of

MAX_INSTRUCTIONS = 2_000_000
MAX_USES = 16_000_000
"""Of operands and results together."""


class _Details(TypedDict, total=False):
    """The keywords that both forms of `Program.op` take."""

    side_effect: bool
    calls: Iterable[Computation]
    trip_count: int | Sequence[int | None] | None
    is_conditional: bool
    op_name: str | None
    source: Source | None
    module: str | None
    flops: int | None
    matmul_flops: int
    transcendentals: int
    bytes_accessed: int | None


class Program:
    """A computation graph under construction. Add its instructions in the order in which they run.

    A `dtype` is XLA's name for an element type or NumPy's, such as `f32`, `bf16`, `pred` or `int64`. `dims` lists the
    size of each axis. Give None for a type, a size or all sizes that are unknown. The tensor's bytes are then null, as
    they are for a type with another name.

    Example:
        program = graphlake.Program()
        x = program.input("x", "f32", [8, 4])
        y = program.op("y", "tanh", [x], "f32", [8, 4])
        program.output(y)
    """

    def __init__(self) -> None:
        self._instructions: list[dict[str, Any]] = []
        self._uses: list[dict[str, Any]] = []
        self._tensors: list[dict[str, Any]] = []
        self._costs = CostLedger()
        self._open = [Computation("main", 0)]
        self._finished: set[Computation] = set()
        self._times_named = Counter(["main"])
        self._assumed_sizes: dict[str, AssumedSize] = {}

    def input(
        self,
        name: str,
        dtype: str | None,
        dims: Dims,
        *,
        view_of: Value | None = None,
        op_name: str | None = None,
        source: Source | None = None,
        module: str | None = None,
        role: str = INPUT_ROLE,
        of_program: bool = False,
    ) -> Value:
        """Add an argument or a weight of the program, or of the computation that is being built.

        Args:
            name: What `graphlake explain` and `graphlake memory` call it.
            dtype: The type of its elements.
            dims: The size of each axis.
            view_of: The value whose storage it shares, such as the operand that a caller passes for it.
            op_name: The framework's name for it, such as `blocks.mlp.up.weight`.
            source: The file and the line that it comes from.
            module: The part of the model that it belongs to, such as `blocks/mlp/up`.
            role: What an input of the program is for, such as `parameter`. `graphlake memory --by role` adds them up.
            of_program: Whether the input belongs to the whole program, even inside a `computation` block.

        Raises:
            TypeError: An argument is of the wrong kind.
            ValueError: A size is negative, or an input of the program is a view of anything but another.
        """
        around = self._open
        self._open = around[:1] if of_program else around
        try:
            inputs, is_main = self._open[-1].inputs, len(self._open) == 1
            if is_main and isinstance(view_of, Value) and view_of.node_id not in inputs:
                raise ValueError(f"the input {name!r} can be a view only of another input")
            role = checked_text(f"the role of {name!r}", role)
            value = self.op(
                name,
                "input",
                [],
                dtype,
                dims,
                view_of=view_of,
                op_name=op_name,
                source=source,
                module=module,
                flops=0,
                bytes_accessed=0,
            )
        finally:
            self._open = around
        if is_main:
            self._instructions[-1] |= {"argument": op_name or name, "role": role}
        inputs.append(value.node_id)
        return value

    @overload
    def op(
        self,
        name: str,
        operation: str,
        operands: Iterable[Value],
        dtype: str | None = None,
        dims: Dims = None,
        *,
        view_of: Value | None = None,
        **details: Unpack[_Details],
    ) -> Value: ...

    @overload
    def op(
        self,
        name: str,
        operation: str,
        operands: Iterable[Value],
        *,
        results: Iterable[Sequence[Any]],
        **details: Unpack[_Details],
    ) -> list[Value]: ...

    def op(
        self,
        name: str,
        operation: str,
        operands: Iterable[Value],
        dtype: str | None = None,
        dims: Dims = None,
        *,
        view_of: Value | None = None,
        results: Iterable[Sequence[Any]] | None = None,
        side_effect: bool = False,
        calls: Iterable[Computation] = (),
        trip_count: int | Sequence[int | None] | None = 1,
        is_conditional: bool = False,
        op_name: str | None = None,
        source: Source | None = None,
        module: str | None = None,
        flops: int | None = None,
        matmul_flops: int = 0,
        transcendentals: int = 0,
        bytes_accessed: int | None = None,
    ) -> Value | list[Value]:
        """Add an instruction, and return its result.

        Args:
            name: What `graphlake explain` and `graphlake memory` call it.
            operation: What it does, such as `tanh`.
            operands: The values that it takes, in order. A called computation may take values from around it.
            dtype: The type of its result's elements.
            dims: The size of each axis of its result.
            view_of: The value whose storage its result shares, as for a reshape or a write in place. That value
                becomes an operand if it is none.
            results: For any other number of results than one: a `(dtype, dims)` or `(dtype, dims, view_of)` for each.
                A list of values is then returned.
            side_effect: Whether it must run although nothing uses its result.
            calls: The finished computations that it runs.
            trip_count: How often it runs each of them, or None if that is unknown. A list has a count for each.
            is_conditional: Whether it runs only one of them. A step then takes the one with the most FLOPs.
            op_name: The framework's name for it, such as `fc/matmul`. `graphlake explain` takes that name too.
            source: The file and the line that it comes from.
            module: The part of the model that it belongs to, such as `blocks/mlp/up`.
            flops: The arithmetic of one run, without that of the computations that it calls. Without it, the
                cost of an instruction that calls none is unknown.
            matmul_flops: The part of `flops` that is in products, convolutions and attention.
            transcendentals: Its exponentials, roots and the like, if `flops` leaves them out.
            bytes_accessed: The bytes that it reads and writes, if those are not all of its operands and results.

        Raises:
            TypeError: An argument is of the wrong kind, or a value is another program's.
            ValueError: A size or a count is negative, a called computation is unfinished, or a limit is passed.
        """
        if results is not None and (dtype, dims, view_of) != (None, None, None):
            raise TypeError(f"{name!r} has `results`, so give each one's dtype, dims and view_of there")
        given = [Result(dtype, dims, view_of)] if results is None else [Result(*each) for each in results]
        node_id = len(self._instructions)
        values = [Value(self, node_id, position, *checked_shape(name, each)) for position, each in enumerate(given)]
        taken, called = list(operands), list(calls)
        taken += dict.fromkeys(each.view_of for each in given if each.view_of and each.view_of not in taken)
        self._require_own(f"the operands of {name!r}", taken)
        if not self._finished.issuperset(called):
            raise ValueError(
                f"{name!r} can call only this program's computations, after their `with` blocks have ended"
            )
        times = list(trip_count) if isinstance(trip_count, Sequence) else [trip_count] * len(called)
        if len(times) != len(called):
            raise ValueError(f"{name!r} has {len(times)} trip counts for {len(called)} calls")
        has_side_effect = bool(side_effect) or any(each.side_effects for each in called)

        row = described(name, operation, op_name, source, module)
        shapes = [shape_text(*value.shape) for value in values]
        row["shape"] = shapes[0] if len(shapes) == 1 else f"({', '.join(shapes)})"
        row |= {"node_id": node_id, "computation": self._open[-1].name, "has_side_effect": has_side_effect}
        touched = [] if called or _only_renames(given, flops, side_effect) else [*taken, *values]
        self._costs.add(
            name,
            (0 if flops is None and called else flops, matmul_flops, transcendentals),
            total_bytes(touched) if bytes_accessed is None else bytes_accessed,
            self._open[-1].number,
            Calls([each.number for each in called], times, bool(is_conditional)),
        )
        self._instructions.append(row)
        self._add_uses(node_id, "operand", [(value.node_id, value.position) for value in taken])
        self._add_uses(node_id, "call", [(root, None) for each in called for root in each.roots])
        self._tensors += [_tensor_row(value, result.view_of) for value, result in zip(values, given, strict=True)]
        if has_side_effect:
            self._open[-1].side_effects.append(node_id)
        self._require_within_limits()
        return values[0] if results is None else values

    def output(self, *values: Value) -> None:
        """Mark values as what the program returns, or the computation that is being built.

        Args:
            *values: What `input` and `op` returned.

        Raises:
            TypeError: One is not a value of this program.
        """
        self._require_own("the outputs", values)
        self._open[-1].outputs += values

    def assume(self, name: str, size: int, origin: Origin) -> None:
        """Record the value that was taken for a size which the file leaves open. Every answer then states it.

        Args:
            name: The size's name, such as `batch`.
            size: The value that the instructions' dims are for.
            origin: `given` if it comes from `--dim`, `example` if it is the file's example, or else `default`.

        Raises:
            TypeError: An argument is of the wrong kind.
            ValueError: The size is negative, or the origin is unknown.
        """
        if origin not in ORIGINS or not 0 <= operator.index(size) <= MAX_SIZE:
            raise ValueError(f"{name!r} needs a size from 0 up, and one of the origins {', '.join(ORIGINS)}")
        self._assumed_sizes[name] = AssumedSize(checked_text("a size's name", name), operator.index(size), origin)

    @contextmanager
    def computation(self, name: str) -> Iterator[Computation]:
        """Build a graph that later instructions can call. It holds all that is added within the `with` block.

        Args:
            name: What the tables and the report call it. A name that was used before gets a number after it.

        Example:
            with program.computation("then") as branch:
                program.output(program.op("y", "tanh", [x], "f32", [8]))
            z = program.op("z", "if", [flag], "f32", [8], calls=[branch])
        """
        self._times_named[checked_text("a computation's name", name)] += 1
        times = self._times_named[name]
        self._open.append(Computation(name if times == 1 else f"{name} ({times})", self._times_named.total() - 1))
        yield self._open[-1]
        self._finished.add(self._open.pop())

    def columns(self) -> ProgramColumns:
        """Return the finished program's rows.

        Raises:
            ValueError: A computation is unfinished, or the program has neither an output nor a side effect.
        """
        main, *unfinished = self._open
        if unfinished:
            raise ValueError(f"the computation {unfinished[-1].name!r} is not finished")
        if not main.roots:
            raise ValueError("the program has no output, so all of it would be pruned; call program.output(value)")
        outputs = {(value.node_id, value.position) for value in main.outputs}
        tensors = [row | {"is_output": (row["node_id"], row["position"]) in outputs} for row in self._tensors]
        instructions, operands, tensor_columns = (
            columns_of(pa.Table.from_pylist(rows, table.schema.remove(0)))
            for table, rows in ((INSTRUCTIONS, self._instructions), (OPERANDS, self._uses), (TENSORS, tensors))
        )
        return ProgramColumns(lambda: instructions, lambda: operands, lambda: tensor_columns, self._roles(main))

    def costs(self) -> NodeCosts:
        """Return what the instructions say of their cost."""
        return self._costs.node_costs()

    def assumed_sizes(self) -> list[AssumedSize]:
        """Return what `assume` has recorded."""
        return list(self._assumed_sizes.values())

    def _roles(self, main: Computation) -> Roles:
        """A called computation's side effects need no role, since its callers have an edge to each."""
        size = len(self._instructions)
        inputs, root_of_node = list(main.inputs), np.full(size, ALWAYS)
        for computation in self._finished:
            inputs += computation.inputs
            for node in computation.inputs:
                # No root means that nothing can need the computation, and then nothing needs this input but itself.
                root_of_node[node] = next(iter(computation.roots), node)
        outputs = [value.node_id for value in main.outputs]
        nodes = {"output": outputs, "side_effect": main.side_effects, "input": inputs}
        return Roles.of({role: mask_of(np.array(ids, int), size) for role, ids in nodes.items()}, root_of_node)

    def _add_uses(self, node_id: int, kind: str, used: list[tuple[int, int | None]]) -> None:
        self._uses += [
            {"node_id": node_id, "kind": kind, "position": position, "producer": producer, "result": result}
            for position, (producer, result) in enumerate(used)
        ]

    def _require_own(self, what: str, values: Iterable[object]) -> None:
        for value in values:
            if not (isinstance(value, Value) and value.program is self):
                raise TypeError(f"{what} must be values that this program's `input` and `op` returned, not {value!r}")

    def _require_within_limits(self) -> None:
        if len(self._instructions) > MAX_INSTRUCTIONS:
            raise ValueError(f"the program has more instructions than the limit of {MAX_INSTRUCTIONS:,}")
        if len(self._uses) + len(self._tensors) > MAX_USES:
            raise ValueError(f"the program has more operands and results than the limit of {MAX_USES:,}")


def _only_renames(results: list[Result], flops: int | None, side_effect: bool) -> bool:
    """Whether an op only makes views, as a reshape does, and so touches no memory. A write in place does more."""
    return flops == 0 and not side_effect and all(result.view_of for result in results)


def _tensor_row(value: Value, base: Value | None) -> dict[str, Any]:
    row = {"node_id": value.node_id, "position": value.position, "dtype": value.dtype, "dims": value.dims}
    row["bytes"] = tensor_bytes(*value.shape)
    return row if base is None else row | {"base_node_id": base.node_id, "base_position": base.position}
