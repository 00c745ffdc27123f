"""`Program`, in which a format builds what it has read of a file."""

import operator
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import numpy as np
import pyarrow as pa

from graphlake.ir.cost_ledger import CostLedger
from graphlake.ir.costs import Calls, NodeCosts
from graphlake.ir.graphs import ALWAYS, Roles
from graphlake.ir.rows import ProgramColumns
from graphlake.ir.shapes import Dims, shape_text, tensor_bytes
from graphlake.ir.tables import INPUT_ROLE, INSTRUCTIONS, OPERANDS, TENSORS
from graphlake.lake.parquet import columns_of
from graphlake.util.arrays import mask_of

MAX_INSTRUCTIONS = 2_000_000
MAX_USES = 16_000_000
"""Of operands and results together."""

_MAX_SIZE, _MAX_LINE = (1 << 63) - 1, (1 << 31) - 1

Source = tuple[str | os.PathLike[str], int | None]
"""A file and a line in it."""


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """One tensor that an instruction computes. Pass it to later instructions as an operand."""

    program: "Program" = field(repr=False)
    node_id: int
    position: int
    dtype: str | None
    dims: Dims


class Result(NamedTuple):
    """One of an instruction's several results. A plain tuple does as well."""

    dtype: str | None
    dims: Dims
    view_of: Value | None = None


@dataclass(eq=False)
class Computation:
    """A graph that instructions can call, such as a loop's body. `Program.computation` makes one."""

    name: str
    number: int
    inputs: list[int] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    side_effects: list[int] = field(default_factory=list)

    @property
    def roots(self) -> list[int]:
        """The nodes that a caller needs."""
        return list(dict.fromkeys([*(value.node_id for value in self.outputs), *self.side_effects]))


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

    def input(
        self,
        name: str,
        dtype: str | None,
        dims: Dims,
        *,
        view_of: Value | None = None,
        source: Source | None = None,
        module: str | None = None,
        role: str = INPUT_ROLE,
    ) -> Value:
        """Add an argument or a weight of the program, or of the computation that is being built.

        Args:
            name: What `graphlake explain` and `graphlake memory` call it.
            dtype: The type of its elements.
            dims: The size of each axis.
            view_of: The value whose storage it shares, such as the operand that a caller passes for it.
            source: The file and the line that it comes from.
            module: The part of the model that it belongs to, such as `blocks/mlp/up`.
            role: What an input of the program is for, such as `parameter`. `graphlake memory --by role` adds them up.

        Raises:
            TypeError: An argument is of the wrong kind.
            ValueError: A size is negative, or an input of the program is a view of anything but another.
        """
        inputs, is_main = self._open[-1].inputs, len(self._open) == 1
        if is_main and isinstance(view_of, Value) and view_of.node_id not in inputs:
            raise ValueError(f"the input {name!r} can be a view only of another input")
        role = _text(f"the role of {name!r}", role)
        value = self.op(name, "input", [], dtype, dims, view_of=view_of, source=source, module=module, flops=0)
        self._costs.make_free(value.node_id)
        if is_main:
            self._instructions[-1] |= {"argument": name, "role": role}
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
        side_effect: bool = False,
        calls: Iterable[Computation] = (),
        trip_count: int | None = 1,
        source: Source | None = None,
        module: str | None = None,
        flops: int | None = None,
        matmul_flops: int = 0,
        transcendentals: int = 0,
    ) -> Value: ...

    @overload
    def op(
        self,
        name: str,
        operation: str,
        operands: Iterable[Value],
        *,
        results: Iterable[Sequence[Any]],
        side_effect: bool = False,
        calls: Iterable[Computation] = (),
        trip_count: int | None = 1,
        source: Source | None = None,
        module: str | None = None,
        flops: int | None = None,
        matmul_flops: int = 0,
        transcendentals: int = 0,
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
        trip_count: int | None = 1,
        source: Source | None = None,
        module: str | None = None,
        flops: int | None = None,
        matmul_flops: int = 0,
        transcendentals: int = 0,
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
            trip_count: How often it runs each of them, or None if that is unknown.
            source: The file and the line that it comes from.
            module: The part of the model that it belongs to, such as `blocks/mlp/up`.
            flops: The arithmetic of one run, without that of the computations that it calls. Without it, the
                cost of an instruction that calls none is unknown.
            matmul_flops: The part of `flops` that is in products, convolutions and attention.
            transcendentals: Its exponentials, roots and the like, if `flops` leaves them out.

        Raises:
            TypeError: An argument is of the wrong kind, or a value is another program's.
            ValueError: A size or a count is negative, a called computation is unfinished, or a limit is passed.
        """
        if results is not None and (dtype, dims, view_of) != (None, None, None):
            raise TypeError(f"{name!r} has `results`, so give each one's dtype, dims and view_of there")
        given = [Result(dtype, dims, view_of)] if results is None else [Result(*each) for each in results]
        values = [self._new_value(name, position, result) for position, result in enumerate(given)]
        taken, called = list(operands), list(calls)
        taken += dict.fromkeys(each.view_of for each in given if each.view_of and each.view_of not in taken)
        self._require_own(f"the operands of {name!r}", taken)
        if not self._finished.issuperset(called):
            raise ValueError(
                f"{name!r} can call only this program's computations, after their `with` blocks have ended"
            )
        has_side_effect = bool(side_effect) or any(each.side_effects for each in called)

        node_id, row = len(self._instructions), _described(name, operation, source, module)
        shapes = [shape_text(value.dtype, value.dims) for value in values]
        row["shape"] = shapes[0] if results is None else f"({', '.join(shapes)})"
        row |= {"node_id": node_id, "computation": self._open[-1].name, "has_side_effect": has_side_effect}
        touched = [] if called or _only_renames(given, flops, side_effect) else [*taken, *values]
        self._costs.add(
            name,
            (0 if flops is None and called else flops, matmul_flops, transcendentals),
            [tensor_bytes(each.dtype, each.dims) for each in touched],
            self._open[-1].number,
            Calls([each.number for each in called], [trip_count] * len(called)),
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
        self._times_named[_text("a computation's name", name)] += 1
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
        return ProgramColumns(instructions, operands, tensor_columns, self._roles(main))

    def costs(self) -> NodeCosts:
        """Return what the instructions say of their cost."""
        return self._costs.node_costs()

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

    def _new_value(self, name: str, position: int, result: Result) -> Value:
        dtype = None if result.dtype is None else _text(f"the dtype of {name!r}", result.dtype)
        try:
            dims = None if result.dims is None else tuple(n if n is None else operator.index(n) for n in result.dims)
        except TypeError:
            raise TypeError(f"the dims of {name!r} must be a list of integers and Nones, not {result.dims!r}") from None
        if not all(size is None or 0 <= size <= _MAX_SIZE for size in dims or ()):
            raise ValueError(f"{name!r} cannot have the dims {result.dims!r}; give None for a size that is unknown")
        return Value(self, len(self._instructions), position, dtype, dims)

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


def _described(name: str, operation: str, source: Source | None, module: str | None) -> dict[str, Any]:
    row: dict[str, Any] = {"name": _text("an instruction's name", name)}
    row["operation"] = _text(f"the operation of {name!r}", operation)
    if module is not None:
        row["module"] = _text(f"the module of {name!r}", module)
    if source is not None:
        if isinstance(source, str) or len(source) != 2:
            raise TypeError(f"the source of {name!r} must be a pair of a file and a line, not {source!r}")
        file, line = source
        if line is not None and not 0 < operator.index(line) <= _MAX_LINE:
            raise ValueError(f"{name!r} cannot come from line {line}; lines count from 1, and None is an unknown one")
        row |= {"source_file": _text(f"the source of {name!r}", os.fspath(file)), "source_line": line}
    return row


def _tensor_row(value: Value, base: Value | None) -> dict[str, Any]:
    row = {"node_id": value.node_id, "position": value.position, "dtype": value.dtype, "dims": value.dims}
    row["bytes"] = tensor_bytes(value.dtype, value.dims)
    return row if base is None else row | {"base_node_id": base.node_id, "base_position": base.position}


def _text(what: str, given: object) -> str:
    if not isinstance(given, str):
        raise TypeError(f"{what} must be a str, not {given!r}")
    return given
