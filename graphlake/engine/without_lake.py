"""Building the tables of one source file in memory, with the stages that a run would use."""

from collections.abc import Mapping, Sequence

from graphlake.engine.registry import Registry
from graphlake.engine.stage import Stage, Task
from graphlake.lake.in_memory import RowsInMemory
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.sources.catalog import SourceFile


def tables_of(
    registry: Registry, collection: str, file: SourceFile, tables: Sequence[Table], options: Mapping[str, object]
) -> tuple[ShardReader, list[str]]:
    """Return a reader of a file's rows in these tables, and the warnings on the file.

    The tables must be the format's own, or be derived graph by graph. An option that is not given has its default.

    Raises:
        BadFileError: A run would reject the file.
    """
    its_format, (_, *derived) = registry.format_of[collection], registry.stage_graphs[collection].stages
    needed, stages = {table.name for table in tables}, list[Stage]()
    for stage in reversed(derived):
        if any(table.name in needed for table in stage.writes):
            needed.update(table.name for table in stage.inputs)
            stages.insert(0, stage)
    rows = RowsInMemory(needed)

    def task_of(stage: Stage) -> Task:
        holds = its_format.holds(collection)
        return Task(stage, collection, file.split, stage.options_among(options), None, rows, rows, holds)

    reader = its_format.readers_of(task_of(its_format), [file])[file]
    warnings = reader.read(file)
    reader.flush()
    for stage in stages:
        stage.execute(task_of(stage))
    return rows, warnings
