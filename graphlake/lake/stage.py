"""How a stage is declared: what to compute, apart from where it runs and how it is published."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from graphlake.lake.checks import Check, unique_key
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import Manifest, ShardRecord
from graphlake.lake.parquet import Files, ShardReader, ShardWriter
from graphlake.lake.schema import Table
from graphlake.lake.settings import Options
from graphlake.naming import TPU_COLLECTIONS
from graphlake.sources.catalog import Catalog


@dataclass(frozen=True)
class Shard:
    """A piece of work that is redone, as a whole, when its identity changes."""

    split: str
    name: str
    identity: object
    """All that the result depends on beside the stage's version and options, in a form that JSON can hold."""
    size: int = 0
    """Bytes of input, for scheduling and progress."""
    inputs: Files = field(default_factory=dict)
    payload: Any = None


@dataclass(frozen=True)
class Planning:
    """What a stage may look at to cut a collection into shards. Planning runs often, so it reads no table."""

    lake: LakeFolder
    stage: "Stage"
    collection: str
    options: Options
    catalog: Callable[[], Catalog]
    """Calling it scans the sources, once for a run."""
    previous: Manifest | None
    upstream: Mapping[str, Manifest]
    """By stage name."""

    def gather(self, name_of: Callable[[ShardRecord], str]) -> list[Shard]:
        """One shard for the upstream shards of a split that are given the same name."""
        groups: dict[tuple[str, str], list[ShardRecord]] = defaultdict(list)
        for manifest in self.upstream.values():
            for record in manifest.shards:
                if any(table.name in record.files for table in self.stage.reads):
                    groups[record.split, name_of(record)].append(record)
        return [self.shard_over(split, name, records) for (split, name), records in groups.items()]

    def shard_over(self, split: str, name: str, records: list[ShardRecord]) -> Shard:
        """A shard whose inputs are these upstream shards' files of the tables that the stage reads."""
        inputs, size = self.lake.files_of(self.stage.reads, self.collection, records)
        return Shard(split, name, [record.version for record in records], size, inputs)


def per_shard(planning: Planning) -> list[Shard]:
    return planning.gather(lambda record: record.name)


def per_split(planning: Planning) -> list[Shard]:
    return planning.gather(lambda record: "all")


@dataclass
class Job:
    """What a stage's `execute` is given, in a worker."""

    collection: str
    split: str
    options: Options
    payload: Any
    inputs: ShardReader
    output: ShardWriter
    provisional: bool = False
    """Set this to have the shard published, yet redone by the next run."""


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    version: int
    """Raise it when the same inputs would give other rows."""
    writes: tuple[Table, ...]
    execute: Callable[[Job], object]
    """Writes a shard's rows. What it returns is kept in the manifest as the shard's notes."""
    reads: tuple[Table, ...] = ()
    plan: Callable[[Planning], list[Shard]] = per_shard
    checks: tuple[Check, ...] = ()
    options: tuple[str, ...] = ()
    """The fields of `Options` that it depends on."""
    collections: tuple[str, ...] = TPU_COLLECTIONS
    """In any other collection, its tables have no rows."""
    sisters: bool = False
    """Whether its plan looks at the manifests of other collections too. No stage may read what such a one writes."""

    @property
    def public_tables(self) -> list[Table]:
        return [table for table in self.writes if not table.internal]

    @cached_property
    def all_checks(self) -> list[Check]:
        return [*(unique_key(table) for table in self.public_tables), *self.checks]


class Stages:
    """Stages in an order in which they can be built."""

    def __init__(self, *stages: Stage) -> None:
        self.all = stages
        self._writer = {table.name: stage for stage in stages for table in stage.writes}

    @property
    def tables(self) -> list[Table]:
        return [table for stage in self.all for table in stage.writes]

    def named(self, name: str) -> Stage:
        return next(stage for stage in self.all if stage.name == name)

    def writer_of(self, table: Table) -> Stage:
        return self._writer[table.name]

    def upstream_of(self, stage: Stage) -> list[Stage]:
        return list(dict.fromkeys(map(self.writer_of, stage.reads)))

    def nearest_inputs(self, stage: Stage) -> list[Table]:
        """The public tables upstream of a stage, less those that are upstream of another of them."""
        public = [table for table in self._ancestors(stage) if not table.internal]
        implied = {far.name for table in public for far in self._ancestors(self.writer_of(table))}
        return [table for table in public if table.name not in implied]

    def _ancestors(self, stage: Stage) -> list[Table]:
        found = [far for table in stage.reads for far in (table, *self._ancestors(self.writer_of(table)))]
        return list({table.name: table for table in found}.values())
