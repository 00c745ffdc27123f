"""Checks on the file that a command is told to write, so that a slip of the hand destroys nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from graphlake.errors import GraphlakeError

if TYPE_CHECKING:
    from graphlake.lake.state import LakeState


@dataclass(frozen=True)
class OutputKind:
    """A kind of result that a command can make again, and how to recognise an earlier one."""

    name: str
    suffixes: tuple[str, ...]
    opening: bytes
    """What such a file starts with."""


PAGE = OutputKind("an HTML page", (".html", ".htm"), b"<!doctype html")
SVG = OutputKind("an SVG drawing", (".svg",), b"<svg")
DOT = OutputKind("a Graphviz drawing", (".dot", ".gv"), b"digraph")
RANKING = OutputKind("a CSV file of rankings", (".csv",), b"ID,TopConfigs")


def require_replaceable(out: str, kind: OutputKind) -> None:
    """A result may replace only a file of its own kind. Any other may be a source, a model or somebody's work."""
    path = Path(out).resolve()
    if not path.is_file() or path.suffix.lower() in kind.suffixes:
        return
    with path.open("rb") as file:
        opening = file.read(len(kind.opening))
    if opening and opening.lower() != kind.opening.lower():
        raise GraphlakeError(f"{out} exists and is not {kind.name}, so it was left as it is. Choose another file.")


def require_outside_tables(state: "LakeState | None", out: str) -> None:
    """A stray file in a table's folder would break its readers."""
    from graphlake.lake.folder import BOOKKEEPING, SNAPSHOTS
    from graphlake.storage import absolute, is_under, storage_for

    if state is None:
        return
    lake, out = state.lake.live, absolute(out)
    target = storage_for(out).resolve(out)
    for name in (BOOKKEEPING, SNAPSHOTS, *lake.settings().tables, *state.tables()):
        folder = f"{lake.root}/{name}"
        if is_under(out, folder) or is_under(target, lake.storage.resolve(folder)):
            raise GraphlakeError(f"{out} is inside {folder}, which belongs to the lake. Choose another file.")
