"""What Hugging Face datasets reads at a lake's root.

README.md is the dataset card, which stays as it is once a person has written or edited it. So its configs are also in
`.huggingface.yaml`, which datasets prefers, and which is always renewed.
"""

import json
from collections.abc import Iterable, Iterator

import pyarrow as pa

from graphlake.lake.descriptions import described_schema, description_in
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import move_to_strays
from graphlake.lake.schema import Table
from graphlake.lake.splits import ALL_SPLITS
from graphlake.lake.state import LakeState, StoredFile
from graphlake.util.digest import digest_of

_NAME = "README.md"
_CONFIGS_NAME = ".huggingface.yaml"
_CONFIGS_HEADING = "# Every run of graphlake renews this file, for Hugging Face datasets. Do not edit it."
_MARK = "\n<!-- Every run of graphlake renews this page, until someone edits it. Delete it to get a new one. {} -->\n"

_INTRODUCTION = """
# A graphlake lake

ML computation graphs, as tables. A table is the files `<table>/collection=<c>/split=<s>/*.parquet`, and only those
folders give it the columns `collection` and `split`. Join tables on `graph_key`, since a `graph_id` can repeat. To keep
the collections apart in Hugging Face datasets, name a table and a collection. Or use SQL:

```python
datasets.load_dataset("path/to/this/folder", "<table>.<collection>")
```

```sh
graphlake sql "SHOW TABLES" --lake path/to/this/folder
```

| Table | Rows | Collections | About |
|---|--:|---|---|"""

Holdings = dict[str, dict[str, list[StoredFile]]]
"""The files with rows, by table and collection."""


def renew_card(state: LakeState, declared: Iterable[Table] = ()) -> None:
    """Write the dataset card and its configs, if they have changed. The caller holds the lock.

    Args:
        state: The lake.
        declared: The tables that are known. Any other has its description read from one of its files.
    """
    if not state.collections:
        return
    holdings = _holdings(state)
    configs = list(_configs(holdings))
    _renew_configs(state.lake, "\n".join([_CONFIGS_HEADING, *configs, ""]))
    try:
        present = _read(state.lake, _NAME)
    except (IsADirectoryError, PermissionError):  # Then somebody else has put it there.
        return
    if present is None or present == _marked(present[: -len(_marked(""))]):
        schemas = {table.name: table.schema for table in declared}
        card = _marked("\n".join(["---", *configs, "---", _INTRODUCTION, *_table_rows(state, holdings, schemas), ""]))
        if card != present:
            _write(state.lake, _NAME, card)


def _renew_configs(lake: LakeFolder, configs: str) -> None:
    present = _read(lake, _CONFIGS_NAME)
    if present is not None and not present.startswith(_CONFIGS_HEADING):
        move_to_strays(lake, f"{lake.root}/{_CONFIGS_NAME}")
    if configs != present:
        _write(lake, _CONFIGS_NAME, configs)


def _read(lake: LakeFolder, name: str) -> str | None:
    try:
        return lake.storage.read(f"{lake.root}/{name}").decode(errors="replace")
    except FileNotFoundError:
        return None


def _write(lake: LakeFolder, name: str, text: str) -> None:
    draft = lake.private(f"retired/{name}")  # What a killed run leaves there is cleared away.
    lake.storage.write(draft, text.encode())
    lake.storage.move(draft, f"{lake.root}/{name}")


def _marked(text: str) -> str:
    return text + _MARK.format(digest_of(text))


def _holdings(state: LakeState) -> Holdings:
    return {
        table: {
            collection: files
            for collection in state.collections
            if (files := [file for file in state.files(collection, table) if file.record.rows])
        }
        for table in sorted(state.public_tables())
    }


def _configs(holdings: Holdings) -> Iterator[str]:
    """Yield the lines of the configs. Names are written as JSON, which is also YAML."""
    yield "configs:" if any(holdings.values()) else "configs: []"
    for table, by_collection in holdings.items():
        for collection, files in by_collection.items():
            yield f"- config_name: {json.dumps(f'{table}.{collection}')}"
            # datasets keys its cache by the configs and never looks at the files, so this must change with them.
            yield f"  description: content {digest_of([file.record.name for file in files])}"
            yield "  data_files:"
            for split in sorted({file.split for file in files}, key=ALL_SPLITS.index):
                pattern = f"{table}/collection={collection}/split={split}/*.parquet"
                yield f"  - {json.dumps({'split': split, 'path': pattern})}"


def _table_rows(state: LakeState, holdings: Holdings, schemas: dict[str, pa.Schema]) -> Iterator[str]:
    for table, by_collection in holdings.items():
        if files := [file for of_collection in by_collection.values() for file in of_collection]:
            schema = schemas[table] if table in schemas else described_schema(state, table)
            about = description_in(schema).replace("|", r"\|")
            yield f"| `{table}` | {sum(file.record.rows for file in files):,} | {', '.join(by_collection)} | {about} |"
