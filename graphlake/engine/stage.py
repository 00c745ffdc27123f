"""How a stage is declared: what to compute, apart from where it runs and how it is published.

A *stage* writes some tables from others. In each collection, its `plan` cuts the work into *shards*, and its `execute`
is called for each shard that is due, with a *task* that holds the shard's reader and writer. A shard's *fingerprint*
covers all that its rows depend on, so a published shard with the same fingerprint is kept.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from graphlake.engine.checks import Check, unique_key
from graphlake.engine.plots import Plot
from graphlake.engine.plugin_code import PluginCode
from graphlake.lake.manifest import Manifest
from graphlake.lake.parquet import Files, ShardReader, ShardWriter
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState, StoredShard
from graphlake.sources.catalog import CollectionFiles
from graphlake.util.digest import digest_of


@dataclass(frozen=True)
class Shard:
    """A shard is a stage's unit of work. It is redone, as a whole, when its identity changes."""

    split: str
    name: str
    identity: object
    """All that the result depends on beside the stage's version, options and columns, in a form that JSON can hold."""
    size: int = 0
    """Bytes of input, for scheduling and progress."""
    inputs: Files = field(default_factory=dict)
    payload: Any = None
    is_due: bool = False
    """Whether to do it again though its identity is as before."""


@dataclass(frozen=True)
class Planning:
    """A stage's `plan` is given this, to cut a collection into shards. Planning runs often, so it reads no table."""

    state: LakeState
    stage: "Stage"
    collection: str
    options: Mapping[str, Any]
    source_files: Callable[[], CollectionFiles]
    """Calling it scans the sources, once for a run."""

    def manifest_of(self, table: Table) -> Manifest | None:
        return self.state.manifest_of(self.collection, table.name)

    def gather(self, name_of: Callable[[StoredShard], str]) -> list[Shard]:
        """Make one shard of all the upstream shards of a split that get the same name. They are its payload.

        Its identity is the content of the files that it reads, so nothing is redone behind a file that stays the same.
        """
        groups: dict[tuple[str, str], list[StoredShard]] = defaultdict(list)
        for stored in self.state.shards(self.collection, (table.name for table in self.stage.inputs)):
            groups[stored.split, name_of(stored)].append(stored)
        return [shard_of(name, parts, self.stage.inputs) for (_, name), parts in groups.items()]


def shard_of(name: str, parts: list[StoredShard], tables: Sequence[Table]) -> Shard:
    """Make the shard that reads these tables of some stored shards. A file that they share counts once."""
    by_table = {t.name: dict.fromkeys(part.files[t.name] for part in parts if t.name in part.files) for t in tables}
    digests = {table: [file.record.digest for file in files] for table, files in by_table.items() if files}
    paths = {table: [file.path for file in by_table[table]] for table in digests}
    size = sum(file.record.size for files in by_table.values() for file in files)
    return Shard(parts[0].split, name, digests, size, paths, parts)


def per_pool(planning: Planning) -> list[Shard]:
    """Plan one shard for each pool of small source shards, and one for each large source shard."""
    return planning.gather(lambda stored: stored.pool)


def per_split(planning: Planning) -> list[Shard]:
    """Plan one shard for each split."""
    return planning.gather(lambda stored: "all")


@dataclass(frozen=True)
class Task:
    """A task is what a stage's `execute` is given for one shard: what to read, and where to write."""

    stage: "Stage"
    collection: str
    split: str
    options: Mapping[str, Any]
    payload: Any
    inputs: ShardReader
    output: ShardWriter
    holds: frozenset[str] = frozenset()
    """What the collection holds, in the words of its format's declaration, such as `programs`."""


class Carried(NamedTuple):
    """This says that a column of a stage's table is carried over from a column of a table that the stage reads."""

    table: Table
    column: str
    origin: Table
    origin_column: str


def carried(table: Table, origin: Table, *columns: str) -> tuple[Carried, ...]:
    """Say that some columns are carried over under their own names. By default, it is all that both tables have."""
    shared = (name for name in table.schema.names if name in origin.schema.names)
    return tuple(Carried(table, name, origin, name) for name in columns or shared)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """A stage declares how some tables are computed from others.

    It is built in each collection that has all that it `reads`, and no other writer for its tables.
    """

    name: str
    writes: tuple[Table, ...]
    execute: Callable[[Task], object]
    """Writes a shard's rows. What it returns is kept in the manifest as the shard's notes."""
    version: int = 1
    """Raise it when the same inputs would give other rows. Other columns need no new version."""
    reads: tuple[Table, ...] = ()
    also_reads: tuple[Table, ...] = ()
    """Tables that it reads where a collection has them."""
    reads_sources: bool = False
    plan: Callable[[Planning], list[Shard]] = per_pool
    options: Mapping[str, object] = field(default_factory=dict)
    """The options that it depends on, with their defaults."""
    related_collections: Callable[[str], Sequence[str]] = lambda collection: ()
    """Given a collection, it names those whose manifests the plan looks at too."""
    checks: tuple[Check, ...] = ()
    plots: tuple[Plot, ...] = ()
    carries: tuple[Carried, ...] = ()
    """The columns that it copies, for the lineage. A `graph_id` that is not listed comes from the tables of graphs."""
    group: str = "plugins"
    """Its assets' group in the lineage."""
    description: str = ""
    plugin: str = ""
    """The file that declares it, if that may be run more than once."""
    code: PluginCode = field(default_factory=PluginCode)
    """For a plugin's stage, the code whose change redoes its tables."""

    def __repr__(self) -> str:
        return self.plugin or f"the stage {self.name}"

    @property
    def inputs(self) -> tuple[Table, ...]:
        return self.reads + self.also_reads

    @property
    def public_tables(self) -> list[Table]:
        return [table for table in self.writes if not table.internal]

    @cached_property
    def all_checks(self) -> list[Check]:
        return [*(unique_key(table) for table in self.public_tables), *self.checks]

    def options_among(self, given: Mapping[str, object]) -> dict[str, object]:
        """Return the options that the stage depends on, each as it is given or else with its default."""
        return {name: given.get(name, default) for name, default in self.options.items()}

    def fingerprint(self, collection: str, shard: Shard, options: Mapping[str, object]) -> str:
        version = (self.version, self.code.digest) if self.code.digest else self.version
        return digest_of(self.name, version, options, collection, shard.split, shard.name, shard.identity)

    def made(self, manifest: Manifest) -> bool:
        """Whether a manifest is the work of this very version of the stage, with these tables and columns."""
        return (
            (manifest.stage_version, manifest.code) == (self.version, self.code.digest)
            and manifest.tables.keys() <= {table.name for table in self.writes}
            and all(map(manifest.has_as_declared, self._tables_in(manifest)))
        )

    def _tables_in(self, manifest: Manifest) -> Sequence[Table]:
        return self.writes
