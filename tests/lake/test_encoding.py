"""Delta encoding is used only for values that every reader gets right."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphlake.lake.parquet import ShardWriter
from graphlake.lake.schema import Column, Table, list_of
from tests.readers import assert_fastparquet_agrees, delta_columns, misread_by_fastparquet

ROWS = 300


def swinging(height):
    """Its differences are `height` and `-height`, so they take one bit more than `height` does."""
    return np.arange(ROWS) % 2 * height


def in_lists(values):
    return [[int(value)] for value in values]


INT32, INT64, LISTS = pa.int32(), pa.int64(), list_of(pa.int32())
NARROW, WIDE, NULLS = swinging(2**27 - 1), swinging(2**27), [None] * ROWS
CASES = {
    "28 bits in int32": (INT32, [NARROW], True),
    "29 bits in int32": (INT32, [WIDE], False),
    "28 bits in int64": (INT64, [NARROW], True),
    "29 bits in int64": (INT64, [WIDE], False),
    "28 bits in lists": (LISTS, [in_lists(NARROW)], True),
    "29 bits in lists": (LISTS, [in_lists(WIDE)], False),
    "large values that rise evenly": (INT64, [np.arange(ROWS) << 40], True),
    "differences that wrap around": (INT32, [swinging(2**32 - 1) - 2**31], True),
    "row groups that are far apart": (INT64, [NARROW, NARROW + 2**50], True),
    "wide in a later row group": (INT64, [NARROW, NARROW, WIDE, NARROW], False),
    "wide in a later row group of lists": (LISTS, [in_lists(NARROW), in_lists(WIDE)], False),
    "wide in a tiny first batch": (INT32, [WIDE[:3], NARROW], False),
    "wide at the end of a long batch": (INT32, [np.concatenate([np.arange(1 << 17), WIDE])], False),
    "wide across nulls": (INT64, [[0, None, 2**27, None] * ROWS], False),
    "some nulls": (INT64, [[0, None, 5, None] * ROWS], True),
    "only nulls": (INT64, [NULLS], False),
    "only nulls in a later row group": (INT32, [NARROW, NULLS], False),
    "only null lists": (LISTS, [NULLS], False),
    "only empty lists": (LISTS, [[[]] * ROWS], False),
    "one value": (INT64, [[2**62]], True),
}


def written(folder, data_type, batches):
    """The file, and the rows that it should hold. The first column comes as a dictionary, as graph ids do."""
    columns = (
        Column("name", pa.string(), "Repeated."),
        Column("id", pa.int32(), "Rising.", repetitive=False),
        Column("value", data_type, "Under test.", nullable=True, repetitive=False),
    )
    table, writer, parts = (
        Table("things", "Numbers.", ("id",), columns),
        ShardWriter(str(folder), "things", "train", "shard"),
        [],
    )
    for values in batches:
        rows = {"name": pa.repeat("a", len(values)).dictionary_encode(), "id": np.arange(len(values)), "value": values}
        writer.write(table, rows)
        parts.append(table.rows(rows))
    record = writer.finish()[table.name]
    [path] = (path for path in folder.rglob("*") if path.is_file())
    assert (path, path.stat().st_size) == (folder / table.name / record.name, record.size)
    return path, pa.concat_tables(parts)


@pytest.mark.parametrize("case", CASES)
def test_only_a_column_that_does_not_suit_it_loses_delta_encoding(tmp_path, case):
    data_type, batches, suits = CASES[case]
    path, expected = written(tmp_path, data_type, batches)
    assert delta_columns(path) == ({"id", "value"} if suits else {"id"})
    assert pq.ParquetFile(path).read().equals(expected, check_metadata=True)


@pytest.mark.integration
@pytest.mark.parametrize("case", CASES)
def test_fastparquet_gets_the_values_back(tmp_path, case):
    assert misread_by_fastparquet(written(tmp_path, *CASES[case][:2])[0]) == []


@pytest.mark.integration
@pytest.mark.parametrize("length", [301, 1001])
def test_fastparquet_gets_lists_back_that_take_several_pages(tmp_path, length):
    values = np.random.default_rng(0).integers(1 << 16, size=(2_000_000 // length, length)).tolist()
    assert misread_by_fastparquet(written(tmp_path, list_of(pa.uint16()), [values])[0]) == []


@pytest.mark.integration
@pytest.mark.parametrize("lake", ["demo_lake", "real_lake"])
def test_fastparquet_reads_every_table_as_pyarrow_does(request, lake):
    assert_fastparquet_agrees(request.getfixturevalue(lake))
