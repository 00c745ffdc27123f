"""Other tools find the same rows, with the lines of docs/querying.md."""

import polars as pl
import pyarrow as pa
import pytest

from graphlake import Lake
from graphlake.nnet3.synthetic import write_model
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from graphlake.xla.synthetic import write_sample as write_program
from tests.lakes import STAGES, build, graphlake, only_stages, save
from tests.readers import assert_fastparquet_agrees
from tests.test_docs import blocks

pytestmark = pytest.mark.integration

[LINES] = blocks("docs/querying.md", "python")


def in_order(rows, like):
    return pl.from_arrow(rows).select(like.columns).cast(like.schema).sort(pl.all())


def assert_splits_by_folder(found, expected):
    """datasets has its own name for `valid`, and none for `none`."""
    parts = [pl.from_arrow(part.data.table).with_columns(split=pl.lit(str(split))) for split, part in found.items()]
    expected = expected.drop("collection").with_columns(
        pl.col("split").replace({"valid": "validation", "none": "test"})
    )
    assert in_order(pl.concat(parts).to_arrow(), expected).equals(expected.sort(pl.all()))


@pytest.mark.usefixtures("datasets")
def test_every_tool_finds_the_same_rows_in_every_table(tmp_path, monkeypatch):
    from graphlake.onnx.synthetic import write_sample as write_onnx

    monkeypatch.chdir(tmp_path)
    for seed, split in enumerate(["train", "valid", "test"]):
        save(tmp_path / f"source/layout/xla/random/{split}/a.npz", layout_graph(seed, labelled=split != "test"))
        save(tmp_path / f"source/tile/xla/{split}/a.npz", tile_graph(seed))
    (tmp_path / "source/tile/xla/train/bad.npz").write_text("bad")
    write_model(tmp_path / "source/tdnn")
    write_program(tmp_path / "source/xla")
    write_onnx(tmp_path / "source/onnx")
    build("source", "demo-lake")
    assert_fastparquet_agrees(tmp_path / "demo-lake")

    for name in (declared.name for declared in STAGES.public_tables):
        expected = Lake("demo-lake").table(name).sort(pl.all()).collect()
        assert len(expected), name
        by_split = []
        for collection in expected["collection"].unique():
            exec(LINES.replace("graphs", name).replace("tile-xla", collection), read := {})
            for split, part in read["in_datasets"].items():
                labels = {"collection": pl.lit(collection), "split": pl.lit(str(split))}
                by_split.append(pl.from_arrow(part.data.table).with_columns(**labels))
        found = {
            "DuckDB": read["in_duckdb"].to_arrow_table(),
            "Polars": read["in_polars"].collect().to_arrow(),
            "pandas": pa.Table.from_pandas(read["in_pandas"]),
            "PyArrow": read["in_pyarrow"],
            "datasets": pl.concat(by_split).to_arrow(),
        }
        for tool, rows in found.items():
            assert in_order(rows, expected).equals(expected), f"{name} in {tool}"
        assert_splits_by_folder(read["by_folder"], expected)


def test_datasets_follows_a_run_and_reads_a_snapshot(datasets, tmp_path):
    def sizes(lake):
        return list(datasets.load_dataset(str(lake), "graphs.tile-custom")["train"]["num_configs"])

    lake, ingest = tmp_path / "lake", only_stages("ingest")
    build(save(tmp_path / "a.npz", tile_graph(1, 5)), lake, stages=ingest)
    graphlake("snapshot", "paper", "--lake", lake)
    assert sizes(lake) == [5]
    build(save(tmp_path / "a.npz", tile_graph(1, 6)), lake, stages=ingest)
    assert (sizes(lake), sizes(lake / "_snapshots/paper")) == ([6], [5])


@pytest.mark.parametrize("edit", [lambda card: card + "More", lambda _: "Mine"], ids=["added to", "replaced"])
def test_datasets_follows_a_run_after_the_card_was_edited(datasets, tmp_path, edit):
    def sizes(*arguments):
        return {split: list(rows["num_configs"]) for split, rows in datasets.load_dataset(*arguments).items()}

    lake, ingest = tmp_path / "lake", only_stages("ingest")
    save(tmp_path / "source/train/a.npz", tile_graph(1, 5))
    build(tmp_path / "source", lake, stages=ingest)
    (lake / "README.md").write_text(text := edit((lake / "README.md").read_text()))
    assert sizes(str(lake), "graphs.tile-custom") == sizes(str(lake / "graphs")) == {"train": [5]}
    save(tmp_path / "source/train/a.npz", tile_graph(1, 6))
    save(tmp_path / "source/test/b.npz", tile_graph(2, 7))
    build(None, lake, stages=ingest)
    assert sizes(str(lake), "graphs.tile-custom") == sizes(str(lake / "graphs")) == {"train": [6], "test": [7]}
    assert (lake / "README.md").read_text() == text


def test_files_without_rows_make_no_split_in_datasets(datasets, tmp_path):
    save(tmp_path / "source/valid/a.npz", tile_graph(1, 5))
    save(tmp_path / "source/train/b.npz", layout_graph(1, 5))
    build(tmp_path / "source", tmp_path / "lake", stages=only_stages("ingest"))
    assert list(tmp_path.glob("lake/tile_configs/*/split=train/*.parquet"))
    assert datasets.load_dataset(str(tmp_path / "lake/tile_configs")).num_rows == {"validation": 5}


def test_what_the_page_warns_of(demo_lake):
    graphs = Lake(demo_lake).table("graphs").collect()
    assert pl.read_parquet(demo_lake / "graphs/*/*/*.parquet").columns == graphs.columns[:-2]
