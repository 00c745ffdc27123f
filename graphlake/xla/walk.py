"""Following a module's instructions in order: which arrays each writes and reads, and which of them share a buffer."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphlake.errors import BadFileError
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.lifetimes import Events
from graphlake.graph.sharing import Takeover, Values
from graphlake.util.arrays import Ints
from graphlake.xla.limits import MAX_ARRAY_USES, MAX_CALL_DEPTH, MAX_COMMANDS
from graphlake.xla.module import Module
from graphlake.xla.opcodes import CONTROL_FLOW
from graphlake.xla.reuse import Reuses
from graphlake.xla.schema import Message
from graphlake.xla.sizes import TOKEN, TUPLE, array_bytes

NO_VALUE = NO_LOOP = -1

_PASSED_ON = ("bitcast", "add-dependency", "domain", "opt-barrier")
# The start of an asynchronous op has a tuple for a result, which repeats its operands at this position.
_OPERANDS_AT = {"all-gather-start": 0, "collective-permute-start": 0, "async-start": 0, "send": 0, "copy-start": 1}
# The op that finishes one is a view of this part of that result.
_RESULT_AT = {
    "all-gather-done": [1],
    "collective-permute-done": [1],
    "async-done": [1],
    "copy-done": [0],
    "all-reduce-done": [],
    "async-update": [],
}

_Tree = int | None | list["_Tree"]
"""What a shape or a result holds: a number for an array, None for what needs no buffer, or a tuple's elements."""


@dataclass(frozen=True)
class Trace:
    """One run of a module. Each instruction that runs is a command, and each array that it computes is a value."""

    node: Ints
    """The node that each command runs."""
    values: Values
    shapes: list[Message]
    """The shapes of the module's arrays."""
    shape_of: Ints
    """Which of those each value has."""
    operands: Adjacency
    """From each command to the value of each of its operands, or to NO_VALUE for a tuple or a constant."""
    loop_start: Ints
    """For each command, the first command of the innermost loop around it, or NO_LOOP."""
    donations: list[tuple[int, int]]
    """Pairs of an argument's value and the output that is written into it."""


def trace_of(module: Module, order: Mapping[int, list[int]]) -> Trace:
    """Run the nodes of each computation in the given order. Raises BadFileError.

    A loop's body runs once, and a conditional's branches one after the other.
    """
    return _Walk(module, order).trace()


class _Walk:
    """The state of `trace_of`. The numbers in a shape's tree are array shapes, and those in a result are values."""

    def __init__(self, module: Module, order: Mapping[int, list[int]]) -> None:
        self._module, self._order = module, order
        self._operands_of, self._called_by = module.operands.targets_of, module.calls.targets_of
        self._reuses = Reuses(module)
        self._shapes: list[Message] = []
        self._shape_numbers: dict[bytes, int] = {}
        shapes, shape_of = module.distinct_shapes
        trees = list(map(self._tree_of, shapes))
        self._shape_trees = [trees[number] for number in shape_of.tolist()]
        self._nodes, self._written_by, self._shape_of = array("q"), array("q"), array("q")
        self._read_by, self._read = array("q"), array("q")
        self._operand_values, self._operand_ends = array("q"), array("q", [0])
        self._loop_starts, self._loop_start = array("q"), NO_LOOP
        self._must_share: list[tuple[int, int]] = []
        self._takeovers: list[Takeover] = []
        self._uses_left = MAX_ARRAY_USES

    def trace(self) -> Trace:
        module = self._module
        self._check_extent()
        # Arguments are there from the start, wherever the order names them.
        results, arguments = {}, {}
        for node in self._order[module.entry]:
            if module.opcodes[node] == "parameter":
                instruction = module.instructions[node]
                results[node] = arguments[instruction.parameter_number] = self._write(self._shape_trees[node])
                self._add_command(node, [])
        inputs = np.arange(len(self._written_by))
        output = self._run(module.entry, [], results)
        donations: list[tuple[int, int]] = []
        for alias in module.proto.aliases.entries:
            argument = _part(arguments.get(alias.parameter_number, []), alias.parameter_index)
            donations += self._pairs(argument, _part(output, alias.output_index))
        outputs, shape_of = np.fromiter(self._values_in([output]), np.int64), np.asarray(self._shape_of)
        # XLA makes reuse safe with copies, which a module has only once it is compiled. So an estimate has no reuse.
        freed = [argument for argument, _ in donations] if module.schedule else []
        must_share = donations + self._must_share if module.schedule else donations
        values = Values(
            num_commands=len(self._nodes),
            written_by=np.asarray(self._written_by),
            bytes=np.array([array_bytes(shape) for shape in self._shapes], np.int64)[shape_of],
            memory_space=np.array([shape.layout.memory_space for shape in self._shapes], np.int64)[shape_of],
            reads=Events(np.asarray(self._read_by), np.asarray(self._read)),
            inputs=inputs,
            outputs=outputs,
            kept=np.concatenate([np.setdiff1d(inputs, np.array(freed, np.int64)), outputs]),
            must_share=must_share,
            takeovers=self._takeovers,
        )
        operands = Adjacency(np.asarray(self._operand_ends), np.asarray(self._operand_values))
        loop_start = np.asarray(self._loop_starts)
        return Trace(np.asarray(self._nodes), values, self._shapes, shape_of, operands, loop_start, donations)

    def _tree_of(self, shape: Message) -> _Tree:
        if shape.element_type == TUPLE:
            return list(map(self._tree_of, shape.elements))
        if shape.element_type == TOKEN:
            return None
        number = self._shape_numbers.setdefault(shape.SerializeToString(), len(self._shapes))
        if number == len(self._shapes):
            self._shapes.append(shape)
        return number

    def _entered_by(self, node: int) -> list[int]:
        """The computations whose instructions become commands when a node runs. A fusion is one command."""
        opcode, computations = self._module.opcodes[node], self._module.proto.computations
        if opcode == "async-start":
            # What runs on the host needs none of the device's memory, and may have no schedule.
            return [
                each for each in self._called_by(node) if each in self._order and computations[each].thread != b"host"
            ]
        return self._called_by(node) if opcode in CONTROL_FLOW else []

    def _check_extent(self) -> None:
        """Refuse a module that is past the limits before any work is done, since calls can multiply."""
        module, commands, depth = self._module, dict[int, int](), dict[int, int]()
        may_enter = module.nodes_with(CONTROL_FLOW | {"async-start"}).tolist()
        for computation, nodes in sorted(self._order.items()):
            entered = [called for node in nodes if may_enter[node] for called in self._entered_by(node)]
            if not all(called in commands for called in entered):
                raise BadFileError("it is damaged: its schedule leaves out a computation that is called")
            commands[computation] = min(len(nodes) + sum(commands[called] for called in entered), MAX_COMMANDS + 1)
            depth[computation] = max((depth[called] + 1 for called in entered), default=0)
        if module.entry not in commands:
            raise BadFileError("it is damaged: its schedule leaves out the entry computation")
        if commands[module.entry] > MAX_COMMANDS:
            raise BadFileError(f"with its calls followed, it runs more instructions than the limit of {MAX_COMMANDS:,}")
        if depth[module.entry] > MAX_CALL_DEPTH:
            raise BadFileError(f"its calls are nested {depth[module.entry]:,} deep, past the limit of {MAX_CALL_DEPTH}")

    def _run(self, computation: int, arguments: list[_Tree], results: dict[int, _Tree]) -> _Tree:
        """`results` has those of the instructions that have run already."""
        for node in self._order[computation]:
            if node not in results:
                operands = [results[operand] for operand in self._operands_of(node)]
                self._spend(len(operands))
                results[node] = self._result(node, operands, arguments)
                self._add_command(node, operands)
        return results[int(self._module.roots[computation])]

    def _add_command(self, node: int, operands: list[_Tree]) -> None:
        self._nodes.append(node)
        self._operand_values.extend([each if isinstance(each, int) else NO_VALUE for each in operands])
        self._operand_ends.append(len(self._operand_values))
        self._loop_starts.append(self._loop_start)

    def _result(self, node: int, operands: list[_Tree], arguments: list[_Tree]) -> _Tree:
        instruction = self._module.instructions[node]
        match opcode := self._module.opcodes[node]:
            case "parameter":
                return _part(arguments, [instruction.parameter_number])
            case "constant":
                return None
            case "tuple":
                return operands
            case "get-tuple-element":
                return _part(operands, [0, instruction.tuple_index])
            case _ if opcode in _PASSED_ON:
                return _part(operands, [0])
            case _ if opcode in CONTROL_FLOW:
                return self._enter(opcode, self._called_by(node), operands)
            case _ if opcode in _OPERANDS_AT:
                result = self._start(node, operands)
            case _ if opcode in _RESULT_AT:
                result = _part(operands, [0, *_RESULT_AT[opcode]])
            case "recv-done":
                result = [_part(operands, [0, 0]), None]
            case "copy" if operands and isinstance(operands[0], list):
                return operands[0]  # The copy of a tuple is shallow.
            case _:
                result = self._write(self._shape_trees[node])
        self._note_reads(operands, len(self._nodes))
        if self._module.schedule:
            self._note_reuses(node, result, operands)
        return result

    def _start(self, node: int, operands: list[_Tree]) -> _Tree:
        """The result of an asynchronous op's start. It holds all that must live until the op is done."""
        opcode, shapes = self._module.opcodes[node], self._shape_trees[node]
        if not isinstance(shapes, list) or len(shapes) < 2:
            raise BadFileError(f"it is damaged: the result of its {opcode} is not a tuple of two or more")
        views: dict[int, _Tree] = {_OPERANDS_AT[opcode]: operands}
        first_in_body = len(self._written_by)
        for body in self._entered_by(node):
            views[1] = self._run(body, operands, {})
        # The body may run at any time until the op is done, so XLA holds all its values until then.
        in_body: _Tree = list(range(first_in_body, len(self._written_by)))
        parts = [views[position] if position in views else self._write(each) for position, each in enumerate(shapes)]
        return [*parts, in_body]

    def _note_reuses(self, node: int, result: _Tree, operands: list[_Tree]) -> None:
        for output_index, operand, operand_index in self._reuses.in_place(node):
            self._spend(len(output_index) + len(operand_index))
            self._must_share += self._pairs(_part(result, output_index), _part(operands, [operand, *operand_index]))
        if self._module.opcodes[node] == "fusion" and isinstance(result, list):
            self._spend(len(result) * len(operands))  # Each of its results is tried with each operand.
        for output_index, operand, _ in self._reuses.possible(node):
            for new, old in self._pairs(_part(result, output_index), operands[operand]):
                is_direct = self._nodes[self._written_by[old]] == self._operands_of(node)[operand]
                self._takeovers.append(Takeover(new, old, is_direct))

    def _enter(self, opcode: str, called: list[int], operands: list[_Tree]) -> _Tree:
        """The caller's own command follows those of the computations that it calls."""
        if opcode == "while" and len(called) == 2:
            body, condition = called
            outer_start, self._loop_start = self._loop_start, len(self._nodes)
            verdict, result = self._run(condition, operands, {}), self._run(body, operands, {})
            self._loop_start = outer_start
            self._must_share += self._pairs(_part(operands, [0]), result)
            operands = [verdict]  # The first state is needed only as long as the body reads it.
        elif opcode == "conditional" and 0 < len(called) == len(operands) - 1:
            result = self._run(called[0], operands[1:2], {})
            for branch, operand in zip(called[1:], operands[2:], strict=True):
                self._note_reads([result], len(self._nodes) - 1)  # It lasts as long as its own branch.
                earlier, result = result, self._run(branch, [operand], {})
                self._must_share += self._pairs(earlier, result)
        elif opcode == "call" and len(called) == 1:
            result = self._run(called[0], operands, {})
            operands = []  # The operands are needed only as long as the called computation reads them.
        else:
            raise BadFileError(f"it is damaged: a {opcode} calls {len(called)} computations")
        self._note_reads([*operands, result], len(self._nodes))
        return result

    def _write(self, shapes: _Tree) -> _Tree:
        """New values of these shapes, which the next command writes."""
        self._spend(1)
        if isinstance(shapes, list):
            return [self._write(element) for element in shapes]
        if shapes is None:
            return None
        self._written_by.append(len(self._nodes))
        self._shape_of.append(shapes)
        return len(self._shape_of) - 1

    def _note_reads(self, results: list[_Tree], command: int) -> None:
        for value in self._values_in(results):
            self._read_by.append(command)
            self._read.append(value)

    def _values_in(self, results: Iterable[_Tree]) -> Iterator[int]:
        waiting = list(results)
        while waiting:
            if isinstance(result := waiting.pop(), list):
                self._spend(len(result))
                waiting += result
            elif result is not None:
                yield result

    def _pairs(self, one: _Tree, other: _Tree) -> Iterator[tuple[int, int]]:
        """The values at the same index, where they differ."""
        waiting = [(one, other)]
        while waiting:
            self._spend(1)
            one, other = waiting.pop()
            if isinstance(one, list) and isinstance(other, list):
                waiting += zip(one, other, strict=False)
            elif isinstance(one, int) and isinstance(other, int) and one != other:
                yield one, other

    def _spend(self, uses: int) -> None:
        self._uses_left -= uses
        if self._uses_left < 0:
            raise BadFileError(f"with its calls followed, it uses more arrays than the limit of {MAX_ARRAY_USES:,}")


def _part(result: _Tree, index: Sequence[int]) -> _Tree:
    for position in index:
        if result is None:
            break
        if isinstance(result, int) or not 0 <= position < len(result):
            raise BadFileError(f"it is damaged: it needs the missing operand or tuple element {position}")
        result = result[position]
    return result
