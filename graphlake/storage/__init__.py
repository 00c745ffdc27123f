"""Where files live. Everywhere else, a path is a string: absolute, or a URL."""

import os
import re

from graphlake.errors import GraphlakeError
from graphlake.storage.base import Storage
from graphlake.storage.local import LocalStorage, native, portable


def is_url(path: str) -> bool:
    return path.startswith("s3://")


def storage_for(path: str) -> Storage:
    if not is_url(path):
        return LocalStorage()
    from graphlake.storage.s3 import S3Storage

    return S3Storage()


def absolute(path: str | os.PathLike[str]) -> str:
    """Return the one spelling of a path that the lake remembers. Links stay, as their names may give the collection.

    Raises:
        GraphlakeError: The path looks like a URL, and is none of S3.
    """
    path = portable(os.fspath(path))
    if re.match(r"s3://[^/]", path):
        return path.rstrip("/")
    # pathlib turns s3://bucket into s3:/bucket, which must not become a folder named "s3:".
    if re.match(r"s3:/|[A-Za-z][A-Za-z0-9+]+://", path):
        raise GraphlakeError(f"{path} is neither a local path nor a URL of the form s3://BUCKET/KEY.")
    return portable(os.path.abspath(os.path.expanduser(native(path))))


def is_under(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")
