"""Which file a graph was read from, and whether that file is still as the lake read it."""

import posixpath
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from graphlake.engine.rejections import rejections_in
from graphlake.engine.repair import held_versions
from graphlake.engine.source_notes import notes_in
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import DamagedRecordError
from graphlake.lake.state import LakeState
from graphlake.sources.archives import blob_at
from graphlake.sources.catalog import Catalog, Key, Rejection, SourceFile, load_catalog
from graphlake.storage import is_under, storage_for
from graphlake.util.digest import content_digest

SourceState = Literal["unchanged", "changed", "missing", "unreachable"]


@dataclass(frozen=True)
class GraphOrigin:
    """The file that a graph was read from. The fields are keys of `graphlake memory --json`."""

    source_path: str | None
    """None, like the state, if the lake has lost its record of the file."""
    source_state: SourceState | None
    source_warnings: list[str]
    """Why the graph may not be the one that the user means."""


def is_tail(name: str, path: str) -> bool:
    """Whether a name is the last parts of a path or of an id."""
    return path == name or path.endswith(f"/{name}")


class Origins:
    """What a lake knows of the files of one collection."""

    def __init__(self, state: LakeState, collection: str) -> None:
        self._lake, self._catalog = state.lake, Catalog()
        with suppress(DamagedRecordError):  # The tables can be read without it, and the next run makes it anew.
            self._catalog = load_catalog(state.lake, collection) or Catalog()
        self._files = {file.key: file for file in self._catalog.files}
        self._held: dict[Key, str] = {}
        self._pending: set[Key] = set()
        for manifest in state.manifests(collection).values():
            if not manifest.inputs:
                self._held |= held_versions(manifest)
                self._pending |= {(split, id_) for split, notes in notes_in(manifest) for id_ in notes.pending}
        self._rejections = rejections_in(state, collection)

    def paths_named(self, name: str, split: str, graph_id: str) -> list[str]:
        """List those of a graph's file and its equal copies whose folders agree with the name."""
        if not (file := self._files.get(key := self._file_key(split, graph_id))):
            return []
        copies = [c for c in self._catalog.copies if c.version == self._held.get(key) and is_tail(c.graph_id, key[1])]
        return [each.path for each in (file, *copies) if _agrees(name, each.path, key[1], graph_id)]

    def rejections_named(self, name: str) -> list[Rejection]:
        """List the rejected files that would probably have given a graph of this name."""
        stem = posixpath.basename(name)
        return [each for each in self._rejections if self._is_namesake(each.source_path, name, stem, stem)]

    def origin_of(self, name: str, split: str, graph_id: str, source_path: str | None) -> GraphOrigin:
        """Read the file again, to compare it. `name` is what the user asked for, and `source_path` is from the rows."""
        key, named = self._file_key(split, graph_id), self.paths_named(name, split, graph_id)
        file, version = self._files.get(key), self._held.get(key)
        if not version or not (file or source_path):
            return GraphOrigin(
                source_path, None, [f"The lake has lost its record of the file that {graph_id} came from."]
            )
        file = file or SourceFile.known_by_rows(source_path or "", key, version)
        copies = [path for path in named if path != file.path]
        path = copies.pop(0) if copies and file.path not in named else source_path or file.path
        state, warning = self._compare(replace(file, path=path), version)
        warnings = [warning] if warning else []
        if key in self._pending and version == file.version:
            warnings.append(
                f"An earlier release, an earlier version of its plugin or a run with other options read {path}, so the "
                "answer may be wrong. A run that can read the file corrects it."
            )
        for copy in copies:
            if self._compare(replace(file, path=copy), version)[0] == "changed":
                warnings.append(f"{copy} has this name too, and is no longer equal to {path}.{self._advice(copy)}")
        for rejection in self._rejections:
            if rejection.source_path == path:
                is_relevant = state != "unchanged"
            else:
                is_relevant = rejection.split == split and self._is_namesake(
                    rejection.source_path, name, key[1], graph_id
                )
            if is_relevant:
                warnings.append(f"The lake rejected {rejection.source_path}, and answers without it: {rejection.cause}")
        return GraphOrigin(path, state, warnings)

    def _file_key(self, split: str, graph_id: str) -> Key:
        """A graph's id starts with that of its file."""
        prefixes = (graph_id[:end] for end in range(len(graph_id), 0, -1))
        return split, next((prefix for prefix in prefixes if (split, prefix) in self._held), graph_id)

    def _is_namesake(self, path: str, name: str, file_id: str, graph_id: str) -> bool:
        """Whether the name could also mean a file that was rejected. One that never got an id goes by its path."""
        stem = posixpath.basename(file_id)
        if not (f"{posixpath.basename(path)}.".startswith(f"{stem}.") and _agrees(name, path, file_id, graph_id)):
            return False
        return all(is_tail(stem, file.graph_id) for file in self._catalog.files if file.path == path)

    def _compare(self, file: SourceFile, version: str) -> tuple[SourceState, str]:
        """Return the state of a file, and a warning unless it still has this version."""
        source = self._source_of(file.path)
        try:
            if source and source != file.path and not storage_for(source).exists(source):
                raise GraphlakeError(f"its source {source} does not exist")
            is_unchanged = _as_it_is_now(file).version == version
        except FileNotFoundError as error:
            return "missing", f"{error.filename or file.path} has gone since the lake read it."
        except (OSError, GraphlakeError) as error:
            cause = getattr(error, "strerror", None) or error
            return "unreachable", f"{file.path} cannot be reached, and may have changed since it was read: {cause}"
        if is_unchanged:
            return "unchanged", ""
        what = f"{file.path} or its model" if file.model else file.path
        return "changed", f"{what} has changed since the lake read it.{self._advice(file.path)}"

    def _source_of(self, path: str) -> str | None:
        return next((source.path for source in self._lake.settings().sources if is_under(path, source.path)), None)

    def _advice(self, path: str) -> str:
        if self._lake.snapshot_record():
            return " The answer is the snapshot's."
        if not self._source_of(path):
            return " The answer is for the earlier version."
        command = shlex.join(["graphlake", "run", "--lake", self._lake.root])
        return f" The answer is for the earlier version. To read it again, run: {command}"


def _agrees(name: str, path: str, file_id: str, graph_id: str) -> bool:
    """Whether a name would fit a graph if its id held all the folders of this path."""
    return is_tail(name, f"{posixpath.dirname(path)}/{posixpath.basename(file_id)}{graph_id.removeprefix(file_id)}")


def _as_it_is_now(file: SourceFile) -> SourceFile:
    with blob_at(file.path).open() as content:
        return replace(file, fingerprint=content_digest(content), model=file.model and _as_it_is_now(file.model))
