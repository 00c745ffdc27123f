"""After a run of one collection was cancelled, only the queries that would read that collection are refused."""

import json

import duckdb
import polars as pl
import pytest

from graphlake import Lake, LakeChangedError
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import CORE, build, graphlake, only_stages, save
from tests.reader.readings import LAYOUT, RANDOM, TILE, path_of

NEW = "layout-nlp-default"
LAGGING = f"pruned_nodes of ({RANDOM}|{NEW})"
KEY = ["collection", "split", "graph_id", "node_id"]
COLLECTION = pl.col("collection")


@pytest.fixture(scope="module", params=["plain", pytest.param("a=b", marks=pytest.mark.integration)])
def lake(request, tmp_path_factory):
    """Its `pruned_nodes` are out of date in one collection, and were never built in another."""
    place = tmp_path_factory.mktemp("lagging")
    source, lake = place / "source", place / request.param
    for collection, make in [(LAYOUT, layout_graph), (RANDOM, layout_graph), (TILE, tile_graph)]:
        save(path_of(source, collection, "train", "a"), make(0, 4))
    build(source, lake, stages=CORE)
    for collection in (RANDOM, NEW):
        save(path_of(source, collection, "valid", "b"), layout_graph(1, 4))
    build(source, lake, stages=only_stages("ingest"), only=[RANDOM, NEW])
    return lake


@pytest.fixture(scope="module")
def database(lake):
    return Lake(lake).duckdb()


@pytest.fixture(scope="module")
def stored(lake):
    """The table as it lies on disk, with the rows that are out of date."""
    parts = {
        name: pl.read_parquet(lake / f"pruned_nodes/collection={name}/*/*.parquet", hive_partitioning=False)
        for name in (LAYOUT, RANDOM, TILE)
    }
    return pl.concat(rows.with_columns(collection=pl.lit(name), split=pl.lit("train")) for name, rows in parts.items())


@pytest.mark.parametrize(
    "query",
    [
        f"FROM pruned_nodes WHERE collection = '{LAYOUT}' ORDER BY node_id",
        f"SELECT count(*) FROM pruned_nodes WHERE collection = '{TILE}'",
        f"SELECT count(*) FROM pruned_nodes WHERE node_id < 3 AND collection IN ('{TILE}', '{LAYOUT}')",
        f"SELECT DISTINCT collection FROM pruned_nodes WHERE collection NOT IN ('{RANDOM}', '{NEW}') ORDER BY 1",
        "SELECT max(node_id) FROM pruned_nodes WHERE collection LIKE 'tile%'",
        f"SELECT count(*) FROM nodes JOIN pruned_nodes USING ({', '.join(KEY)}) WHERE collection = '{TILE}'",
        f"SELECT count(*) FROM nodes LEFT JOIN pruned_nodes USING ({', '.join(KEY)}) WHERE collection = '{TILE}'",
    ],
)
def test_sql_reads_the_other_collections(lake, database, stored, query):
    plain = duckdb.connect()
    plain.register("pruned_nodes", stored.to_arrow())
    plain.register("nodes", Lake(lake).table("nodes").collect().to_arrow())
    assert database.execute(query).fetchall() == plain.execute(query).fetchall() != []


@pytest.mark.parametrize(
    "query",
    [
        "FROM pruned_nodes",
        "SELECT count(*) FROM pruned_nodes",
        "SELECT DISTINCT collection FROM pruned_nodes",
        "SELECT min(collection) FROM pruned_nodes",
        f"SELECT count(*) FROM pruned_nodes WHERE collection = '{NEW}'",
        f"SELECT count(*) FROM pruned_nodes WHERE collection <> '{NEW}'",
        f"SELECT count(*) FROM pruned_nodes WHERE collection = '{TILE}' OR node_id = 1",
        "SELECT count(*) FROM pruned_nodes WHERE split = 'valid'",
        "SELECT count(*) FROM pruned_nodes WHERE graph_id = 'b'",
        "SELECT node_id FROM pruned_nodes ORDER BY node_id DESC LIMIT 1",
        "SELECT EXISTS (FROM pruned_nodes WHERE graph_id = 'b')",
        f"SELECT count(*) FROM nodes ANTI JOIN pruned_nodes USING ({', '.join(KEY)})",
        "SELECT count(*) FROM pruned_nodes JOIN graphs USING (collection, split, graph_id) WHERE graph_id = 'b'",
    ],
)
def test_sql_refuses_what_would_read_a_lagging_collection(database, query):
    with pytest.raises(duckdb.Error, match=LAGGING):
        database.execute(query).fetchall()


def test_the_command_prints_no_rows_before_it_refuses(lake, stored):
    query = f"SELECT count(*) AS n FROM pruned_nodes WHERE collection = '{TILE}'"
    answered = graphlake("sql", "--lake", lake, "--json", query)
    assert json.loads(answered.stdout) == [{"n": stored.filter(collection=TILE).height}]
    refused = graphlake("sql", "--lake", lake, "FROM pruned_nodes")
    assert (refused.exit_code, refused.stdout, "pruned_nodes of" in refused.stderr) == (1, "", True)


READ = {
    "one collection": lambda rows: rows.filter(COLLECTION == LAYOUT),
    "its count": lambda rows: rows.filter(collection=TILE).select(pl.len()),
    "two filters": lambda rows: rows.filter((pl.col("node_id") < 3) & COLLECTION.is_in([TILE, LAYOUT])),
    "a later filter": lambda rows: rows.filter(split="train").select(KEY).filter(COLLECTION.str.starts_with("tile")),
}
REFUSED = {
    "all": lambda rows: rows,
    "the count": lambda rows: rows.select(pl.len()),
    "the collections": lambda rows: rows.select(COLLECTION.unique()),
    "one never built": lambda rows: rows.filter(COLLECTION == NEW).select(pl.len()),
    "one out of date": lambda rows: rows.filter(COLLECTION != NEW),
    "either filter": lambda rows: rows.filter((COLLECTION == TILE) | (pl.col("node_id") == 1)),
    "a split": lambda rows: rows.filter(split="valid").select(pl.len()),
    "a graph": lambda rows: rows.filter(graph_id="b"),
    "a filter that counts": lambda rows: rows.filter(pl.len().over("collection") > 1),
    "a filter that compares rows": lambda rows: rows.filter(COLLECTION.is_duplicated()),
    "the highest": lambda rows: rows.sort("node_id").tail(1),
    "a join": lambda rows: pl.LazyFrame({"graph_id": ["b"]}).join(rows, on="graph_id"),
}


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("query", READ)
def test_a_frame_reads_the_other_collections(lake, stored, query, engine):
    found = READ[query](Lake(lake).table("pruned_nodes")).collect(engine=engine)
    assert found.height
    assert found.equals(READ[query](stored))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("query", REFUSED)
def test_a_frame_refuses_what_would_read_a_lagging_collection(lake, query, engine):
    frame = REFUSED[query](Lake(lake).table("pruned_nodes"))
    with pytest.raises(LakeChangedError, match=LAGGING):
        frame.collect(engine=engine)
