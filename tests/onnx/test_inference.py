"""Shapes, trip counts and FLOPs of models that are typed as text."""

import pytest

from tests.exports import answer, nodes_of
from tests.lakes import build
from tests.onnx.models import instructions, parsed, saved

pytestmark = pytest.mark.integration

LOOP = """
net (float[2, 4] x, float[4, 4] w, int64 n, bool flag) => (y, all) <int64 five = {5}, bool yes = {1}> {
    y, all = Loop (%s, x) <body = body (i, go, state) => (go_on, next, row) {
        go_on = Identity (%s)
        row = MatMul (state, w)
        next = %s
    }>
}
"""


def flops(folder, model):
    return answer("cost", saved(folder, model))["flops"]


@pytest.mark.parametrize(
    ("limits", "condition", "trips"),
    [
        ("five, yes", "go", 5),
        ('five, ""', "yes", 5),
        ("five, yes", "flag", None),
        ("five, flag", "go", None),
        ("n, yes", "go", None),
    ],
)
def test_a_loop_has_a_trip_count_if_only_a_constant_limit_ends_it(tmp_path, limits, condition, trips):
    assert flops(tmp_path, LOOP % (limits, condition, "Relu (row)")) == (trips and trips * 64)
    assert instructions(tmp_path / "net.onnx", "shape")["y"] == f"(f32[2,4], f32[{trips or '?'},2,4])"


def test_a_state_that_grows_does_not_keep_its_first_shape(tmp_path):
    assert flops(tmp_path, LOOP % ("five, yes", "go", "Concat <axis = 0> (state, row)")) is None
    assert instructions(tmp_path / "net.onnx", "shape")["y"] == "(f32[?,4], f32[5,?,4])"


def test_a_scan_runs_once_for_each_slice(tmp_path):
    model = """net (float[2, 4] x, float[4, 7, 4] ws) => (y, all) {
        y, all = Scan (x, ws) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            body = body (state, w) => (next, row) { next = MatMul (state, w)  row = Relu (next) }>
    }"""
    assert flops(tmp_path, model) == 7 * 64
    assert instructions(tmp_path / "net.onnx", "shape")["y"] == "(f32[2,4], f32[2,4,7])"


@pytest.mark.parametrize(
    ("condition", "batch", "shape", "expected"),
    [("is_one", 1, "f32[1,3]", 24), ("is_one", 2, "f32[2,9]", 144), ("flag", 1, "f32[1,?]", 72)],
)
def test_a_condition_on_a_shape_chooses_its_branch(tmp_path, condition, batch, shape, expected):
    model = """net (float[batch, 4] x, float[4, 3] small, float[4, 9] large, bool flag) => (y) <int64[1] one = {1}> {
        size = Shape <end = 1> (x)
        is_one = Equal (size, one)
        y = If (%s) <then_branch = a () => (a) { a = MatMul (x, small) },
                     else_branch = b () => (b) { b = MatMul (x, large) }>
    }"""
    path = saved(tmp_path, model.replace("%s", condition))
    assert instructions(path, "shape", batch=batch)["y"] == shape
    assert answer("cost", path, "--dim", f"batch={batch}")["flops"] == expected


@pytest.mark.parametrize(
    ("inputs", "node", "expected"),
    [
        ("float[5, 2] a, float[5, 3] b", "Gemm <transA = 1> (a, b)", 2 * 2 * 3 * 5),
        ("float[7, 2, 5] a, float[5] b", "MatMul (a, b)", 2 * 7 * 2 * 5),
        ("float[7, 2, 5] a, float[7, 5, 3] b", 'Einsum <equation = "bij,bjk->bik"> (a, b)', 2 * 7 * 2 * 5 * 3),
        ("float[9, 2, 5] a, float[1, 12, 5] w, float[1, 12, 3] r", "LSTM <hidden_size = 3> (a, w, r)", 2 * 18 * 96),
        (
            "uint8[1, 2, 5, 5] a, uint8[4, 2, 3, 3] w, float s, uint8 z",
            "QLinearConv (a, s, z, w, s, z, s, z)",
            2 * 36 * 18,
        ),
        (
            "float[1, 4, 1, 8] q, float[1, 2, 1, 8] k, float[1, 2, 6, 8] past",
            'Attention (q, k, k, "", past, past)',
            2 * 2 * 32 * 7,
        ),
        ("float[3, 3] a", "Det (a)", None),
    ],
)
def test_flops_of_each_kind_of_product(tmp_path, inputs, node, expected):
    assert flops(tmp_path, parsed(f"net ({inputs}) => (y) {{ y = {node} }}", opset=23)) == expected


def test_an_unknown_op_keeps_its_name_and_its_edges(tmp_path):
    model = parsed("""net (float[batch, 4] x, float[4, 4] w) => (y) <float[batch, 4] fused> {
        fused = my.Fused (x, w)
        unused = my.Fused (x, x)
        y = MatMul (fused, w)
    }""")
    model.graph.node.add(domain="my", op_type="Log", input=["x"])
    build(saved(tmp_path / "in", model), tmp_path / "lake", options={"dims": {"batch": 3}})
    assert nodes_of(tmp_path / "lake", "in/net")["operation", "shape", "reason", "flops"].rows()[2:] == [
        ("my.Fused", "f32[3,4]", None, None),
        ("my.Fused", "?[...]", "unreachable", None),
        ("MatMul", "f32[3,4]", None, 96),
        ("my.Log", "()", None, None),
    ]


@pytest.mark.parametrize("operator", ["SimplifiedLayerNormalization", "LayerNormalization"])
def test_onnx_runtimes_operators_in_the_main_domain_have_their_declared_shapes(tmp_path, operator):
    model = parsed(f"net (float[batch, 4] x, float[4] w) => (float[batch, 4] y) {{ y = {operator} (x, w) }}", opset=11)
    assert instructions(saved(tmp_path, model), "shape", batch=3)["y"] == "f32[3,4]"


def test_shapes_that_are_left_over_from_another_batch_size_are_not_believed(tmp_path):
    model = """net (float[batch, 4] x) => (float[1, 4] y) <float[1, 4] active> {
        active = Relu (x)
        y = my.Fused (active)
    }"""
    shapes = instructions(saved(tmp_path, model), "shape", batch=3)
    assert (shapes["active"], shapes["y"]) == ("f32[3,4]", "?[...]")


@pytest.mark.parametrize("node", ["Reshape (x, shape)", "Concat <axis = 1> (x, row)"])
def test_a_node_that_fits_only_another_batch_size_has_no_shape(tmp_path, node):
    model = f"""net (float[batch, 2] x, float[1, 1] row) => (float[1, 2] y) <int64[2] shape = {{1, 2}}> {{
        y = {node}
    }}"""
    assert instructions(saved(tmp_path, model), "shape", batch=3)["y"] == "?[...]"


def test_a_size_that_depends_on_the_data_is_not_assumed(tmp_path):
    path = saved(tmp_path, "net (float[batch, 4] x) => (int64[2, found] y) { y = NonZero (x) }")
    assert instructions(path, "shape")["y"] == "s64[2,?]"
    assert [each["name"] for each in answer("memory", path)["assumed_sizes"]] == ["batch"]


def test_formulas_are_computed_and_unnamed_axes_get_names(tmp_path):
    model = parsed("net (float[past, ?] x, float[total, -1] mask) => (y) { y = Relu (mask) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*past + 1"
    path = saved(tmp_path, model)
    assert instructions(path, "shape", past=3, mask_axis1=5) == {"x": "f32[3,1]", "mask": "f32[7,5]", "y": "f32[7,5]"}
    assert {each["name"] for each in answer("cost", path)["assumed_sizes"]} == {"past", "x_axis1", "mask_axis1"}


def test_nodes_may_come_in_any_order(tmp_path):
    model = """net (float[2] x, bool flag) => (y) {
        y = If (flag) <then_branch = a () => (a) { a = Neg (late) }, else_branch = b () => (b) { b = Abs (x) }>
        late = Relu (x)
    }"""
    assert instructions(saved(tmp_path, model), "shape")["a"] == "f32[2]"


def test_a_function_has_its_default_attributes(tmp_path):
    model = """net (float[2, 3] x) => (y, z) { y = my.Outer (x)  z = my.Outer <side = 0> (x) }
        <domain: "my", opset_import: ["my": 1]>
        Outer <side> (a) => (b) { b = my.Join <along: int = @side> (a) }
        <domain: "my", opset_import: ["": 18]>
        Join <along: int = 1> (a) => (b) { b = Concat <axis: int = @along> (a, a) }"""
    assert instructions(saved(tmp_path, model), "shape") == {"x": "f32[2,3]", "y": "f32[2,6]", "z": "f32[4,3]"}


def test_a_function_of_an_earlier_operator_set_is_inlined_too(tmp_path):
    model = """net (float[2, 3] x, float[3, 5] w) => (y) { y = my.Dense (x, w) }
        <domain: "my", opset_import: ["": 17]>
        Dense (a, b) => (c) { c = MatMul (a, b) }"""
    assert flops(tmp_path, model) == 60


def test_external_data_is_not_opened_even_for_a_shape(tmp_path, monkeypatch):
    model = parsed("""net (float[6] x) => (y, z) <int64[2] shape = {2, 3}> {
        constant = Constant <value = int64[2] {3, 2}> ()
        y = Reshape (x, shape)
        z = Reshape (x, constant)
    }""")
    assert instructions(saved(tmp_path, model), "shape").items() >= {"y": "f32[2,3]", "z": "f32[3,2]"}.items()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shape.bin").write_bytes(bytes([1, *[0] * 7, 6, *[0] * 7]))
    for tensor in (model.graph.initializer[0], model.graph.node[0].attribute[0].t):
        tensor.ClearField("int64_data")
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value="shape.bin")
    shapes = instructions(saved(tmp_path, model), "shape")
    assert {shapes["y"], shapes["z"]} <= {"f32[?,?]", "f32[...]"}


@pytest.mark.parametrize(
    ("name", "scopes", "module"),
    [
        ("/mlp/mlp.1/Add", None, "mlp/1"),
        ("/encoder/layer.0/attention/Add", None, "encoder/layer/0/attention"),
        ("/Add", None, None),
        ("node_add", "['', 'mlp', 'mlp.0', 'add']", "mlp/0"),
        ("node_add", "['_empty_nn_module_stack_from_metadata_hook', 'add']", None),
    ],
)
def test_the_module_comes_from_the_scopes_or_the_name(tmp_path, name, scopes, module):
    model = parsed("net (float[2] x) => (y) { y = Add (x, x) }")
    model.graph.node[0].name = name
    if scopes:
        model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert instructions(saved(tmp_path, model), "module")["y"] == module
