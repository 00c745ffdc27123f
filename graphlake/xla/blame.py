"""Which instruction answers for a buffer, and what the buffer is for.

Several instructions may write one buffer, and those that the compiler added have no source line. A *store* is a
`dynamic-update-slice`: a scan uses one to stack a value of each trip, and that value is what takes the memory.
"""

from collections.abc import Mapping

import numpy as np

from graphlake.ir.tables import ACTIVATION_ROLE, OUTPUT_ROLE
from graphlake.util.arrays import Ints, Mask, mask_of
from graphlake.xla.arguments import Argument
from graphlake.xla.module import Module
from graphlake.xla.walk import Trace

_NONE = -1
_MOST_STEPS = 100
_REARRANGING = ("bitcast", "copy", "reshape", "transpose", "broadcast")


def blame(module: Module, trace: Trace, buffer_of: Ints, peak: int) -> tuple[Ints, Ints]:
    """Return a value and a node for each buffer.

    The value is its argument, or else the last one written by the peak, or else the first after it. Stores go first,
    and then values with a source line: the compiler's own copies and zeros only make room for them.
    """
    written_by = trace.values.written_by
    metadata = (instruction.metadata for instruction in module.instructions)
    has_line = np.fromiter((each.source_line or each.frame_id for each in metadata), bool)
    writer, is_input = trace.node[written_by], mask_of(trace.values.inputs, len(written_by))
    position = np.arange(len(written_by)) - np.searchsorted(written_by, written_by)
    results = zip(writer.tolist(), position.tolist(), strict=True)
    stored = np.array([_stored_by(module, node, at, has_line) for node, at in results], np.int64)
    is_store = stored != _NONE
    ranked = np.lexsort((abs(written_by - peak), written_by > peak, ~has_line[writer], ~is_store, ~is_input))
    value = ranked[np.unique(buffer_of[ranked], return_index=True)[1]]
    stand_ins = _stand_ins(module, has_line, mask_of(trace.node, module.num_nodes))
    culprit = np.where(is_store, stored, stand_ins[writer])
    return value, np.where(is_input, writer, culprit)[value]


def roles_of(trace: Trace, buffer_of: Ints, arguments: Mapping[int, Argument]) -> list[str]:
    """Return each buffer's role. An output that lies in a donated argument has that argument's."""
    values, roles = trace.values, [ACTIVATION_ROLE] * (int(buffer_of.max(initial=-1)) + 1)
    for output in values.outputs.tolist():
        roles[buffer_of[output]] = OUTPUT_ROLE
    for argument, value in [*trace.donations, *((each, each) for each in values.inputs.tolist())]:
        roles[buffer_of[value]] = arguments[trace.node[values.written_by[argument]]].role
    return roles


def _stored_by(module: Module, writer: int, position: int, has_line: Mask) -> int:
    """Return the node that computes what one result of an instruction stores, or _NONE if that result is no store."""
    if module.opcodes[writer] not in ("fusion", "dynamic-update-slice"):
        return _NONE
    store, fusions = _behind_rearrangements(module, writer, [], position)
    if module.opcodes[store] != "dynamic-update-slice" or len(module.operands_of(store)) < 2:
        return _NONE
    origin, fusions = _behind_rearrangements(module, module.operands_of(store)[1], fusions)
    # A loop's own state has the line of the loop, if any. The store is then the best that is known.
    return next((node for node in (origin, *reversed(fusions), store) if has_line[node]), _NONE)


def _behind_rearrangements(module: Module, node: int, fusions: list[int], position: int = 0) -> tuple[int, list[int]]:
    """Follow a value back to the op that computes it, into fusions and out of them. `fusions` are those around it."""
    fusions = list(fusions)
    for _ in range(_MOST_STEPS):
        opcode, operands = module.opcodes[node], module.operands_of(node)
        if opcode == "fusion" and (called := module.called_by(node)):
            fusions.append(node)
            node = int(module.roots[called[0]])
        elif opcode == "tuple" and position < len(operands):
            node, position = operands[position], 0
        elif opcode == "get-tuple-element" and operands and module.opcodes[operands[0]] == "fusion":
            node, position = operands[0], max(module.instructions[node].tuple_index, 0)
        elif opcode in _REARRANGING and operands:
            node = operands[0]
        elif opcode == "parameter" and fusions:
            number, passed = module.instructions[node].parameter_number, module.operands_of(fusions[-1])
            if not 0 <= number < len(passed):
                break
            node = passed[number]
            fusions.pop()
        else:
            break
    return node, fusions


def _stand_ins(module: Module, has_line: Mask, runs: Mask) -> Ints:
    """For a node without a line, the last that has one inside its fusion, or else the first that it is computed for."""
    nodes = np.arange(module.num_nodes)
    stand_in = np.where(has_line, nodes, _NONE)
    last_inside = np.maximum.reduceat(stand_in, module.offsets[:-1])
    for node, called in zip(module.calls.sources.tolist(), module.calls.targets.tolist(), strict=True):
        if module.opcodes[node] == "fusion" and not has_line[node]:
            stand_in[node] = last_inside[called]
    is_settled, found = (stand_in != _NONE).tolist(), stand_in.tolist()
    is_real_use = runs[module.operands.sources]  # Dead code is to blame for nothing.
    users, operands = module.operands.sources[is_real_use], module.operands.targets[is_real_use]
    for user, operand in zip(users[::-1].tolist(), operands[::-1].tolist(), strict=True):
        if not is_settled[operand] and found[user] != _NONE:
            found[operand] = found[user]
    return np.where(np.array(found) == _NONE, nodes, found)
