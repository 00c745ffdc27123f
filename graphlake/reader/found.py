"""A graph that a user has named, whether it lies in a lake or only in its file."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from graphlake.ir.assumed_sizes import ASSUMED_SIZES, AssumedSize, assumed_sizes_in
from graphlake.ir.shard_graphs import rows_of
from graphlake.lake.graph_key import GRAPH_KEY, graph_key_of
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState
from graphlake.reader.origins import GraphOrigin


class GraphKey(NamedTuple):
    """What identifies a graph in a lake."""

    collection: str
    split: str
    graph_id: str

    def __str__(self) -> str:
        """Return it as the column `graph_key` has it, which is also how commands take it."""
        return graph_key_of(*self)

    def as_json(self) -> dict[str, str]:
        return {**self._asdict(), GRAPH_KEY: str(self)}


class Question(NamedTuple):
    """A question says which graphs a command can answer for, and which of their tables it reads."""

    noun: str
    """What messages call such a graph."""
    listings: Sequence[Table]
    """A shard's graphs are those in the first of these tables in which it has rows."""
    tables: Sequence[Table]
    holds: str | None = None
    """What a collection must hold for its graphs to count, such as `programs`."""

    @property
    def all_tables(self) -> list[Table]:
        """The tables to open. Every answer says which sizes were assumed."""
        return [*self.listings, *self.tables, ASSUMED_SIZES]


@dataclass(frozen=True)
class FoundGraph:
    """One graph, and the way to its rows."""

    key: GraphKey
    """For a graph that is read straight from its file, the key that a run would give it."""
    name: str
    """What to call it before the user: its key, or its path as the user would type it."""
    origin: GraphOrigin
    holds: frozenset[str]
    """What its collection holds."""
    open: Callable[[], AbstractContextManager[ShardReader]]
    """Gives a reader of the question's tables, which may have other graphs' rows too."""
    state: LakeState | None = None
    """None if it is read straight from its file."""

    @cached_property
    def assumed_sizes(self) -> list[AssumedSize]:
        """The values that were taken for the sizes that its file leaves open."""
        with self.open() as reader:
            return assumed_sizes_in(rows_of(reader, ASSUMED_SIZES, self.key.graph_id))

    def require_current(self, *tables: Table) -> None:
        """Raise LakeChangedError if one of the tables lags in the graph's collection."""
        if self.state:
            self.state.require_current(self.key.collection, [table.name for table in tables])
