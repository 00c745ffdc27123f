"""The assets that stand for each format's files."""

import warnings
from collections.abc import Iterator
from typing import cast

import dagster as dg

from graphlake.assets.history import History
from graphlake.assets.lineage import Lineage
from graphlake.assets.metadata import observation_of, source_totals
from graphlake.assets.resource import LAKE, access_in
from graphlake.engine.format import Format
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.state import LakeState
from graphlake.util.digest import digest_of


def source_asset(its_format: Format, lineage: Lineage) -> dg.AssetsDefinition:
    """Make the observable asset for a format's files. Runs and the sensor observe it too.

    It has partitions, so that a changed file makes only its own collection stale.
    """
    spec = dg.AssetSpec(
        lineage.key(its_format.source),
        description=its_format.source_description,
        group_name=lineage.name("sources"),
        kinds={its_format.source_kind},
    )

    def observe(context: dg.AssetExecutionContext) -> Iterator[dg.ObserveResult]:
        access = access_in(context, lineage)
        update_plan = UpdatePlan(LakeState(access.folder), lineage.registry, access.request)
        history = History(context.instance, lineage, update_plan)
        totals = source_totals(update_plan, its_format)
        if context.has_partition_key:
            history.observe(its_format, context.partition_key)
            version, metadata = observation_of(update_plan, its_format, context.partition_key)
        else:  # The UI's button gives no partition.
            versions = [history.observe(its_format, name, context.log_event) for name in its_format.collections]
            version, metadata = digest_of(versions), {}
        yield dg.ObserveResult(asset_key=spec.key, metadata=metadata | totals, data_version=dg.DataVersion(version))

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        declare = dg.multi_observable_source_asset(
            specs=[spec],
            name=lineage.name(its_format.source),
            partitions_def=lineage.partitions,
            required_resource_keys={lineage.name(LAKE)},
        )
    return cast(dg.AssetsDefinition, declare(observe))
