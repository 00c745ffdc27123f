"""One pass through all the stages of a pool, so that its files are decoded once, and no stage waits for another's end.

A pass only leaves results in staging, as an interrupted run does. Each stage then finds its own by their fingerprints,
and computes what is missing. So whatever goes wrong in a pass goes wrong again, and is reported, in that stage's turn.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from graphlake.engine.order import Assignment, ShardOrder
from graphlake.engine.planner import Planner
from graphlake.engine.stage import Stage, shard_of
from graphlake.engine.staging import Staging
from graphlake.lake.parquet import Decoded
from graphlake.lake.state import StoredFile, StoredShard

_Files = dict[str, StoredFile]


@dataclass(frozen=True)
class Pass:
    parts: list[StoredShard]
    """With the files of the tables that are published already."""
    assignments: list[Assignment]
    intact: dict[str, _Files]
    """What the stages have published for this pool, by fingerprint."""

    def due(self) -> Iterator[tuple[ShardOrder, _Files]]:
        """Each order comes with a place for its files, which the next ones read."""
        files: _Files = {}
        for assignment in self.assignments:
            stage, parts = assignment.stage, [replace(part, files=part.files | files) for part in self.parts]
            shard = shard_of(parts[0].pool, parts, stage.inputs)
            fingerprint = stage.fingerprint(assignment.staging.collection, shard, assignment.options)
            if fingerprint in self.intact:
                files |= self.intact[fingerprint]
            elif shard.inputs:
                yield ShardOrder(assignment, shard, fingerprint), files

    def __call__(self) -> set[str]:
        """The fingerprints of what it computed."""
        decoded, computed = Decoded(), set()
        with suppress(Exception):
            for order, files in self.due():
                staging = order.assignment.staging
                if not (record := staging.finished_shards({order.receipt}).get(order.fingerprint)):
                    record = order(decoded)
                    computed.add(order.fingerprint)
                files |= {table: StoredFile(staging.path_of(table, file), file) for table, file in record.files.items()}
        return computed


def passes_of(planner: Planner, stages: Sequence[Stage]) -> list[Pass]:
    """Those that have work. The stages are in order, and all are cut by pool."""
    state, collection = planner.state, planner.collection
    assignments = [
        Assignment(s, Staging(state.lake, s.name, collection), planner.options_of(s), planner.holds) for s in stages
    ]
    intact: dict[tuple[str, str], dict[str, _Files]] = defaultdict(dict)
    for stage in stages:
        stored = {
            (each.split, each.name): each.files for each in state.shards(collection, [t.name for t in stage.writes])
        }
        for fingerprint, record in planner.intact_shards(stage).items():
            intact[record.split, record.name][fingerprint] = stored.get((record.split, record.name), {})
    written = {table.name for stage in stages for table in stage.writes}
    pools: dict[tuple[str, str], list[StoredShard]] = defaultdict(list)
    for part in state.shards(collection, {table.name for stage in stages for table in stage.inputs} - written):
        pools[part.split, part.pool].append(part)
    passes = (Pass(parts, assignments, intact[pool]) for pool, parts in pools.items())
    return [each for each in passes if next(each.due(), None)]
