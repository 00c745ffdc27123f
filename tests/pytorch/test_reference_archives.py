"""The archives of the reference data give torch's own answers."""

import json

import polars as pl
import pytest

from graphlake import Lake
from tests.exports import answer, nodes_of, rows_of, short_shapes
from tests.lakes import build, graphlake
from tests.reference import DATA, needs_reference_data

FOLDERS = [
    *("mlp", "cnn_train", "cnn_train_decomposed", "dead_code", "inplace_views", "cond", "dynamic_batch"),
    *("llama_bf16", "meta_device"),
]

pytestmark = needs_reference_data


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    build(DATA / "pytorch", lake := tmp_path_factory.mktemp("pytorch"))
    return lake


@pytest.fixture(scope="module", params=FOLDERS)
def case(request, lake):
    """A program's id, its inputs, its ops under the reference's names, and torch's answers."""
    graph_id = f"{request.param}/model"
    nodes = nodes_of(lake, graph_id)
    nested = pl.when(computation="main").then("name").otherwise(pl.format("{}/{}", "computation", "name"))
    ops = nodes.filter(pl.col("operation") != "input").with_columns(name=nested)
    expected = json.loads((DATA / "pytorch" / request.param / "expected.json").read_text())
    return graph_id, nodes.filter(operation="input"), ops, expected


def test_ops_have_their_shapes_modules_and_lines(case):
    _, _, ops, expected = case
    assert list(ops["name", "operation", "shapes"].rows()) == [
        (op["name"], op["op"], short_shapes(op["shapes"])) for op in expected["ops"]["list"]
    ]
    for ours, op in zip(ops.iter_rows(named=True), expected["ops"]["list"], strict=True):
        assert (ours["source_file"] and f"{ours['source_file']}:{ours['source_line']}") == op["source"]
        assert (ours["module"] or "") == (op["module"] or "").replace(".", "/")


def test_dead_code_and_unused_inputs(case):
    _, inputs, ops, expected = case
    assert ops.filter(reason="unreachable")["name"].to_list() == expected["dead_code"]["removed"]
    assert sorted(inputs.filter(reason="unused_input")["name"]) == sorted(expected["dead_code"]["unused_inputs"])


def test_flops(case, lake):
    graph_id, _, ops, expected = case
    removed, by_op = expected["dead_code"]["removed"], expected["flops"]["by_op"]
    assert dict(ops.filter(pl.col("flops") > 0)["name", "flops"].rows()) == {
        name: flops for name, flops in by_op.items() if name not in removed
    }
    assert rows_of(lake, "graph_costs", graph_id)["flops", "num_unknown"].row(0) == (expected["flops"]["pruned"], 0)


def test_the_peak(case, lake):
    graph_id, _, _, expected = case
    assert rows_of(lake, "graph_memory", graph_id)["peak_bytes"].item() == expected["memory"]["pruned"]["peak_bytes"]


def test_inputs_have_their_roles_and_tied_weights_count_once(case, lake):
    graph_id, inputs, _, expected = case
    roles = {"user_input": "input", "constant_tensor": "constant"}
    assert set(inputs["name", "role", "op_name"].rows()) == {
        (each["name"], roles.get(each["kind"], each["kind"]), each["target"]) for each in expected["inputs"]["list"]
    }
    weights = rows_of(lake, "tensors", graph_id).join(inputs.filter(role="parameter"), "node_id")
    held = weights.filter(pl.col("base_node_id").is_null())["bytes"]
    assert (len(held), held.sum()) == (expected["parameters"]["tensors"], expected["parameters"]["bytes"])


def test_a_symbolic_size_takes_its_examples_value_and_answers_say_so(lake):
    sizes = [{"name": "x.shape[0]", "size": 3, "origin": "example"}]
    assert answer("cost", "dynamic_batch/model", "--lake", lake)["assumed_sizes"] == sizes
    for command in (["cost"], ["memory"], ["explain", "gelu"]):
        result = graphlake(command[0], DATA / "pytorch/dynamic_batch/model.pt2", *command[1:])
        assert "exported example: x.shape[0]=3." in " ".join(result.stdout.split())
    result = graphlake("cost", "dynamic_batch/model", "--lake", lake, "--dim", "x.shape[0]=7")
    assert (result.exit_code, "export the program again" in result.stderr) == (1, True)


def test_the_reader_opens_them_with_their_edges_and_instructions(lake):
    for graph in Lake(lake).dataset("pytorch-programs", "none"):
        kept = nodes_of(lake, graph.graph_id).filter(pl.col("reason").is_null())
        assert graph.instructions["node_id", "name"].equals(kept["node_id", "name"])
        edges = rows_of(lake, "pruned_edges", graph.graph_id)
        assert len(graph.edge_index) == len(edges) > 0


def test_verify_compares_them_with_their_files(lake):
    assert graphlake("verify", "--lake", lake).stdout.endswith("compared 9 graphs with the source.\nNo problems.\n")
