import json
import re

import numpy as np
import pytest

from graphlake import Lake
from graphlake.submission import write_submission
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import CORE, build, graphlake, save
from tests.reference import DATA, needs_reference_data

LAYOUT, TILE = "layout:xla:default:", "tile:xla:"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("score")
    layouts = {
        "valid/a": [400, 100, 200, 300],
        "valid/partly": [0, 10, 20],
        "valid/flat": [5, 5],
        "train/twice": [1, 2],
        "valid/twice": [2, 1],
        "test/blind": [0, 0, 0],
    }
    for name, runtimes in layouts.items():
        arrays = layout_graph(0, len(runtimes)) | {"config_runtime": np.array(runtimes)}
        save(folder / f"npz/layout/xla/default/{name}.npz", arrays)
    # Divided by the normalizers, config 0 is the fastest, and config k is 10k% slower.
    normalizers = np.array([900, *[100] * 11])
    labels = {"config_runtime": normalizers * np.arange(10, 22), "config_runtime_normalizers": normalizers}
    save(folder / "npz/tile/xla/valid/k.npz", tile_graph(0, 12) | labels)
    labels = {"config_runtime": np.array([20, 10, 30]), "config_runtime_normalizers": np.ones(3, int)}
    save(folder / "npz/tile/xla/train/few.npz", tile_graph(1, 3) | labels)
    build(folder / "npz", folder / "lake")
    return folder / "lake"


@pytest.fixture
def score(lake, tmp_path):
    def run(*rows, flags=("--json",), indices=None, partial=True):
        flags = (*flags, "--partial") if partial else flags
        (tmp_path / "s.csv").write_text("\n".join(["ID,TopConfigs", *rows]))
        if indices is not None:
            (tmp_path / "i.json").write_text(json.dumps(indices))
            flags = (*flags, "--indices", f"layout-xla-default={tmp_path / 'i.json'}")
        return graphlake("score", tmp_path / "s.csv", "--lake", lake, *flags)

    return run


def scores_in(result, collection="layout-xla-default"):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)[collection]


def test_a_layout_list_is_a_ranking_fastest_first(score):
    expected = {"kendall_tau": 1 / 3, "top_1_error": 1, "top_10_error": 0, "top_100_error": 0}
    assert scores_in(score(f"{LAYOUT}a,2;3;1;0")) == pytest.approx(expected)


def test_graphs_are_averaged_without_unmeasured_configs_or_an_undefined_tau(score):
    result = score(f"{LAYOUT}a,1;2;3;0", f"{LAYOUT}partly,0;2;1", f"{LAYOUT}flat,0;1", f"{LAYOUT}blind,0;1;2")
    assert scores_in(result)["kendall_tau"] == 0
    assert scores_in(result)["top_1_error"] == pytest.approx(1 / 3)
    assert "row 4 (layout:xla:default:flat): all its runtimes are equal" in result.stderr
    assert "no row for 1 graph of layout-xla-default, valid" in result.stderr


def test_a_file_that_lacks_part_of_a_labelled_split_has_no_score(score):
    rows = [f"{LAYOUT}a,1;2;3;0", f"{LAYOUT}twice,1;0", f"{LAYOUT}partly,1;2;0", f"{LAYOUT}flat,0;1"]
    result = score(*rows[:2], partial=False)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "no row for 2 graphs with runtimes" in result.stderr
    assert "--partial" in result.stderr
    assert result.stderr.splitlines()[1:] == [f"  {LAYOUT}flat (valid)", f"  {LAYOUT}partly (valid)"]
    assert scores_in(score(*rows, partial=False))["kendall_tau"] == 1


def score_of_true_order(tmp_path, graphs, submitted):
    """`graphs` maps each file's path to its arrays. Those whose path is in `submitted` get a row."""
    for path, arrays in graphs.items():
        save(tmp_path / f"npz/{path}.npz", arrays)
    build(tmp_path / "npz", tmp_path / "lake", stages=CORE)
    predictions = {path.partition("/")[2]: graphs[path]["config_runtime"] for path in submitted}
    write_submission(tmp_path / "s.csv", {"layout-custom": predictions})
    return graphlake("score", tmp_path / "s.csv", "--lake", tmp_path / "lake")


def test_graphs_without_runtimes_may_be_left_out(tmp_path):
    graphs = {f"test/{name}": layout_graph(0, 4, labelled=False) for name in "ab"}
    result = score_of_true_order(tmp_path, graphs, ["test/a"])
    assert (result.exit_code, "no row for 1 graph" in result.stderr) == (0, True)


def test_a_name_in_two_splits_means_the_split_of_the_other_rows(tmp_path):
    graphs = {
        "valid/a": layout_graph(0, 4),
        "valid/b": layout_graph(1, 4),
        "test/b": layout_graph(2, 4, labelled=False),
    }
    result = score_of_true_order(tmp_path, graphs, ["valid/a", "valid/b"])
    assert "2 valid rows, 2 with runtimes" in result.stdout


def test_every_name_survives_a_submission(tmp_path):
    names = ["a", "a ", "a  ", " a", "a\t", "a\xa0", "a,b", 'a"b"', "a;b", "a\nb", "a\rb", "a\r\n", "a:b", "é\u2028"]
    graphs = {f"valid/{name}": layout_graph(seed, 4 + seed) for seed, name in enumerate(names)}
    result = score_of_true_order(tmp_path, graphs, graphs)
    assert (result.exit_code, result.stderr) == (0, "")
    assert f"{len(names)} valid rows, {len(names)} with runtimes" in result.stdout
    assert re.search(r"kendall_tau\s+1\.0", result.stdout)


def test_spaces_after_an_id_are_otherwise_ignored(score):
    assert scores_in(score(f"{TILE}k  ,0"), "tile-xla")["tile_score"] == 1


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("7;3", {"tile_score": 0.7, "top_1_error": 0.7, "top_5_error": 0.3}),
        ("7;6;5;4;2;0", {"tile_score": 0.8, "top_1_error": 0.7, "top_5_error": 0.2}),
        (
            "11;10;9;8;7;6;5;4;3;2;1;0",
            {"tile_score": 0.3, "kendall_tau": -1, "top_1_error": 1.1, "top_5_error": 0.7, "top_10_error": 0.2},
        ),
    ],
)
def test_a_tile_list_earns_the_metrics_that_it_is_long_enough_for(score, listed, expected):
    assert scores_in(score(f"{TILE}k,{listed}"), "tile-xla") == pytest.approx(expected)


def test_indices_choose_the_configs_and_may_repeat(score):
    result = score(f"{LAYOUT}a,2;0;3", indices={"a": [0, 0, 2, 3], "absent": [9]})
    assert scores_in(result)["kendall_tau"] == pytest.approx(1 / 5)
    assert scores_in(result)["top_1_error"] == 0


def test_a_graph_that_the_indices_lack_is_scored_whole_with_a_warning(score):
    result = score(f"{LAYOUT}a,1;2;3;0", indices={})
    assert scores_in(result)["kendall_tau"] == 1
    assert "not in the indices" in result.stderr


@pytest.mark.parametrize(
    ("indices", "cause"),
    [
        ({"a": [4]}, "name config 4"),
        ({"a": []}, "no config"),
        *((indices, "i.json: expected JSON") for indices in ([1], {"a": [1.5]}, {"a": ["1.5"]}, {"a": [True]})),
    ],
)
def test_bad_indices_are_an_error(score, indices, cause):
    result = score(f"{LAYOUT}a,1;2;3;0", indices=indices)
    assert result.exit_code == 1
    assert cause in result.stderr


@pytest.mark.parametrize("value", ["xla=i.json", "tile-xla", "tile-xla=missing.json"])
def test_a_malformed_indices_flag_is_wrong_usage(score, value):
    assert score(f"{TILE}k,0", flags=("--indices", value)).exit_code == 2


def test_a_short_list_for_an_unlabelled_graph_only_warns(score):
    result = score(f"{LAYOUT}blind,2;0", flags=())
    assert result.exit_code == 0
    assert "row 2 (layout:xla:default:blind): lists 2 of 3 configs" in result.stderr
    assert result.stdout == "layout-xla-default: 1 valid row, 0 with runtimes to score\n"


def test_a_name_in_two_splits_means_the_later(score):
    result = score(f"{LAYOUT}twice,1;0")
    assert scores_in(result)["kendall_tau"] == 1
    assert "taken as the one in valid" in result.stderr


def test_every_faulty_row_is_named_and_nothing_is_scored(score):
    result = score(f"{TILE}k,0", f"{LAYOUT}a,1;2", f"{LAYOUT}nope,0", f"{LAYOUT}blind,3", f"{TILE}k,1")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[1:] == [
        "  row 3 (layout:xla:default:a): lists 2 of the 4 configs to be scored",
        "  row 4 (layout:xla:default:nope): the lake has no such graph",
        "  row 5 (layout:xla:default:blind): index 3 is out of range; the configs are 0 to 2",
        "  row 6 (tile:xla:k): it repeats row 2",
    ]


def test_the_true_order_of_a_real_graph_scores_one_on_the_papers_indices(real_lake, tmp_path):
    graph_id = "unet_3d.4x4.bf16"
    runtimes = np.load(DATA / f"tpugraphs/npz/layout/xla/random/valid/{graph_id}.npz")["config_runtime"]
    write_submission(tmp_path / "s.csv", {"layout-xla-random": {graph_id: runtimes}})
    indices = f"layout-xla-random={DATA}/tpugraphs/eval_indices/xla_random.json"
    result = graphlake("score", tmp_path / "s.csv", "--lake", real_lake, "--indices", indices, "--json")
    # A list cannot express the few ties among the runtimes.
    assert scores_in(result, "layout-xla-random")["kendall_tau"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("padding", [";0;0", ";0" * 7])
def test_zeros_after_a_complete_tile_list_are_padding(score, padding):
    assert scores_in(score(f"{TILE}few,1;0;2{padding}"), "tile-xla")["kendall_tau"] == 1


@pytest.mark.parametrize("row", [f"{TILE}few,1;0;0;0", f"{TILE}few,1;0;2;0;1", f"{TILE}k,1;0;0", f"{LAYOUT}flat,0;1;0"])
def test_other_zeros_are_repeats(score, row):
    result = score(row)
    assert (result.exit_code, "index 0 is listed more than once" in result.stderr) == (1, True)


def test_each_collection_that_the_lake_lacks_gets_one_warning(score):
    result = score("layout:nlp:random:m,1;0", f"{TILE}k,0", "layout:nlp:random:n,0", "layout:xla:random:a,0")
    assert scores_in(result, "tile-xla")["tile_score"] == 1
    assert [line.strip() for line in result.stderr.splitlines()[1:]] == [
        "the lake has no layout-nlp-random; skipped its 2 rows",
        "the lake has no layout-xla-random; skipped its 1 row",
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(["layout:nlp:random:m,0"], "no row can be checked"), ([f"{TILE}k,0", "layout:npl:random:m,0"], "no such graph")],
)
def test_a_wrong_lake_or_a_misspelled_collection_is_an_error(score, rows, cause):
    result = score(*rows)
    assert (result.exit_code, cause in result.stderr) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_indices_are_whole_numbers_however_they_are_saved(score, tmp_path, encoding):
    (tmp_path / "saved.json").write_text('{"a": [0.0, "0", "2.0", 3e0]}', encoding)
    result = score(f"{LAYOUT}a,2;0;3", flags=("--json", "--indices", f"layout-xla-default={tmp_path}/saved.json"))
    assert scores_in(result)["kendall_tau"] == pytest.approx(1 / 5)


def test_empty_indices_are_named(score, tmp_path):
    (tmp_path / "saved.json").touch()
    result = score(f"{TILE}k,0", flags=("--indices", f"tile-xla={tmp_path}/saved.json"))
    assert "saved.json: it is empty" in result.stderr


@needs_reference_data
@pytest.mark.parametrize(
    ("case", "flags", "printed", "absent"),
    [
        ("zero-padded-tile-list", [], r"3 valid rows, 3 with.*\s+tile_score\s+1\.0", 0),
        ("score-needs-every-collection", [], "tile-xla: 1 valid row, 1 with", 2),
        ("indices-whole-floats", ["--indices", "layout-xla-default=indices.json"], "1 valid row, 1 with", 0),
    ],
)
def test_ordinary_submissions_are_scored(tmp_path, monkeypatch, case, flags, printed, absent):
    build(DATA / "cases" / case / "src", tmp_path, stages=CORE)
    monkeypatch.chdir(DATA / "cases" / case)
    result = graphlake("score", "submission.csv", "--lake", tmp_path, *flags)
    assert (result.exit_code, result.stderr.count("the lake has no")) == (0, absent)
    assert re.search(printed, result.stdout)


def test_perfect_predictions_of_a_deduplicated_dataset(tmp_path):
    repeated = [0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 7, 0]  # The last two repeat earlier ones.
    runtimes = np.array([90, 90, 90, 80, 80, 70, 60, 50, 40, 30, 10, 10, 90])
    tiles, layouts = tile_graph(0, 13), layout_graph(0, 13)
    tiles["config_feat"] = np.arange(8 * 24, dtype=np.float32).reshape(8, 24)[repeated]
    layouts["node_config_feat"] = np.unique(layouts["node_config_feat"], axis=0)[repeated]
    save(tmp_path / "tile/xla/valid/k.npz", tiles | {"config_runtime": runtimes})
    save(tmp_path / "layout/xla/default/valid/g.npz", layouts | {"config_runtime": runtimes})
    build([tmp_path / "tile", tmp_path / "layout"], lake := tmp_path / "lake", stages=CORE)
    graphs = [Lake(lake).dataset(name, "valid", dedup="min")[0] for name in ("tile-xla", "layout-xla-default")]

    def score(count):
        predictions = {g.collection: {g.graph_id: (g.config_ids[:count], g.target[:count])} for g in graphs}
        write_submission(tmp_path / "s.csv", predictions)
        return graphlake("score", tmp_path / "s.csv", "--lake", lake, "--json")

    scores = json.loads(score(8).stdout)
    assert (scores["tile-xla"]["tile_score"], scores["layout-xla-default"]["top_1_error"]) == (1, 0)
    assert "lists 10 of the 13 configs to be scored" in score(7).output  # Config 10 is no duplicate.
