"""The part of the model that each instruction belongs to, such as `blocks/mlp/up`.

An `op_name` is a path of *scopes* that ends in the op: `jit(step)/jvp(Model)/while/body/blocks/mlp/up/dot_general`.
Some scopes are the model's layers and the user's `jax.named_scope`s. The others come from transformations and control
flow. They are left out, so that a layer has one name in the forward pass, in the backward pass and when recomputed.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from graphlake.xla.arguments import Argument
from graphlake.xla.limits import MAX_SHARED_NAME
from graphlake.xla.module import Module
from graphlake.xla.opcodes import CONTROL_FLOW

Scopes = tuple[str, ...]

_MOST_SCOPES = 100

# Older releases of JAX print an op's parameters after it. The compiler joins the names of ops that it merges with `;`.
_AFTER_THE_OP = re.compile(r"(?:\[\w+=|;).*", re.DOTALL)
_JITTED_FUNCTION = re.compile(r"\b(?:p?jit|pmap|xla_computation)\([^()]*\)")
_TRANSFORMATION = re.compile(r"\w*\(|\)")
_INSIDE_CONTROL_FLOW = re.compile(r"(?<![^/])(?:while/(?:body_pred|body|cond)|cond/branch_\d+_fun)(?![^/])")
_NOT_A_LAYER = re.compile(
    r"|while|scan|closed_call|core_call|checkpoint|remat\d?|rematted_computation|custom_[jv][vj]p_call\w*|shard_map"
    r"|gradient_tape|.*->.*"  # `einsum` opens a scope that is named after its formula.
)


def modules_of(module: Module, op_names: Sequence[str | None], arguments: Mapping[int, Argument]) -> list[str | None]:
    """Return each node's part of the model, or None where its name has no scope of the user's."""
    scopes = _scopes_of_nodes(module, op_names, arguments)
    distinct = set(scopes) - {()}
    # Flax puts the name of the model's class in front of all its layers. It tells nothing apart if there is one model.
    classes = {each[0] for each in distinct if each[0][0].isupper()}
    names = {each: "/".join(each[1:] if classes == {each[0]} and each[1:] else each) for each in distinct}
    modules, layers = list(map(names.get, scopes)), set(names.values())
    for node, argument in arguments.items():
        keys = argument.keys[:-1]  # The last key names the weight within its layer.
        tails = ("/".join(keys[start:]) for start in range(len(keys)))
        modules[node] = next((tail for tail in tails if tail in layers), None)
    return modules


def _scopes_of_nodes(module: Module, op_names: Sequence[str | None], arguments: Mapping[int, Argument]) -> list[Scopes]:
    """Before it is compiled, a called function's names start at that function, so its caller's scopes go in front."""
    scopes_in = cache(_scopes_in)
    scopes = [scopes_in(name) if name and node not in arguments else () for node, name in enumerate(op_names)]
    if module.schedule:
        return scopes
    around: dict[int, set[Scopes]] = {}
    for computation in reversed(range(len(module.roots))):
        # A function that several layers share belongs to none of them.
        outer = next(iter(around[computation])) if len(around.get(computation, ())) == 1 else ()
        for node in module.nodes_in(computation):
            if outer and (name := op_names[node]) and not _JITTED_FUNCTION.match(name):
                scopes[node] = (*outer, *scopes[node])[:_MOST_SCOPES]
            if module.opcodes[node] in CONTROL_FLOW:
                for called in module.called_by(node):
                    around.setdefault(called, set()).add(scopes[node])
    return scopes


def _scopes_in(op_name: str) -> Scopes:
    path = _JITTED_FUNCTION.sub("", _AFTER_THE_OP.sub("", op_name[:MAX_SHARED_NAME]))
    scopes = _INSIDE_CONTROL_FLOW.sub("", _TRANSFORMATION.sub("", path).rpartition("/")[0]).split("/")
    return tuple(scope for scope in scopes if not _NOT_A_LAYER.fullmatch(scope))
