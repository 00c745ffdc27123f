"""Telling one version of a plugin from another by its code."""

import inspect
import marshal
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from graphlake.util.digest import digest_of

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class PluginCode:
    """The files that declare a plugin's table, and a digest of them. Both are empty for a built-in table."""

    files: tuple[str, ...] = ()
    digest: str = ""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        """Cover the function's own file, and the file that is being run to declare its table.

        The two differ where a plugin makes its table with the help of another module.
        """
        code = inspect.unwrap(function).__code__
        if Path(code.co_filename).resolve().is_relative_to(_PACKAGE):
            return cls()
        if not os.path.isfile(code.co_filename):  # It was typed into a notebook or a console.
            return cls((), digest_of(marshal.dumps(code, 2)))
        names = filter(os.path.isfile, (code.co_filename, _file_being_run()))
        files = tuple(dict.fromkeys(map(os.path.realpath, names)))
        return cls(files, _digest_of_files(files))

    def as_on_disk(self) -> "PluginCode":
        """What a new process would load now. A server keeps the code that it loaded at its start."""
        if self.files and all(map(os.path.isfile, self.files)):
            return PluginCode(self.files, _digest_of_files(self.files))
        return self


def _file_being_run() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


def _digest_of_files(files: tuple[str, ...]) -> str:
    """Line ends do not count, since a checkout on another system may change them."""
    return digest_of([Path(file).read_bytes().splitlines() for file in files])
