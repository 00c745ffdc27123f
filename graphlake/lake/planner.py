"""Working out what a collection needs, without changing the lake."""

from collections.abc import Callable
from dataclasses import dataclass

from graphlake.digest import digest_of
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import Inventory
from graphlake.lake.manifest import Manifest, ShardRecord
from graphlake.lake.settings import Options
from graphlake.lake.stage import Planning, Shard, Stage, Stages
from graphlake.sources.catalog import Catalog


@dataclass(frozen=True)
class Plan:
    shards: dict[str, Shard]
    """By fingerprint, in the order of the manifest to come."""
    reusable: dict[str, ShardRecord]
    """Those that are published and intact, by fingerprint."""
    inputs: dict[str, str]
    previous: Manifest | None
    faults: dict[str, str]
    """Published files that are missing or damaged."""

    @property
    def is_current(self) -> bool:
        return (
            self.previous is not None
            and not self.faults
            and self.previous.inputs == self.inputs
            and len(self.previous.shards) == len(self.shards) == len(self.reusable)
        )


class Planner:
    def __init__(
        self, lake: LakeFolder, stages: Stages, collection: str, options: Options, catalog: Callable[[], Catalog]
    ) -> None:
        self.lake, self.stages, self.collection, self.options, self.catalog = lake, stages, collection, options, catalog
        self._manifests: dict[str, Manifest | None] = {}
        self._faults: dict[str, dict[str, str]] = {}

    def manifest(self, stage: Stage) -> Manifest | None:
        if stage.name not in self._manifests:
            self._manifests[stage.name] = self.lake.manifest(stage.name, self.collection)
        return self._manifests[stage.name]

    def note_published(self, stage: Stage, manifest: Manifest) -> None:
        self._manifests[stage.name], self._faults[stage.name] = manifest, {}

    def upstream_of(self, stage: Stage) -> list[Stage]:
        """The stages that it needs in this collection."""
        if self.collection not in stage.collections:
            return []
        return [upstream for upstream in self.stages.upstream_of(stage) if self.collection in upstream.collections]

    def plan(self, stage: Stage) -> Plan:
        """Assumes that the stages upstream are current."""
        upstream = {other.name: manifest for other in self.upstream_of(stage) if (manifest := self.manifest(other))}
        previous = self.manifest(stage)
        planning = Planning(self.lake, stage, self.collection, self.options, self.catalog, previous, upstream)
        planned = stage.plan(planning) if self.collection in stage.collections else []
        shards = {self._fingerprint(stage, s): s for s in sorted(planned, key=lambda s: (s.split, s.name))}
        faults = self.faults_of(stage)
        reusable = {
            record.fingerprint: record
            for record in (previous.shards if previous else [])
            if record.fingerprint in shards and not record.provisional and self._is_intact(stage, record, faults)
        }
        return Plan(shards, reusable, self._input_versions(stage), previous, faults)

    def lags(self, stage: Stage) -> bool:
        """Whether it was never published, or from other versions of its inputs than those now in the lake."""
        manifest = self.manifest(stage)
        return manifest is None or manifest.inputs != self._input_versions(stage)

    def stale_stages(self) -> list[Stage]:
        """Those that are not current, and all downstream of them."""
        stale: list[Stage] = []
        for stage in self.stages.all:
            if any(upstream in stale for upstream in self.upstream_of(stage)) or not self.plan(stage).is_current:
                stale.append(stage)
        return stale

    def _input_versions(self, stage: Stage) -> dict[str, str]:
        return {other.name: manifest.version for other in self.upstream_of(stage) if (manifest := self.manifest(other))}

    def _fingerprint(self, stage: Stage, shard: Shard) -> str:
        options = {name: getattr(self.options, name) for name in stage.options}
        return digest_of(stage.name, stage.version, options, self.collection, shard.split, shard.name, shard.identity)

    def faults_of(self, stage: Stage) -> dict[str, str]:
        if stage.name not in self._faults:
            manifest = self.manifest(stage)
            self._faults[stage.name] = (
                Inventory(self.lake, stage, self.collection, manifest).faults() if manifest else {}
            )
        return self._faults[stage.name]

    def _is_intact(self, stage: Stage, record: ShardRecord, faults: dict[str, str]) -> bool:
        files = ((table, record.files[table.name]) for table in stage.writes if table.name in record.files)
        return not faults or all(self.lake.path_of(table, self.collection, file) not in faults for table, file in files)
