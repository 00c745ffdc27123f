"""Which frame of a stack is the user's own code. The innermost is often a library's, and says little to its caller."""

import re

from graphlake.ir.values import Source

_INSTALLED = re.compile(r"(?:^|[/\\])(?:(?:site|dist)-packages|lib(?:64)?/python\d\.\d+t?)[/\\]|^<frozen ")
_TORCH = re.compile(r"-packages[/\\]torch[/\\]")
# torch runs a branch or a loop's body as code that it has generated under such a name.
_GENERATED = "<eval_with_key>"
_FRAME = re.compile(r'^ *File "([^"\n]+)", line ([1-9]\d{0,8})\b', re.MULTILINE)


def is_installed(file: str) -> bool:
    """Return whether a file lies in an installed package, or in Python's own library."""
    return bool(_INSTALLED.search(file))


def source_in(stack_trace: str) -> Source | None:
    """Return the innermost frame of a printed stack that is the user's; failing that, the innermost outside torch."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack_trace) if not file.startswith(_GENERATED)]
    return min(
        reversed(frames), key=lambda frame: (is_installed(frame[0]), bool(_TORCH.search(frame[0]))), default=None
    )
