"""The names that Dagster has for the parts of one lake, and the dependencies between its assets.

Each public table is an asset, and so are each format's files, which are called its *source*. Several stages may write
one table, each in other collections, but an asset belongs to one op. The stage of that op is the table's *owner*.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import dagster as dg

from graphlake.engine.format import Format
from graphlake.engine.recheck import TableCheck, state_checks_of
from graphlake.engine.registry import Registry
from graphlake.engine.stage import Stage
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.graph_key import GRAPH_KEY
from graphlake.lake.schema import Table


class Lineage:
    """Derives a lake's assets, checks, ops and dependencies from the registry.

    Args:
        registry: The formats and stages.
        key_prefix: Goes before every asset key and name, to set them apart from those of another lake.
    """

    def __init__(self, registry: Registry, key_prefix: str | Sequence[str] = ()) -> None:
        self.registry = registry
        self.partitions = dg.StaticPartitionsDefinition(registry.collections)
        """A Dagster partition is a collection. One for each file would cost hours of bookkeeping."""
        self._prefix = [part for part in ([key_prefix] if isinstance(key_prefix, str) else key_prefix) if part]
        self._owners = {table.name: _owner_of(table, registry) for table in registry.tables}
        self.inputs_of = cache(self._inputs_of)
        self._state_checks = {table.name: state_checks_of(table) for table in registry.tables}
        self.ops = [stage for stage in registry.stages if self.tables_of(stage)]
        """The stages that have assets, each after those upstream of it."""
        self.tables = [table for stage in self.ops for table in self.tables_of(stage)]
        """The tables that are assets, each after those upstream of it."""

    def key(self, asset: str) -> dg.AssetKey:
        """Return the key of the asset with this name."""
        return dg.AssetKey([*self._prefix, asset])

    def check_key(self, check: TableCheck) -> dg.AssetCheckKey:
        """Return the key of a table's check."""
        return dg.AssetCheckKey(self.key(check.table.name), check.name)

    def name(self, name: str) -> str:
        """Return Dagster's name for a job, an op, a group, a sensor, a schedule or a resource."""
        return "_".join(re.sub(r"\W", "_", part, flags=re.ASCII) for part in (*self._prefix, name))

    def keys_of(self, stages: Iterable[Stage]) -> list[dg.AssetKey]:
        """Return the assets that the stages write. A stage with none is built by the first asset that needs it."""
        return list(dict.fromkeys(self.key(table.name) for stage in stages for table in stage.public_tables))

    def owner_of(self, table: Table) -> Stage:
        """Return the stage whose op has the table's asset."""
        return self._owners[table.name]

    def tables_of(self, stage: Stage) -> list[Table]:
        """Return the public tables that a stage owns."""
        return [table for table in self.registry.public_tables if self.owner_of(table) is stage]

    def checks_of(self, table: Table) -> list[TableCheck]:
        """Return the checks that any writer has of a table's rows, and the checks of its state."""
        checks = (check for writer in self.registry.writers_of(table) for check in writer.all_checks)
        of_rows = {check.key: check for check in checks if check.table.name == table.name}
        return [*of_rows.values(), *self._state_checks[table.name]]

    def upstream_of(self, stage: Stage) -> list[Table]:
        """Return the tables that a stage's assets depend on, directly or through others, in the order of `tables`."""
        names = {name for table in self.tables_of(stage) for name in self.inputs_of(table)}
        for table in reversed(self.tables):
            if table.name in names:
                names.update(self.inputs_of(table))
        return [table for table in self.tables if table.name in names]

    def deps_of(self, table: Table) -> list[dg.AssetDep]:
        """Return the dependencies of a table's asset. A partition depends on itself and its related collections."""
        stage = self.owner_of(table)
        related = {name: {name, *stage.related_collections(name)} for name in self.registry.collections}
        mapping = dg.StaticPartitionMapping(related) if any(len(each) > 1 for each in related.values()) else None
        return [dg.AssetDep(self.key(name), partition_mapping=mapping) for name in self.inputs_of(table)]

    def column_lineage_of(self, table: Table) -> dg.TableColumnLineage | None:
        """Return where the columns that a table carries over come from, or None if it carries none."""
        origins: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for each in self.owner_of(table).carries:
            if each.table.name == table.name:
                origins[each.column].append((each.origin.name, each.origin_column))
        if table.gets_graph_key and not isinstance(self.owner_of(table), Format):
            of_graphs = {each.graphs.name for each in self.registry.formats}.intersection(self.inputs_of(table))
            ids = origins.setdefault("graph_id", [(name, "graph_id") for name in sorted(of_graphs)])
            origins[GRAPH_KEY] = [(name, GRAPH_KEY) for name, _ in ids]
        deps = {
            column: [dg.TableColumnDep(self.key(origin), name) for origin, name in found]
            for column, found in origins.items()
            if found
        }
        return dg.TableColumnLineage(deps) if deps else None

    def _inputs_of(self, table: Table) -> list[str]:
        """Return the names of the sources and the tables that a table's asset depends on directly."""
        if isinstance(stage := self.owner_of(table), Format):
            return [each.source for each in self.registry.formats if each in self.registry.writers_of(table)]
        writers = {writer for own in self.tables_of(stage) for writer in self.registry.writers_of(own)}
        formats = [each for each in self.registry.formats if each in writers]
        sources = [each.source for each in self.registry.formats if stage.reads_sources and each.graphs in stage.inputs]
        graphs = [each.graphs for each in formats if self.owner_of(each.graphs) is not stage]
        return list(dict.fromkeys([*sources, *self._public([*stage.inputs, *graphs])]))

    def _public(self, tables: Iterable[Table]) -> Iterable[str]:
        """Yield the names of the tables. An internal table is no asset, so its own inputs stand in for it."""
        for table in tables:
            if not table.internal:
                yield table.name
            elif isinstance(owner := self.owner_of(table), Format):
                yield owner.graphs.name
            else:
                yield from self._public(owner.inputs)


def _owner_of(table: Table, registry: Registry) -> Stage:
    """A stage that derives the table for some formats owns it. Formats that share a table of graphs share one op."""
    first = min(registry.writers_of(table), key=lambda stage: isinstance(stage, Format))
    return _owner_of(first.graphs, registry) if isinstance(first, Format) and table != first.graphs else first


def has_input(update_plan: UpdatePlan, table: Table, collection: str) -> bool:
    """Return whether a collection has files, and they are of a format that gives rows of the table."""
    stage_graph = update_plan.registry.stage_graphs[collection]
    if stage_graph.writer_of(table) not in stage_graph.stages:
        return False
    return collection in update_plan.collections(wanted=False) or bool(update_plan.unread(collection))


def up_to_date_test(update_plan: UpdatePlan) -> Callable[[Table, str], bool]:
    """Return a test of whether a run would leave a table of a collection as it is. It is valid until the next build."""
    stale = cache(lambda collection: update_plan.planner(collection).stale_stages())

    def is_up_to_date(table: Table, collection: str) -> bool:
        writer = update_plan.registry.stage_graphs[collection].writer_of(table)
        return not update_plan.unread(collection) and writer not in stale(collection)

    return is_up_to_date
