"""Telling one version of a plugin from another by its code."""

import inspect
import marshal
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from graphlake.util.digest import digest_of

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class PluginCode:
    """The files that declare a plugin's stage, and a digest of them. Both are empty for a built-in stage."""

    files: tuple[str, ...] = ()
    digest: str = ""
    lakes_read: tuple[str, ...] = ()
    """The lakes that the plugin read while it was being loaded."""

    @classmethod
    def of(cls, *functions: Callable[..., Any]) -> Self:
        """Cover the functions' own files, and the file that is being run to declare their stage.

        The two differ where a plugin makes its table with the help of another module.
        """
        codes = [inspect.unwrap(function).__code__ for function in functions]
        if Path(codes[0].co_filename).resolve().is_relative_to(_PACKAGE):
            return cls()
        names = [code.co_filename for code in codes]
        if not all(map(os.path.isfile, names)):  # One was typed into a notebook or a console.
            return cls((), digest_of(*(marshal.dumps(code, 2) for code in codes)))
        files = tuple(dict.fromkeys(map(os.path.realpath, filter(os.path.isfile, [*names, _file_being_run()]))))
        return cls(files, _digest_of_files(files))

    def as_on_disk(self) -> "PluginCode":
        """What a new process would load now. A server keeps the code that it loaded at its start."""
        if self.files and all(map(os.path.isfile, self.files)):
            return replace(self, digest=_digest_of_files(self.files))
        return self


def _file_being_run() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


def _digest_of_files(files: tuple[str, ...]) -> str:
    """Line ends do not count, since a checkout on another system may change them."""
    return digest_of([Path(file).read_bytes().splitlines() for file in files])
