"""The labels under which memory and costs are added up: source lines, parts of the model, or roles."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.tables import INSTRUCTIONS
from graphlake.lake.parquet import ShardReader

Grouping = Literal["line", "module", "role"]

NO_MODULE = "(no module)"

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


def short_paths_in(reader: ShardReader, graph_id: str) -> ShortPaths:
    """Read the source files of one of a shard's graphs."""
    files = rows_of(reader, INSTRUCTIONS, graph_id, ["source_file"])["source_file"]
    return ShortPaths(files.drop_null().unique().to_pylist())


def _in_its_package(file: str) -> str:
    """Return an installed file's path from its package on, and nothing for any other file."""
    return file[found.end() :] if (found := _BEFORE_A_PACKAGE.match(file)) else ""
