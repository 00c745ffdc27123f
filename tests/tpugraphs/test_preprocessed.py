"""Files that people made or changed themselves: what becomes of them, and whether the advice mends them."""

import io
import re

import numpy as np
import pytest

from graphlake import Lake
from graphlake.errors import BadFileError
from graphlake.tables.quality import QUALITY
from graphlake.tpugraphs.graph_file import read_graph_file
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import CORE, build, findings, graph_ids, graphlake, rejected, save, table
from tests.reference import DATA, needs_reference_data

TILE, LAYOUT = tile_graph(1, 12), layout_graph(1, 12)
FEATURES, EDGES = TILE["node_feat"], TILE["edge_index"]


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


def with_roots(arrays, is_root):
    return arrays | {"node_feat": np.c_[is_root, arrays["node_feat"][:, 1:]].astype(np.float32)}


def swapped(arrays):
    return arrays | {"edge_index": arrays["edge_index"][:, ::-1]}


def read(arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return read_graph_file(file, "tile" if "config_feat" in arrays else "layout")


IS_LAST = np.arange(len(FEATURES)) == len(FEATURES) - 1
# The file, the advice, and following it.
UNSOUND = {
    "log": (TILE | {"node_feat": np.log1p(FEATURES)}, "unscaled", lambda a: a | {"node_feat": FEATURES}),
    "standardized": (with_roots(TILE, FEATURES[:, 0] * 3 - 0.3), "unscaled", lambda a: a | {"node_feat": FEATURES}),
    "rootless": (with_roots(TILE, 0 * IS_LAST), "to 1 for the output", lambda a: with_roots(a, IS_LAST)),
    "flow": (swapped(TILE), "swap the columns", swapped),
    "flow, own opcodes": (swapped(TILE) | {"node_opcode": 0 * TILE["node_opcode"]}, "swap the columns", swapped),
    "flow, layout": (swapped(LAYOUT), "swap the columns", swapped),
    "edgeless": (TILE | {"edge_index": EDGES[:0]}, "pairs in edge_index", lambda a: a | {"edge_index": EDGES}),
}
SOUND = {
    "clean": TILE,
    "transposed": TILE | {"edge_index": EDGES.T},
    "unmeasured": without(TILE, "config_runtime"),
    "no normalizers": without(TILE, "config_runtime", "config_runtime_normalizers"),
    "unmeasured layout": without(LAYOUT, "config_runtime"),
}
REFUSED = {
    "columns": (
        TILE | {"node_feat": FEATURES[:, :60]},
        "fill the rest with 0",
        lambda a: a | {"node_feat": np.pad(a["node_feat"], [(0, 0), (0, 80)])},
    ),
    "layout columns": (
        LAYOUT | {"node_config_feat": LAYOUT["node_config_feat"][..., :8]},
        "as it was before preprocessing",
        lambda a: LAYOUT,
    ),
    "seconds": (
        TILE | {"config_runtime": TILE["config_runtime"] / 1e9},
        "np.rint(seconds * 1e9)",
        lambda a: a | {"config_runtime": np.rint(a["config_runtime"] * 1e9)},
    ),
    "doubles": (
        TILE | {"config_feat": TILE["config_feat"].astype(float) + 0.1},
        "save it as float32",
        lambda a: a | {"config_feat": a["config_feat"].astype(np.float32)},
    ),
    "undirected": (
        TILE | {"edge_index": np.r_[EDGES, EDGES[:, ::-1]]},
        "without added self-loops and reverse edges",
        lambda a: a | {"edge_index": a["edge_index"][: len(EDGES)]},
    ),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preprocessed")
    for name, arrays in (SOUND | {name: case[0] for name, case in UNSOUND.items()}).items():
        save(folder / f"source/{name}.npz", arrays)
    return folder, build(folder / "source", folder / "lake").warnings


@pytest.fixture(scope="module")
def lake(outcome):
    return outcome[0] / "lake"


def test_unsound_graphs_are_flagged_and_only_they_are_whole(lake):
    assert sorted(table(lake, "graph_quality").filter("has_unsound_structure")["graph_id"]) == sorted(UNSOUND)
    assert graph_ids(lake, "removed_nodes") == sorted(SOUND)
    assert sorted(table(lake, "graph_memory").filter(peak_bytes=0)["graph_id"]) == sorted(UNSOUND)
    assert table(lake, "buffers").filter(graph_id="log")["bytes"].unique().to_list() == [None]


def finding_about(lake, name):
    found = findings(lake, "layout-custom" if "layout" in name else "tile-custom", QUALITY)["sound_structure"]
    return dict(line.split(": ", 1) for line in found)[f"{name} (train)"]


def test_ingest_warns_with_the_file_and_the_cause(outcome, lake):
    folder, warnings = outcome
    for name in ("flow", "flow, layout"):
        assert f"{folder}/source/{name}.npz: {finding_about(lake, name)}" in warnings


@pytest.mark.parametrize("name", UNSOUND)
def test_the_check_gives_advice_that_works(lake, name):
    arrays, advice, follow = UNSOUND[name]
    assert advice in finding_about(lake, name)
    assert read(follow(arrays)).program.doubts == {}


def test_all_causes_are_given_at_once():
    assert re.search("unscaled.*swap the columns", read(swapped(UNSOUND["log"][0])).program.doubts[0])


def test_the_reader_and_export_give_unsound_graphs_whole(lake, tmp_path):
    assert graphlake("export", tmp_path, "--pruned", "--lake", lake, "--workers", 1).exit_code == 0
    for name, (arrays, _, _) in UNSOUND.items():
        np.testing.assert_equal(dict(np.load(next(tmp_path.rglob(f"{name}.npz")))), arrays)
    graph = Lake(lake).dataset("tile-custom", "train", view="pruned")["flow"]
    assert np.array_equal(graph.edge_index, EDGES[:, ::-1])


def test_explain_says_that_the_graph_is_not_pruned(lake):
    _, verdict, cause = graphlake("explain", "rootless", 0, "--lake", lake).stdout.splitlines()
    assert verdict == "Node 0 (parameter) is kept, because this graph is not pruned."
    assert cause.startswith("Its structure cannot be trusted: no node is a root")
    lines = graphlake("explain", "rootless", "--without", len(FEATURES) - 1, "--lake", lake).stdout.splitlines()
    assert lines[1].endswith("(tuple), 0 other nodes cannot be computed, by its edges.")
    assert lines[2] == cause


def test_edges_may_be_transposed_and_runtimes_missing(lake):
    edges = table(lake, "edges").filter(graph_id="transposed")
    assert np.array_equal(edges["consumer", "producer"].to_numpy(), EDGES)
    unmeasured = table(lake, "runtime_stats").filter(num_measured=0, num_configs=12)
    assert sorted(unmeasured["graph_id"]) == ["no normalizers", "unmeasured", "unmeasured layout"]
    assert read(TILE | {"edge_index": np.array([[2, 0], [3, 1]])}).edge_index.tolist() == [[2, 0], [3, 1]]


@pytest.mark.parametrize("name", REFUSED)
def test_a_rejection_gives_advice_that_works(name):
    arrays, advice, follow = REFUSED[name]
    with pytest.raises(BadFileError, match=re.escape(advice)):
        read(arrays)
    mended = read(follow(arrays))
    assert np.array_equal(mended.config_runtime, (LAYOUT if "layout" in name else TILE)["config_runtime"])


@needs_reference_data
def test_no_file_with_dead_code_is_doubted():
    files = list((DATA / "dead_code").glob("*.npz"))
    assert files
    assert not any(read_graph_file(io.BytesIO(file.read_bytes()), "layout").program.doubts for file in files)


@needs_reference_data
def test_the_reference_cases(tmp_path):
    cases = "scaled-features-prune-all own-graph-no-output edges-in-flow-direction baseline-cache-as-graph"
    (tmp_path / "source").mkdir()
    for case in [*cases.split(), "preprocessed-npz-refused"]:
        (tmp_path / "source" / case).symlink_to(DATA / "cases" / case / "src")
    warnings = "\n".join(build(tmp_path / "source", tmp_path / "lake", stages=CORE).warnings)
    sizes = dict(table(tmp_path / "lake", "pruned_nodes")["graph_id"].value_counts().rows())
    assert sizes == {"kernel_log": 10, "no_root": 9, "flow_tile": 11, "g8": 8, "g9": 9, "g10": 10, "pyg_edges": 12}
    for words in ("kernel_log.*not 0 or 1", "no_root.*no output", "flow_tile.*swap the columns", "cache.npz.*baseline"):
        assert re.search(words, warnings)
    assert list(rejected(tmp_path / "lake")) == ["fewer_columns.npz"]
