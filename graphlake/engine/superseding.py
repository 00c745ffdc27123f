"""Keeping a table from mixing the rows of two recipes.

A derived stage's recipe is its version, its plugin's code and its options. Collections are published one at a time, so
before the first of them gets rows of a new recipe, the table is marked as lagging in all that still have the old one.
The same goes for a table that two collections must agree on, such as the folds of a default and its random collection.
"""

import msgspec

from graphlake.engine.format import Format
from graphlake.engine.stage import Stage
from graphlake.engine.update_plan import UpdatePlan

# No manifest has this version, so a table that was built from it lags.
_NO_VERSION = ""


def supersede_old_recipes(update_plan: UpdatePlan, collection: str, stage: Stage) -> None:
    """Mark a stage's tables as lagging in the other collections, just before it publishes in this one."""
    if isinstance(stage, Format):  # Ingested rows may have to outlast their source, so they never lag.
        return
    for other in update_plan.state.collections:
        if other == collection or other not in update_plan.registry.stage_graphs:
            continue
        planner = update_plan.planner(other)
        manifest = planner.manifest(stage) if stage in planner.stage_graph.stages else None
        if not manifest or _NO_VERSION in manifest.inputs.values():
            continue
        has_old_recipe = not stage.made(manifest) or manifest.options != planner.options_of(stage)
        must_agree = other in stage.related_collections(collection) and planner.is_usable(stage)
        if has_old_recipe or (must_agree and not planner.plan(stage).is_current):
            inputs = dict.fromkeys(manifest.inputs, _NO_VERSION)
            update_plan.state.save(other, stage.name, msgspec.structs.replace(manifest, inputs=inputs))


def is_left_behind(update_plan: UpdatePlan, collection: str) -> bool:
    """Whether a collection has a superseded table, or one with earlier columns than another collection has."""
    state, planner = update_plan.state, update_plan.planner(collection)
    manifests = filter(None, map(planner.manifest, planner.stage_graph.stages))
    if any(_NO_VERSION in manifest.inputs.values() for manifest in manifests):
        return True
    for table in update_plan.registry.public_tables:
        found = {name: state.manifest_of(name, table.name) for name in state.collections}
        is_as_declared = {name: each.tables[table.name].is_like(table) for name, each in found.items() if each}
        if is_as_declared.get(collection) is False and any(is_as_declared.values()):
            return True
    return False
