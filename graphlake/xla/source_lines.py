"""The line of the user's own code that each instruction comes from.

JAX records a chain of stack frames for an instruction. The innermost is often a library's, such as a layer of Flax, and
says little to the person who called that layer.
"""

from typing import NamedTuple

from graphlake.ir.frames import is_installed
from graphlake.xla.limits import MAX_SHARED_NAME
from graphlake.xla.module import Module
from graphlake.xla.schema import Message, text_in

# MLIR gives an op without a location its place in the text that is being parsed, under this name for the file.
_THE_TEXT_ITSELF = "-"


class SourceLine(NamedTuple):
    """A file and a line in it. Either is None if the module does not say."""

    file: str | None = None
    line: int | None = None

    @classmethod
    def of(cls, file: bytes, line: int) -> "SourceLine":
        name = text_in(file[:MAX_SHARED_NAME])
        return cls() if name in (None, _THE_TEXT_ITSELF) else cls(name, line if line > 0 else None)

    @property
    def is_users(self) -> bool:
        """Whether the file is known, and lies outside the installed packages and Python's own library."""
        return self.file is not None and not is_installed(self.file)


def source_lines(module: Module, all_metadata: list[Message]) -> list[SourceLine]:
    """Return for each `metadata` message its innermost frame that is the user's, or its innermost frame if none is."""
    frames, known = _Frames(module.proto.stack_frames), dict[tuple[bytes, int, int], SourceLine]()
    lines = []
    for metadata in all_metadata:
        file, line, frame_id = key = metadata.source_file, metadata.source_line, metadata.frame_id
        if key not in known:
            # Older releases of JAX, and other frameworks, name a file beside the frames or in place of them.
            stated = SourceLine.of(file, line)
            innermost = stated if stated.file else frames.line_of(frame_id)
            known[key] = innermost if innermost.is_users else frames.users_line_of(frame_id) or innermost
        lines.append(known[key])
    return lines


class _Frames:
    """A module's stack frames. Ids count from 1. One that leads nowhere is no reason to refuse the module."""

    def __init__(self, index: Message) -> None:
        files = dict(enumerate(index.file_names, 1))
        places = dict(enumerate((SourceLine.of(files.get(at.file_id, b""), at.line) for at in index.locations), 1))
        self._lines = {id_: places.get(frame.location_id, SourceLine()) for id_, frame in enumerate(index.frames, 1)}
        self._parents = {id_: frame.parent_id for id_, frame in enumerate(index.frames, 1)}
        self._users_lines: dict[int, SourceLine | None] = {
            id_: line for id_, line in self._lines.items() if line.is_users
        }

    def line_of(self, frame_id: int) -> SourceLine:
        return self._lines.get(frame_id, SourceLine())

    def users_line_of(self, frame_id: int) -> SourceLine | None:
        """Walk outwards to the first frame that is the user's. No frame is passed twice, so a cycle ends too."""
        passed = []
        while frame_id in self._parents and frame_id not in self._users_lines:
            passed.append(frame_id)
            self._users_lines[frame_id] = None
            frame_id = self._parents[frame_id]
        found = self._users_lines.get(frame_id)
        self._users_lines.update(dict.fromkeys(passed, found))
        return found
