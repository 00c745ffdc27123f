"""Which instruction answers for a buffer, and what the buffer is for.

Several instructions may write one buffer, and those that the compiler added have no source line. A *store* is a
`dynamic-update-slice` in a loop. A scan uses one to stack a value of each trip, and that value is to blame.
"""

from collections.abc import Mapping

import numpy as np

from graphlake.ir.tables import ACTIVATION_ROLE, OUTPUT_ROLE
from graphlake.util.arrays import Ints, Mask, mask_of
from graphlake.xla.arguments import Argument
from graphlake.xla.module import Module
from graphlake.xla.walk import NO_LOOP, NO_VALUE, Trace

_NONE = -1
_MOST_STEPS = 100
_REARRANGING = ("bitcast", "copy", "reshape", "transpose", "broadcast")


def blame(module: Module, trace: Trace, buffer_of: Ints, peak: int) -> tuple[Ints, Ints]:
    """Return a value and a node for each buffer.

    The value is its argument, or else the last one written by the peak, or else the first after it. Stores go first,
    and then values with a source line: the compiler's own copies and zeros only make room for them.
    """
    written_by = trace.values.written_by
    metadata, metadata_of = module.distinct_metadata
    has_line = np.fromiter((each.source_line or each.frame_id for each in metadata), bool)[metadata_of]
    writer, is_input = trace.node[written_by], mask_of(trace.values.inputs, len(written_by))
    stores, stored = _Stores(module, trace, has_line), np.full(len(written_by), _NONE)
    for in_a_loop in np.flatnonzero(trace.loop_start[written_by] != NO_LOOP).tolist():
        stored[in_a_loop] = stores.stored_in(in_a_loop)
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


class _Stores:
    """Follows a store back to the op that computes what it stores: through fusions, calls and rearrangements."""

    def __init__(self, module: Module, trace: Trace, has_line: Mask) -> None:
        self._module, self._trace, self._has_line = module, trace, has_line

    def stored_in(self, value: int) -> int:
        """Return the node to blame for a value that a store writes, or _NONE for any other value."""
        module, command = self._module, self._trace.values.written_by[value]
        store = self._op_that_writes(value)
        if module.opcodes[store] != "dynamic-update-slice" or len(module.operands_of(store)) < 2:
            return _NONE
        origin = self._origin(command, store, 1, self._trace.loop_start[command])
        # The loop's own state comes from no single op, so a stack of that stays with the store.
        return next((node for node in (origin, store) if node != _NONE and self._has_line[node]), _NONE)

    def _origin(self, command: int, user: int, position: int, loop_start: int) -> int:
        """Return the op of this trip that computes one operand of a node that a command runs, or _NONE."""
        module, trace = self._module, self._trace
        for _ in range(_MOST_STEPS):
            node = module.operands_of(user)[position]
            if user != trace.node[command]:  # The user is inside the command's fusion.
                node = self._within_fusion(node)
                if module.opcodes[node] != "parameter":
                    return node
                position = module.instructions[node].parameter_number
            passed = trace.operands.targets_of(command)
            value = passed[position] if 0 <= position < len(passed) else NO_VALUE
            if value == NO_VALUE or (command := trace.values.written_by[value]) < loop_start:
                break
            user, position = self._op_that_writes(value), 0
            if module.opcodes[user] not in _REARRANGING or not module.operands_of(user):
                return user if self._has_line[user] else int(trace.node[command])
        return _NONE

    def _op_that_writes(self, value: int) -> int:
        """Return a value's instruction. For a fusion, return the op in it that computes the value, if there is one."""
        module, written_by = self._module, self._trace.values.written_by
        node = int(self._trace.node[written_by[value]])
        if module.opcodes[node] != "fusion" or not module.called_by(node):
            return node
        fused = module.called_by(node)[0]
        results, position = module.results_of(fused), value - np.searchsorted(written_by, written_by[value])
        result = results[position] if position < len(results) else int(module.roots[fused])
        inner = self._within_fusion(result)
        return result if module.opcodes[inner] == "parameter" else inner

    def _within_fusion(self, node: int) -> int:
        """Step back over the ops that only rearrange an array."""
        while self._module.opcodes[node] in _REARRANGING and (operands := self._module.operands_of(node)):
            node = operands[0]
        return node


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
