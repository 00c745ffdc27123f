"""Keeping a table from mixing the rows of two recipes.

A derived stage's recipe is its version, its plugin's code and its options. Collections are published one at a time, so
before the first of them gets rows of a new recipe, the table is marked as lagging in all that still have the old one.
"""

import msgspec

from graphlake.engine.format import Format
from graphlake.engine.planner import Planner
from graphlake.engine.stage import Stage
from graphlake.engine.survey import Survey

# No manifest has this version, so a table that was built from it lags.
_NO_VERSION = ""


def supersede_old_recipes(survey: Survey, collection: str, stage: Stage) -> None:
    """Call this before `stage` publishes in `collection`."""
    if isinstance(stage, Format):  # Ingested rows may have to outlast their source, so they never lag.
        return
    for other in survey.snapshot.collections:
        if other == collection or other not in survey.registry.lineups:
            continue
        planner = survey.planner(other)
        if stage in planner.lineup.stages and (manifest := planner.manifest(stage)):
            has_old_recipe = not stage.made(manifest) or manifest.options != planner.options_of(stage)
            if has_old_recipe and _NO_VERSION not in manifest.inputs.values():
                inputs = dict.fromkeys(manifest.inputs, _NO_VERSION)
                survey.snapshot.save(other, stage.name, msgspec.structs.replace(manifest, inputs=inputs))


def has_superseded_tables(planner: Planner) -> bool:
    manifests = filter(None, map(planner.manifest, planner.lineup.stages))
    return any(_NO_VERSION in manifest.inputs.values() for manifest in manifests)
