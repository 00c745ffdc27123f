"""Errors that a person can act on. The command line prints them without a traceback."""

import importlib.util
from collections.abc import Collection
from numbers import Integral


class GraphlakeError(Exception):
    """Something is wrong with the input or the lake. The message names the file and the cause."""


class BadFileError(GraphlakeError):
    """A file's content cannot be used. The message is the cause; whoever opened the file adds its name."""


class LakeChangedError(GraphlakeError):
    """A run replaced files while they were being read. Opening the lake again gives the new version."""


def is_importable(module: str) -> bool:
    """Return whether a module is installed. A mere folder with its name, such as `onnx/`, does not count."""
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None


def require_extra(extra: str, *modules: str) -> None:
    """Say how to install an optional extra if one of its modules is missing."""
    for module in modules:
        if not is_importable(module):
            raise GraphlakeError(
                f"This needs the '{extra}' extra ({module} is not installed). "
                f"In graphlake's checkout, run: pip install '.[{extra}]'"
            )


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise GraphlakeError(f"{name} cannot be {value!r}. Choose from: {', '.join(map(repr, choices))}.")


def require_whole(name: str, value: object, lowest: int) -> None:
    if not isinstance(value, Integral) or int(value) < lowest:
        raise GraphlakeError(f"{name} must be a whole number from {lowest}, not {value!r}.")
