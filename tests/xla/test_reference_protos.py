"""Real modules against XLA's own answers and the dataset's files."""

import json
import re
from collections import Counter

import numpy as np
import pytest

from graphlake.ir.tables import INSTRUCTIONS, OPERANDS
from graphlake.xla.arrays import graph_arrays
from graphlake.xla.contents import graphs_in
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import (
    REFERENCE_PROTOS,
    XLA_DATA,
    assert_has_arrays,
    dead_names,
    expected_of,
    instruction_columns,
    module_in,
    operand_columns,
    short_name,
    source_file,
    stage_of,
)

pytestmark = needs_reference_data

UNET_PROTO = DATA / "tpugraphs/pb/module_tuning_data_layout.pb"
UNET_WITHOUT_RUNS = XLA_DATA / "dataset/unet_3d.no_runs.pb"
UNET_NPZ = DATA / "tpugraphs/npz/layout/xla/default/valid/unet_3d.4x4.bf16.npz"
PRINTED = re.compile(r"^ +(?:ROOT )?%?(\S+) = (.+?) [a-z][\w-]*\(", re.MULTILINE)


def assert_has_rows(module, expected, text):
    rows = INSTRUCTIONS.rows(instruction_columns("g", module)).to_pylist()
    uses = {kind: [[] for _ in rows] for kind in ("operand", "call", "control")}
    for use in OPERANDS.rows(operand_columns("g", module)).to_pylist():
        assert use["position"] == len(uses[use["kind"]][use["node_id"]])
        uses[use["kind"]][use["node_id"]].append(use["producer"])
    names = [row["name"] for row in rows]
    assert names == expected["names"]
    assert uses["operand"] == expected["operands"]
    controls = [[names[node], names[other]] for node, others in enumerate(uses["control"]) for other in others]
    assert controls == expected["control_edges"]
    places = [row["source_file"] and f"{row['source_file']}:{row['source_line'] or 0}" for row in rows]
    assert places == expected["source"]
    assert Counter(row["computation"] for row in rows) == expected["computations"]
    assert Counter(row["operation"] for row in rows) == expected["opcodes"]
    for name, call in expected["custom_calls"].items():
        assert rows[names.index(name)]["has_side_effect"] == call["side_effect"]
    if "written by hand" not in text:
        printed, shapes = dict(PRINTED.findall(text)), {row["name"]: row["shape"] for row in rows}
        assert len(printed) > len(rows) * 0.8
        assert {name: shapes[name] for name in printed} == printed


@pytest.mark.parametrize("path", REFERENCE_PROTOS, ids=short_name)
def test_a_program(path):
    module, stage, expected = module_in(path), stage_of(path), expected_of(path)
    assert_has_arrays(module, path.with_name(f"{stage}.arrays"))
    assert_has_rows(module, expected[stage], expected["made_with"] + path.with_name(f"{stage}.hlo").read_text())
    if stage == "unoptimized":
        assert dead_names(module) == {*expected["dead_code"]["removed"], *expected["dead_code"]["unused_parameters"]}


@pytest.mark.parametrize("path", [UNET_PROTO, UNET_WITHOUT_RUNS], ids=short_name)
def test_the_unet_proto_equals_the_real_file(path):
    module = module_in(path)
    assert_has_arrays(module, UNET_NPZ)
    assert_has_rows(module, expected_of(UNET_WITHOUT_RUNS)["module"], (XLA_DATA / "dataset/unet_3d.hlo").read_text())


def test_each_layout_run_is_a_row_of_the_real_file():
    [graph], _ = graphs_in(source_file(UNET_PROTO), "layout-custom")
    rows = expected_of(UNET_WITHOUT_RUNS)["layout"]["rows_in_the_real_npz"]
    with np.load(UNET_NPZ) as real:
        np.testing.assert_array_equal(graph.runs.config_runtime, real["config_runtime"][rows], strict=True)
        np.testing.assert_array_equal(
            next(graph.runs.chunks(np.float32, len(rows))), real["node_config_feat"][rows], strict=True
        )
        np.testing.assert_array_equal(graph.runs.node_config_ids, real["node_config_ids"], strict=True)


def test_each_kernel_has_its_configs():
    graphs, warnings = graphs_in(source_file(DATA / "tpugraphs/pb/op_tuning_data.pb", "testdata"), "tile-custom")
    expected = expected_of(UNET_WITHOUT_RUNS)["tile"]
    assert warnings == []
    assert {graph.graph_id: len(graph.runs.config_runtime) for graph in graphs} == {
        f"testdata/{fingerprint}": kernel["configs"] for fingerprint, kernel in expected.items()
    }
    for graph in graphs:
        [path] = DATA.glob(f"tpugraphs/npz/tile/xla/*/{graph.graph_id.replace('/', '_')}.npz")
        of_module = graph_arrays(graph.module)
        arrays = vars(of_module) | {"node_feat": of_module.node_feat} | vars(graph.runs)
        with np.load(path) as converted:
            for name in converted:
                np.testing.assert_array_equal(arrays[name], converted[name], name, strict=True)


def test_the_modules_of_a_dump():
    for name, expected in json.loads((XLA_DATA / "xla_dump.json").read_text())["modules"].items():
        module = module_in(XLA_DATA / "xla_dump" / name)
        edges = len(graph_arrays(module).edge_index)
        assert {"module": module.proto.name, "instructions": module.num_nodes, "edges": edges} == expected
