"""What Dagster calls each thing of one lake, which op reports each table, and what lies upstream of it."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import dagster as dg

from graphlake.engine.format import Format
from graphlake.engine.recheck import TableCheck, state_checks_of
from graphlake.engine.registry import Registry
from graphlake.engine.stage import Stage
from graphlake.lake.schema import Table


class Lineage:
    """An asset is in one op, though its table may have another writer in each collection."""

    def __init__(self, registry: Registry, key_prefix: str | Sequence[str] = ()) -> None:
        self.registry = registry
        self.partitions = dg.StaticPartitionsDefinition(registry.collections)
        """A Dagster partition is a collection. One for each file would cost hours of bookkeeping."""
        self._prefix = [part for part in ([key_prefix] if isinstance(key_prefix, str) else key_prefix) if part]
        # Where formats write a table that a stage derives for the others, it stays with that stage.
        self._home = {
            table.name: min(registry.writers_of(table), key=lambda stage: isinstance(stage, Format))
            for table in registry.tables
        }
        self.inputs_of = cache(self._inputs_of)
        self._state_checks = {table.name: state_checks_of(table) for table in registry.tables}
        self.ops = [stage for stage in registry.stages if self.tables_of(stage)]
        """The stages that have assets, each after those upstream of it."""
        self.tables = [table for stage in self.ops for table in self.tables_of(stage)]

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self._prefix, asset])

    def check_key(self, check: TableCheck) -> dg.AssetCheckKey:
        return dg.AssetCheckKey(self.key(check.table.name), check.name)

    def name(self, name: str) -> str:
        """Of a job, op, group, sensor, schedule or resource."""
        return "_".join(re.sub(r"\W", "_", part, flags=re.ASCII) for part in (*self._prefix, name))

    def keys_of(self, stages: Iterable[Stage]) -> list[dg.AssetKey]:
        """Stages that write internal tables only are built by the first asset that needs them."""
        return list(dict.fromkeys(self.key(table.name) for stage in stages for table in stage.public_tables))

    def home_of(self, table: Table) -> Stage:
        return self._home[table.name]

    def tables_of(self, stage: Stage) -> list[Table]:
        return [table for table in stage.public_tables if self.home_of(table) is stage]

    def checks_of(self, table: Table) -> list[TableCheck]:
        checks = (check for writer in self.registry.writers_of(table) for check in writer.all_checks)
        of_rows = {check.key: check for check in checks if check.table.name == table.name}
        return [*of_rows.values(), *self._state_checks[table.name]]

    def input_names(self, stage: Stage) -> list[str]:
        """Of the assets right before its own: sources and tables."""
        formats = self.registry.formats if stage.reads_sources else ()
        sources = [each.source for each in formats if self.home_of(each.graphs) is stage or each.graphs in stage.inputs]
        return [*sources, *(table.name for table in self.inputs_of(stage))]

    def _inputs_of(self, stage: Stage) -> list[Table]:
        """The public tables that it reads, itself or through internal ones."""
        guests = (other for table in self.tables_of(stage) for other in self.registry.writers_of(table))
        direct = [*stage.inputs, *(other.writes[0] for other in guests if self.home_of(other.writes[0]) is not stage)]
        found = [far for near in direct for far in (self.inputs_of(self.home_of(near)) if near.internal else [near])]
        return list({table.name: table for table in found}.values())

    def upstream_of(self, stage: Stage) -> list[Table]:
        """At any distance, in the order of `tables`."""
        names, stages = set[str](), {stage}
        for op in reversed(self.ops):
            for table in self.inputs_of(op) if op in stages else ():
                names.add(table.name)
                stages.add(self.home_of(table))
        return [table for table in self.tables if table.name in names]

    def deps_of(self, stage: Stage) -> list[dg.AssetDep]:
        related_collections = {name: {name, *stage.related_collections(name)} for name in self.registry.collections}
        mapping = (
            dg.StaticPartitionMapping(related_collections)
            if any(len(each) > 1 for each in related_collections.values())
            else None
        )
        return [dg.AssetDep(self.key(name), partition_mapping=mapping) for name in self.input_names(stage)]
