"""The stage `costs` on the programs of a format of one's own, and its checks and plots."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from graphlake import GraphlakeError, Program
from graphlake.lake.in_memory import RowsInMemory
from graphlake.registry import load_registry
from graphlake.tables.costs import STEP_COSTS
from tests.lakes import build, graphlake, spoil, table
from tests.xla.modules import counting_loop, written

PLUGIN = '''
import json
import graphlake

@graphlake.program_format(suffixes=[".loop"])
def loops(file):
    """A loop around one product."""
    given, program = json.load(file), graphlake.Program()
    x = program.input("x", "f32", [4, 4])
    w = program.input("w", "f32", [4, 4], role="parameter")
    program.input("spare", "f32", [1])
    with program.computation("body") as body:
        flat = program.op("flat", "reshape", [x], "f32", [16], view_of=x, flops=0)
        program.output(program.op("product", "dot", [flat, w], "f32", [4, 4], module="head", **given["cost"]))
    program.output(program.op("loop", "loop", [], "f32", [4, 4], calls=[body], trip_count=given["trips"]))
    return program
'''
PRODUCT = {"flops": 144, "matmul_flops": 128}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loops.py").write_text(PLUGIN)
    Path("models").mkdir()
    for name, trips, cost in (("known", 3, PRODUCT), ("endless", None, PRODUCT), ("silent", 3, {})):
        Path(f"models/{name}.loop").write_text(json.dumps({"trips": trips, "cost": cost}))


def test_a_format_says_what_its_instructions_cost():
    build("models", "lake", stages=load_registry(["loops.py"]))
    columns = ("graph_id", "flops", "matmul_flops", "bytes_accessed", "flops_loops_once", "num_unknown")
    assert table("lake", "graph_costs")[columns].rows() == [
        ("models/endless", None, None, None, 144, 2),
        ("models/known", 432, 384, 576, 144, 0),
        ("models/silent", None, None, 576, None, 1),
    ]
    known = table("lake", "costs").filter(graph_id="models/known")
    assert known["node_id", "flops", "bytes_accessed", "runs"].rows() == [
        *((0, 0, 0, 1), (1, 0, 0, 1), (3, 0, 0, 3), (4, 144, 192, 3), (5, 0, 0, 1))
    ]
    build(None, "lake", stages=load_registry(["loops.py"]), options={"keep_unused_inputs": True})
    assert table("lake", "costs").filter(graph_id="models/known")["node_id"].to_list() == list(range(6))


def test_its_files_need_no_lake():
    def answer(*arguments):
        return json.loads(graphlake(*arguments, "--plugin", "loops.py", "--json").stdout)

    assert answer("cost", "models/known.loop", "--by", "module")["totals"][0]["label"] == "head"
    roles = {each["label"]: each["bytes"] for each in answer("memory", "models/known.loop", "--by", "role")["totals"]}
    assert roles == {"input": 64, "parameter": 64, "activation": 64, "output": 64}
    assert "FLOPs of a step are unknown" in graphlake("cost", "models/silent.loop", "--plugin", "loops.py").stdout


@pytest.mark.parametrize(
    ("cost", "error"),
    [({"flops": 1.5}, TypeError), ({"flops": -1}, ValueError), ({"matmul_flops": 2}, ValueError),
     ({"flops": 1, "matmul_flops": 2}, ValueError), ({"transcendentals": 2}, ValueError)],
)  # fmt: skip
def test_a_cost_that_cannot_be_is_refused(cost, error):
    with pytest.raises(error, match="'y'"):
        Program().op("y", "tanh", [], "f32", [1], **cost)


@pytest.mark.parametrize(
    ("name", "change", "check"),
    [
        ("costs", lambda rows: rows.slice(1), "cover_kept_nodes"),
        ("graph_costs", lambda rows: rows.with_columns(flops=rows["flops"] + 1), "totals_agree"),
    ],
)
def test_the_checks_can_fail(monkeypatch, name, change, check):
    written(Path("xla/loop.pb"), counting_loop(end=6).proto)
    spoil(monkeypatch, name, change)
    with pytest.raises(GraphlakeError, match=check):
        build("xla", "lake")


def test_the_plots():
    written(Path("xla/loop.pb"), counting_loop(end=6, work="all-reduce").proto)
    build("xla", "lake")
    rows = RowsInMemory()
    for declared in STEP_COSTS.writes:
        rows.write(declared, pa.table(table("lake", declared.name)))
    assert [plot.bars(rows) for plot in STEP_COSTS.plots] == [{"61 FLOP": 1}, {"all-reduce": 192}]
