"""A tick's look at a lake. It has a minute, so it takes no lock, and reads no source file and no table."""

import logging
import time
from dataclasses import replace

import dagster as dg

from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import UNATTENDED_TAG, LakeAccess, LakeResource, tags_of
from graphlake.assets.results import observation_of
from graphlake.engine.observer import Observer
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.state import LakeState
from graphlake.sources.gaps import save_gaps
from graphlake.util.digest import digest_of
from graphlake.util.text import listed, printable

_MOST_WARNINGS = 10


def access_to(lake: LakeResource) -> LakeAccess:
    """With the resource's environment variables filled in."""
    with lake.process_config_and_initialize_cm() as access:
        return access


class Glance(Observer):
    def __init__(self, access: LakeAccess, lineage: Lineage, log: logging.Logger) -> None:
        self._lineage, self._settle_seconds, self._warnings = lineage, access.request.settle_seconds, list[str]()
        with access.folder.storage.cached_listing(access.folder.root):
            registry = lineage.registry.with_plugins_as_on_disk()
            update_plan = UpdatePlan(LakeState(access.folder), registry, replace(access.request, may_read=False), self)
            self.update_plan, self._stale = update_plan, update_plan.stale()
            self.due = [name for name in update_plan.wanted if name in self._stale or update_plan.unread(name)]
            """The collections that are out of date, or may be."""
            gaps = update_plan.gaps
        self._warnings += update_plan.source_errors
        # An unread file may be a missing one under another name, which only the run that reads it can tell.
        if update_plan.state.collections and not update_plan.scan.unread:
            self._warnings += gaps.missing_files_advice(update_plan.lake)
            save_gaps(update_plan.lake, gaps)  # For `graphlake status`, since missing files alone call for no run.
        for warning in self._warnings[:_MOST_WARNINGS]:
            log.warning(printable(warning))

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def state_of(self, collection: str) -> str:
        """Changes with its files, its tables and what is to be done for it."""
        update_plan = self.update_plan
        return digest_of(
            collection,
            observation_of(update_plan, update_plan.registry.format_of[collection], collection),
            {stage: manifest.version for stage, manifest in update_plan.state.manifests(collection).items()},
            [
                (stage.name, stage.version, stage in self._stale.get(collection, ()))
                for stage in update_plan.registry.stages
            ],
            [stage.code.digest for stage in update_plan.registry.stages],
            update_plan.options,
            update_plan.gaps.missing.get(collection),
        )

    def last_change(self, collection: str) -> float:
        """When the latest of its files came, or had settled."""
        files = (
            each for file in self.update_plan.intake(collection).catalog.files for each in (file, file.model) if each
        )
        paths = [*self.update_plan.unread(collection), *(file.blob.file for file in files)]
        infos = filter(None, map(self.update_plan.scan.on_disk.get, paths))
        settled = (max(info.changed, info.modified + self._settle_seconds) for info in infos)
        return max((moment for moment in settled if moment <= time.time()), default=0)

    def has_lost_files(self, collection: str) -> bool:
        """Since a run last looked."""
        now = {file.path for file in self.update_plan.intake(collection).catalog.files}
        return any(file.path not in now for file in self.update_plan.stored_catalog(collection).files)

    def run_request(self, collection: str, run_key: str | None = None) -> dg.RunRequest:
        stages = self.update_plan.registry.stage_graphs[collection].stages
        stale = (
            [] if self.update_plan.unread(collection) else [each for each in self._stale[collection] if each in stages]
        )
        tags = {UNATTENDED_TAG: "true"} | tags_of(self.update_plan.lake)
        keys = self._lineage.keys_of(stale) or self._lineage.keys_of(stages)
        # Steps report their checks even so, and in fewer events.
        return dg.RunRequest(run_key, tags=tags, partition_key=collection, asset_selection=keys, asset_check_keys=[])

    def skip_reason(self, holds: list[str]) -> dg.SkipReason:
        if not self._warnings:
            return dg.SkipReason(" ".join(holds) or "Every collection is up to date.")
        warnings = listed(self._warnings, _MOST_WARNINGS, printable, as_lines=True)
        return dg.SkipReason(f"{' '.join(holds) or 'Nothing to build.'} Warnings:{warnings}")
