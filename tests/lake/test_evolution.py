"""A later release may add columns, or give a table another writer."""

import shutil
from dataclasses import replace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphlake import GraphlakeError, Lake
from graphlake.engine.registry import Registry
from graphlake.engine.verify import verify_lake
from graphlake.engine.workers import Workers
from graphlake.lake.folder import LakeFolder
from graphlake.lake.parquet import columns_of
from graphlake.lake.schema import Column
from graphlake.lake.state import LakeState
from tests.engine.toy_format import SIZES, TOY, TOY_EDGES, TOY_GRAPHS, TOY_SIZES, ToyReader
from tests.faults import Killed
from tests.lakes import STAGES, build

LABEL = Column("label", pa.string(), "New.", nullable=True)
OTHER = replace(
    TOY, name="other", source="other_files", collections={"others": ()}, finder=type(TOY.finder)("others", (".other",))
)
BEFORE = Registry([TOY, OTHER, SIZES])


class Widening:
    """An output that adds a label to one table."""

    def __init__(self, output, table):
        self._output, self._table = output, table

    def write(self, table, rows):
        rows = table.rows(columns_of(rows) if isinstance(rows, pa.Table) else rows)
        if table.name == self._table.name:
            table, rows = self._table, rows.append_column("label", pa.repeat("new", rows.num_rows))
        self._output.write(table, rows)


def with_label(table, column=LABEL):
    """The registry of a release in which this table has one more column."""
    wider = replace(table, columns=(*table.columns, column))

    class Reader(ToyReader):
        def read(self, source):
            return ToyReader(replace(self.task, output=Widening(self.task.output, wider))).read(source)

    def changed(stage):
        writes = tuple(wider if each is table else each for each in stage.writes)
        if stage is not SIZES:
            return replace(stage, writes=writes, reader=Reader)
        return replace(
            stage, writes=writes, execute=lambda task: SIZES.execute(replace(task, output=Widening(task.output, wider)))
        )

    return Registry(map(changed, BEFORE.stages))


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    for name in ("a.toy", "b.toy", "c.other"):
        (folder / name).write_text("x y\n")
    return folder


@pytest.fixture
def lake(source, tmp_path):
    build(source, tmp_path / "lake", stages=BEFORE)
    return tmp_path / "lake"


def labels(lake, name):
    """As a plain glob finds them, which needs all files to have one schema."""
    assert len({pq.read_schema(path).to_string() for path in lake.glob(f"{name}/*/*/*")}) == 1
    return dict(duckdb.sql(f"SELECT graph_id, label FROM '{lake}/{name}/*/*/*.parquet'").fetchall())


def as_it_is(source):
    return {"a": "new", "b": "new", "c": "new"}


def away(source):
    source.rename(source.with_name("away"))
    return dict.fromkeys("abc")


def turned_bad(source):
    shutil.copytree(source, source.with_name("away"))
    (source / "a.toy").write_text("bad")
    return {"a": None, "b": "new", "c": "new"}


@pytest.mark.parametrize("fate", [as_it_is, away, turned_bad])
@pytest.mark.parametrize("table", [TOY_EDGES, TOY_SIZES], ids=["ingest", "derived"])
def test_a_new_column(source, lake, table, fate):
    later, expected = with_label(table), fate(source)
    build(None, lake, stages=later)
    assert labels(lake, table.name) == (expected if table is TOY_EDGES else as_it_is(source))
    assert "label" in LakeState(LakeFolder.at(lake)).manifest_of("toys", table.name).tables[table.name].schema.names
    assert not build(None, lake, stages=later).executed

    if fate is not as_it_is:
        shutil.copytree(source.with_name("away"), source, dirs_exist_ok=True)
    build(None, lake, stages=later)
    assert labels(lake, table.name) == as_it_is(source)
    assert not verify_lake(LakeFolder.at(lake), later, Workers(1)).problems


@pytest.mark.parametrize("table", [TOY_EDGES, TOY_SIZES], ids=["ingest", "derived"])
def test_one_collection_takes_the_others_along_but_not_their_new_files(source, lake, table):
    (source / "d.other").write_text("x y\n")
    build(source, lake, stages=with_label(table), only=["toys"])
    assert labels(lake, table.name) == as_it_is(source)


def test_files_without_rows_get_the_column_too(source, lake):
    def with_kaldi(registry):
        return Registry([*registry.stages, STAGES.named("nnet3_ingest")])

    (source / "nnet.config").write_text("input-node name=input dim=2\noutput-node name=output input=input\n")
    build(source, lake, stages=with_kaldi(BEFORE))
    assert list(lake.glob("toy_edges/collection=kaldi-nnet3/*/*"))
    build(source, lake, stages=with_kaldi(with_label(TOY_EDGES)), only=["toys"])
    assert labels(lake, "toy_edges") == as_it_is(source)


def test_the_reader_copes_with_an_upgrade_that_was_killed_between_collections(lake):
    def dies(task):
        if task.collection == "others":
            raise Killed
        return later.named("toy_sizes").execute(task)

    later = with_label(TOY_SIZES)
    with pytest.raises(Killed):
        build(None, lake, stages=Registry([TOY, OTHER, replace(later.named("toy_sizes"), execute=dies)]), only=["toys"])
    rows = Lake(lake).table("toy_sizes")
    assert rows.filter(collection="toys").collect()["label"].to_list() == ["new", "new"]
    with pytest.raises(GraphlakeError, match="toy_sizes of others is missing or out of date"):
        rows.collect()


def test_the_reader_copes_with_an_ingest_table_that_has_a_new_column_in_one_collection_only(lake):
    def dies(task):
        raise Killed

    later = with_label(TOY_EDGES)
    stages = [replace(stage, execute=dies) if stage.name == OTHER.name else stage for stage in later.stages]
    with pytest.raises(Killed):
        build(None, lake, stages=Registry(stages), only=["toys"])
    rows = Lake(lake).table("toy_edges").collect()
    assert set(rows.select("collection", "label").rows()) == {("toys", "new"), ("others", None)}
    assert rows.columns[-2:] == ["collection", "split"]


def test_a_column_that_takes_no_nulls_cannot_be_added_without_the_source(source, lake):
    away(source)
    with pytest.raises(GraphlakeError, match=r"toy_edges\.label is new and takes no nulls"):
        build(None, lake, stages=with_label(TOY_EDGES, replace(LABEL, nullable=False)))
    assert Lake(lake).table("toy_edges").collect().height == 3


def test_rows_that_are_carried_past_a_new_version_are_read_again_when_they_can_be(source, lake):
    later = Registry([replace(TOY, version=2), OTHER, SIZES])
    away(source)
    assert build(None, lake, stages=later).executed == {("toys", "toy"): 2}
    assert not build(None, lake, stages=later).executed
    source.with_name("away").rename(source)
    assert build(None, lake, stages=later).executed == {("toys", "toy"): 2}
    assert not build(None, lake, stages=later).executed


class CountingReader(ToyReader):
    def read(self, source):
        self.task.output.write(TOY_SIZES, {"graph_id": [source.graph_id], "edges": [1]})
        return super().read(source)


@pytest.mark.parametrize("fate", [as_it_is, away])
def test_a_table_changes_its_writer_and_back(source, lake, fate):
    later = Registry([replace(TOY, writes=(TOY_GRAPHS, TOY_EDGES, TOY_SIZES), reader=CountingReader), OTHER, SIZES])
    before = Lake(lake).table("toy_sizes").collect()
    fate(source)
    for registry, writer in [(later, "toy"), (BEFORE, "toy_sizes")]:
        assert not build(None, lake, stages=registry).warnings
        state = LakeState(LakeFolder.at(lake))
        writers = [stage for stage, manifest in state.manifests("toys").items() if "toy_sizes" in manifest.tables]
        assert (writers, state.writer_of("others", "toy_sizes")) == ([writer], "toy_sizes")
        assert Lake(lake).table("toy_sizes").collect().equals(before)
        assert not verify_lake(LakeFolder.at(lake), registry, Workers(1)).problems
