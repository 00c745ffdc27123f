"""Working out which tables of a collection lag and which shards are due, without changing the lake."""

from collections.abc import Callable, Mapping
from enum import StrEnum

from graphlake.engine.build import Build
from graphlake.engine.format import Format
from graphlake.engine.registry import StageGraph
from graphlake.engine.stage import Planning, Stage
from graphlake.lake.inventory import Inventory
from graphlake.lake.manifest import Manifest
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState
from graphlake.sources.catalog import CollectionFiles


class Lag(StrEnum):
    """A table of a collection can be behind in one of these ways."""

    NEVER_BUILT = "never built"
    INPUTS = "built before its inputs last changed"
    PLUGIN = "built before its plugin changed"
    VERSION = "built by another version of its stage"
    NEW = "new since the release that last ran"

    @property
    def is_fault(self) -> bool:
        """An upgrade leaves a lake sound, so `status` and `verify` excuse it. The next run builds the table even so."""
        return self not in (Lag.VERSION, Lag.NEW)


def lag_of(state: LakeState, stage_graph: StageGraph | None, collection: str, table: str) -> Lag | None:
    """Say how a table is behind in a collection, if it is. A collection whose format is not loaded has no stages."""
    if not state.writer_of(collection, table):
        return Lag.NEW if stage_graph and _is_new(state, stage_graph, table) else Lag.NEVER_BUILT
    if state.lags(collection, table):
        return Lag.INPUTS
    manifests = state.manifests(collection)
    if stage_graph and table in stage_graph.table_names:
        stage = next(stage for stage in stage_graph.stages if any(each.name == table for each in stage.writes))
        if stage.name not in manifests or not stage.made(manifests[stage.name]):
            return Lag.PLUGIN if stage.code.digest else Lag.VERSION
    return None


def _is_new(state: LakeState, stage_graph: StageGraph, table: str) -> bool:
    """Whether a table is built in, and no run of this lake has known of it."""
    return table in stage_graph.built_in and table not in state.tables() and table not in state.lake.settings().tables


class Planner:
    """A planner compares what one collection has published with what its stages would make of their inputs now."""

    def __init__(
        self,
        state: LakeState,
        stage_graph: StageGraph,
        collection: str,
        options: Mapping[str, object],
        source_files: Callable[[], CollectionFiles],
        may_read: bool,
    ) -> None:
        self.state, self.stage_graph, self.collection = state, stage_graph, collection
        self._options, self._source_files, self._may_read = options, source_files, may_read
        self._faults: dict[str, dict[str, str]] = {}

    @property
    def its_format(self) -> Format:
        return next(stage for stage in self.stage_graph.stages if isinstance(stage, Format))

    @property
    def holds(self) -> frozenset[str]:
        """What the collection holds, as its format declares it."""
        return self.its_format.holds(self.collection)

    def manifest(self, stage: Stage) -> Manifest | None:
        return self.state.manifests(self.collection).get(stage.name)

    def note_published(self, stage: Stage) -> None:
        """Take the files that a stage has just published as intact."""
        Inventory(self.state, self.collection, stage.name).trust()
        self._faults[stage.name] = {}

    def plan(self, stage: Stage) -> Build:
        """Cut the collection into a stage's shards, and find which are done. The stages upstream must be current."""
        options = self.options_of(stage)
        planned = stage.plan(Planning(self.state, stage, self.collection, options, self._source_files))
        planned = sorted(planned, key=lambda shard: (shard.split, shard.name))
        shards = {stage.fingerprint(self.collection, shard, options): shard for shard in planned}
        upstream = {other.name: self.manifest(other) for other in self.stage_graph.upstream_of(stage)}
        inputs = {name: manifest.version for name, manifest in upstream.items() if manifest}
        build, previous = Build(self.state, stage, self.collection, options, inputs, shards), self.manifest(stage)
        if previous and stage.made(previous):
            faults = self.faults_of(stage)
            stored = self.state.shards(self.collection, previous.tables) if faults else []
            harmed = {(s.split, s.name) for s in stored if any(file.path in faults for file in s.files.values())}
            for record in previous.shards:
                shard = shards.get(record.fingerprint)
                if shard and not (shard.is_due or record.provisional or (record.split, record.name) in harmed):
                    build.records[record.fingerprint] = record
            is_whole = not faults and len(previous.shards) == len(shards) == len(build.records)
            has_all_tables = all(map(previous.has_as_declared, stage.writes))
            build.is_current = is_whole and previous.inputs == inputs and has_all_tables
        return build

    def options_of(self, stage: Stage) -> dict[str, object]:
        return stage.options_among(self._options)

    def lag_of(self, table: Table) -> Lag | None:
        return lag_of(self.state, self.stage_graph, self.collection, table.name)

    def is_usable(self, stage: Stage) -> bool:
        """Whether later stages can be built on what a stage has published."""
        return not self.lag_of(stage.writes[0]) and not self.faults_of(stage)

    def stale_stages(self) -> list[Stage]:
        """Return the stages that are not current, and all downstream of them."""
        stale: list[Stage] = []
        for stage in (*self.stage_graph.stages, *self.stage_graph.fillers):
            has_stale_input = any(upstream in stale for upstream in self.stage_graph.upstream_of(stage))
            if has_stale_input or not self.plan(stage).is_current:
                stale.append(stage)
        return stale

    def faults_of(self, stage: Stage) -> dict[str, str]:
        """Return `missing` or `damaged` for each of a stage's published files that is so, by path."""
        if stage.name not in self._faults:
            inventory = Inventory(self.state, self.collection, stage.name) if self.manifest(stage) else None
            self._faults[stage.name] = inventory.faults(may_read=self._may_read) if inventory else {}
        return self._faults[stage.name]
