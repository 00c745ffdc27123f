"""The formats and stages that a run knows, and which of them build what in each collection."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from graphlake.engine.format import Format
from graphlake.engine.stage import Stage
from graphlake.errors import GraphlakeError
from graphlake.lake.schema import Table


class StageGraph:
    """A stage graph lists the stages of one collection, each after those that it reads.

    It has the collection's format, and each other stage whose inputs are there and whose tables the format does not
    write itself. So every table has one writer in a collection.
    """

    def __init__(self, collection: str, stages: list[Stage]) -> None:
        self.stages: list[Stage] = []
        self._writers: dict[str, Stage] = {}
        for stage in stages:
            if isinstance(stage, Format):
                belongs = collection in stage.collections
            else:
                has_inputs = all(table.name in self._writers for table in stage.reads)
                belongs = has_inputs and not any(table.name in self._writers for table in stage.writes)
            if belongs:
                self._add(self.stages, stage)
        self.table_names = set(self._writers)
        """The names of the tables that can have rows in the collection."""
        self.built_in = {table.name for stage in stages if not stage.code.digest for table in stage.writes}
        """The names of the tables that no plugin declares, whichever collections can have rows in them."""
        self.fillers: list[Stage] = []
        """These stages give a file without rows to each of the other tables, so that a query on it works."""
        for stage in stages:
            if unused := tuple(table for table in stage.writes if table.name not in self._writers):
                self._add(self.fillers, Stage(name=stage.name, writes=unused, execute=bool))

    def _add(self, stages: list[Stage], stage: Stage) -> None:
        stages.append(stage)
        self._writers |= {table.name: stage for table in stage.writes}

    def writer_of(self, table: Table) -> Stage:
        return self._writers[table.name]

    def upstream_of(self, stage: Stage) -> list[Stage]:
        """Return the stages that write what a stage reads."""
        writers = (self._writers.get(table.name) for table in stage.inputs)
        return list(dict.fromkeys(writer for writer in writers if writer and writer in self.stages))

    def downstream_of(self, stage: Stage) -> list[Stage]:
        """Return the stages that read a stage's tables, directly or through others."""
        reached = [stage]
        for later in self.stages:
            if any(upstream in reached for upstream in self.upstream_of(later)):
                reached.append(later)
        return reached[1:]


class Registry:
    """The registry holds all the stages that a run knows, in order, and each collection's stage graph.

    Raises:
        GraphlakeError: Two stages take one name, or one reads a table that none writes or that is made from its own.
    """

    def __init__(self, stages: Iterable[Stage]) -> None:
        stages = sorted(stages, key=lambda stage: not isinstance(stage, Format))
        _refuse_taken_names(stages)
        formats = [stage for stage in stages if isinstance(stage, Format)]
        hosts = [reduce(Format.hosting, formats, each) for each in formats]
        self.stages = _in_order([*hosts, *stages[len(hosts) :]])
        self.formats = [stage for stage in self.stages if isinstance(stage, Format)]
        self.tables: list[Table] = list({table.name: table for s in self.stages for table in s.writes}.values())
        for stage in stages:
            if unwritten := [table.name for table in stage.reads if not self.writers_of(table)]:
                raise GraphlakeError(f"{stage} reads {unwritten[0]}, which no stage writes.")
        self.format_of = {collection: each for each in self.formats for collection in each.collections}
        self.stage_graphs = {collection: StageGraph(collection, self.stages) for collection in self.format_of}

    @property
    def collections(self) -> list[str]:
        return list(self.format_of)

    @property
    def public_tables(self) -> list[Table]:
        return [table for table in self.tables if not table.internal]

    def with_plugins_as_on_disk(self) -> "Registry":
        """Return the registry that a new run would load. A server keeps the plugins that it loaded at its start."""
        on_disk = {stage: stage.code.as_on_disk() for stage in self.stages}
        if all(stage.code == code for stage, code in on_disk.items()):
            return self
        return Registry(stage if stage.code == code else replace(stage, code=code) for stage, code in on_disk.items())

    def named(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def writers_of(self, table: Table) -> list[Stage]:
        return [stage for stage in self.stages if any(written.name == table.name for written in stage.writes)]


def _refuse_taken_names(stages: list[Stage]) -> None:
    """Refuse a name that is used twice, unless a format writes the very table that another stage declares."""
    owners: dict[tuple[str, str], tuple[Stage, object]] = {}
    for stage in stages:
        names: list[tuple[str, str, object]] = [("table", table.name, table) for table in stage.writes]
        names += [("stage", stage.name, stage)]
        if isinstance(stage, Format):
            names += [("table", stage.source, stage), *(("collection", name, stage) for name in stage.collections)]
        for kind, name, thing in names:
            owner, owned = owners.setdefault((kind, name), (stage, thing))
            if owned is not thing or not (owner is stage or isinstance(owner, Format)):
                raise GraphlakeError(f"{stage}: the {kind} name {name!r} is taken by {owner}. Choose another.")


def _in_order(stages: list[Stage]) -> list[Stage]:
    """Keep the stages' order, except that none comes before a writer of what it reads."""
    ordered: dict[Stage, None] = {}

    def place(stage: Stage, readers: list[Stage]) -> None:
        if stage in readers:
            names = " reads ".join(each.writes[0].name for each in [*readers[readers.index(stage) :], stage])
            raise GraphlakeError(f"{stage}: a table cannot be made from itself, but {names}.")
        wanted = {table.name for table in stage.inputs}
        for other in stages:
            if other not in ordered and any(table.name in wanted for table in other.writes):
                place(other, [*readers, stage])
        ordered[stage] = None

    for stage in stages:
        place(stage, [])
    return list(ordered)
