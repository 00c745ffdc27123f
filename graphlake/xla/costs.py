"""A module's costs: what one run of each instruction takes, and how often each runs the computations that it calls."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial

import numpy as np

from graphlake.ir.costs import COPY, Calls, NodeCosts, Transfer
from graphlake.util.arrays import Mask, mask_of
from graphlake.xla import opcodes
from graphlake.xla.devices import group_size, num_devices
from graphlake.xla.flops import Arithmetic, arithmetic_of
from graphlake.xla.module import Module
from graphlake.xla.sizes import UnknownSizeError, total_bytes
from graphlake.xla.traffic import bytes_accessed
from graphlake.xla.trip_counts import trip_count

# The result of an asynchronous op's start is a tuple, which has what the op hands out at this position.
_RESULT_AT = {"all-gather-start": 1, "collective-permute-start": 1, "copy-start": 0}
_RUNNING = opcodes.CONTROL_FLOW | {"fusion", "async-start"}
_TRANSFERS = {name + half for name in (*opcodes.COLLECTIVES, COPY) for half in ("", "-start")}


def node_costs(module: Module) -> NodeCosts:
    calls = {node: _calls_of(module, node) for node in module.calls.degrees.nonzero()[0].tolist()}
    arithmetic, accessed = arithmetic_of(module), bytes_accessed(module)
    for node in np.flatnonzero(module.nodes_with(["custom-call"])).tolist():
        if arithmetic[node] is None:  # A call to unknown code may also read and write anything.
            accessed[node] = None
    for node in np.flatnonzero(_applied_computations(module, calls)[module.computation_of]).tolist():
        arithmetic[node], accessed[node] = Arithmetic(), 0
    flops = [None if each is None else each.flops for each in arithmetic]
    matmul_flops = [None if each is None else each.matmul_flops for each in arithmetic]
    transcendentals = [None if each is None else each.transcendentals for each in arithmetic]
    return NodeCosts(flops, matmul_flops, transcendentals, accessed, module.computation_of, calls, _transfers(module))


def _applied_computations(module: Module, calls: Mapping[int, Calls]) -> Mask:
    """Mark the computations that are called only as reducers and the like, whose callers have all their cost."""
    is_applied = mask_of(module.calls.targets, len(module.roots))
    for node in reversed(list(calls)):
        if module.opcodes[node] in _RUNNING and not is_applied[module.computation_of[node]]:
            is_applied[list(calls[node].computations)] = False
    return is_applied


def _calls_of(module: Module, node: int) -> Calls:
    opcode, called = module.opcodes[node], module.called_by(node)
    if opcode == "while" and len(called) == 2:
        trips = trip_count(module, node)
        return Calls(called, [trips, None if trips is None else trips + 1])
    return Calls(called, [int(opcode in _RUNNING)] * len(called), are_branches=opcode == "conditional")


def _transfers(module: Module) -> dict[int, Transfer]:
    """Find the collectives, and the copies outside fusions. One that comes in two halves counts at its start."""
    transfers, devices = {}, cache(partial(num_devices, module))
    for node in np.flatnonzero(module.nodes_with(_TRANSFERS)).tolist():
        operation = module.opcodes[node].removesuffix("-start")
        if operation in opcodes.COLLECTIVES:
            size = group_size(module.instructions[node], devices())
            transfers[node] = Transfer(operation, _result_bytes(module, node), size)
        elif not module.is_fused[node]:
            transfers[node] = Transfer(operation, _result_bytes(module, node), None)
    return transfers


def _result_bytes(module: Module, node: int) -> int | None:
    opcode, shape = module.opcodes[node], module.instructions[node].shape
    with suppress(UnknownSizeError, IndexError):
        return total_bytes(shape.elements[_RESULT_AT[opcode]] if opcode in _RESULT_AT else shape)
    return None
