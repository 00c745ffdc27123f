"""What pruning and the memory estimate make of a `Program`."""

import random

import numpy as np
import pytest

import graphlake
from graphlake import Program, program_format
from graphlake.ir import program as program_module
from graphlake.ir.shapes import tensor_bytes
from graphlake.registry import load_registry
from tests.lakes import build, rejected, table
from tests.test_docs import blocks


def lake_of(folder, programs, **options):
    """Each file holds the name of its program."""

    @program_format(suffixes=[".name"])
    def named(file):
        return programs[file.read().decode()]

    (folder / "p").mkdir(exist_ok=True)
    for name in programs:
        (folder / f"p/{name}.name").write_text(name)
    build(folder / "p", folder / "lake", stages=load_registry([named]), options=options)
    assert rejected(folder / "lake") == {}
    return folder / "lake"


def removed(lake, graph_id):
    names = table(lake, "instructions").filter(graph_id=graph_id)["name"]
    return [names[node] for node in table(lake, "removed_nodes").filter(graph_id=graph_id)["node_id"]]


def test_the_example_of_all_keywords(tmp_path):
    names = {"graphlake": graphlake}
    exec(blocks("docs/formats.md", "python")[1], names)
    lake = lake_of(tmp_path, {"a": names["program"]})
    assert table(lake, "instructions")["name", "computation", "shape", "has_side_effect", "module"].rows()[2:] == [
        ("halves", "main", "(f32[4,4], f32[4,4])", False, None),
        ("squashed", "then", "f32[4,4]", False, "head"),
        ("y", "main", "f32[4,4]", False, None),
        ("log", "main", "()", True, None),
    ]
    assert table(lake, "instructions")["source_file", "source_line"].row(0) == ("model.py", 3)
    assert table(lake, "operands")["node_id", "kind", "producer", "result"].rows()[-3:] == [
        (4, "call", 3, None),
        (4, "operand", 1, 0),
        (5, "operand", 2, 1),
    ]
    assert table(lake, "tensors").drop_nulls()["node_id", "position", "base_node_id"].rows() == [(2, 0, 0), (2, 1, 0)]
    assert removed(lake, "p/a") == []
    # The branch's result lives until its caller has run.
    assert table(lake, "commands")["live_bytes"].to_list() == [128, 129, 129, 193, 257, 193]


def test_a_computation_lives_and_dies_with_its_caller(tmp_path):
    program = Program()
    x, captured = program.input("x", "f32", [4]), program.input("captured", "f32", [4])
    with program.computation("body") as dead:
        program.input("dead_argument", "f32", [4])
        program.output(program.op("inner", "add", [captured, captured], "f32", [4]))
    program.op("dead_call", "call", [x], "f32", [4], calls=[dead])
    with program.computation("body") as writing:
        program.input("unused_argument", "f32", [4])
        program.op("idle", "abs", [x], "f32", [4])
        program.op("write", "add_", [x], "f32", [4], view_of=x, side_effect=True)
    program.op("unused_call", "call", [], results=[], calls=[writing])
    with program.computation("never_called"):
        program.op("print", "print", [captured], results=[], side_effect=True)
    program.output(x)
    lake = lake_of(tmp_path, {"a": program})
    assert removed(lake, "p/a") == [
        "captured",
        "dead_argument",
        "inner",
        "dead_call",
        "unused_argument",
        "idle",
        "print",
    ]
    assert table(lake, "instructions")["computation"].unique(maintain_order=True).to_list()[1:3] == ["body", "body (2)"]
    lake_of(tmp_path, {"a": program}, keep_unused_inputs=True)
    assert removed(lake, "p/a") == ["dead_argument", "inner", "dead_call", "idle", "print"]


def test_an_unknown_size_is_null_and_is_counted(tmp_path):
    program = Program()
    inputs = [
        program.input(name, *shape)
        for name, shape in {"a": ("f32", [None, 2]), "b": ("f32", None), "c": ("string", [3]), "d": (None, [3])}.items()
    ]
    program.output(program.op("y", "mix", inputs, "int8", [np.int64(5)]))
    lake = lake_of(tmp_path, {"a": program})
    assert table(lake, "tensors")["dims", "bytes"].rows()[:2] == [([None, 2], None), (None, None)]
    assert table(lake, "instructions")["shape"].to_list() == ["f32[?,2]", "f32[...]", "string[3]", "?[3]", "int8[5]"]
    assert table(lake, "graph_memory")["peak_bytes", "num_unsized_buffers"].row(0) == (5, 4)


def random_program(rng):
    """Return a program, the names of its dead nodes, and its live bytes as a simulation finds them."""
    program, nodes, values = Program(), [], []
    storage_of, size_of = {}, {}
    for number in range(rng.randrange(1, 25)):
        name, is_input = f"n{number}", not values or rng.random() < 0.2
        operands = [] if is_input else rng.choices(values, k=rng.randrange(1, 4))
        bases = [rng.choice([None, None, *operands[:1]]) for _ in range(1 if is_input else rng.randrange(4))]
        results = [("u8", [rng.randrange(1, 100)], base) for base in bases]
        has_effect = not is_input and rng.random() < 0.1
        if is_input:
            new = [program.input(name, *results[0][:2])]
        else:
            new = program.op(name, "op", operands, results=results, side_effect=has_effect)
        for value, base in zip(new, bases, strict=True):
            storage_of[value], size_of[value] = storage_of[base] if base else value, value.dims[0]
        nodes.append((name, is_input, has_effect, operands, new))
        values += new
    program.output(*(outputs := rng.choices(values, k=2)))

    needed, kept = set(outputs), []
    for node in reversed(nodes):
        _, _, has_effect, operands, new = node
        if has_effect or needed.intersection(new):
            needed.update(operands)
            kept.insert(0, node)
    kept.sort(key=lambda node: not node[1])
    staying = [*outputs, *(new[0] for _, is_input, _, _, new in kept if is_input)]
    live = []
    for step, (*_, new) in enumerate(kept):
        made = {storage_of[value] for *_, its_values in kept[: step + 1] for value in its_values}
        wanted = [*staying, *new, *(value for *_, operands, _ in kept[step:] for value in operands)]
        live.append(sum(size_of[storage] for storage in made & {storage_of[value] for value in wanted}))
    return program, [node[0] for node in nodes if node not in kept], live


def test_random_programs_agree_with_a_simulation(tmp_path):
    cases = {f"r{seed}": random_program(random.Random(seed)) for seed in range(25)}
    lake = lake_of(tmp_path, {name: program for name, (program, _, _) in cases.items()})
    commands, removed_nodes = table(lake, "commands"), table(lake, "removed_nodes")
    assert removed_nodes.height > 50
    for name, (_, dead, live) in cases.items():
        assert [f"n{node}" for node in removed_nodes.filter(graph_id=f"p/{name}")["node_id"]] == dead, name
        assert commands.filter(graph_id=f"p/{name}")["live_bytes"].to_list() == live, name


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        *(("f32", 12), ("bf16", 6), ("pred", 3), ("s4", 2), ("c128", 48), ("f8e4m3fn", 3), ("token", 0)),
        *(("float64", 24), ("bfloat16", 6), ("bool", 3), ("uint8", 3), ("float8_e5m2", 3), ("complex64", 24)),
        *(("utf8", None), ("float", None), ("F32 ", None), ("float4_e2m1fn_x2", None)),
    ],
)
def test_the_size_of_three_elements(dtype, size):
    assert tensor_bytes(dtype, [3]) == size


def test_a_huge_tensor_has_no_size():
    assert [tensor_bytes("u8", [1 << 20, size]) for size in (1 << 20, 1 << 50)] == [1 << 40, None]


def calling_itself(program, x):
    with program.computation("body") as body:
        program.op("y", "call", [x], "f32", [], calls=[body])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda program, x: program.op("y", "abs", ["x"], "f32", []), "the operands of 'y' must be values"),
        (lambda program, x: Program().op("y", "abs", [x], "f32", []), "the operands of 'y' must be values"),
        (lambda program, x: program.output([x]), "the outputs must be values"),
        (lambda program, x: program.input(b"y", "f32", []), "an instruction's name must be a str, not b'y'"),
        (lambda program, x: program.input("y", np.float32, []), "the dtype of 'y' must be a str"),
        (lambda program, x: program.input("y", "f32", ["batch"]), "the dims of 'y' must be a list of integers"),
        (lambda program, x: program.input("y", "f32", [2.5]), "the dims of 'y' must be a list of integers"),
        (lambda program, x: program.input("y", "f32", [], source="a.py:3"), "must be a pair of a file and a line"),
        (lambda program, x: program.input("y", "f32", [], source=("a.py", 0)), "lines count from 1"),
        (lambda program, x: program.op("y", "abs", [x], "f32", results=[]), "has `results`, so give each one's"),
        (lambda p, x: p.input("w", "f32", [], view_of=p.op("y", "abs", [x])), "a view only of another input"),
        (calling_itself, "after their `with` blocks have ended"),
    ],
)
def test_misuse_is_named(misuse, message):
    program = Program()
    with pytest.raises((TypeError, ValueError), match=message):
        misuse(program, program.input("x", "f32", []))


@pytest.mark.parametrize("limit", ["MAX_INSTRUCTIONS", "MAX_USES"])
def test_a_program_past_a_limit_is_refused_at_once(monkeypatch, limit):
    monkeypatch.setattr(program_module, limit, 1)
    program = Program()
    x = program.input("x", "f32", [])
    with pytest.raises(ValueError, match="than the limit of 1"):
        program.op("y", "abs", [x], "f32", [])


def test_a_conditional_takes_its_dearest_branch_and_a_branchs_weight_is_the_programs(tmp_path):
    program, branches = Program(), []
    x = program.input("x", "f32", [2])
    for flops in (5, 7):
        with program.computation("branch") as branch:
            weight = program.input(f"w{flops}", "f32", [flops], role="parameter", of_program=True)
            program.output(program.op("y", "dot", [x, weight], "f32", [2], flops=flops, bytes_accessed=3))
        branches.append(branch)
    program.output(program.op("z", "if", [x], "f32", [2], calls=branches, is_conditional=True))
    program.assume("batch", 2, "default")
    lake = lake_of(tmp_path, {"a": program})
    assert table(lake, "graph_costs")["flops", "bytes_accessed"].row(0) == (7, 3)
    assert table(lake, "instructions").filter(role="parameter")["computation"].to_list() == ["main", "main"]
    assert table(lake, "assumed_sizes")["name", "size", "origin"].rows() == [("batch", 2, "default")]
