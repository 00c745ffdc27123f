"""Executing and validating one shard. This is all that runs in a worker."""

import functools
import pickle
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from graphlake.engine.checks import findings_in
from graphlake.engine.stage import Shard, Stage, Task
from graphlake.engine.staging import Staging
from graphlake.lake.manifest import ShardRecord
from graphlake.lake.parquet import Decoded, ShardReader, ShardWriter
from graphlake.util.digest import digest_of


@dataclass(frozen=True)
class Assignment:
    """A stage in a collection."""

    stage: Stage
    staging: Staging
    options: Mapping[str, object]
    holds: frozenset[str]

    def __reduce__(self) -> tuple[object, ...]:
        return _assignment_from, (self.stage.pickled, self.staging, self.options, self.holds)


def _assignment_from(
    stage: bytes, staging: Staging, options: Mapping[str, object], holds: frozenset[str]
) -> Assignment:
    return Assignment(_unpickled(stage), staging, options, holds)


@functools.lru_cache(maxsize=64)
def _unpickled(content: bytes) -> Stage:
    stage: Stage = pickle.loads(zlib.decompress(content))
    return stage


@dataclass(frozen=True)
class ShardOrder:
    assignment: Assignment
    shard: Shard
    fingerprint: str

    @property
    def receipt(self) -> str:
        """The name under which a result that is not published yet is found again."""
        return digest_of(self.fingerprint, [table.signature for table in self.assignment.stage.writes])

    def __call__(self, decoded: Decoded | None = None) -> ShardRecord:
        shard, stage, staging = self.shard, self.assignment.stage, self.assignment.staging
        output = ShardWriter(staging.folder, shard.split, shard.name)
        try:
            with ShardReader(shard.inputs, decoded) as inputs:
                options, holds = self.assignment.options, self.assignment.holds
                task = Task(stage, staging.collection, shard.split, options, shard.payload, inputs, output, holds)
                # As they will come back from the manifest, so that a record equals its stored self.
                notes = msgspec.json.decode(msgspec.json.encode(stage.execute(task)))
            files = output.finish()
        finally:
            output.discard()
        written = {name: [staging.path_of(name, file)] for name, file in files.items()}
        findings = findings_in({**shard.inputs, **written}, stage.all_checks, decoded)
        record = ShardRecord(shard.split, shard.name, self.fingerprint, files, findings, notes)
        if not any(check.blocking and check.key in findings for check in stage.all_checks):
            staging.save_receipt(self.receipt, record)
        return record
