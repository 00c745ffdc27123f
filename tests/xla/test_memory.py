import json
import random

import pytest

from graphlake.errors import BadFileError
from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.ir.buffers import MEMORY_TABLES
from graphlake.lake.in_memory import RowsInMemory
from graphlake.xla import walk
from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape
from graphlake.xla.limits import MAX_CALL_DEPTH
from graphlake.xla.linking import module_of
from graphlake.xla.memory import scheduled_memory
from graphlake.xla.schema import message_class, parse
from graphlake.xla.sizes import array_bytes, unpadded_bytes
from tests.reference import needs_reference_data
from tests.xla.modules import XLA_DATA

PROGRAMS = XLA_DATA / "programs"
# Of 1,000, 400 and 4 bytes.
BIG, SMALL, SCALAR = array_shape(250), array_shape(100), array_shape()


def tables_of(proto):
    module = module_of(proto)
    return tables_from(module, scheduled_memory("graph", module))


def tables_from(module, rows):
    """Rows by table, where `node_id` has become the instruction's name."""
    output = RowsInMemory()
    assert rows.memory.problems() == []
    rows.write(output)
    tables = {table.name: output.read(table).to_pylist() for table in MEMORY_TABLES}
    for row in (*tables["commands"], *tables["buffers"]):
        row["name"] = module.instructions[row["node_id"]].name
    return tables


def scheduled(draft):
    draft.schedule()
    return tables_of(draft.proto)


def peak(tables):
    return tables["graph_memory"][0]["peak_bytes"]


def column(tables, table, name):
    return [row[name] for row in tables[table]]


def main(draft=None):
    """With the entry begun, and one argument."""
    draft = draft or ModuleDraft("test")
    draft.begin("main")
    return draft, draft.parameter(BIG, name="x")


def at(line):
    return {"source_file": b"model.py", "source_line": line}


def reference(name):
    return parse("Module", (PROGRAMS / name / "optimized.pb").read_bytes())


@needs_reference_data
def test_peaks_are_xlas_own():
    answers = {path.parent.name: json.loads(path.read_text()) for path in PROGRAMS.glob("*/expected.json")}
    live_peaks = {
        name: each["xla_memory"] for name, each in answers.items() if "live_peak" in each.get("xla_memory", ())
    }
    assert len(live_peaks) >= 13
    for name, expected in live_peaks.items():
        tables = tables_of(reference(name))
        assert peak(tables) == pytest.approx(expected["live_peak"], rel=0.001), name
        command = tables["graph_memory"][0]["peak_command"]
        started = (row for row in tables["buffers"] if row["allocate_command"] <= command)
        alive = (row for row in started if row["deallocate_command"] is None or row["deallocate_command"] >= command)
        assert sum(row["bytes"] for row in alive) == peak(tables), name
        assert sum(row["bytes"] for row in tables["buffers"] if row["is_input"]) == expected["argument"], name


def test_arguments_live_throughout_and_constants_and_views_take_nothing():
    draft, x = main()
    product = draft.add("dot", SMALL, x, draft.add("constant", BIG), name="product")
    pair = draft.add("tuple", tuple_shape(SMALL, BIG), draft.add("bitcast", SMALL, product), x)
    draft.parameter(SMALL, name="late")
    draft.add("reduce", SCALAR, draft.add("get-tuple-element", SMALL, pair), name="sum")
    tables = scheduled(draft)
    assert column(tables, "buffers", "name") == ["x", "late", "product", "sum"]
    assert column(tables, "buffers", "deallocate_command") == [None, None, 7, None]
    assert column(tables, "commands", "live_bytes") == [1000, 1400, 1400, 1800, 1800, 1800, 1800, 1804]
    assert column(tables, "graph_memory", "kind") == ["scheduled"]


def test_each_array_of_a_tuple_has_a_life_of_its_own():
    draft, x = main()
    several = draft.add("custom-call", tuple_shape(BIG, array_shape(element_type="token"), tuple_shape(SMALL)), x)
    inner = draft.add("get-tuple-element", tuple_shape(SMALL), several, tuple_index=2)
    draft.add("reduce", SCALAR, draft.add("get-tuple-element", SMALL, inner))
    tables = scheduled(draft)
    assert column(tables, "buffers", "shape") == ["f32[250]{0}", "f32[250]{0}", "f32[100]{0}", "f32[]"]
    assert column(tables, "commands", "live_bytes") == [1000, 2400, 1400, 1400, 1404]
    assert (tables["commands"][1]["allocated_bytes"], tables["commands"][1]["lifetime"]) == (1400, 3)


@pytest.mark.parametrize(
    ("opcodes", "expected"),
    [
        (["tanh"], 2000),
        (["sort"], 2000),
        (["dynamic-update-slice"], 2000),
        (["reverse"], 3000),
        (["copy"], 3000),
        (["tanh", "abs"], 2000),
        (["tanh", "reverse"], 3000),
        (["bitcast", "dynamic-update-slice", "bitcast"], 2000),
    ],
)
def test_which_results_lie_in_their_operand(opcodes, expected):
    """Several opcodes make a fusion."""
    draft = ModuleDraft("test")
    fused, inner = draft.begin("fused"), draft.parameter(BIG)
    for opcode in opcodes:
        inner = draft.add(opcode, BIG, inner)
    _, x = main(draft)
    is_fusion = len(opcodes) > 1
    draft.add("fusion" if is_fusion else opcodes[0], BIG, draft.add("dot", BIG, x), calls=[fused] * is_fusion)
    assert peak(scheduled(draft)) == expected


def test_an_operand_that_is_needed_later_is_not_overwritten():
    draft, x = main()
    product = draft.add("dot", BIG, x)
    draft.add("add", BIG, product, draft.add("tanh", BIG, product))
    assert column(scheduled(draft), "commands", "live_bytes") == [1000, 2000, 3000, 3000]


def test_a_custom_call_writes_into_the_operand_that_it_names():
    draft, x = main()
    alias = {"output_index": [1], "operand_number": 1}
    draft.add("custom-call", tuple_shape(SCALAR, BIG), x, draft.add("dot", BIG, x), operand_aliases=[alias])
    assert peak(scheduled(draft)) == 2004


@pytest.mark.parametrize(("is_donated", "expected"), [(False, 2000), (True, 1000)])
def test_a_donated_argument_becomes_the_output(is_donated, expected):
    draft, x = main()
    draft.add("tanh", BIG, x)
    draft.proto.aliases.entries.extend([message_class("Alias")()] * is_donated)
    tables = scheduled(draft)
    assert (peak(tables), tables["buffers"][0]["is_output"]) == (expected, is_donated)


def test_a_donated_argument_is_free_between_its_copy_and_the_output():
    draft, x = main()
    copy = draft.add("copy", BIG, x)
    draft.add("add", BIG, copy, draft.add("reduce", SCALAR, copy))
    draft.proto.aliases.entries.add()
    assert column(scheduled(draft), "commands", "live_bytes") == [1000, 2000, 1004, 2004]


def test_a_loops_state_is_one_buffer_and_is_blamed_on_the_line_that_fills_it():
    draft = ModuleDraft("test")
    condition = draft.begin("condition")
    draft.add("reduce", array_shape(element_type="pred"), draft.parameter(BIG), name="verdict")
    body, state = draft.begin("body"), draft.parameter(BIG)
    row = draft.add("slice", SMALL, state, name="row")
    draft.add("dynamic-update-slice", BIG, state, row, name="update", metadata=at(7))
    _, x = main(draft)
    draft.add("while", BIG, draft.add("copy", BIG, x), calls=[body, condition])
    tables = scheduled(draft)
    assert (peak(tables), column(tables, "buffers", "name")) == (2401, ["x", "update", "verdict", "update"])
    assert column(tables, "commands", "operation")[-2:] == ["dynamic-update-slice", "while"]


def test_a_branch_does_not_hold_the_result_of_another():
    draft, branches = ModuleDraft("test"), []
    for name in ("first", "second"):
        branches.append(draft.begin(name))
        sums = draft.add("reduce", SCALAR, draft.add("dot", BIG, draft.parameter(BIG)))
        draft.add("broadcast", SMALL, sums)
    _, x = main(draft)
    draft.add("conditional", SMALL, draft.add("constant", SCALAR), x, x, calls=branches)
    assert peak(scheduled(draft)) == 2004


def test_a_value_without_a_line_is_blamed_on_its_fusion_or_on_what_it_is_for():
    draft = ModuleDraft("test")
    fused = draft.begin("fused")
    draft.add("bitcast", SMALL, draft.add("slice", SMALL, draft.parameter(BIG), name="inside", metadata=at(3)))
    _, x = main(draft)
    part, indices = draft.add("fusion", SMALL, x, calls=[fused]), draft.add("iota", BIG)
    draft.add("gather", SCALAR, part, draft.add("copy", BIG, indices), x, name="user", metadata=at(4))
    assert column(scheduled(draft), "buffers", "name") == ["x", "inside", "user", "user", "user"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (array_shape(3, 5, element_type="bf16"), 30),
        (array_shape(element_type="c128"), 16),
        (array_shape(3, element_type="pred"), 3),
        (array_shape(3, element_type="f8e4m3b11fnuz"), 3),
        (array_shape(5, element_type="s4"), 5),
        (array_shape(5, element_type="s4") | {"layout": {"element_bits": 4}}, 3),
        (array_shape(1625, 1625, 1117), 4 * 1625 * 1625 * 1117),
        (array_shape(4, 0), 0),
        (array_shape(*[2**62] * 60), UNKNOWN_BYTES),
        (array_shape(-(2**63), -2), UNKNOWN_BYTES),
        (array_shape(element_type="opaque"), UNKNOWN_BYTES),
        ({"element_type": 99}, UNKNOWN_BYTES),
    ],
)
def test_sizes(shape, expected):
    assert array_bytes(message_class("Shape")(**shape)) == expected


def tiled(dimensions, minor_to_major, *tiles, element_type="f32", **layout):
    layout |= {"minor_to_major": minor_to_major, "tiles": [{"dimensions": tile} for tile in tiles]}
    return message_class("Shape")(**array_shape(*dimensions, element_type=element_type) | {"layout": layout})


@pytest.mark.parametrize(
    ("shape", "padded", "unpadded"),
    [
        (tiled([1000, 3], [1, 0], [8, 128]), 4 * 1000 * 128, 12_000),
        (tiled([1000, 3], [0, 1], [8, 128]), 4 * 8 * 1024, 12_000),
        (tiled([5, 3, 3], [2, 1, 0], [8, 128], [2, 1], element_type="bf16"), 2 * 5 * 8 * 128, 90),
        (tiled([], [], [128]), 512, 4),
        (tiled([5, 3, 100], [2, 1, 0], [-(2**63), 8, 128]), 4 * 16 * 128, 6000),
        (tiled([10], [0], [128], element_type="pred", element_bits=32), 512, 10),
        (tiled([10], [0], [128], element_type="s4", element_bits=4), 64, 5),
        (tiled([10], [0], tail_alignment=16), 64, 40),
        (tiled([0, 3], [1, 0], [8, 128]), 0, 0),
    ],
)
def test_padding(shape, padded, unpadded):
    assert (array_bytes(shape), unpadded_bytes(shape)) == (padded, unpadded)


def test_a_constant_counts_once_however_often_it_runs_and_a_scalar_not_at_all():
    draft = ModuleDraft("test")
    called = draft.begin("called")
    draft.add("dot", BIG, draft.parameter(BIG), draft.add("constant", SMALL), draft.add("constant", SCALAR))
    _, x = main(draft)
    draft.add("constant", tuple_shape(BIG, SCALAR))
    draft.add("call", BIG, draft.add("call", BIG, x, calls=[called]), calls=[called])
    assert column(scheduled(draft), "graph_memory", "constant_bytes") == [1400]


def test_an_absurd_array_is_counted_as_unsized():
    draft, x = main()
    draft.add("custom-call", tuple_shape(array_shape(2**62, 2**62), SMALL), x)
    tables = scheduled(draft)
    assert (peak(tables), column(tables, "graph_memory", "num_unsized_buffers")) == (1400, [1])
    assert column(tables, "commands", "allocated_bytes") == [1000, None]


def nested_calls(depth, width):
    draft = ModuleDraft("test")
    called = draft.begin("leaf")
    draft.add("reverse", BIG, draft.parameter(BIG))
    for level in range(depth):
        caller, value = draft.begin(f"level{level}"), draft.parameter(BIG)
        for _ in range(width):
            value = draft.add("call", BIG, value, calls=[called])
        called = caller
    return draft


def test_a_computation_runs_once_for_each_call():
    assert column(scheduled(nested_calls(3, 2)), "commands", "operation").count("reverse") == 8
    assert peak(scheduled(nested_calls(MAX_CALL_DEPTH, 1))) == 2000


@pytest.mark.parametrize(
    ("depth", "width", "words"), [(80, 2, "more instructions than the limit"), (2000, 1, "nested 2,000 deep")]
)
def test_calls_are_bounded(depth, width, words):
    with pytest.raises(BadFileError, match=words):
        scheduled(nested_calls(depth, width))


def test_tuples_that_multiply_are_bounded(monkeypatch):
    monkeypatch.setattr(walk, "MAX_ARRAY_USES", 10_000)
    draft, value = main()
    for _ in range(2000):
        value = draft.add("tuple", tuple_shape(), value, value)
    with pytest.raises(BadFileError, match="more arrays than the limit"):
        scheduled(draft)


@needs_reference_data
@pytest.mark.parametrize("name", ["while_cond", "sort_gather_scatter"])
def test_a_damaged_module_is_refused_or_gives_sound_rows(name):
    opcodes = [
        "while",
        "call",
        "conditional",
        "fusion",
        "tuple",
        "get-tuple-element",
        "scatter",
        "bitcast",
        "parameter",
        "async-start",
        "all-gather-done",
        "recv-done",
        "copy",
    ]
    refusals = 0
    for rng in map(random.Random, range(120)):
        proto = reference(name)
        instructions = [each for computation in proto.computations for each in computation.instructions]
        victim, other = rng.sample(instructions, 2)
        match rng.randrange(6):
            case 0 | 1:
                victim.opcode = rng.choice(opcodes)
            case 2:
                victim.shape.CopyFrom(other.shape)
            case 3:
                victim.tuple_index = victim.parameter_number = rng.choice([-1, 1, 99])
            case 4:
                del victim.operand_ids[rng.randrange(2) :]
            case 5:
                del proto.schedule.entries[0]
        try:
            assert peak(tables_of(proto)) > 0
        except BadFileError:
            refusals += 1
    assert 0 < refusals < 120
