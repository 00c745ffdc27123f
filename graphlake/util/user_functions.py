"""What a user's function declares with its name and docstring, and where in it an error arose."""

import inspect
import os
import re
import traceback
from collections.abc import Callable
from typing import Any

from graphlake.errors import GraphlakeError


def declaration_of(function: Callable[..., Any], noun: str) -> tuple[str, str, str]:
    """Return the name and the description that a function gives to a table or a format, and the function's file.

    Raises:
        GraphlakeError: The name cannot be that of a folder and an asset.
    """
    name, file = function.__name__, os.path.realpath(inspect.getfile(inspect.unwrap(function)))
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise GraphlakeError(
            f"The {noun} {name}: its name must be a small letter, and then small letters, digits and underscores."
        )
    return name, " ".join((inspect.getdoc(function) or f"From {os.path.basename(file)}.").split()), file


def failure_in(function: Callable[..., Any], file: str, error: BaseException) -> tuple[str, str]:
    """Return the place in a function's file at which an error arose, and its cause."""
    its_file = inspect.unwrap(function).__code__.co_filename  # Pickling may have replaced the path.
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == its_file]
    cause = str(error) if isinstance(error, GraphlakeError) else f"{type(error).__name__}: {error}"
    return f"{file}, line {lines[-1]}" if lines else file, cause
