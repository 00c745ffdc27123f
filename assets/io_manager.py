"""Handing tables to other people's assets."""

import dagster as dg
import pyarrow as pa

from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import LAKE, access_in
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.state import LakeState

IO_MANAGER = "graphlake_io"
"""The IO manager's resource key."""


class _TableLoader(dg.IOManager):
    """Loads a table as the input of a user's asset. It stores nothing, since the engine writes the tables."""

    def __init__(self, lake: LakeFolder, lineage: Lineage) -> None:
        self._lake, self._tables = lake, {lineage.key(table.name): table for table in lineage.tables}

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise GraphlakeError("graphlake's IO manager only reads. To write a table, use graphlake.graph_table.")

    def load_input(self, context: dg.InputContext) -> object:
        """Read the partitions that map to the caller's, as `Lake.table` gives them. This takes no lock."""
        import polars as pl

        from graphlake.reader.frames import scan

        table, state = self._tables[context.asset_key], LakeState(LakeFolder.existing(self._lake.root))
        wanted = context.asset_partition_keys if context.has_asset_partitions else state.collections
        if collections := [name for name in state.collections if name in wanted]:
            rows = scan(state, table.name, collections)
        else:
            places = (pl.lit(None, pl.String).alias(name) for name in ("collection", "split"))
            rows = pl.DataFrame(table.stored_schema.empty_table()).lazy().with_columns(places)
        if context.dagster_type.typing_type is pa.Table:
            return rows.collect().to_arrow()
        return rows.collect() if context.dagster_type.typing_type is pl.DataFrame else rows


def io_manager_of(lineage: Lineage) -> dg.IOManagerDefinition:
    """Make the IO manager that reads the tables of one lake."""

    @dg.io_manager(required_resource_keys={lineage.name(LAKE)}, description="Reads the lake's tables.")
    def tables(context: dg.InitResourceContext) -> _TableLoader:
        return _TableLoader(access_in(context, lineage).folder, lineage)

    return tables
