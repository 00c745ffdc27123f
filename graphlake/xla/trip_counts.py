"""How often a loop's body runs."""

from itertools import chain

from graphlake.errors import BadFileError
from graphlake.xla.backend_configs import backend_config
from graphlake.xla.module import Module
from graphlake.xla.schema import parse
from graphlake.xla.shapes import type_name

_PASSED_ON = ("copy", "bitcast")
_LARGEST = {"s32": 2**31 - 1, "s64": 2**63 - 1, "u32": 2**32 - 1, "u64": 2**64 - 1}


class _NoCounterError(Exception):
    """A loop is not as one that counts."""


def trip_count(module: Module, loop: int) -> int | None:
    """Return the trip count of a `while`, or None if it depends on the data.

    A recent compiler notes the count. In other modules it is worked out for a loop that counts up to a constant, as
    those of `jax.lax.scan` and of a `fori_loop` with fixed bounds do.
    """
    if (known := backend_config(module, loop).known_trip_count) is not None and known.n >= 0:
        return known.n
    try:
        return _counted_trips(module, loop)
    except (_NoCounterError, BadFileError, ValueError, IndexError):  # The last three come of a damaged loop.
        return None


def _counted_trips(module: Module, loop: int) -> int:
    """The condition must be `state[i] < bound`, and the body must add a constant step to `state[i]`."""
    (body, condition), [state] = module.called_by(loop), module.operands_of(loop)
    test, (counter, bound) = _op(module, int(module.roots[condition]), "compare")
    if module.instructions[test].comparison != b"LT":
        raise _NoCounterError
    index = _place_in_state(module, counter)
    first = _constant(module, _op(module, state, "tuple")[1][index])
    _, (before, increment) = _op(module, _op(module, int(module.roots[body]), "tuple")[1][index], "add")
    step, end = _constant(module, increment), _constant(module, bound)
    can_overflow = end - 1 + step > _LARGEST.get(type_name(module.instructions[counter].shape), 0)
    if _place_in_state(module, before) != index or step <= 0 or can_overflow:
        raise _NoCounterError
    return max(-((first - end) // step), 0)


def _op(module: Module, node: int, opcode: str) -> tuple[int, list[int]]:
    """Return the op that computes a node's value, and its operands, if it has this opcode."""
    while module.opcodes[node] in _PASSED_ON:
        node = module.operands_of(node)[0]
    if module.opcodes[node] != opcode:
        raise _NoCounterError
    return node, module.operands_of(node)


def _place_in_state(module: Module, node: int) -> int:
    """Return which element of the loop's state a node is."""
    element, [state] = _op(module, node, "get-tuple-element")
    _op(module, state, "parameter")
    return int(module.instructions[element].tuple_index)


def _constant(module: Module, node: int) -> int:
    instruction = module.instructions[_op(module, node, "constant")[0]]
    if instruction.shape.dimensions:
        raise _NoCounterError
    literal = parse("Literal", instruction.literal)
    [value] = chain(literal.s32, literal.s64, literal.u32, literal.u64)
    return int(value)
