"""FLOPs, bytes, runs and collectives of XLA modules: against XLA's own answers, and on modules made by hand."""

import itertools
import json
import random
from types import SimpleNamespace

import pytest

from graphlake.cli.graph_argument import Place
from graphlake.errors import GraphlakeError
from graphlake.ir.costs import COSTS, GRAPH_COSTS
from graphlake.ir.tables import INSTRUCTIONS
from graphlake.tables.comparison import DIFF_QUESTION, Side
from graphlake.tables.step_cost import COST_QUESTION, step_cost_in
from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape
from graphlake.xla.products import num_taps
from graphlake.xla.schema import message_class
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import XLA_DATA, counting_loop, expected_of, short_name, written

FLAX = sorted(DATA.glob("flax/*/optimized.pb"))
OPTIMIZED = [path for path in sorted(XLA_DATA.glob("programs/*/optimized.pb")) if expected_of(path).get("xla_cost")]
SCALAR, VECTOR, MATRIX, FLAG = array_shape(), array_shape(8), array_shape(8, 8), array_shape(element_type="pred")


def costs_in(path):
    """The row of `graph_costs`, the rows of `costs` by name, and what `graphlake cost` makes of them."""
    graph = Place("no-lake").one_graph(str(path), COST_QUESTION)
    with graph.open() as rows:
        names = rows.read(INSTRUCTIONS)["name"].to_pylist()
        [total] = rows.read(GRAPH_COSTS).to_pylist()
        by_name = {names[row["node_id"]]: row for row in rows.read(COSTS).to_pylist()}
        return total, by_name, step_cost_in(rows, graph.key.graph_id)


@pytest.fixture
def costs_of(tmp_path):
    return lambda draft: costs_in(written(tmp_path / "module.pb", draft.proto))


def entry(shape=VECTOR):
    draft = ModuleDraft("test")
    draft.begin("main")
    return draft, draft.parameter(shape, name="x")


@needs_reference_data
@pytest.mark.parametrize("path", [*OPTIMIZED, *FLAX], ids=short_name)
def test_with_loops_counted_once_the_figures_are_xlas(path):
    (total, rows, _), expected = costs_in(path), expected_of(path)["xla_cost"]["optimized"]
    custom_calls = sum(row["flops"] is None for row in rows.values())  # XLA adds −1 for each.
    assert total["flops_loops_once"] - custom_calls == pytest.approx(expected.get("flops", 0), 1e-5)
    assert total["transcendentals_loops_once"] == pytest.approx(expected.get("transcendentals", 0), 1e-5)
    assert total["bytes_accessed_loops_once"] - custom_calls == pytest.approx(expected.get("bytes accessed", 0), 1e-5)


@needs_reference_data
@pytest.mark.parametrize("path", FLAX, ids=short_name)
def test_a_step_of_flax(path):
    (total, rows, step), expected = costs_in(path), expected_of(path)
    unrolled = expected["xla_cost"]["optimized_with_loops_unrolled"]
    assert (total["flops"], total["transcendentals"]) == pytest.approx(
        (unrolled["flops"], unrolled["transcendentals"]), 0.01
    )
    assert (total["num_unknown"], sum(share.flops for share in step.totals)) == (0, total["flops"])
    found = {each.operation: (each.count, each.runs, each.bytes) for each in (*step.collectives, step.copies)}
    assert found == {
        each["opcode"]: (each["count"], each["runs"], each["bytes_per_step"])
        for each in (*expected["collectives"], expected["unfused_copies"])
    }
    for each in expected["each_collective"]:
        row = rows[each["name"]]
        assert (row["transfer_bytes"], row["group_size"], row["runs"]) == (each["bytes"], 8, each["runs"])


@needs_reference_data
@pytest.mark.parametrize("name", ["rnn_scan/unoptimized", "rnn_scan.jax-0.4.30/optimized"])
def test_a_scan_whose_trip_count_is_not_noted_is_counted_all_the_same(name):
    noted, *_ = costs_in(XLA_DATA / "programs/rnn_scan/optimized.pb")
    total, *_ = costs_in(XLA_DATA / f"programs/{name}.pb")
    assert (total["matmul_flops"], total["num_unknown"]) == (noted["matmul_flops"], 0)
    assert total["flops"] > 39 * total["flops_loops_once"]


@needs_reference_data
def test_the_library_calls_of_real_gpu_modules():
    real = DATA / "accelerators/real"
    total, _, step = costs_in(real / "jit_loss_fn(17).hlo_proto.pb")
    assert total["matmul_flops"] == 6 * 2 * 4096 * 2048 * 6144
    assert total["num_unknown"] == 4
    assert "custom-call (te_fused_attn_forward_ffi)" in step.notes[0]
    # Of the padded positions, every element of the input meets the kernel once.
    total, *_ = costs_in(real / "jit_forward_3d_conv(15).hlo_proto.pb")
    assert (total["matmul_flops"], total["num_unknown"]) == (2 * 16 * 32 * 60 * 104 * 5120, 0)


def test_the_taps_of_a_convolution_are_those_that_counting_gives():
    choose = random.Random(0).randint
    for _ in range(3000):
        fields = {"size": choose(0, 7), "stride": choose(1, 6), "padding_low": choose(-4, 8)}
        window = SimpleNamespace(**fields, window_dilation=choose(1, 5), base_dilation=choose(1, 4))
        inputs, outputs = choose(0, 14), choose(0, 14)
        elements = range(0, inputs * window.base_dilation, window.base_dilation)
        pairs = itertools.product(range(outputs), range(window.size))
        landings = (o * window.stride - window.padding_low + k * window.window_dilation for o, k in pairs)
        assert num_taps(window, inputs, outputs) == sum(each in elements for each in landings)


def test_the_taps_of_a_huge_convolution_need_no_counting():
    window = SimpleNamespace(size=10**12, stride=1, padding_low=0, window_dilation=1, base_dilation=1)
    assert num_taps(window, 2 * 10**12 - 1, 10**12) == 10**24


def test_a_fusion_has_the_bytes_and_its_instructions_have_the_flops(costs_of):
    draft = ModuleDraft("test")
    fused, inner = draft.begin("fused"), draft.parameter(MATRIX)
    product = draft.add("dot", MATRIX, inner, inner, dot_axes={"left_contracting": [1]}, name="product")
    draft.add("tanh", MATRIX, product, name="squashed")
    draft.begin("main")
    draft.add("fusion", MATRIX, draft.parameter(MATRIX), calls=[fused], name="fusion")
    total, rows, _ = costs_of(draft)
    figures = ("flops", "matmul_flops", "transcendentals", "bytes_accessed")
    assert [[rows[name][figure] for figure in figures] for name in ("product", "squashed", "fusion")] == [
        [1024, 1024, 0, 0],
        [0, 0, 64, 0],
        [0, 0, 0, 512],
    ]
    assert [total[figure] for figure in figures] == [1024, 1024, 64, 512]


def test_a_reducer_is_counted_in_its_caller(costs_of):
    draft = ModuleDraft("test")
    adding = draft.begin("sum")
    draft.add("add", SCALAR, draft.parameter(SCALAR), draft.parameter(SCALAR), name="add")
    draft.begin("main")
    draft.add("reduce", VECTOR, draft.parameter(MATRIX), draft.add("constant", SCALAR), calls=[adding], name="reduce")
    total, rows, _ = costs_of(draft)
    assert (rows["add"]["flops"], rows["add"]["runs"], rows["reduce"]["flops"], total["flops"]) == (0, 0, 56, 56)


@pytest.mark.parametrize(
    ("loop", "trips"),
    [
        ({"end": 6}, 6),
        ({"first": 2, "end": 9, "step": 3}, 3),
        ({"first": 5, "end": 5}, 0),
        ({"end": 6, "comparison": b"NE", "backend_config": b'{"known_trip_count":{"n":"11"}}'}, 11),
        ({"end": 6, "backend_config": b"\xff not JSON"}, 6),
        ({"end": 6, "comparison": b"GT"}, None),
        ({"end": 6, "step": 0}, None),
        ({"end": 2**31 - 1, "step": 2}, None),
        ({"end": None}, None),
    ],
)
def test_a_loop_runs_its_trip_count_or_an_unknown_number_of_times(costs_of, loop, trips):
    total, rows, step = costs_of(counting_loop(**loop))
    assert (rows["work"]["flops"], rows["work"]["runs"], rows["loop"]["flops"]) == (8, trips, 0)
    if trips is None:
        assert (rows["test"]["runs"], total["flops"], total["flops_loops_once"]) == (None, None, 10)
        assert (total["matmul_flops"], rows["work"]["assumed_runs"], step.whole.flops) == (0, 1, 10)
        assert total["num_unknown"] == step.num_with_unknown_runs > 0
        assert "without a known trip count" in step.notes[0]
    else:
        assert (rows["test"]["runs"], total["flops"], total["num_unknown"]) == (trips + 1, 10 * trips + 1, 0)


def test_a_config_may_lie_in_the_modules_list(costs_of):
    draft = counting_loop(end=None, backend_config_payload={"id": 1})
    draft.proto.payloads.extend([b"{}", b'{"known_trip_count":{"n":"4"}}'])
    assert costs_of(draft)[1]["work"]["runs"] == 4


def test_a_step_takes_the_dearest_branch(costs_of):
    draft = ModuleDraft("test")
    cheap = draft.begin("cheap")
    draft.add("tanh", VECTOR, draft.parameter(VECTOR), name="tanh")
    dear = draft.begin("dear")
    draft.add("negate", VECTOR, draft.parameter(VECTOR), name="negate")
    draft.begin("main")
    x = draft.parameter(VECTOR)
    draft.add("conditional", VECTOR, draft.parameter(FLAG), x, x, calls=[cheap, dear])
    total, rows, _ = costs_of(draft)
    assert (rows["tanh"]["runs"], rows["negate"]["runs"], total["flops"], total["transcendentals"]) == (0, 1, 8, 0)
    assert total["transcendentals_loops_once"] == 8


def test_a_dead_caller_adds_no_runs(costs_of):
    draft = ModuleDraft("test")
    called = draft.begin("called")
    draft.add("negate", VECTOR, draft.parameter(VECTOR), name="negate")
    draft.begin("main")
    x = draft.parameter(VECTOR)
    draft.add("call", VECTOR, x, calls=[called], name="dead")
    draft.add("call", VECTOR, draft.add("call", VECTOR, x, calls=[called]), calls=[called])
    total, rows, _ = costs_of(draft)
    assert (rows["negate"]["runs"], total["flops"], "dead" in rows) == (2, 16, False)


@pytest.mark.parametrize("op", [{"opcode": "custom-call", "custom_call_target": b"mine"}, {"opcode": "ragged-dot"}])
def test_an_unknown_op_is_null_and_is_counted(costs_of, op):
    draft, x = entry()
    unknown = draft.add(op.pop("opcode"), VECTOR, x, name="unknown", **op)
    total, rows, _ = costs_of(draft)
    assert (rows["unknown"]["flops"], total["flops"], total["num_unknown"]) == (None, None, 1)
    draft.add("negate", VECTOR, unknown)
    total, _, step = costs_of(draft)
    assert (total["flops"], total["num_unknown"]) == (8, 1)
    assert "leave out 1 instruction of unknown cost" in step.notes[0]


def test_a_count_past_64_bits_is_null(costs_of):
    draft, x = entry(shape := array_shape(2**27, 2**27))
    draft.add("dot", shape, x, x, dot_axes={"left_contracting": [1]}, name="product")
    total, rows, _ = costs_of(draft)
    assert (rows["product"]["flops"], total["flops"], total["num_unknown"]) == (None, None, 1)


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("target", [b"__cublas$gemm", b"__cublas$lt$matmul", b"__cublas$lt$matmul$f8"])
def test_a_product_of_cublas(costs_of, target, nested):
    draft, x = entry(array_shape(5, 3))
    config = {"dot_dimension_numbers": {"lhs_contracting_dimensions": ["0"]}}
    config = json.dumps({"gemm_backend_config": config} if nested else config).encode()
    result = tuple_shape(array_shape(3, 7), array_shape(100, element_type="s8"))
    y = draft.parameter(array_shape(5, 7))
    draft.add("custom-call", result, x, y, custom_call_target=target, backend_config=config)
    assert costs_of(draft)[0]["matmul_flops"] == 2 * 3 * 7 * 5


@pytest.mark.parametrize(
    ("target", "order"),
    [("Forward", "ifo"), ("BiasActivationForward", "ifo"), ("BackwardInput", "ofi"), ("BackwardFilter", "iof")],
)
def test_each_convolution_of_cudnn_costs_as_the_forward_one(costs_of, target, order):
    shapes = {"i": array_shape(2, 3, 10), "f": array_shape(5, 3, 4), "o": array_shape(2, 5, 4)}
    first, second, result = (shapes[letter] for letter in order)
    draft, x = entry(first)
    fields = {
        "window": {"axes": [{"size": 4, "stride": 2}]},
        "convolution_axes": {"input_feature": 1, "input_spatial": [2], "output_feature": 1, "output_spatial": [2]},
        "custom_call_target": f"__cudnn$conv{target}".encode(),
    }
    draft.add("custom-call", tuple_shape(result, array_shape(9)), x, draft.parameter(second), **fields)
    assert costs_of(draft)[0]["matmul_flops"] == 2 * (2 * 5 * 4) * (3 * 4)


@pytest.mark.parametrize(
    "groups",
    [
        {"replica_groups": [{"ids": [0, 1, 2, 3]}, {"ids": [4, 5, 6, 7]}]},
        {"device_list": {"replica_groups": [{"ids": [0, 1, 2, 3]}]}},
        {"iota_groups": {"num_groups": 2, "group_size": 4}},
        {"mesh_groups": {"mesh": {"axes": [{"size": 2}, {"size": 4}]}, "axes": [{"index": 1}]}},
        {"mesh_groups": {"mesh": {"axes": [{"size": 8}]}, "axes": [{"part": {"size": 4}}]}},
    ],
)
def test_a_collective_in_two_halves_counts_once(costs_of, groups):
    draft, x = entry()
    whole = array_shape(32)
    start = draft.add("all-gather-start", tuple_shape(VECTOR, whole), x, name="start", **groups)
    draft.add("all-gather-done", whole, start)
    _, rows, step = costs_of(draft)
    assert rows["start"]["group_size"] == 4
    assert [each.as_json() for each in step.collectives] == [
        {"operation": "all-gather", "count": 1, "runs": 1, "bytes": 128}
    ]


def test_a_collective_in_a_loop_of_unknown_length_has_null_bytes(costs_of):
    _, _, step = costs_of(counting_loop(end=None, work="all-reduce"))
    assert step.collectives[0].as_json() == {"operation": "all-reduce", "count": 1, "runs": None, "bytes": None}


@needs_reference_data
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.integration) for seed in range(1, 6))])
def test_a_module_that_makes_no_sense_is_counted_or_rejected(tmp_path, seed):
    choose, counted = random.Random(seed), 0
    for path in choose.choices(OPTIMIZED, k=15):
        proto = message_class("Module").FromString(path.read_bytes())
        instructions = [each for computation in proto.computations for each in computation.instructions]
        for spoiled in choose.choices(instructions, k=len(instructions) // 8 + 1):
            other = choose.choice(instructions)
            match choose.randrange(5):
                case 0 if other.opcode not in ("while", "call", "conditional", "get-tuple-element", "parameter"):
                    spoiled.opcode = other.opcode
                case 1:
                    spoiled.shape.CopyFrom(other.shape)
                case 2 if spoiled.opcode not in ("tuple", "get-tuple-element", "bitcast", "while", "conditional"):
                    del spoiled.operand_ids[choose.randrange(2) :]
                case 3:
                    spoiled.dot_axes.left_contracting.append(choose.randint(-9, 9))
                    spoiled.window.axes.add(size=choose.randint(-3, 3), stride=choose.randint(-3, 3))
        try:
            graph = Place("no-lake").one_graph(str(written(tmp_path / "spoiled.pb", proto)), DIFF_QUESTION)
        except GraphlakeError:
            continue
        with graph.open() as rows:
            counted += Side.read(rows, graph.key.graph_id, "line").cost.whole.flops >= 0
    assert counted
