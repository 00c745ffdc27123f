"""Working out what a collection needs, without changing the lake."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from graphlake.engine.format import Format
from graphlake.engine.registry import StageGraph
from graphlake.engine.stage import Planning, Shard, Stage
from graphlake.lake.inventory import Inventory
from graphlake.lake.manifest import Manifest, ShardRecord
from graphlake.lake.state import LakeState
from graphlake.sources.catalog import CollectionFiles


@dataclass(frozen=True)
class Plan:
    shards: dict[str, Shard]
    """By fingerprint, in the order of the manifest to come."""
    reusable: dict[str, ShardRecord]
    """Those that are published and intact, by fingerprint."""
    inputs: dict[str, str]
    options: dict[str, object]
    is_current: bool


class Planner:
    def __init__(
        self,
        state: LakeState,
        stage_graph: StageGraph,
        collection: str,
        options: Mapping[str, object],
        intake: Callable[[], CollectionFiles],
        may_read: bool,
    ) -> None:
        self.state, self.stage_graph, self.collection = state, stage_graph, collection
        self._options, self._intake, self._may_read = options, intake, may_read
        self._faults: dict[str, dict[str, str]] = {}

    @property
    def holds(self) -> frozenset[str]:
        """What the collection holds, as its format declares it."""
        its_format = self.stage_graph.stages[0]
        assert isinstance(its_format, Format), "a collection's first stage reads its sources"
        return frozenset(its_format.collections[self.collection])

    def manifest(self, stage: Stage) -> Manifest | None:
        return self.state.manifests(self.collection).get(stage.name)

    def note_published(self, stage: Stage) -> None:
        Inventory(self.state, self.collection, stage.name).trust()
        self._faults[stage.name] = {}

    def plan(self, stage: Stage) -> Plan:
        """Assumes that the stages upstream are current."""
        options = self.options_of(stage)
        planned = stage.plan(Planning(self.state, stage, self.collection, options, self._intake))
        shards = {
            stage.fingerprint(self.collection, s, options): s for s in sorted(planned, key=lambda s: (s.split, s.name))
        }
        inputs = {
            other.name: found.version
            for other in self.stage_graph.upstream_of(stage)
            if (found := self.manifest(other))
        }
        if not (previous := self.manifest(stage)) or not stage.made(previous):
            return Plan(shards, {}, inputs, options, is_current=False)
        intact = self.intact_shards(stage)
        reusable = {key: intact[key] for key, shard in shards.items() if key in intact and not shard.is_due}
        is_whole = not self.faults_of(stage) and len(previous.shards) == len(shards) == len(reusable)
        is_alike = (previous.inputs, len(previous.tables)) == (inputs, len(stage.writes))
        return Plan(shards, reusable, inputs, options, is_whole and is_alike)

    def options_of(self, stage: Stage) -> dict[str, object]:
        return {name: self._options.get(name, default) for name, default in stage.options.items()}

    def intact_shards(self, stage: Stage) -> dict[str, ShardRecord]:
        """Those that this version of it has published, by fingerprint."""
        if not (previous := self.manifest(stage)) or not stage.made(previous):
            return {}
        faults = self.faults_of(stage)
        harmed = {
            (shard.split, shard.name)
            for shard in self.state.shards(self.collection, previous.tables if faults else ())
            if any(file.path in faults for file in shard.files.values())
        }
        return {r.fingerprint: r for r in previous.shards if not (r.provisional or (r.split, r.name) in harmed)}

    def is_usable(self, stage: Stage) -> bool:
        """Whether later stages can be built on what it has published."""
        manifest, lags = self.manifest(stage), self.state.lags(self.collection, stage.writes[0].name)
        return manifest is not None and stage.made(manifest) and not lags and not self.faults_of(stage)

    def stale_stages(self) -> list[Stage]:
        """Those that are not current, and all downstream of them."""
        stale: list[Stage] = []
        for stage in (*self.stage_graph.stages, *self.stage_graph.fillers):
            if (
                any(upstream in stale for upstream in self.stage_graph.upstream_of(stage))
                or not self.plan(stage).is_current
            ):
                stale.append(stage)
        return stale

    def faults_of(self, stage: Stage) -> dict[str, str]:
        """Published files that are missing or damaged."""
        if stage.name not in self._faults:
            inventory = Inventory(self.state, self.collection, stage.name) if self.manifest(stage) else None
            self._faults[stage.name] = inventory.faults(may_read=self._may_read) if inventory else {}
        return self._faults[stage.name]
