"""Executing and validating one shard. Every shard of every stage is run by this one function."""

from collections.abc import Mapping

import msgspec

from graphlake.engine.checks import findings_in
from graphlake.engine.lake_guard import building
from graphlake.engine.stage import Shard, Stage, Task
from graphlake.engine.staging import Staging
from graphlake.lake.manifest import ShardRecord
from graphlake.lake.parquet import ShardReader, ShardWriter


def run_shard(
    stage: Stage, shard: Shard, fingerprint: str, staging: Staging, options: Mapping[str, object], holds: frozenset[str]
) -> ShardRecord:
    """Write a shard's files to staging, run the stage's checks on them, and return the record for the manifest.

    Unless a blocking check finds something, the record is also saved as a checkpoint, which a later run resumes from.
    Whatever the stage or a check raises is passed on.
    """
    output = ShardWriter(staging.folder, staging.collection, shard.split, shard.name)
    with building(staging.lake.root, stage.plugin, stage.code.lakes_read):
        try:
            with ShardReader(shard.inputs) as inputs:
                notes = stage.execute(
                    Task(stage, staging.collection, shard.split, options, shard.payload, inputs, output, holds)
                )
            files = output.finish()
        finally:
            output.discard()
        written = {name: [staging.path_of(name, file)] for name, file in files.items()}
        findings = findings_in({**shard.inputs, **written}, stage.all_checks)
    # The notes are kept as they will come back from the manifest, so that a record equals its stored self.
    stored_notes = msgspec.json.decode(msgspec.json.encode(notes))
    record = ShardRecord(shard.split, shard.name, fingerprint, files, findings, stored_notes)
    if not any(check.blocking and check.key in findings for check in stage.all_checks):
        staging.save_checkpoint(stage.writes, record)
    return record
