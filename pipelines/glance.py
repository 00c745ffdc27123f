"""A tick's look at a lake. It has a minute, so it takes no lock, and reads no source file and no table."""

import logging
import time
from dataclasses import replace

import dagster as dg

from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import UNATTENDED_TAG, LakeAccess, LakeResource, tags_of
from graphlake.assets.results import observation_of
from graphlake.engine.observer import Observer
from graphlake.engine.survey import Survey
from graphlake.lake.snapshot import Snapshot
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
        with access.folder.storage.snapshot(access.folder.root):
            registry = lineage.registry.with_plugins_as_on_disk()
            survey = Survey(Snapshot(access.folder), registry, replace(access.request, may_read=False), self)
            self.survey, self._stale = survey, survey.stale()
            self.due = [name for name in survey.wanted if name in self._stale or survey.unread(name)]
            """The collections that are out of date, or may be."""
            gaps = survey.gaps
        self._warnings += survey.source_errors
        # An unread file may be a missing one under another name, which only the run that reads it can tell.
        if survey.snapshot.collections and not survey.scan.unread:
            self._warnings += gaps.missing_files_advice(survey.lake)
            save_gaps(survey.lake, gaps)  # For `graphlake status`, since missing files alone call for no run.
        for warning in self._warnings[:_MOST_WARNINGS]:
            log.warning(printable(warning))

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def state_of(self, collection: str) -> str:
        """Changes with its files, its tables and what is to be done for it."""
        survey = self.survey
        return digest_of(
            collection,
            observation_of(survey, survey.registry.format_of[collection], collection),
            {stage: manifest.version for stage, manifest in survey.snapshot.manifests(collection).items()},
            [(stage.name, stage.version, stage in self._stale.get(collection, ())) for stage in survey.registry.stages],
            [stage.code.digest for stage in survey.registry.stages],
            survey.options,
            survey.gaps.missing.get(collection),
        )

    def last_change(self, collection: str) -> float:
        """When the latest of its files came, or had settled."""
        files = (each for file in self.survey.intake(collection).catalog.files for each in (file, file.model) if each)
        paths = [*self.survey.unread(collection), *(file.blob.file for file in files)]
        infos = filter(None, map(self.survey.scan.on_disk.get, paths))
        settled = (max(info.changed, info.modified + self._settle_seconds) for info in infos)
        return max((moment for moment in settled if moment <= time.time()), default=0)

    def has_lost_files(self, collection: str) -> bool:
        """Since a run last looked."""
        now = {file.path for file in self.survey.intake(collection).catalog.files}
        return any(file.path not in now for file in self.survey.stored_catalog(collection).files)

    def run_request(self, collection: str, run_key: str | None = None) -> dg.RunRequest:
        stages = self.survey.registry.lineups[collection].stages
        stale = [] if self.survey.unread(collection) else [each for each in self._stale[collection] if each in stages]
        tags = {UNATTENDED_TAG: "true"} | tags_of(self.survey.lake)
        keys = self._lineage.keys_of(stale) or self._lineage.keys_of(stages)
        # Steps report their checks even so, and in fewer events.
        return dg.RunRequest(run_key, tags=tags, partition_key=collection, asset_selection=keys, asset_check_keys=[])

    def skip_reason(self, holds: list[str]) -> dg.SkipReason:
        if not self._warnings:
            return dg.SkipReason(" ".join(holds) or "Every collection is up to date.")
        warnings = listed(self._warnings, _MOST_WARNINGS, printable, as_lines=True)
        return dg.SkipReason(f"{' '.join(holds) or 'Nothing to build.'} Warnings:{warnings}")
