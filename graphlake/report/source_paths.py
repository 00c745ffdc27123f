"""Showing the paths of source files without the folders above their source, since a page is made to be sent."""

import posixpath
import re
from collections.abc import Iterable

from graphlake.storage import is_under


class SourcePaths:
    """Shortens the paths in a text, so that each starts with the name of its source's folder or archive.

    Args:
        sources: The paths of a lake's sources.
        files: The files that the texts are about. One that lies in no source keeps only the name of its own folder.
    """

    def __init__(self, sources: Iterable[str], files: Iterable[str]) -> None:
        roots = {source.rstrip("/") for source in sources}
        roots |= {posixpath.dirname(file) for file in files if not any(is_under(file, root) for root in roots)}
        # The outermost source goes first, so that all its files start alike.
        self._roots = sorted((root for root in roots if posixpath.basename(root)), key=len)
        self._pattern = re.compile(f"(?<![^\\s'\"(])(?:{'|'.join(map(re.escape, self._roots))})(?![\\w-])")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda root: posixpath.basename(root[0]), text) if self._roots else text
