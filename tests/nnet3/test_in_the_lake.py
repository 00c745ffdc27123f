import gzip
import json
import shutil

import polars as pl
import pyarrow.parquet as pq
import pytest

from graphlake.lake.parquet import ShardReader
from graphlake.nnet3.cache import serialize_cache
from graphlake.nnet3.pruning import NNET3_PRUNE
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import CORE, STAGES, assert_same_tables, build, graphlake, save, spoil, table
from tests.nnet3.caches import SMALL_CONFIG, small_cache
from tests.nnet3.networks import GMM, LFS_POINTER, NNET3, TDNN, TDNN_MODEL, as_sets, load_json, one_layer
from tests.reference import DATA, needs_reference_data


def write_request(path, wanted, **supplied):
    def listed(name, times):
        return {"name": name, "indexes": [[0, t, 0] for t in times]}

    request = {"inputs": [listed(*item) for item in supplied.items()], "outputs": [listed("output", wanted)]}
    path.write_text(json.dumps(request))


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "source" / "tiny"
    folder.mkdir(parents=True)
    (folder / "nnet.config").write_text(TDNN)
    write_request(folder / "one.json", range(1), input=range(-3, 3), ivector=range(1))
    return folder


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


def graph_ids(lake):
    return table(lake, "nnet3_graphs")["graph_id"].to_list()


def causes(lake):
    return {
        path.rpartition("/")[2]: cause for path, cause in table(lake, "rejected_files")["source_path", "cause"].rows()
    }


def pruned_graph(lake, graph_id):
    nodes, edges = (table(lake, f"nnet3_pruned_{name}").filter(graph_id=graph_id) for name in ("nodes", "edges"))
    dependencies = [[] for _ in range(len(nodes))]
    for consumer, producer in edges["pruned_consumer", "pruned_producer"].rows():
        dependencies[consumer].append(producer)
    cindexes = nodes["node_name", "n", "t", "x"].rows()
    return as_sets({"cindexes": cindexes, "is_input": nodes["is_input"], "dependencies": dependencies})


@pytest.mark.integration
def test_run_writes_the_collection_and_lists_unused_inputs(folder, lake):
    result = graphlake("run", folder.parent, "--lake", lake, "--workers", 1)
    assert result.exit_code == 0, result.output
    assert table(lake, "nnet3_graphs")["collection", "split", "graph_id", "kind", "num_nodes"].rows() == [
        ("kaldi-nnet3", "none", "tiny/one.json", "request", 12)
    ]
    assert table(lake, "nnet3_removed_nodes")["node_name", "t", "reason"].rows() == [
        ("input", t, "unused_input") for t in (-2, -1, 1)
    ]
    assert table(lake, "nnet3_nodes").filter(node_name="wide")["component_type"].to_list() == ["TdnnComponent"]
    assert table(lake, "nodes").is_empty()


def test_the_option_keeps_unused_inputs_without_reading_the_source_again(folder, lake):
    build(folder, lake)
    assert not build(folder, lake).executed
    executed = build(folder, lake, options={"keep_unused_inputs": True}).executed
    assert ("kaldi-nnet3", "nnet3_prune") in executed
    assert ("kaldi-nnet3", "nnet3_ingest") not in executed
    assert (len(table(lake, "nnet3_pruned_nodes")), len(table(lake, "nnet3_removed_nodes"))) == (12, 0)


def test_failed_outputs_and_unchosen_branches_are_removed_with_their_reasons(folder, lake):
    (folder / "nnet.config").write_text(
        one_layer("Failover(input, r)") + "dim-range-node name=r input-node=b dim-offset=0 dim=2"
    )
    write_request(folder / "one.json", range(2), input=range(1), b=range(1))
    build(folder, lake)
    assert table(lake, "nnet3_graphs")["explanation"][0].startswith("b is needed at t = 1")
    removed = {
        (name, t): reason for name, t, reason in table(lake, "nnet3_removed_nodes")["node_name", "t", "reason"].rows()
    }
    assert [removed["b", 0], removed["r", 0], removed["output", 1]] == ["unused_input", "unreachable", "not_computable"]
    assert table(lake, "nnet3_pruned_nodes")["node_name"].to_list() == ["input", "a_input", "a", "output"]


def test_a_changed_model_redoes_its_files_and_a_deleted_file_goes(folder, lake, tmp_path):
    write_request(folder / "two.json", range(1))
    build(folder, lake)
    (folder / "nnet.config").write_text(TDNN.replace("-3,0,2", "0"))
    (folder / "two.json").unlink()
    build(folder, lake, allow_delete=True)
    build(folder, tmp_path / "fresh")
    assert_same_tables(lake, tmp_path / "fresh")
    assert table(lake, "nnet3_graphs")["graph_id", "num_nodes"].rows() == [("tiny/one.json", 10)]


def test_a_model_that_turns_bad_or_vanishes_costs_no_rows(folder, lake):
    shutil.copytree(folder, folder.with_name("other"))
    build(folder.parent, lake)
    before = table(lake, "nnet3_pruned_nodes")
    (folder / "nnet.config").write_text("oops")
    build(folder.parent, lake)
    assert causes(lake)["one.json"].startswith(f"its model {folder}/nnet.config: line 1")
    (folder / "nnet.config").unlink()
    build(folder.parent, lake)
    assert table(lake, "nnet3_pruned_nodes").equals(before)


def test_files_are_told_by_content_or_by_a_telling_name(folder, lake):
    (folder / "zipped.json.gz").write_bytes(gzip.compress((folder / "one.json").read_bytes()))
    (folder / "init.config").write_text(one_layer("input"))
    (folder / "sound.raw").write_bytes(bytes(100))
    (folder / "notes.json").write_text('{"outputs": ["output"]}')
    (folder / "request2.json").write_text("{")
    (folder / "cache.3").write_bytes(b"")
    build(folder, lake)
    assert graph_ids(lake) == ["tiny/one.json", "tiny/zipped.json.gz"]
    assert {name: cause[:9] for name, cause in causes(lake).items()} == {
        "request2.json": "not JSON:",
        "cache.3": "it is emp",
    }


def test_one_file_is_read_with_the_model_beside_it(folder, lake):
    write_request(folder / "two.json", range(1))
    build(folder / "two.json", lake)
    assert graph_ids(lake) == ["tiny/two.json"]


def test_stray_files_do_not_upset_a_tpugraphs_run(folder, lake):
    (folder / "one.json").unlink()
    save(folder.parent / "kernel.npz", tile_graph(0))
    for name in ("request.json", "cache.txt", "app.config", "clip.raw"):
        (folder.parent / name).write_text("something else")
    assert not build(folder.parent, lake).warnings
    assert (len(table(lake, "graphs")), graph_ids(lake), causes(lake)) == (1, [], {})


@needs_reference_data
@pytest.mark.parametrize("case", ["failover", "rnn"])
def test_the_lake_holds_kaldis_pruned_graphs(case, lake):
    build(NNET3 / case, lake, options={"keep_unused_inputs": True})
    assert causes(lake) == {}
    assert {f"{case}/cache.bin#0", f"{case}/cache_unopt.txt#2"} <= set(graph_ids(lake))
    for path in (NNET3 / case).glob("request*"):
        expected = load_json(path)
        graph = expected["graph"] or expected["graph_of_computable_outputs"]
        assert pruned_graph(lake, f"{case}/{path.name}") == as_sets(graph)


@needs_reference_data
def test_a_cache_that_turns_bad_keeps_all_its_graphs(folder, lake):
    (folder / "one.json").unlink()
    for name in ("model.raw", "cache.bin", "looped.bin"):
        shutil.copyfile(NNET3 / "tdnn" / name, folder / name)
    build(folder, lake)
    assert graph_ids(lake) == ["tiny/cache.bin#0", "tiny/cache.bin#1", "tiny/cache.bin#2", "tiny/looped.bin"]
    before = table(lake, "nnet3_pruned_edges")
    (folder / "cache.bin").write_bytes((folder / "cache.bin").read_bytes()[:5000])
    build(folder, lake)
    assert "truncated" in causes(lake)["cache.bin"]
    assert table(lake, "nnet3_pruned_edges").equals(before)


@needs_reference_data
def test_a_cache_of_another_model_is_rejected(folder, lake):
    shutil.copyfile(NNET3 / "dnn" / "cache.bin", folder / "cache.bin")
    build(folder, lake)
    assert "another model" in causes(lake)["cache.bin"]
    assert graph_ids(lake) == ["tiny/one.json"]


@pytest.mark.parametrize(
    ("key", "name", "damage"),
    [
        ("nnet3_graphs.outputs_computable", "nnet3_graphs", lambda rows: rows.with_columns(explanation=pl.lit("why"))),
        ("nnet3_edges.point_at_nodes", "nnet3_edges", lambda rows: rows.with_columns(pl.col("producer") + 9)),
        ("nnet3_edges.point_at_nodes", "nnet3_nodes", lambda rows: rows.with_columns(is_computable=False)),
        ("nnet3_pruned_nodes.operands_kept", "nnet3_pruned_nodes", lambda rows: rows[1:]),
        (
            "nnet3_pruned_edges.point_at_nodes",
            "nnet3_pruned_nodes",
            lambda rows: rows.with_columns(pl.col("pruned_id") + 1),
        ),
        ("nnet3_removed_nodes.counts_agree", "nnet3_removed_nodes", lambda rows: rows[1:]),
    ],
)
def test_each_check_notices_damage(folder, lake, tmp_path, key, name, damage):
    build(folder, lake)
    check = next(
        check for stage in (STAGES.named("nnet3_ingest"), NNET3_PRUNE) for check in stage.checks if check.key == key
    )
    files = {path.name: list(map(str, path.rglob("*.parquet"))) for path in lake.glob("nnet3_*")}
    with ShardReader(files) as shard:
        assert not list(check.find(shard))
    original = pq.ParquetFile(files[name][0]).read()
    pq.write_table(damage(pl.from_arrow(original)).to_arrow().cast(original.schema), tmp_path / "damaged.parquet")
    with ShardReader(files | {name: [str(tmp_path / "damaged.parquet")]}) as shard:
        assert next(iter(check.find(shard))).startswith("tiny/one.json: ")


@pytest.fixture
def lone_model(folder):
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "final.raw").write_text(TDNN_MODEL)
    return folder / "final.raw"


def test_a_model_alone_gives_one_chunk_with_its_context(lone_model, lake):
    source = lone_model.parents[1]
    for name, text in {"tri1/final.mdl": GMM, "configs/final.config": TDNN, "audio/clip.raw": LFS_POINTER}.items():
        (source / name).parent.mkdir()
        (source / name).write_text(text)
    build(source, lake, stages=CORE)
    assert causes(lake) == {}
    assert table(lake, "nnet3_graphs")["graph_id", "kind", "explanation", "source_path", "model_path"].rows() == [
        ("tiny/final.raw", "request", None, str(lone_model), str(lone_model))
    ]
    assert table(lake, "nnet3_nodes").filter(pl.col("is_input") | pl.col("is_output"))["node_name", "t"].rows() == [
        *(("input", t) for t in range(-3, 52)),
        ("ivector", 0),
        *(("output", t) for t in range(50)),
    ]


@pytest.mark.parametrize(("source", "expected"), [("0.raw", "0.raw"), ("nnet.config",) * 2, ("", "nnet.config")])
def test_a_source_may_point_at_any_model(folder, lake, source, expected):
    (folder / "0.raw").write_text(TDNN_MODEL)
    if not source:
        (folder / "one.json").unlink()
    build(folder / source, lake, stages=CORE)
    assert graph_ids(lake) == [f"tiny/{expected}"]


def test_the_default_request_gives_way_to_a_real_one_and_returns(lone_model, lake):
    folder = lone_model.parent
    build(folder, lake, stages=CORE)
    write_request(folder / "one.json", range(1))
    build(folder, lake, stages=CORE)
    assert graph_ids(lake) == ["tiny/one.json"]
    (folder / "one.json").unlink()
    build(folder, lake, stages=CORE, allow_delete=True)
    assert graph_ids(lake) == ["tiny/final.raw"]


def test_a_lone_model_that_turns_bad_keeps_its_rows_until_it_is_fetched(lone_model, lake):
    build(lone_model.parents[1], lake, stages=CORE)
    lone_model.write_text(LFS_POINTER)
    build(None, lake, stages=CORE)
    assert (graph_ids(lake), causes(lake)["final.raw"][:23]) == (["tiny/final.raw"], "it is a Git LFS pointer")
    lone_model.write_text(TDNN_MODEL)
    build(None, lake, stages=CORE)
    assert causes(lake) == {}


def test_a_pointer_in_place_of_a_model_of_any_name_is_reported(folder, lake):
    (folder / "nnet.config").unlink()
    (folder / "english.mdl").write_text(LFS_POINTER)
    build(folder, lake, stages=CORE)
    assert "english.mdl: it is a Git LFS pointer" in causes(lake)["one.json"]


def test_a_model_too_wide_for_the_default_is_read_with_a_request(folder, lake):
    (folder / "one.json").unlink()
    (folder / "nnet.config").write_text(one_layer("input", "type=StatisticsPoolingComponent right-context=400000"))
    build(folder, lake, stages=CORE)
    assert "put a request of your own beside it" in causes(lake)["nnet.config"]
    write_request(folder / "one.json", range(1))
    build(folder, lake, stages=CORE)
    assert graph_ids(lake) == ["tiny/one.json"]


def test_typed_files_are_known_in_any_encoding(folder, lake):
    for old, new in (("nnet.config", "mine.config"), ("one.json", "two.json")):
        (folder / new).write_text((folder / old).read_text(), "utf-16")
        (folder / old).unlink()
    build(folder, lake, stages=CORE)
    assert (graph_ids(lake), causes(lake)) == (["tiny/two.json"], {})


def test_a_forward_cache_is_rejected_with_advice_that_works(folder, lake):
    (folder / "one.json").unlink()
    (folder / "cache.fwd").write_bytes(serialize_cache(small_cache(), binary=True))
    (folder / "nnet.config").write_text("component name=dropped type=TanhComponent\n" + SMALL_CONFIG)
    build(folder, lake, stages=CORE)
    assert "nnet3-copy --prepare-for-test=true" in causes(lake)["cache.fwd"]
    (folder / "nnet.config").write_text(SMALL_CONFIG)
    build(folder, lake, stages=CORE)
    assert (graph_ids(lake), causes(lake)) == (["tiny/cache.fwd#0"], {})


@needs_reference_data
def test_a_downloaded_model_is_ingested(lake):
    build(DATA / "cases/kaldi-model-alone-not-ingested/src", lake, stages=CORE)
    assert (graph_ids(lake), causes(lake)) == (["am/final.raw"], {})
    assert table(lake, "nnet3_nodes").filter("is_input")["t"].to_list() == list(range(-1, 51))


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_folder_inside_an_archive(folder, lake, tmp_path, kind):
    build(shutil.make_archive(tmp_path / "packed", kind, folder.parent), lake)
    build(folder, tmp_path / "clean")
    assert graph_ids(lake) == ["tiny/one.json"]
    assert_same_tables(lake, tmp_path / "clean", ignoring=["source_path", "model_path"])


@pytest.mark.parametrize(("name", "column"), [("nnet3_nodes", "x"), ("commands", "depth")])
def test_verify_compares_the_rows(folder, lake, monkeypatch, name, column):
    (kaldi := folder.with_name("compiled")).mkdir()
    (kaldi / "nnet.config").write_text(SMALL_CONFIG)
    (kaldi / "cache.bin").write_bytes(serialize_cache(small_cache(), binary=True))
    with monkeypatch.context() as patch:
        spoil(patch, name, lambda rows: rows.with_columns(pl.col(column) + 1))
        build(folder.parent, lake)
    assert f"cache.bin: {name} differs in the lake" in graphlake("verify", "--lake", lake, "--workers", 1).output
    build(None, lake)
    result = graphlake("verify", "--lake", lake, "--workers", 1)
    assert (result.exit_code, "compared 2 graphs" in result.output) == (0, True)
