"""The arguments of a module, as its caller knows them.

JAX names each array that it passes by its *pytree path*, such as `state.params['head']['kernel']`. The start of that
path is the array's *role*, here `state.params`.
"""

import re
from typing import NamedTuple

from graphlake.ir.tables import INPUT_ROLE
from graphlake.xla.limits import MAX_SHARED_NAME
from graphlake.xla.module import Module
from graphlake.xla.schema import text_in

# Of a function with `*args` or `**kwargs`, each element is an argument of its own.
_PATH = re.compile(r"(?P<name>(?:kw)?args\[[^\]]*\]|\w+)(?P<first_step>\.\w+|\[[^\]]*\])?(?:[.\[].*)?", re.DOTALL)
_KEY = re.compile(r"\.(\w+)|\[\\?['\"]([^'\"\\]*)")
# A dict's keys are mostly the names of layers, and only these tell the parts of a train state apart.
_PARTS_OF_A_STATE = re.compile(r"\[\\?['\"](?:\w*param|opt(?:im|_|\b)|batch_stats|ema\b|model\b|weights\b|cache\b)")
_TENSORFLOWS_NAME_FOR_ALL = "XLA_Args"


class Argument(NamedTuple):
    """One parameter of the entry computation."""

    name: str
    """Its pytree path, or `#` and its position if the module has none."""
    role: str

    @property
    def keys(self) -> list[str]:
        """The attributes and the dict keys on its path."""
        return [attribute or key for attribute, key in _KEY.findall(self.name)]


def arguments_of(module: Module) -> dict[int, Argument]:
    """Return the module's arguments by their nodes."""
    arguments = {}
    for node in module.nodes_in(module.entry):
        if module.opcodes[node] == "parameter":
            instruction = module.instructions[node]
            path = _PATH.fullmatch(text_in(instruction.metadata.op_name[:MAX_SHARED_NAME]) or "")
            if path and path[0] != _TENSORFLOWS_NAME_FOR_ALL:
                arguments[node] = Argument(path[0], _role_of(path["name"], path["first_step"] or ""))
            else:
                arguments[node] = Argument(f"#{instruction.parameter_number}", INPUT_ROLE)
    return arguments


def _role_of(name: str, first_step: str) -> str:
    is_a_part = first_step.startswith(".") or _PARTS_OF_A_STATE.match(first_step)
    return name + first_step if is_a_part else name
