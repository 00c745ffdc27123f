"""Where files live. Everywhere else, a path is a string: absolute, or a URL."""

import os

from graphlake.storage.base import Storage
from graphlake.storage.local import LocalStorage


def storage_for(path: str) -> Storage:
    return LocalStorage()


def absolute(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path that the lake remembers. Links stay, since their names may give the collection."""
    return os.path.abspath(os.path.expanduser(path))


def is_under(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")
