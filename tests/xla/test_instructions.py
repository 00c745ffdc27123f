import numpy as np
import pyarrow as pa
import pytest

from graphlake.ir.checks import INSTRUCTION_CHECKS
from graphlake.ir.tables import EDGES, GRAPHS, INSTRUCTIONS, NODE_ROLES, OPERANDS, TENSORS
from graphlake.xla.arrays import graph_arrays
from graphlake.xla.drafting import array_shape, tuple_shape
from graphlake.xla.instructions import program_columns
from graphlake.xla.sizes import TOKEN
from graphlake.xla.synthetic import write_sample
from tests.xla.modules import VECTOR, entry_draft, instruction_columns, linked, module_in, operand_columns


def test_a_line_comes_from_the_metadata_or_a_stack_frame():
    draft, x = entry_draft()
    draft.proto.stack_frames.file_names.extend([b"outer.py", b"inner\xff.py"])
    draft.proto.stack_frames.locations.add(file_id=2, line=30)
    for location in (5, 1):
        draft.proto.stack_frames.frames.add(location_id=location)
    draft.add("abs", VECTOR, x, metadata={"op_name": b"f/abs", "source_file": b"model.py", "source_line": 7})
    for frame in (2, 1, 3, -1):
        draft.add("abs", VECTOR, x, metadata={"frame_id": frame})
    rows = INSTRUCTIONS.rows(instruction_columns("g", linked(draft))).to_pydict()
    assert rows["op_name"] == [None, "f/abs", None, None, None, None]
    assert rows["source_file"] == [None, "model.py", "inner\ufffd.py", None, None, None]
    assert rows["source_line"] == [None, 7, 30, None, None, None]


def test_a_place_in_the_parsed_text_is_no_source_line():
    draft, x = entry_draft()
    draft.proto.stack_frames.file_names.append(b"-")
    draft.proto.stack_frames.locations.add(file_id=1, line=4)
    draft.proto.stack_frames.frames.add(location_id=1)
    for metadata in ({"frame_id": 1}, {"source_file": b"-", "source_line": 5}, {"source_file": b"-.py"}):
        draft.add("abs", VECTOR, x, metadata=metadata)
    rows = INSTRUCTIONS.rows(instruction_columns("g", linked(draft))).to_pydict()
    assert rows["source_file"] == [None, None, None, "-.py"]
    assert rows["source_line"] == [None] * 4


class Rows(dict):
    """Stands for a shard."""

    def read(self, table, columns=None):
        return self[table.name]

    def num_rows(self, table):
        return self[table.name].num_rows


@pytest.fixture
def shard(tmp_path):
    write_sample(tmp_path)
    module = module_in(tmp_path / "mlp.pb")
    arrays = graph_arrays(module)
    consumer, producer = arrays.edge_index.T
    edges = {"edge_id": np.arange(len(consumer)), "consumer": consumer, "producer": producer}
    edges |= {"graph_id": ["g"] * len(consumer), "kind": np.where(arrays.is_call, "call", "operand")}
    return Rows(
        {
            GRAPHS.name: pa.table({"graph_id": ["g"], "num_nodes": [module.num_nodes]}),
            NODE_ROLES.name: pa.table({"graph_id": ["g"]}),
            EDGES.name: EDGES.rows(edges),
            INSTRUCTIONS.name: INSTRUCTIONS.rows(instruction_columns("g", module)),
            TENSORS.name: program_columns(module, np.empty(0, int)).rows(TENSORS, "g"),
            OPERANDS.name: OPERANDS.rows(operand_columns("g", module)),
        }
    )


def findings_of(shard):
    return [finding for check in INSTRUCTION_CHECKS for finding in check.find(shard)]


def test_the_checks_pass_what_is_written(shard):
    assert findings_of(shard) == []


@pytest.mark.parametrize(
    ("table", "findings"),
    [
        ("instructions", ["g: it has 21 nodes, but 20 instructions", "g: node 0 has a tensor, but no instruction"]),
        ("operands", ["g: edge 0 is no operand of node 2"]),
        ("edges", ["g: node 2 uses 0, but has no such operand edge"]),
    ],
)
def test_the_checks_find_a_lost_row(shard, table, findings):
    shard[table] = shard[table].slice(1)
    assert findings_of(shard) == findings


def test_the_checks_find_an_instruction_that_is_no_node(shard):
    rows = shard["instructions"]
    shard["instructions"] = rows.set_column(1, "node_id", pa.array(np.arange(rows.num_rows) + 1))
    assert findings_of(shard) == ["g: instruction 21 is no node", "g: node 0 has a tensor, but no instruction"]


def test_tensors_are_the_arrays_of_each_result():
    draft, x = entry_draft()
    nested = tuple_shape(VECTOR, tuple_shape(array_shape(2, 3), {"element_type": TOKEN}))
    draft.add("custom-call", nested, x)
    tensors = program_columns(linked(draft), np.empty(0, int)).rows(TENSORS, "g")
    assert tensors.select(["node_id", "position", "dtype", "dims", "bytes", "is_output"]).to_pydict() == {
        "node_id": [0, 1, 1],
        "position": [0, 0, 1],
        "dtype": ["f32"] * 3,
        "dims": [[4], [4], [2, 3]],
        "bytes": [16, 16, 24],
        "is_output": [False, True, True],
    }
