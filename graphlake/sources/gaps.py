"""The *gaps* between a lake and its sources: missing files, sources that are away, and skipped files.

Each run and each tick of the sensor records them, so that `status` can report them without reading a source.
"""

import shlex
from contextlib import suppress

import msgspec

from graphlake.lake.folder import DamagedRecordError, LakeFolder
from graphlake.util.text import counted, listed

_RECORD = "gaps.json"


class SourceGaps(msgspec.Struct, frozen=True):
    """What the lake holds that its sources lack, and what the sources hold that the lake does not read."""

    missing: dict[str, list[str]] = {}
    """By collection, the paths of the files that are no longer in their source. Their rows stay."""
    unavailable: dict[str, str] = {}
    """What is wrong with each source that is away or empty, by its path."""
    skipped: dict[str, str] = {}
    """Why each file that looks like data is not read, by its path."""

    def missing_files_advice(self, lake: LakeFolder) -> list[str]:
        """Say how many files are missing, and what to do. The list is empty if none is."""
        if not (paths := [path for paths in self.missing.values() for path in paths]):
            return []
        command = shlex.join(["graphlake", "run", "--lake", lake.root, "--allow-delete"])
        is_one = len(paths) == 1
        return [
            f"{counted(len(paths), 'source file')} of {', '.join(self.missing)} {'is' if is_one else 'are'} missing: "
            f"{listed(paths, 3)}. The lake keeps {'its' if is_one else 'their'} graphs. "
            f"Put {'the file' if is_one else 'the files'} back and run again, or remove the graphs with: {command}"
        ]

    def advice(self, lake: LakeFolder) -> list[str]:
        """Say what to do about missing files and unavailable sources."""
        sources = [unavailable_source_advice(lake, path, error) for path, error in self.unavailable.items()]
        return [*self.missing_files_advice(lake), *sources]


def unavailable_source_advice(lake: LakeFolder, source: str, error: str) -> str:
    return f"{error} Its graphs are kept. Bring it back, or run: {forget_command(lake, source)}"


def forget_command(lake: LakeFolder, source: str) -> str:
    return shlex.join(["graphlake", "forget", source, "--lake", lake.root])


def load_gaps(lake: LakeFolder) -> SourceGaps:
    """Return the gaps that were last recorded. Raises DamagedRecordError if their record is damaged."""
    return lake.load(_RECORD, SourceGaps) or SourceGaps()


def save_gaps(lake: LakeFolder, gaps: SourceGaps) -> None:
    with suppress(DamagedRecordError):
        if gaps == load_gaps(lake):
            return
    lake.save(_RECORD, gaps)
