import itertools
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from graphlake.cli.graph_argument import Place
from graphlake.graph.drawing import Arrow, Box, Drawing, Look, as_dot, as_svg
from graphlake.ir.explanation import explain_node
from graphlake.lake.folder import LakeFolder
from graphlake.reader.programs import PRUNING_QUESTION, pruned_graph
from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import CORE, build, graphlake, save, table
from tests.reference import DATA, needs_reference_data
from tests.tpugraphs.programs import Node, layout_file

PROGRAM = [
    Node("parameter"),
    Node("tanh", (0,), is_root=True),
    Node("parameter"),
    Node("parameter"),
    Node("parameter"),  # 4: unused
    Node("copy", (2,)),  # 5: dead
    Node("negate", (5,)),  # 6: dead
    Node("constant"),
    Node("outfeed", (7,)),
    Node("constant"),
    Node("reshape", (9,)),  # 10: configurable
    Node("fusion", (2, 1)),
    Node("abs", (3,)),
    Node("tuple", (11, 12), is_root=True),
]


def graph_in(lake, graph_id):
    with Place(str(lake)).in_lake(graph_id, PRUNING_QUESTION).open() as reader:
        return pruned_graph(reader, graph_id)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    source, lake = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("lake")
    for name in ("train/program", "train/twin", "valid/twin"):
        save(source / f"{name}.npz", layout_file(PROGRAM, configurable=[10]))
    for seed in range(30):
        save(source / f"train/kernel{seed}.npz", tile_graph(seed, 2))
    build(source, lake, stages=CORE)
    return lake


def explain(lake, *arguments):
    return graphlake("explain", *arguments, "--lake", lake)


def said(lake, *arguments):
    result = explain(lake, "program", *arguments)
    assert result.exit_code == 0, result.output
    assert result.stdout.startswith("program (layout-custom, train)\n")
    return result.stdout.splitlines()[1:]


def test_a_kept_node_gets_the_shortest_chain(lake):
    assert said(lake, 0) == [
        "Node 0 (parameter) is kept: the output 13 (tuple) needs it, 3 edges away.",
        "  13 (tuple)",
        "    takes 11 (fusion)",
        "    calls 1 (tanh)",
        "    takes 0 (parameter)",
    ]


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (13, "for its own sake, as an output"),
        (7, "the side effect 8 (outfeed) needs it"),
        (9, "the configurable node 10 (reshape) needs it"),
        (4, "removed as an unused input"),
        (6, "Nothing consumes it"),
        (5, "All that consumes it was removed too: 6 (negate)"),
    ],
)
def test_each_reason(lake, node, words):
    assert words in "\n".join(said(lake, node))


def test_without_names_the_outputs_and_the_input_at_fault(lake):
    assert said(lake, 11, "--without", 3, 4, 7) == [
        "Without 3 (parameter), 4 (parameter), 7 (constant), 1 of 1 output cannot be computed.",
        "Node 11 (fusion) can still be computed.",
        "Output 13 (tuple) lacks 3 (parameter):",
        "  13 (tuple)",
        "    takes 12 (abs)",
        "    takes 3 (parameter)",
        "  It loses 1 of its 2 elements: 12 (abs).",
        "1 side effect cannot run: 8 (outfeed).",
    ]
    assert said(lake, "--without", 4, 5) == ["Without 4 (parameter), 5 (copy), every output can still be computed."]
    assert "Node 6 (negate) lacks 5 (copy):" in said(lake, 6, "--without", 5)
    assert "Output 13 (tuple) is itself missing." in said(lake, "--without", 13)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (
            ["twin", 0],
            1,
            "Choose one:\n  layout-custom/train/twin\n  layout-custom/valid/twin",
        ),
        (["twin", 0, "--split", "valid"], 0, "twin (layout-custom, valid)"),
        (["twin", 0, "--collection", "tile-custom"], 1, "is not in that collection and split"),
        (["layout-custom/valid/twin", 0], 0, "twin (layout-custom, valid)"),
        (["layout-custom/valid/twin", 0, "--split", "train"], 1, "is not in that collection and split"),
        (["layout-custom/test/twin", 0], 1, "Candidates:\n  layout-custom/train/twin\n  layout-custom/valid/twin\n"),
        (["porgram", 0], 1, "Candidates:\n  layout-custom/train/program"),
        (["kernel", 0], 1, "and 20 more"),
        (["program", 14], 1, "has nodes 0 to 13"),
        (["program", "--without", 1, 99], 1, "There is no node 99"),
        (["program"], 2, "Give a NODE_ID"),
        (["program", 0, "--svg", "--dot"], 2, "the same place"),
    ],
)
def test_choosing_a_graph_and_a_node(lake, arguments, status, words):
    result = explain(lake, *arguments)
    assert result.exit_code == status
    assert words in result.output


def test_graphs_that_share_a_shard_are_told_apart(lake):
    folder, nodes = LakeFolder.existing(lake), table(lake, "nodes")
    for graph_id in (f"kernel{seed}" for seed in range(0, 30, 4)):
        graph = graph_in(folder.root, graph_id)
        assert graph.operations == nodes.filter(graph_id=graph_id)["opcode_name"].to_list()
        assert explain_node(graph, graph.program.num_nodes - 1).lines[0].endswith("as an output.")


@needs_reference_data
def test_chains_in_a_real_program_follow_its_edges(tmp_path):
    path = DATA / "dead_code/tpu_program_20_outputs.npz"
    build(path, tmp_path, stages=CORE)
    graph = graph_in(tmp_path, path.stem)
    edges = set(map(tuple, np.load(path)["edge_index"].tolist()))
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    removed = {*expected["removed_by_xla"], *expected["unused_parameters"]}
    for node in range(0, graph.program.num_nodes, 13):
        explanation = explain_node(graph, node)
        assert ("was removed" in explanation.lines[0]) == (node in removed)
        assert set(itertools.pairwise(explanation.chain)) <= edges
        assert node in removed or graph.role_of(explanation.chain[0])


def test_an_input_kept_by_the_option(tmp_path):
    source = save(tmp_path / "program.npz", layout_file(PROGRAM))
    build(source, tmp_path / "lake", stages=CORE, options={"keep_unused_inputs": True})
    assert said(tmp_path / "lake", 4) == [
        "Node 4 (parameter) is an unused input, kept because of --keep-unused-inputs."
    ]


def test_dot_arrows_follow_the_data(lake):
    dot = explain(lake, "program", 2, "--dot").stdout
    assert dot.startswith("digraph {")
    arrows = {(int(tail), int(head)) for tail, head in re.findall(r"n(\d+) -> n(\d+)", dot)}
    assert arrows == {(2, 5), (5, 6), (2, 11), (1, 11), (11, 13)}


def boxes_in(svg):
    """Left, top, right and bottom by id."""
    boxes = {}
    for group in ElementTree.fromstring(svg).findall("{*}g"):
        x, y, width, height = (float(group[0].get(name)) for name in ("x", "y", "width", "height"))
        boxes[group.get("id")] = (x, y, x + width, y + height)
    return boxes


def test_a_drawing_goes_to_its_file_beside_the_text(lake, tmp_path):
    assert said(lake, 2, "--svg", tmp_path / "node.svg") == said(lake, 2)
    assert set(boxes_in((tmp_path / "node.svg").read_text())) == {"n1", "n2", "n5", "n6", "n11", "n13"}


@pytest.mark.parametrize("seed", range(10))
def test_svg_arrows_point_down_between_boxes_that_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    edges = [pair for pair in itertools.combinations(range(3 * seed + 1), 2) if rng.random() < 0.15]
    drawing = Drawing(
        'a "title" <with> \x1b',
        [Box(node, ("&" * rng.integers(1, 20),), Look.PLAIN) for node in range(3 * seed + 1)],
        [Arrow(tail, head, bold=False, dashed=False) for tail, head in edges],
    )
    boxes = boxes_in(as_svg(drawing))
    assert all(boxes[f"n{tail}"][3] < boxes[f"n{head}"][1] for tail, head in edges)
    for one, other in itertools.combinations(sorted(boxes.values()), 2):
        assert one[0] >= 0
        assert one[1] != other[1] or one[2] < other[0]
    assert r'label="a \"title\" <with> \\x1b";' in as_dot(drawing)
