"""Prints docs/tables.md from the tables' declarations. `make docs` runs it."""

from collections.abc import Iterable, Iterator

from graphlake.assets.lineage import Lineage
from graphlake.engine.stage import Stage
from graphlake.hlo.features import LAYOUT_FEATURE_COLUMNS, NODE_FEATURE_COLUMNS, TILE_FEATURE_COLUMNS
from graphlake.lake.schema import Column, Table
from graphlake.registry import load_registry

FEATURES = {"node": NODE_FEATURE_COLUMNS, "tile": TILE_FEATURE_COLUMNS, "layout": LAYOUT_FEATURE_COLUMNS}

INTRODUCTION = """\
# Tables

<!-- Generated from the tables' declarations by `make docs`. -->

Look up any table, column or check here. The [glossary](glossary.md) explains the terms, and [Querying](querying.md)
shows how to read the tables.

- A table's files are `<lake>/<table>/collection=<c>/split=<s>/*.parquet`. Its Dagster asset has the same name.
- The columns `collection` and `split` come from the names of those folders.
  A collection without rows has one empty file.
- A table's key identifies a row within one collection and split. To join tables, use `graph_key`.
- Every table has the checks `unique_key` and [`does_not_lag`](dagster.md#checks).
"""


def column_row(column: Column) -> str:
    description = column.description.replace("|", "\\|")
    return f"| `{column.name}` | {column.type_name}{' or null' if column.nullable else ''} | {description} |"


def column_rows(columns: Iterable[Column]) -> Iterator[str]:
    yield "| Column | Type | Meaning |\n|---|---|---|"
    yield from map(column_row, columns)


def section(stage: Stage, table: Table) -> Iterator[str]:
    yield f"\n## {table.name}\n\n{table.description} Key: {', '.join(f'`{name}`' for name in table.key)}.\n"
    kinds = {kind: features for kind, features in FEATURES.items() if table.columns[-len(features) :] == features}
    yield from column_rows(table.columns[: len(table.columns) - sum(map(len, kinds.values()))])
    for kind, features in kinds.items():
        yield f"| … | {features[0].type_name} | The {len(features)} [{kind} features](#{kind}-features). |"
    yield from map(column_row, table.stored_columns[len(table.columns) :])
    if checks := [check for check in stage.checks if check.table is table]:
        yield "\nFurther checks:\n"
        yield from (f"- `{c.name}`{'' if c.blocking else ' (a warning)'}: {c.description}" for c in checks)


def page() -> Iterator[str]:
    yield INTRODUCTION
    registry = load_registry()
    tables = [(stage, table) for stage in registry.stages for table in Lineage(registry).tables_of(stage)]
    yield " · ".join(f"[{table.name}](#{table.name})" for _, table in tables)
    for stage, table in tables:
        yield from section(stage, table)
    for kind, features in FEATURES.items():
        yield f"\n## {kind.capitalize()} features\n\nIn the order of the source's array.\n"
        yield from column_rows(features)


if __name__ == "__main__":
    print("\n".join(page()))
