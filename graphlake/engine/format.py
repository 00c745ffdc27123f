"""How a source format is declared: its collections, how it knows its files, and how it reads one.

A *format* is the stage that reads source files. Each collection has one. A format may also be the *guest* of another,
its *host*: some of its files then go to the host's collections, and are read within the host's stage.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import pyarrow as pa

from graphlake.engine.checks import Check
from graphlake.engine.source_shards import plan_sources
from graphlake.engine.sourcing import ingest_sources
from graphlake.engine.stage import Planning, Shard, Stage, Task
from graphlake.lake.in_memory import RowsInMemory
from graphlake.lake.manifest import Manifest
from graphlake.lake.parquet import ShardReader, columns_of
from graphlake.lake.schema import Table
from graphlake.lake.splits import NO_SPLIT
from graphlake.sources.catalog import SourceFile
from graphlake.sources.finder import Finder
from graphlake.sources.id_collisions import PossibleIds
from graphlake.util.columns import rows_of_graphs

ImpliedTables = Callable[[str, ShardReader], Iterable[Table]]
"""Given a collection and a shard, yields the tables in which the shard's other rows say that it must have rows."""


class FileReader(ABC):
    """A file reader turns the source files of one shard into rows. Each format has a subclass."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._stored: dict[str, pa.Table] = {}
        """The shard's rows that `differences` has read, by table. All the files of a bundle need them."""

    @abstractmethod
    def read(self, source: SourceFile) -> list[str]:
        """Write a file's rows to `task.output`, and return warnings.

        Raises:
            BadFileError: The file cannot be used. If `shard_name` gives its shard to other files too, nothing may have
                been written.
        """

    def flush(self) -> None:  # noqa: B027
        """Write the rows that were held back. This is called after the shard's last file."""

    def differences(self, source: SourceFile, its_format: "Format") -> Iterator[str]:
        """Yield the name of each part in which a file differs from its rows in `task.inputs`, for `verify`.

        This reads the file again. A format that can rebuild a file from its rows does better, and finds its own faults.

        Raises:
            BadFileError: The file cannot be read.
        """
        again = RowsInMemory()
        reader = type(self)(replace(self.task, output=again))
        reader.read(source)
        reader.flush()

        def is_of_this_file(graph_id: str) -> bool:
            return its_format.file_of(graph_id, {source.graph_id}) == source.graph_id

        for table in its_format.writes:
            if table.name not in self._stored:
                self._stored[table.name] = self.task.inputs.read(table)
            if table.rows(columns_of(rows_of_graphs(self._stored[table.name], is_of_this_file))) != again.read(table):
                yield table.name


@dataclass(frozen=True, kw_only=True)
class Visit:
    """A visit says which of a host's collections a guest format's files may go to, and what they add there."""

    collections: tuple[str, ...]
    writes: tuple[Table, ...]
    """The tables that the guest's files fill beside the host's."""
    checks: tuple[Check, ...] = ()
    implied_tables: tuple[ImpliedTables, ...] = ()
    file_id_of: Callable[[str], str] = str
    """As `Format.file_id_of`. It must leave the ids of the host's graphs as they are."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Format(Stage):
    """A format is the stage that reads the source files of some collections.

    Every table that it writes has a `graph_id`. The first has one row for each graph, with its `source_path`.
    """

    source: str
    """The asset that stands for its files."""
    source_description: str = ""
    source_kind: str = "file"
    collections: Mapping[str, tuple[str, ...]]
    """Its collections, each with words for what it holds, such as `programs`. The manifests record these."""
    finder: Finder
    reader: type[FileReader]
    usual_split: str = NO_SPLIT
    shard_name: Callable[[str, str, str], str] = lambda collection, split, file_id: file_id
    """Names a file's shard, given its collection, split and id."""
    bundles_small_files: bool = False
    """Whether many small files share a shard, in place of the ones that `shard_name` gives them."""
    file_id_of: Callable[[str], str] = str
    """Gives the file's id for that of a graph, where a file holds several. Call it through `file_of`."""
    possible_ids: PossibleIds | None = None
    """Without them, different files with one id are rejected."""
    implied_tables: tuple[ImpliedTables, ...] = ()
    """They tell which of a shard's files are lost, when the manifest that listed them is lost too."""
    totals: Mapping[str, tuple[Table, ...]] = field(default_factory=dict)
    """For a run's summary, the tables that hold its `nodes`, `removed` nodes, `edges` and `configs`."""
    example: tuple[Table, str] | None = None
    """A table and a column for the first query that a run suggests."""
    visit: Visit | None = None
    guests: tuple["Format", ...] = ()
    """The formats that visit this one. The registry finds them."""
    reads_sources: bool = True
    plan: Callable[[Planning], list[Shard]] = plan_sources
    execute: Callable[[Task], object] = ingest_sources

    @property
    def graphs(self) -> Table:
        """The table with one row for each graph."""
        return self.writes[0]

    def holds(self, collection: str) -> frozenset[str]:
        """Return the words for what one of its collections holds."""
        return frozenset(self.collections[collection])

    def file_of(self, graph_id: str, file_ids: Container[str]) -> str:
        """Return the id of a graph's file. A file's own id may look like that of one graph of several."""
        return graph_id if graph_id in file_ids else self.file_id_of(graph_id)

    def hosting(self, guest: "Format") -> "Format":
        """Return this format with what another's visit adds to it, if that visit is to its collections."""
        if not (visit := guest.visit) or guest in self.guests or set(visit.collections).isdisjoint(self.collections):
            return self
        return replace(
            self,
            guests=(*self.guests, guest),
            writes=self.writes + visit.writes,
            checks=self.checks + visit.checks,
            implied_tables=self.implied_tables + visit.implied_tables,
            file_id_of=lambda graph_id: self.file_id_of(visit.file_id_of(graph_id)),
        )

    def readers_of(self, task: Task, files: Iterable[SourceFile]) -> dict[SourceFile, FileReader]:
        """Return the reader for each of a shard's files. The files of one format share a reader."""
        reader_of = cache(lambda its_format: its_format.reader(task))
        return {file: reader_of(next((g for g in self.guests if g.finder.claims(file.path)), self)) for file in files}

    def _tables_in(self, manifest: Manifest) -> Sequence[Table]:
        """Where a guest has written no rows, a change of its tables is no reason to read the host's files again."""
        of_guests = {table.name for guest in self.guests if guest.visit for table in guest.visit.writes}
        if any(map(manifest.rows, of_guests)):
            return self.writes
        return [table for table in self.writes if table.name not in of_guests]
