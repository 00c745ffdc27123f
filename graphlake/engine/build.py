"""One stage in one collection, from its plan to its publication."""

from dataclasses import dataclass, field
from functools import cached_property, partial

from graphlake.engine.checks import named_findings
from graphlake.engine.stage import Shard, Stage
from graphlake.engine.staging import Staging
from graphlake.errors import GraphlakeError
from graphlake.lake.manifest import Manifest, ShardRecord
from graphlake.lake.state import LakeState
from graphlake.util.text import listed


@dataclass(eq=False)
class Build:
    """A build brings the tables of one stage up to date in one collection.

    The planner makes it, the scheduler runs its due shards, and `publish` gives it its manifest.
    """

    state: LakeState
    stage: Stage
    collection: str
    options: dict[str, object]
    inputs: dict[str, str]
    """The version of each upstream stage's manifest."""
    shards: dict[str, Shard]
    """All the shards, by fingerprint, in the order of the manifest."""
    records: dict[str, ShardRecord] = field(default_factory=dict)
    """The shards that are done, by fingerprint. At first, they are those that are published and intact."""
    is_current: bool = False
    """Whether the planner found that there is nothing to do."""
    executed: int = 0
    """How many shards were computed, rather than kept or resumed."""
    manifest: Manifest = field(init=False, repr=False)

    @property
    def staging(self) -> Staging:
        return Staging(self.state.lake, self.stage.name, self.collection)

    @property
    def due(self) -> dict[str, Shard]:
        """The shards that are not done, by fingerprint."""
        return {key: shard for key, shard in self.shards.items() if key not in self.records}

    @cached_property
    def failures(self) -> list[str]:
        """What blocking checks found. If there is anything, nothing was published."""
        found = partial(named_findings, self.state.lake, self.collection, self.manifest.shards)
        return [f"{check.key}: {each}" for check in self.stage.all_checks if check.blocking for each in found(check)]

    def raise_if_failed(self) -> None:
        if self.failures:
            headline = f"{self.collection}: {self.stage.name} was not published, because checks failed:"
            raise GraphlakeError(headline + listed(self.failures, 10, as_lines=True))
