import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphlake.lake.parquet import ShardWriter
from graphlake.lake.schema import Column, Table, list_of

TABLE = Table(
    "things",
    "A column for each encoding.",
    key=("id",),
    columns=(
        Column("id", pa.int32(), "Rising.", repetitive=False),
        Column("name", pa.string(), "Repeated."),
        Column("wide", pa.int64(), "Any 64 bits.", nullable=True, repetitive=False),
        Column("unknown", pa.int64(), "Always null.", nullable=True, repetitive=False),
        Column("constant", pa.float32(), "Always 0."),
        Column("varied", pa.float32(), "One of a few."),
        Column("numbers", list_of(pa.uint16()), "Any 16 bits."),
    ),
)


def rows_of(count, list_length):
    rng = np.random.default_rng(count)
    numbers = rng.integers(1 << 16, size=count * list_length, dtype=np.uint16)
    columns = {
        "id": np.arange(count),
        "name": ["a"] * count,
        "wide": pa.array(rng.integers(-(2**63), 2**63, count), mask=rng.random(count) < 0.1),
        "unknown": pa.nulls(count),
        "constant": np.zeros(count),
        "varied": rng.integers(5, size=count),
        "numbers": pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * list_length, numbers),
    }
    return TABLE.rows(columns)


def written(folder, batches):
    writer = ShardWriter(str(folder), "things", "train", "shard")
    writer.start(TABLE, batches[0])
    for batch in batches:
        writer.write(TABLE, batch)
    writer.finish()
    [path] = folder.rglob("*.parquet")
    return path


@pytest.mark.parametrize(
    ("counts", "list_length", "compression"),
    [
        ([3], 0, "SNAPPY"),
        ([3], 5, "SNAPPY"),
        ([3], 600, "ZSTD"),
        ([3, 4, 5], 5, "ZSTD"),
        ([3, 5000], 5, "ZSTD"),
        ([0, 1000], 5, "ZSTD"),
        ([70_000, 3], 2, "ZSTD"),
    ],
)
def test_every_reader_gets_the_rows_back(tmp_path, counts, list_length, compression):
    batches = [rows_of(count, list_length) for count in counts]
    path, expected = written(tmp_path / "one", batches), pa.concat_tables(batches)
    file = pq.ParquetFile(path)
    assert file.schema_arrow.equals(TABLE.schema, check_metadata=True)
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    assert [group.num_rows for group in groups] == [count for count in counts if count]
    assert groups[0].column(0).compression == compression
    by_duckdb = pa.table(duckdb.read_parquet(str(path), hive_partitioning=False))
    for found in (file.read(), pl.read_parquet(path).to_arrow(), by_duckdb):
        assert found.to_pydict() == expected.to_pydict()
    assert written(tmp_path / "again", batches).name == path.name


def test_a_file_without_rows_has_its_schema(tmp_path):
    assert pq.ParquetFile(written(tmp_path, [rows_of(0, 0)])).read() == TABLE.schema.empty_table()


@pytest.mark.parametrize("count", [3, 1000])
def test_discarded_rows_leave_no_file(tmp_path, count):
    writer = ShardWriter(str(tmp_path), "things", "train", "shard")
    writer.write(TABLE, rows_of(count, 1))
    writer.discard()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
