"""The jobs, and the one place where definitions are put together. Each run is of one collection."""

from typing import Any

import dagster as dg

from graphlake.assets.io_manager import IO_MANAGER, io_manager_of
from graphlake.assets.lineage import Lineage
from graphlake.assets.model import ranker_asset
from graphlake.assets.resource import LAKE
from graphlake.assets.sources import source_asset
from graphlake.assets.tables import assets_of

BUILD_LAKE, TRAIN_RANKER = "build_lake", "train_ranker"


def build_defs(lineage: Lineage, lake: object, **more: Any) -> dg.Definitions:
    """Put the assets, the jobs and the resources of one lake together.

    Args:
        lineage: The lake's assets and their names.
        lake: A `LakeResource`, or the `LakeAccess` of a lake that is open already.
        **more: Further arguments of `dagster.Definitions`.
    """

    def job(name: str, assets: list[dg.AssetsDefinition], description: str) -> Any:
        # Shards are what runs in parallel. A process for each step would cost seconds and gain nothing.
        selection, executor = dg.AssetSelection.assets(*assets), dg.in_process_executor
        return dg.define_asset_job(lineage.name(name), selection, description=description, executor_def=executor)

    tables, ranker = [assets_of(stage, lineage) for stage in lineage.ops], ranker_asset(lineage)
    return dg.Definitions(
        assets=[*(source_asset(each, lineage) for each in lineage.registry.formats), *tables, ranker],
        jobs=[
            job(BUILD_LAKE, tables, "Brings every table of a collection up to date with the sources."),
            job(TRAIN_RANKER, [ranker], "Trains the reference model on a collection as it is. Needs the torch extra."),
        ],
        resources={lineage.name(LAKE): lake, lineage.name(IO_MANAGER): io_manager_of(lineage)},
        **more,
    )
