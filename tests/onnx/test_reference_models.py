"""The models of the reference data give the answers of ONNX's own tools, and the wheel's light models go through."""

import json
from importlib.resources import files

import polars as pl
import pytest

from tests.exports import nodes_of, rows_of, short_shapes
from tests.lakes import build, graphlake, table
from tests.reference import DATA

FOLDERS = [
    *("mlp_torchscript", "attention_torchscript", "computed_shapes", "attention_dynamo", "cnn_external_data"),
    *("external_data_absent", "quantized", "dead_code", "control_flow", "local_function"),
]

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module", params=FOLDERS)
def case(request, tmp_path_factory):
    """A lake, a program's inputs, its nodes under the reference's ids, and the reference's answers."""
    if not DATA.is_dir():
        pytest.skip("the reference data (../shared/data) is absent")
    folder, lake = DATA / "onnx" / request.param, tmp_path_factory.mktemp("onnx")
    expected = json.loads((folder / "expected.json").read_text())
    build(folder, lake, options={"dims": expected["dims"]})
    nodes = nodes_of(lake, f"{request.param}/model")
    holder = pl.col("computation").str.replace_all("/", ">").replace({"main": None})
    ids = pl.concat_str(holder, "name", separator=">", ignore_nulls=True).str.replace("^next>", "final>body>next>")
    return lake, nodes.drop_nulls("role"), nodes.filter(pl.col("operation") != "input").with_columns(id=ids), expected


def test_nodes_have_their_operators_and_shapes(case):
    _, _, nodes, expected = case
    if "inlined" in expected:
        assert nodes["operation"].to_list() == expected["inlined"]["ops"]
        return
    ours = {node["id"]: node for node in nodes.iter_rows(named=True)}
    assert set(ours) == {node["id"] for node in expected["nodes"]["list"]}
    for node in expected["nodes"]["list"]:
        assert (ours[node["id"]]["operation"], ours[node["id"]]["op_name"] or "") == (node["op"], node["name"])
        if "shapes" in node:
            assert ours[node["id"]]["shapes"] == short_shapes(node["shapes"]), node["id"]


def test_dead_code_and_what_it_leaves_unused(case):
    _, inputs, nodes, expected = case
    dead, unused = expected.get("inlined", expected["dead_code"]), inputs.filter(reason="unused_input")
    assert sorted(nodes.filter(reason="unreachable")["id"]) == sorted(dead["removed"])
    assert sorted(unused.filter(role="parameter")["name"]) == sorted(dead["unused_initializers"])
    assert sorted(unused.filter(role="input")["name"]) == sorted(dead["unused_inputs"])


def test_flops(case):
    lake, _, nodes, expected = case
    removed = expected.get("inlined", expected["dead_code"])["removed"]
    assert dict(nodes.filter(pl.col("flops") > 0)["id", "flops"].rows()) == {
        name: flops for name, flops in expected["flops"]["by_node"].items() if name not in removed
    }
    assert table(lake, "graph_costs")["flops_loops_once", "num_unknown"].row(0) == (expected["flops"]["pruned"], 0)


def test_the_peak(case):
    lake, _, _, expected = case
    peak = table(lake, "graph_memory")["peak_bytes"].item()
    assert peak == pytest.approx(expected["memory"]["pruned"]["peak_bytes"], rel=0.02)


def test_initializers_count_once(case):
    lake, inputs, _, expected = case
    held = table(lake, "tensors").join(inputs.filter(role="parameter"), "node_id")["bytes"]
    assert (len(held), held.sum()) == (expected["initializers"]["tensors"], expected["initializers"]["bytes"])


def test_the_light_models_go_through_a_whole_run(tmp_path):
    models = sorted((files("onnx") / "backend/test/data/light").glob("*.onnx"))
    result = graphlake("run", *models, "--lake", tmp_path, "--workers", 1)
    assert (result.exit_code, result.stderr) == (0, "")
    costs = dict(table(tmp_path, "graph_costs")["graph_id", "flops"].rows())
    assert (len(costs), len(models), all(costs.values())) == (9, 9, True)
    assert (costs["light/light_resnet50"], costs["light/light_vgg19"]) == (8_178_368_512, 39_264_124_928)
    resnet = nodes_of(tmp_path, "light/light_resnet50")
    assert (len(resnet.filter(pl.col("operation") != "input")), resnet["reason"].count()) == (415, 1)
    assert rows_of(tmp_path, "graph_memory", "light/light_resnet50")["num_unsized_buffers"].item() == 0
    assert graphlake("verify", "--lake", tmp_path).stdout.endswith("No problems.\n")
