"""The metadata that Dagster's UI shows of a table, of a check's result and of a source."""

from typing import Any

import dagster as dg

from graphlake.assets.charts import bar_chart
from graphlake.engine.format import Format
from graphlake.engine.recheck import StateCheck, TableCheck
from graphlake.engine.stage import Stage
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.splits import SPLITS
from graphlake.lake.state import LakeState, StoredFile
from graphlake.util.digest import digest_of
from graphlake.util.text import counted, markdown_text, printable

Metadata = dict[str, Any]

NO_INPUT = "no_input"
"""The name of the metadata that says why a partition is empty."""
_SAMPLE_ROWS, _SAMPLE_COLUMNS, _SAMPLE_LIST_ITEMS = 5, 14, 8
_FINDINGS_SHOWN = 50


def column_schema(table: Table) -> dg.TableSchema:
    """Describe a table's columns to Dagster."""
    return dg.TableSchema(
        [
            dg.TableColumn(c.name, c.type_name, c.description, dg.TableColumnConstraints(nullable=c.nullable))
            for c in table.stored_columns
        ]
    )


def table_metadata(update_plan: UpdatePlan, collection: str, table: Table) -> Metadata:
    """Return a table's counts and sizes in a collection. They come from the manifests, so no table is read."""
    state, stage_graph = update_plan.state, update_plan.registry.stage_graphs[collection]
    files = [file.record for file in state.files(collection, table.name)]
    manifests = (state.manifest_of(each, table.name) for each in state.collections)
    rows, all_rows = sum(file.rows for file in files), sum(each.rows(table.name) for each in manifests if each)
    metadata: Metadata = {
        # The UI plots every number by collection. So both counts are the collection's, and the total is text.
        "dagster/row_count": rows,
        "dagster/partition_row_count": rows,
        "whole_table": counted(all_rows, "row"),
        "size_bytes": sum(file.size for file in files),
        "files": len(files),
    }
    if files:
        metadata["dagster/uri"] = printable(state.lake.collection_folder(table, collection))
    ingested = state.manifest_of(collection, update_plan.registry.format_of[collection].graphs.name)
    if stage_graph.writer_of(table) not in stage_graph.stages:
        return {NO_INPUT: f"The files of {collection} give no rows of this table."} | metadata
    if not (rows or (ingested and ingested.shards)):
        return {NO_INPUT: f"No source has files of {collection}."} | metadata
    return metadata


def previews_of(state: LakeState, collection: str, table: Table, stage: Stage) -> Metadata:
    """Read a sample of a table's rows in a collection, and draw the plots that `stage` declares for the table."""
    if not (files := [file for file in state.files(collection, table.name) if file.record.rows]):
        return {}
    sample = _sample(table, min(files, key=lambda file: (*SPLITS, file.split).index(file.split)))
    plots = [plot for plot in stage.plots if plot.table == table.name]
    paths = {t.name: [file.path for file in state.files(collection, t.name)] for t in stage.writes if plots}
    with ShardReader(paths) as rows:
        charts = {plot.name: bar_chart(plot.title, bars) for plot in plots if (bars := plot.bars(rows))}
    return {"sample": sample} | charts


def _sample(table: Table, file: StoredFile) -> dg.MarkdownMetadataValue:
    names = table.schema.names[:_SAMPLE_COLUMNS]
    with ShardReader({table.name: [file.path]}) as reader:
        rows = reader.head(table, _SAMPLE_ROWS, names).to_pylist()
    lines = [["split", *names], *([file.split, *map(_cell, row.values())] for row in rows)]
    header, *body = ("| " + " | ".join(map(markdown_text, line)) + " |" for line in lines)
    text = "\n".join([header, "|---" * len(lines[0]) + "|", *body])
    if left_out := len(table.stored_columns) - len(names):
        text += f"\n\n{counted(left_out, 'more column')} left out; the asset's overview lists all."
    return dg.MetadataValue.md(text)


def _cell(value: object) -> str:
    if isinstance(value, list) and len(value) > _SAMPLE_LIST_ITEMS:
        return f"{str(value[:_SAMPLE_LIST_ITEMS])[:-1]}, …]"
    return "null" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def check_result_fields(check: TableCheck, findings: list[str]) -> dict[str, Any]:
    """Return the arguments that an `AssetCheckResult` and an `AssetCheckEvaluation` share."""
    is_error = check.is_error if isinstance(check, StateCheck) else check.blocking
    fields = {
        "check_name": check.name,
        "passed": not findings,
        "severity": dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
        "metadata": {"findings": len(findings), **({"first_finding": printable(findings[0])} if findings else {})},
    }
    if not findings:
        return fields
    lines = [f"• {printable(finding)}" for finding in findings[:_FINDINGS_SHOWN]]
    if left_out := len(findings) - len(lines):
        is_in_table = not (is_error or isinstance(check, StateCheck))
        lines.append(f"and {left_out:,} more" + (f"; the table {check.table.name} has all" if is_in_table else ""))
    # The UI shows this as Markdown in one place, and in another as plain text without its line breaks. An indented
    # code block keeps a file's name as it is in the first, and has no marks that would show in the second.
    block = "\n".join(f"    {line}" for line in lines)
    return fields | {"description": f"{counted(len(findings), 'finding')}:\n\n{block}"}


def observation_of(update_plan: UpdatePlan, its_format: Format, collection: str) -> tuple[str, Metadata]:
    """Return the data version and the metadata of a format's files in a collection."""
    if collection not in its_format.collections:
        return digest_of(), {NO_INPUT: f"{collection} is read from other files.", "files": 0, "size_bytes": 0}
    catalog, on_disk = update_plan.source_files(collection).catalog, update_plan.scan.on_disk
    unread = update_plan.unread(collection)
    version = digest_of(
        [(file.path, file.key, file.version) for file in catalog.files],
        catalog.refused,
        [(path, on_disk[path].signature) for path in unread],
    )
    sizes = _sizes_in(update_plan, collection)
    metadata: Metadata = {"files": len(sizes), "size_bytes": sum(sizes.values())}
    if unread:
        return version, metadata | {"files_to_read": len(unread)}
    return version, metadata if sizes else {NO_INPUT: f"No source has files of {collection}."} | metadata


def source_totals(update_plan: UpdatePlan, its_format: Format) -> Metadata:
    """Count a format's files and their bytes in all collections."""
    sizes = [size for collection in its_format.collections for size in _sizes_in(update_plan, collection).values()]
    return {"files_in_all_collections": len(sizes), "bytes_in_all_collections": sum(sizes)}


def _sizes_in(update_plan: UpdatePlan, collection: str) -> dict[str, int]:
    """Return the size of each file of a collection that is in a source which the lake follows, by its path."""
    sources, scan = tuple(f"{source.path.rstrip('/')}/" for source in update_plan.settings.sources), update_plan.scan
    files = (file for file in update_plan.source_files(collection).catalog.files if f"{file.path}/".startswith(sources))
    new = (path for path in update_plan.unread(collection) if scan.unread[path] == (collection,))
    return {file.path: file.blob.size for file in files} | {path: scan.on_disk[path].size for path in new}
