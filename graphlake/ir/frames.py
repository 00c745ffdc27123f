"""Where an instruction comes from: a frame of the user's own code, and a module of the model.

The innermost frame of a stack is often a library's, and says little to its caller.
"""

import re

from graphlake.ir.values import Source

_INSTALLED = re.compile(r"(?:^|[/\\])(?:(?:site|dist)-packages|lib(?:64)?/python\d\.\d+t?)[/\\]|^<frozen ")
# torch runs a branch or a loop's body as code that it has generated under the name `<eval_with_key>`.
_TORCH = re.compile(r"(?:^|-packages[/\\])torch[/\\]|^<eval_with_key>")
_FRAME = re.compile(r'^ *File "([^"\n]+)", line ([1-9]\d{0,8})\b', re.MULTILINE)
# Strict export in torch 2.7 and earlier gives a module's path as Python, such as `L['self'].blocks[0]`. The ops that
# torch inserts have a placeholder for a module.
_NO_MODULE = re.compile(r"L\['\w+'\]|_empty_nn_module_stack_from_metadata_hook")


def is_installed(file: str) -> bool:
    """Return whether a file lies in an installed package, or in Python's own library."""
    return bool(_INSTALLED.search(file))


def source_in(stack_trace: str) -> Source | None:
    """Return the innermost frame of a printed stack that is the user's; failing that, the innermost outside torch."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack_trace) if not _TORCH.search(file)]
    return min(reversed(frames), key=lambda frame: is_installed(frame[0]), default=None)


def module_at(path: str) -> str | None:
    """Return torch's path of a module, such as `blocks.0.mlp`, as the tables have it: `blocks/0/mlp`."""
    return "/".join(re.findall(r"[^.\[\]']+", _NO_MODULE.sub("", path))) or None
