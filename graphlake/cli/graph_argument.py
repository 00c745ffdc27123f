"""The graph that a command is asked about: an id in a lake, or a path."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from graphlake.engine.registry import Registry
from graphlake.errors import GraphlakeError
from graphlake.ir.assumed_sizes import DIMS, AssumedSize, unused_dims
from graphlake.lake.folder import LakeFolder
from graphlake.lake.snapshots import lake_to_read
from graphlake.lake.state import LakeState
from graphlake.reader.found import FoundGraph, Question
from graphlake.reader.graph_files import GraphFiles, source_of
from graphlake.reader.lookup import GraphIndex, NoSuchGraphError
from graphlake.sources.archives import file_at
from graphlake.storage import absolute


@dataclass(frozen=True)
class Place:
    """The options that say where to look for a graph, and at which sizes to read it."""

    lake: str
    snapshot: str | None = None
    collection: str | None = None
    split: str | None = None
    plugins: tuple[str, ...] = ()
    dims: Mapping[str, int] = field(default_factory=dict)

    def one_graph(self, name: str, question: Question) -> FoundGraph:
        """Find the graph that a user names. Raises GraphlakeError unless that is exactly one."""
        found = self.graphs(name, question)
        return found if isinstance(found, FoundGraph) else found.the_one()

    def graphs(self, name: str, question: Question) -> FoundGraph | GraphFiles:
        """Find the graph that a user names, or the graphs in a folder or in a file that has several.

        A file is read as it is now. Any other name is first taken for an id, since a folder may have the name of one.
        """
        source = source_of(name)
        if not source or self.snapshot or self.collection or self.split:
            return self._in_lake_or_nowhere(name, question)
        is_a_file = source == absolute(name) and file_at(source)
        if not is_a_file and (state := self.state_if_any()) and (index := GraphIndex.of(state, question)).has(name):
            return index.find(name, None, None)
        files = GraphFiles(name, source, self.registry, question, {DIMS: self.dims})
        return files.only or files

    def require_dims(self, sizes: Iterable[AssumedSize]) -> None:
        """Raise GraphlakeError unless the graphs that have these assumed sizes are at the sizes of `--dim`."""
        sizes = list(sizes)
        if complaint := unused_dims(self.dims, sizes):
            raise GraphlakeError(complaint)
        if other := next((each for each in sizes if self.dims.get(each.name, each.size) != each.size), None):
            raise GraphlakeError(
                f"The lake holds the program with {other}. For another size, name its file in place of its id, "
                "or give --dim to graphlake run."
            )

    def in_lake(self, name: str, question: Question) -> FoundGraph:
        return GraphIndex.of(self.state(), question).find(name, self.collection, self.split)

    def state(self) -> LakeState:
        """Return the state of the lake or of its snapshot. Raises GraphlakeError if there is none."""
        return LakeState.of_one_moment(lake_to_read(self.lake, self.snapshot))

    def state_if_any(self) -> LakeState | None:
        """Return the live lake's state, or None if there is no lake."""
        folder = LakeFolder(absolute(self.lake))
        is_a_lake = not file_at(folder.root) and folder.exists
        return LakeState.of_one_moment(LakeFolder.existing(self.lake)) if is_a_lake else None

    @cached_property
    def registry(self) -> Registry:
        from graphlake.registry import load_registry  # An answer from a lake needs no stage.

        return load_registry(self.plugins)

    def _in_lake_or_nowhere(self, name: str, question: Question) -> FoundGraph:
        """The user may have meant a path, so an error says why the name was not read as one."""
        try:
            return self.in_lake(name, question)
        except GraphlakeError as error:
            if not isinstance(error, NoSuchGraphError) and self.state_if_any():
                raise
            if source_of(name):
                raise GraphlakeError(f"--snapshot, --collection and --split need an id, not a path. {error}") from error
            raise GraphlakeError(f"There is no file {name}. {error}") from error
