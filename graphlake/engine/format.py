"""How a source format is declared: its collections, how it knows its files, and how it reads one."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import pyarrow as pa

from graphlake.engine.checks import Check
from graphlake.engine.sourcing import ingest_sources, plan_sources
from graphlake.engine.stage import Planning, Shard, Stage, Task
from graphlake.lake.manifest import Manifest
from graphlake.lake.parquet import ShardReader, ShardWriter, columns_of
from graphlake.lake.schema import Table
from graphlake.lake.splits import NO_SPLIT
from graphlake.sources.catalog import SourceFile
from graphlake.sources.finder import Finder
from graphlake.sources.id_collisions import PossibleIds
from graphlake.util.columns import rows_of_graphs

ImpliedTables = Callable[[str, ShardReader], Iterable[Table]]
"""Given a collection and a shard, yields the tables in which the shard's other rows say that it must have rows."""


class FileReader(ABC):
    """Of the files of one shard."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def read(self, source: SourceFile) -> list[str]:
        """Write a file's rows to `task.output`, and return warnings.

        Raises BadFileError. A file that shares its shard with others must have written nothing by then.
        """

    def flush(self) -> None:  # noqa: B027
        """Write what was held back."""

    def differences(self, source: SourceFile, its_format: "Format") -> Iterator[str]:
        """For `verify`: what differs between a file and its rows in `task.inputs`. Raises BadFileError.

        This reads it again. A format that can rebuild the file from its rows does better, and finds its own faults too.
        """
        again = RowsInMemory()
        reader = type(self)(replace(self.task, output=again))
        reader.read(source)
        reader.flush()
        for table in its_format.writes:
            stored = rows_of_graphs(
                self.task.inputs.read(table), lambda id_: its_format.file_of(id_, {source.graph_id}) == source.graph_id
            )
            if table.rows(columns_of(stored)) != pa.concat_tables(
                [table.schema.empty_table(), *again.rows[table.name]]
            ):
                yield table.name


class RowsInMemory(ShardWriter):
    """Keeps what it is given, by table name."""

    def __init__(self) -> None:
        self.rows: dict[str, list[pa.Table]] = defaultdict(list)

    def write(self, table: Table, rows: pa.Table | Mapping[str, Any]) -> None:
        self.rows[table.name].append(table.rows(columns_of(rows) if isinstance(rows, pa.Table) else rows))


@dataclass(frozen=True, kw_only=True)
class Visit:
    """How some of a format's files are read into collections of another, whose tables they fill too."""

    collections: tuple[str, ...]
    writes: tuple[Table, ...]
    """Beside the host's."""
    checks: tuple[Check, ...] = ()
    implied_tables: tuple[ImpliedTables, ...] = ()
    file_id_of: Callable[[str], str] = str
    """It must leave the ids of the host's graphs as they are."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Format(Stage):
    """The stage that reads the sources of some collections.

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
    """Changing it needs a migration: the rows of a file that cannot be read again are looked for in that shard."""
    file_id_of: Callable[[str], str] = str
    """Where a file holds several graphs, from each one's id to the file's. Call it through `file_of`."""
    possible_ids: PossibleIds | None = None
    """Without them, different files with one id are rejected. With them, each file must have a shard of its own."""
    implied_tables: tuple[ImpliedTables, ...] = ()
    """They tell which of a shard's files are lost, when the manifest that listed them is lost too."""
    totals: Mapping[str, tuple[Table, ...]] = field(default_factory=dict)
    """For a run's summary, the tables that hold its `nodes`, `removed` nodes, `edges` and `configs`."""
    example: tuple[Table, str] | None = None
    """A table and a column for the first query that a run suggests."""
    visit: Visit | None = None
    guests: tuple["Format", ...] = ()
    """Those that visit it. The registry finds them."""
    reads_sources: bool = True
    plan: Callable[[Planning], list[Shard]] = plan_sources
    execute: Callable[[Task], object] = ingest_sources

    @property
    def graphs(self) -> Table:
        return self.writes[0]

    def file_of(self, graph_id: str, file_ids: Container[str]) -> str:
        """Return the id of a graph's file. A file's own id may look like that of one graph of several."""
        return graph_id if graph_id in file_ids else self.file_id_of(graph_id)

    def hosting(self, guest: "Format") -> "Format":
        """With what the other's visit adds to it, if that is in its collections."""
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
        """The files of one format share theirs."""
        reader_of = cache(lambda its_format: its_format.reader(task))
        return {file: reader_of(next((g for g in self.guests if g.finder.claims(file.path)), self)) for file in files}

    def _tables_in(self, manifest: Manifest) -> Sequence[Table]:
        """Where a guest has written no rows, a change of its tables is no reason to read the host's files again."""
        of_guests = {table.name for guest in self.guests if guest.visit for table in guest.visit.writes}
        if any(map(manifest.rows, of_guests)):
            return self.writes
        return [table for table in self.writes if table.name not in of_guests]
