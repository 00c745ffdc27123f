"""Source paths that are short enough for a terminal."""

import re
from collections import defaultdict
from collections.abc import Iterable

_FOLDERS = re.compile(r"[/\\]")
_BEFORE_A_PACKAGE = re.compile(r".*(?:site|dist)-packages[/\\]")


class ShortPaths:
    """Shortens each of a program's source files to as much of its end as tells it from the others.

    An installed file keeps its package's name in front, so that it is not taken for one of the user's.
    """

    def __init__(self, files: Iterable[str]) -> None:
        parts = {file: tuple(_FOLDERS.split(file)) for file in set(files)}
        sharing: dict[tuple[str, ...], int] = defaultdict(int)
        for path in parts.values():
            for start in range(len(path)):
                sharing[path[start:]] += 1
        self._short = {}
        for file, path in parts.items():
            tails = (path[start:] for start in reversed(range(len(path))))
            own = next((tail for tail in tails if sharing[tail] == 1 and tail != ("__init__.py",)), path)
            self._short[file] = max("/".join(own), _in_its_package(file), key=len)

    def __call__(self, label: str) -> str:
        """Shorten a `file:line` or a file. Any other label stays as it is."""
        file, _, line = label.rpartition(":")
        return f"{self._short[file]}:{line}" if file in self._short else self._short.get(label, label)


def _in_its_package(file: str) -> str:
    """Return an installed file's path from its package on, and nothing for any other file."""
    return file[found.end() :] if (found := _BEFORE_A_PACKAGE.match(file)) else ""
