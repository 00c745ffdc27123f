"""What one tick of the sensor or the schedule finds out about a lake."""

import logging
import time
from dataclasses import replace

import dagster as dg

from graphlake.assets.lineage import Lineage
from graphlake.assets.metadata import observation_of
from graphlake.assets.resource import UNATTENDED_TAG, LakeAccess, tags_of
from graphlake.engine.observer import Observer
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.state import LakeState
from graphlake.sources.gaps import save_gaps
from graphlake.util.digest import digest_of
from graphlake.util.text import listed, printable

_MOST_WARNINGS = 10


class TickEvaluation(Observer):
    """Finds the collections that are out of date, and words the tick's run requests or its reason for skipping.

    A tick has a minute, so this takes no lock, and reads no source file and no table.

    Args:
        access: The lake and the options of its resource.
        lineage: The names of the lake's assets.
        log: The tick's log, which gets the warnings.

    Raises:
        GraphlakeError: If an option is wrong, or there is neither a source nor a lake.
    """

    def __init__(self, access: LakeAccess, lineage: Lineage, log: logging.Logger) -> None:
        self._lineage = lineage
        self._settle_seconds = access.request.settle_seconds
        self._warnings: list[str] = []
        with access.folder.storage.cached_listing(access.folder.root):
            registry = lineage.registry.with_plugins_as_on_disk()
            plan = UpdatePlan(LakeState(access.folder), registry, replace(access.request, may_read=False), self)
            self.update_plan, self._stale = plan, plan.stale()
            self.due = [name for name in plan.wanted if name in self._stale or plan.unread(name)]
            """The collections that are out of date, or may be."""
            gaps = plan.gaps
        self._warnings += plan.source_errors
        # An unread file may be a missing one under another name, which only the run that reads it can tell.
        if plan.state.collections and not plan.scan.unread:
            self._warnings += gaps.missing_files_advice(plan.lake)
            save_gaps(plan.lake, gaps)  # For `graphlake status`, since missing files alone call for no run.
        for warning in self._warnings[:_MOST_WARNINGS]:
            log.warning(printable(warning))

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def state_of(self, collection: str) -> str:
        """Return a digest that changes with a collection's files, its tables and what is to be done for it."""
        plan, stale = self.update_plan, self._stale.get(collection, ())
        return digest_of(
            collection,
            observation_of(plan, plan.registry.format_of[collection], collection),
            {stage: manifest.version for stage, manifest in plan.state.manifests(collection).items()},
            [(stage.name, stage.version, stage.code.digest, stage in stale) for stage in plan.registry.stages],
            plan.options,
            plan.gaps.missing.get(collection),
        )

    def last_change(self, collection: str) -> float:
        """Return the time at which the latest of a collection's files came, or had settled."""
        plan = self.update_plan
        files = (each for file in plan.source_files(collection).catalog.files for each in (file, file.model) if each)
        paths = [*plan.unread(collection), *(file.blob.file for file in files)]
        infos = filter(None, map(plan.scan.on_disk.get, paths))
        settled = (max(info.changed, info.modified + self._settle_seconds) for info in infos)
        return max((moment for moment in settled if moment <= time.time()), default=0)

    def has_lost_files(self, collection: str) -> bool:
        """Return whether files have left a collection since a run last scanned its sources."""
        now = {file.path for file in self.update_plan.source_files(collection).catalog.files}
        return any(file.path not in now for file in self.update_plan.stored_catalog(collection).files)

    def run_request(self, collection: str, run_key: str | None = None) -> dg.RunRequest:
        """Request a run of a collection's stale assets. Where only a run can tell which are stale, it gets all."""
        stages = self.update_plan.registry.stage_graphs[collection].stages
        stale = [] if self.update_plan.unread(collection) else self._stale[collection]
        keys = self._lineage.keys_of(stage for stage in stale if stage in stages) or self._lineage.keys_of(stages)
        tags = {UNATTENDED_TAG: "true"} | tags_of(self.update_plan.lake)
        # Steps report their checks even so, and in fewer events.
        return dg.RunRequest(run_key, tags=tags, partition_key=collection, asset_selection=keys, asset_check_keys=[])

    def skip_reason(self, reasons_to_wait: list[str]) -> dg.SkipReason:
        """Say why the tick launches no run, with its warnings."""
        if not self._warnings:
            return dg.SkipReason(" ".join(reasons_to_wait) or "Every collection is up to date.")
        warnings = listed(self._warnings, _MOST_WARNINGS, printable, as_lines=True)
        return dg.SkipReason(f"{' '.join(reasons_to_wait) or 'Nothing to build.'} Warnings:{warnings}")
