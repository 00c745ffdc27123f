"""What XLA's dead code elimination leaves alone although nothing uses it."""

# ruff: noqa: SIM905

import numpy as np

from graphlake.util.arrays import Mask, mask_of, sorted_distinct
from graphlake.xla.module import Module
from graphlake.xla.schema import Message

_ALWAYS = frozenset(
    """
    send send-done recv recv-done infeed outfeed rng rng-get-and-update-state trace all-reduce-start all-reduce-done
    all-gather-start all-gather-done collective-broadcast collective-permute-start collective-permute-done
    """.split()
)
_COLLECTIVES = frozenset("all-reduce all-gather all-to-all reduce-scatter collective-permute".split())


def has_side_effect(module: Module) -> Mask:
    """Of its own, or in a computation that it calls, at any depth."""
    has_effect = module.nodes_with(_ALWAYS)
    for node in np.flatnonzero(module.nodes_with(_COLLECTIVES | {"custom-call"})).tolist():
        has_effect[node] = _is_marked_as_effect(module.instructions[node])
    if not has_effect.any():
        return has_effect
    holds_effect = mask_of(module.computation_of[has_effect], len(module.roots))
    # A computation comes before its callers, so one pass settles every depth.
    for caller, called in zip(module.calls.sources.tolist(), module.calls.targets.tolist(), strict=True):
        if holds_effect[called]:
            has_effect[caller] = holds_effect[module.computation_of[caller]] = True
    return has_effect


def must_stay(module: Module) -> dict[str, Mask]:
    """By reason, the nodes that stay for as long as their computation does. Roots and parameters go without saying."""
    controls = module.controls
    return {
        "side_effect": has_side_effect(module),
        "control": (controls.degrees > 0) | mask_of(controls.targets, module.num_nodes),
        "sharding": _sharding_hints(module),
    }


def _is_marked_as_effect(instruction: Message) -> bool:
    """Return whether a custom call or a collective has a side effect."""
    if instruction.opcode == "custom-call":
        return bool(instruction.custom_call_has_side_effect)
    # XLA excuses a channel in a partitioned module, but only the compiler's options say that it is one.
    return bool(instruction.channel_id > 0 or instruction.constrains_layout)


def _sharding_hints(module: Module) -> Mask:
    """An unused `Sharding` call still says how to split its operand, if that has another reason to be there."""
    operands, size, is_custom_call = module.operands, module.num_nodes, module.nodes_with(["custom-call"])
    if not is_custom_call.any():
        return is_custom_call
    num_users = np.bincount(sorted_distinct(operands.sources * size + operands.targets) % size, minlength=size)
    stands_alone = (num_users > 1) | mask_of(module.roots, size) | module.nodes_with(["parameter"])
    is_hint: Mask = is_custom_call & (num_users == 0) & (operands.degrees > 0)
    for node in np.flatnonzero(is_hint):
        is_sharding = module.instructions[node].custom_call_target == b"Sharding"
        is_hint[node] = is_sharding and stands_alone[operands.targets[operands.offsets[node]]]
    return is_hint
