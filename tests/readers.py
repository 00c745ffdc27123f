"""Reading a lake's files as other tools do."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    """Hugging Face datasets, offline. It reads its settings when it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HF_")]:
            patch.delenv(name)
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hugging-face")))
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
            patch.setenv(name, "1")
        import datasets

        assert datasets.config.HF_HUB_OFFLINE
        yield datasets


def misread_by_fastparquet(path):
    """The columns of a file for which it gives other values than PyArrow."""
    import fastparquet

    expected = pq.ParquetFile(path).read()
    with path.open("rb") as file:
        frame = fastparquet.ParquetFile(file).to_pandas()
    return [
        field.name
        for field in expected.schema
        if pa.array(frame[field.name], field.type, from_pandas=True) != expected[field.name].combine_chunks()
    ]


def assert_fastparquet_agrees(lake):
    files = sorted(lake.glob("[!_]*/*/*/*.parquet"))
    assert files
    assert {path: columns for path in files if (columns := misread_by_fastparquet(path))} == {}


def delta_columns(path):
    group = pq.read_metadata(path).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    return {chunk.path_in_schema.split(".")[0] for chunk in chunks if "DELTA_BINARY_PACKED" in chunk.encodings}
