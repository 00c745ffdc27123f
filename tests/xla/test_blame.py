"""Source lines, modules and roles, in the user's terms."""

import json

import pytest

from graphlake.ir.short_paths import ShortPaths
from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape
from tests.lakes import graphlake
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import VECTOR, expected_of, instruction_columns, linked, short_name, written

FLAX = sorted(DATA.glob("flax/*/optimized.pb"))
LIBRARY = b"/v/lib/python3.11/site-packages/flax/linen/linear.py"


def totals(path, by):
    peak = json.loads(graphlake("memory", path, "--by", by, "--json").stdout)
    return peak["peak_bytes"], {total["label"]: total["bytes"] for total in peak["totals"]}


def columns_of(*metadata, arguments=()):
    """The columns of a module with these arguments, and then one op for each of the metadata."""
    draft = ModuleDraft("test")
    draft.begin("main")
    for name in arguments:
        draft.parameter(VECTOR, metadata={"op_name": name.encode()})
    for each in metadata:
        draft.add("iota", VECTOR, metadata={"op_name": each.encode()} if isinstance(each, str) else each)
    return draft, lambda name: list(instruction_columns("g", linked(draft))[name])


@needs_reference_data
def test_the_peak_of_a_scanned_transformer_is_the_users():
    peak, by_line = totals(DATA / "flax/flax_step/optimized.pb", "line")
    assert sum(size for line, size in by_line.items() if line.startswith("/app/model.py:")) > 0.8 * peak
    file, _, line = next(iter(by_line)).rpartition(":")
    assert file == "/app/model.py"
    assert "gelu" in (DATA / "flax/model.py").read_text().splitlines()[int(line) - 1]
    assert list(totals(DATA / "flax/flax_step/optimized.pb", "module")[1])[:3] == [
        *("blocks/mlp", "blocks/attn", "blocks/mlp/up")
    ]


@needs_reference_data
@pytest.mark.parametrize("path", FLAX, ids=short_name)
def test_the_roles_of_a_train_step(path):
    peak, by_role = totals(path, "role")
    expected = expected_of(path)["argument_bytes_by_pytree"]
    assert by_role.keys() - {"output"} == {*expected, "activation"}
    assert sum(by_role.values()) == peak
    assert all(by_role[role] == size for role, size in expected.items() if role != "state.params")
    # A donated weight's memory is free between its last use and its update.
    assert 0 < by_role["state.params"] <= expected["state.params"]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([(1, 0), (2, 1), (3, 2)], ("model.py", 2)),
        ([(3, 0), (2, 1), (3, 2), (3, 3)], ("model.py", 2)),
        ([(3, 0), (3, 1)], (LIBRARY.decode(), 3)),
        ([(3, 2), (3, 1)], (LIBRARY.decode(), 3)),
        ([(3, 99)], (LIBRARY.decode(), 3)),
    ],
    ids=["innermost", "between libraries", "only libraries", "a cycle", "a lost parent"],
)
def test_the_line_is_the_innermost_of_the_users(frames, expected):
    draft, column = columns_of({"frame_id": len(frames)})
    index = draft.proto.stack_frames
    index.file_names.extend([b"train.py", b"model.py", LIBRARY])
    for number in (1, 2, 3):
        index.locations.add(file_id=number, line=number)
    for location, parent in frames:
        index.frames.add(location_id=location, parent_id=parent)
    assert (*column("source_file"), *column("source_line")) == expected


@pytest.mark.parametrize(
    ("op_name", "module"),
    [
        ("jit(step)/jvp(Model)/while/body/closed_call/blocks/mlp/up/dot_general", "blocks/mlp/up"),
        ("jit(f)/transpose(jvp(Model))/checkpoint/rematted_computation/attn/...qd,...kd->...qk/dot", "attn"),
        ("jit(step)/jit(main)/transpose(jvp(encoder))/jit(relu)/max", "encoder"),
        ("jit(step)/jvp(Model)/shard_map/dot_general", "Model"),
        ("jit(step)/cond/branch_1_fun/body/add", "body"),
        ("jit(step)/transpose(jvp(while))/body/dot_general[dimension_numbers=((1,), (1,)) name=a/b]", None),
        ("jit(step)/head/mul;jit(step)/tail/add", "head"),
        ("gradient_tape/dense/MatMul", "dense"),
        ("jit(step)/jvp()/mul", None),
    ],
)  # fmt: skip
def test_a_module_is_the_scopes_that_the_user_made(op_name, module):
    assert columns_of(op_name)[1]("module") == [module]


def test_the_names_of_two_models_tell_their_layers_apart():
    _, column = columns_of("jit(f)/Encoder/attn/add", "jit(f)/Decoder/attn/add")
    assert column("module") == ["Encoder/attn", "Decoder/attn"]


def test_a_function_that_is_not_inlined_yet_is_in_its_callers_module():
    draft = ModuleDraft("test")
    called = draft.begin("relu")
    draft.add("negate", VECTOR, draft.parameter(VECTOR), metadata={"op_name": b"up/neg"})
    draft.begin("main")
    draft.add("call", VECTOR, draft.parameter(VECTOR), calls=[called], metadata={"op_name": b"jit(f)/mlp/closed_call"})
    assert instruction_columns("g", linked(draft))["module"] == [None, "mlp/up", None, "mlp"]


def test_arguments_have_their_paths_roles_and_modules():
    cases = {
        "state.params['mlp']['up']['kernel']": ("state.params", "mlp/up"),
        "state.opt_state[0].mu['mlp']['up']['kernel']": ("state.opt_state", "mlp/up"),
        "state['opt_state'][0]": ("state['opt_state']", None),
        "params['Dense_0']['bias']": ("params", None),
        "batch['image']": ("batch", None),
        "args[1]['w']": ("args[1]", None),
        "tokens": ("tokens", None),
    }
    _, column = columns_of("jit(f)/mlp/up/dot_general", arguments=[*cases, "", "XLA_Args"])
    assert column("argument") == [*cases, "#7", "#8", None]
    assert list(zip(column("role"), column("module"), strict=True)) == [
        *cases.values(),
        *[("input", None)] * 2,
        (None, "mlp/up"),
    ]


def at(line):
    return {"source_file": b"model.py", "source_line": line}


@pytest.mark.parametrize("how", ["plain", "fused", "called", "carried"])
def test_a_stack_is_blamed_on_the_value_that_it_stores(tmp_path, how):
    draft, row, stack = ModuleDraft("test"), array_shape(1, 4), array_shape(100, 4)
    state = tuple_shape(VECTOR, stack)

    def store(into, value):
        return draft.add("dynamic-update-slice", stack, into, draft.add("reshape", row, value), metadata=at(9))

    if how in ("fused", "called"):
        storing = draft.begin("storing")
        draft.proto.computations[-1].is_fusion = how == "fused"
        store(draft.parameter(stack), draft.parameter(VECTOR))
    body, whole = draft.begin("body"), draft.parameter(state)
    x, so_far = (draft.add("get-tuple-element", s, whole, tuple_index=n) for n, s in enumerate([VECTOR, stack]))
    y = draft.add("tanh", VECTOR, x, metadata=at(5))
    if how in ("fused", "called"):
        stored = draft.add("fusion" if how == "fused" else "call", stack, so_far, y, calls=[storing], metadata=at(9))
    else:
        stored = store(so_far, x if how == "carried" else y)
    draft.add("tuple", state, y, stored)
    condition, _ = draft.begin("condition"), draft.parameter(state)
    draft.add("constant", array_shape(element_type="pred"))
    draft.begin("main")
    first = draft.add("negate", VECTOR, draft.parameter(VECTOR), metadata=at(1))
    zeros = draft.add("broadcast", stack, draft.add("constant", array_shape()), metadata=at(9))
    draft.add("while", state, draft.add("tuple", state, first, zeros), calls=[body, condition], metadata=at(9))
    draft.schedule()
    _, by_line = totals(written(tmp_path / "scan.pb", draft.proto), "line")
    assert next(iter(by_line)) == ("model.py:9" if how == "carried" else "model.py:5")


def test_an_update_outside_a_loop_answers_for_its_own_buffer(tmp_path):
    draft = ModuleDraft("test")
    draft.begin("main")
    small = draft.add("tanh", VECTOR, draft.parameter(VECTOR), metadata=at(1))
    large = draft.add("iota", array_shape(400), metadata=at(2))
    draft.add("dynamic-update-slice", array_shape(400), large, small, metadata=at(3))
    draft.schedule()
    assert totals(written(tmp_path / "update.pb", draft.proto), "line")[1]["model.py:1"] == 16


def test_a_donated_buffer_keeps_its_role_after_it_is_overwritten(tmp_path):
    draft = ModuleDraft("test")
    draft.begin("main")
    weights = draft.parameter(VECTOR, metadata={"op_name": b"state.params['w']"})
    small = draft.add("slice", array_shape(1), weights)
    updated = draft.add("broadcast", VECTOR, small)
    wide = draft.add("broadcast", array_shape(100, 4), updated)
    draft.add("tuple", tuple_shape(VECTOR, wide.shape), updated, wide)
    draft.proto.aliases.entries.add(output_index=[0], parameter_number=0)
    draft.schedule()
    assert totals(written(tmp_path / "step.pb", draft.proto), "role")[1] == {"output": 1600, "state.params": 16}


def test_paths_are_as_short_as_tells_them_apart():
    files = ["/home/a/net/model.py", "/home/a/old/model.py", r"C:\work\train.py", "/home/a/net/__init__.py"]
    short = ShortPaths([*files, LIBRARY.decode()])
    assert [short(f"{file}:3") for file in (*files, LIBRARY.decode())] == [
        *("net/model.py:3", "old/model.py:3", "train.py:3", "net/__init__.py:3", "flax/linen/linear.py:3")
    ]
    assert (short("parameter"), short(files[0])) == ("parameter", "net/model.py")


def test_explain_prints_and_draws_short_paths(tmp_path):
    draft = ModuleDraft("test")
    draft.begin("main")
    first = draft.add("iota", VECTOR, metadata={"source_file": b"/home/a/net/model.py", "source_line": 1})
    draft.add("tanh", VECTOR, first, metadata={"source_file": b"/home/a/train.py", "source_line": 2})
    path = written(tmp_path / "step.pb", draft.proto)
    for drawing in ((), ("--dot",)):
        output = graphlake("explain", path, 0, *drawing).stdout
        assert ("model.py:1" in output, "train.py:2" in output, "/home/a" in output) == (True, True, False)
