"""An asset for each public table, with its checks."""

import warnings

import dagster as dg

from graphlake.assets.io_manager import IO_MANAGER
from graphlake.assets.lineage import Lineage
from graphlake.assets.metadata import Metadata, column_schema
from graphlake.assets.resource import LAKE
from graphlake.assets.step import Results, Step
from graphlake.engine.rejections import REJECTED_FILES
from graphlake.engine.stage import Stage
from graphlake.lake.schema import Table


def assets_of(stage: Stage, lineage: Lineage) -> dg.AssetsDefinition:
    """Make the op of a stage, with an asset for each table that the stage owns, and their checks."""
    tables = lineage.tables_of(stage)
    specs = [
        dg.AssetSpec(
            lineage.key(table.name),
            deps=lineage.deps_of(table),
            description=table.description,
            group_name=lineage.name(stage.group),
            kinds={"parquet"},
            code_version=str(stage.version),
            partitions_def=lineage.partitions,
            metadata=_definition_metadata(table, lineage),
        ).with_io_manager_key(lineage.name(IO_MANAGER))
        for table in tables
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*partitions_def.*", dg.PreviewWarning)
        check_specs = [
            dg.AssetCheckSpec(
                check.name,
                asset=lineage.key(table.name),
                description=check.description,
                blocking=check.blocking,
                partitions_def=lineage.partitions,
            )
            for table in tables
            for check in lineage.checks_of(table)
        ]

    @dg.multi_asset(
        name=lineage.name(stage.name),
        description=stage.description,
        specs=specs,
        check_specs=check_specs,
        can_subset=True,
        required_resource_keys={lineage.name(LAKE)},
        # Last, because it may fail the run, which should have published all else by then.
        op_tags={"dagster/priority": "-1"} if REJECTED_FILES in tables else None,
    )
    def materialize(context: dg.AssetExecutionContext) -> Results:
        step = Step(context, lineage, stage)
        yield from step.materialize() if context.selected_asset_keys else step.run_checks()

    return materialize


def _definition_metadata(table: Table, lineage: Lineage) -> Metadata:
    metadata = {
        "dagster/column_schema": column_schema(table),
        "dagster/column_lineage": lineage.column_lineage_of(table),
    }
    return {name: value for name, value in metadata.items() if value is not None}
