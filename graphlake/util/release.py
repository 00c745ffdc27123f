"""Telling one installation's behaviour from another's."""

import functools
import importlib.util
from pathlib import Path

import isal
import numpy as np

from graphlake.util.digest import digest_of

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def code_digest() -> str:
    """Of the library's source. A version number would miss what was installed from git."""
    files = sorted(path.relative_to(_PACKAGE) for path in _PACKAGE.rglob("*.py"))
    return digest_of([(_PACKAGE / file).read_bytes() for file in files if file.parts[0] not in ("assets", "pipelines")])


def reader_digest() -> str:
    """Of all that decides whether a file can be read. What was refused is looked at again when this changes."""
    return digest_of(code_digest(), isal.__version__, np.__version__, *map(_release_of, ("jaxlib", "onnx")))


def _release_of(package: str) -> str:
    """The package is optional, and too slow to import for its version."""
    spec = importlib.util.find_spec(package)
    version_file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    return digest_of(version_file.read_bytes()) if version_file and version_file.is_file() else ""
