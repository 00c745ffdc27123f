"""Pruning."""

import dagster as dg
import numpy as np

from graphlake.assets.charts import bar_chart
from graphlake.assets.resource import LakeSession
from graphlake.assets.results import Plots, Results, results_of
from graphlake.assets.specs import declared
from graphlake.lake.builder import Build
from graphlake.lake.columns import label_positions
from graphlake.stages.prune import PRUNE
from graphlake.tables.pruning import REMOVAL_REASONS, REMOVED_NODES


@dg.multi_asset(**declared(PRUNE, "pruning"))
def pruned_graphs(context: dg.AssetExecutionContext, lake: LakeSession) -> Results:
    """Graphs without their unreachable nodes and unused inputs."""
    yield from results_of(context, lake.build(PRUNE, context.partition_key), _removals)


def _removals(build: Build) -> Plots:
    reasons = label_positions(build.read(REMOVED_NODES, ["reason"]), "reason", REMOVAL_REASONS)
    counts = dict(zip(REMOVAL_REASONS, np.bincount(reasons, minlength=len(REMOVAL_REASONS)).tolist(), strict=True))
    return {REMOVED_NODES.name: {"removed_by_reason": bar_chart("Nodes removed, by reason", counts)}}
