"""Choosing among the files that XLA dumps of one module while it compiles it.

The two graphs of a module are `before_optimizations` and `after_optimizations`. Every other file with its HLO is a
*stage*: a numbered one from between two passes, or a named one such as `after_codegen`. A stage gives a graph only if
it is the latest of a module that the compiler did not finish.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MODULE = r"(?P<folder>.*/)(?:[^/]*\.)?module_(?P<number>\d{4,})\."
# A module's name may hold dots and numbers, and on a TPU it ends in the compiler's release, such as `.cl_772339112`.
# So the order matters: the first pattern that fits decides.
_NAMES = (
    re.compile(_MODULE + r"(?P<name>[^/]*)\.(?P<stage>before_optimizations)"),
    re.compile(_MODULE + r"(?P<name>[^/]*?)\.(?:sm_\d+\.)?\w*?(?P<stage>after_(?:optimizations\w*|codegen))"),
    re.compile(_MODULE + r"(?P<name>[^/]*)\.(?P<stage>\d{4,})\.(?!cl_\d)[^/]+\.(?:before|after)_[^/]*"),
    re.compile(_MODULE + r"(?P<name>[^/]*)\.(?P<stage>(?:before|after)_[^/.]*)"),
)
_FIRST, _FINAL = "before_optimizations", "after_optimizations"
_LAST_STAGES = (
    "after_optimizations_before_buffer_assignment",
    "after_optimizations_after_buffer_assignment",
    "after_codegen",
    _FINAL,
)


class _DumpedFile(NamedTuple):
    """One file of a module."""

    module_number: int
    stage: str
    stem: str

    def progress(self) -> tuple[int, int, int, str]:
        """Sort by this to put a module's files in the order of its compilation, with the final one last."""
        lateness = _LAST_STAGES.index(self.stage) if self.stage in _LAST_STAGES else -1
        return self.module_number, lateness, int(self.stage) if self.stage.isdecimal() else -1, self.stem


def replaced_stages(stems: Iterable[str]) -> dict[str, str]:
    """Map each stage that gives no graph to the file that stands for it. Both are paths without their suffix."""
    replaced = {}
    for files in _compilations_among(stems):
        latest = max((file for file in files if file.stage != _FIRST), key=_DumpedFile.progress, default=None)
        for file in files:
            if latest and file != latest and file.stage not in (_FIRST, _FINAL):
                replaced[file.stem] = latest.stem
    return replaced


def compiled_later(stems: Iterable[str]) -> list[str]:
    """List the `before_optimizations` files of the modules that the compiler finished."""
    finished = (files for files in _compilations_among(stems) if _has(files, _FINAL))
    return [file.stem for files in finished for file in files if file.stage == _FIRST]


def _compilations_among(stems: Iterable[str]) -> Iterator[list[_DumpedFile]]:
    """Yield the files of each time that a module was compiled."""
    by_name: dict[tuple[str, str], dict[int, list[_DumpedFile]]] = defaultdict(lambda: defaultdict(list))
    for stem in stems:
        if match := next(filter(None, (pattern.fullmatch(stem) for pattern in _NAMES)), None):
            number = int(match["number"])
            by_name[match["folder"], match["name"]][number].append(_DumpedFile(number, match["stage"], stem))
    for by_number in by_name.values():
        yield from _compilations([by_number[number] for number in sorted(by_number)])


def _compilations(modules: list[list[_DumpedFile]]) -> list[list[_DumpedFile]]:
    """Join each unfinished module with the next of its name, if that one has no beginning of its own.

    The TPU compiler gives some modules a new number halfway through.
    """
    compilations: list[list[_DumpedFile]] = []
    for files in modules:
        if compilations and not _has(compilations[-1], _FINAL) and not _has(files, _FIRST):
            compilations[-1] += files
        else:
            compilations.append(files)
    return compilations


def _has(files: list[_DumpedFile], stage: str) -> bool:
    return any(file.stage == stage for file in files)
