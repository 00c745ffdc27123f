"""The table `rejected_files`, which lists the files that the scan or a format's ingest could not use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
import pyarrow as pa

from graphlake.engine.checks import Check
from graphlake.engine.format import Format
from graphlake.engine.source_notes import notes_in
from graphlake.engine.stage import Planning, Shard, Stage, Task
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import SOURCE_PATH, Column, Table
from graphlake.lake.state import LakeState
from graphlake.sources.catalog import Rejection

REJECTED_FILES = Table(
    "rejected_files",
    "One row for each source file that cannot be used. Rows from an earlier, good version of it stay in the lake.",
    key=("source_path",),
    columns=(SOURCE_PATH, Column("cause", pa.string(), "What is wrong with the file.")),
)


def _plan(planning: Planning) -> list[Shard]:
    rejections = list(planning.source_files().catalog.refused)
    for manifest in map(planning.manifest_of, planning.stage.inputs):
        rejections += [rejection for _, notes in notes_in(manifest) for rejection in notes.rejected]
    by_split: dict[str, dict[str, Rejection]] = defaultdict(dict)
    for rejection in sorted(rejections):
        by_split[rejection.split][rejection.source_path] = rejection
    return [Shard(split, "all", rejected, payload=list(rejected.values())) for split, rejected in by_split.items()]


def _execute(task: Task) -> list[Rejection]:
    rejections: list[Rejection] = task.payload
    task.output.write(REJECTED_FILES, REJECTED_FILES.from_records(map(msgspec.structs.asdict, rejections)))
    return rejections


def _rejected(shard: ShardReader) -> Iterator[str]:
    for row in shard.read(REJECTED_FILES).to_pylist():
        yield f"{row['source_path']}: {row['cause']}"


def rejections_stage(formats: Iterable[Format]) -> Stage:
    """Return the stage that gathers the rejections of these formats."""
    return Stage(
        name="rejections",
        description="The files that could not be used, and why.",
        group="ingest",
        version=2,
        reads_sources=True,
        also_reads=tuple({each.graphs.name: each.graphs for each in formats}.values()),
        writes=(REJECTED_FILES,),
        plan=_plan,
        execute=_execute,
        checks=(Check(REJECTED_FILES, "is_empty", "Every source file could be used.", _rejected, blocking=False),),
    )


def rejections_in(state: LakeState, collection: str) -> list[Rejection]:
    """List a collection's published rejections. They come from the manifest, so no table is read."""
    manifest = state.manifest_of(collection, REJECTED_FILES.name)
    shards = manifest.shards if manifest else []
    return [rejection for shard in shards for rejection in msgspec.convert(shard.notes, list[Rejection])]
