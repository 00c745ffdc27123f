"""Making and reading modules in tests."""

import json
from pathlib import Path

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.reach import reach
from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.ir.tables import INSTRUCTIONS
from graphlake.sources.blob import Blob
from graphlake.sources.catalog import SourceFile
from graphlake.util.arrays import mask_of
from graphlake.util.digest import content_digest
from graphlake.xla.arrays import graph_arrays
from graphlake.xla.contents import graphs_in
from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape
from graphlake.xla.effects import must_stay
from graphlake.xla.instructions import program_columns
from graphlake.xla.linking import module_of
from graphlake.xla.schema import message_class
from tests.reference import DATA

XLA_DATA = DATA / "xla"
REFERENCE_PROTOS = sorted(XLA_DATA.glob("programs/*/*.pb"))
FIVE_ARRAYS = ("node_opcode", "node_feat", "edge_index", "node_config_ids", "node_splits")
VECTOR = array_shape(4)


def short_name(path):
    return f"{path.parent.name}/{path.name}"


def stage_of(path):
    return "unoptimized" if path.name.startswith(("unoptimized", "stablehlo")) else "optimized"


def expected_of(path):
    return json.loads(path.with_name("expected.json").read_text())


def source_file(path, graph_id="folder/stem"):
    with Path(path).open("rb") as file:
        return SourceFile(str(path), "none", graph_id, content_digest(file), Blob(str(path), Path(path).stat().st_size))


def module_in(path):
    [graph], warnings = graphs_in(source_file(path), XLA_PROGRAMS)
    assert warnings == []
    return graph.module


def written(path, content):
    """Of bytes or a message."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return path


def entry_draft():
    """With the entry begun, and its one parameter."""
    draft = ModuleDraft("test")
    draft.begin("main")
    return draft, draft.parameter(VECTOR, name="x")


def small_proto(opcode="reshape"):
    draft, x = entry_draft()
    draft.add(opcode, VECTOR, x)
    return draft.proto


def layout_run(time_ns, *tensors, **fields):
    """Of a module with one configurable node."""
    node = message_class("NodeLayouts")(tensors=[{"axes": axes} for axes in tensors]).SerializeToString()
    return {"module_config": {"layouts": {"nodes": [node]}}, "profile": {"time_ns": time_ns}, **fields}


def tile_run(time_ns, output=(8, 2), **fields):
    return {"op_config": {"tile_sizes": {"output": output}}, "profile": {"time_ns": time_ns}, **fields}


def tuning(*runs, fingerprint=7, configurable=(1,), opcode="reshape"):
    message = message_class("ModuleTuningData")
    return message(module=small_proto(opcode), fingerprint=fingerprint, runs=runs, configurable_nodes=configurable)


def layout_tuning(**fields):
    return tuning(layout_run(10, [0], is_default=True), layout_run(20, [1, 0]), **fields)


def tile_tuning(*fingerprints):
    runs = (tile_run(10, is_default=True), tile_run(20, (4, 4)))
    modules = [tuning(*runs, fingerprint=fingerprint, configurable=()) for fingerprint in fingerprints]
    return message_class("TuningData")(modules=modules)


def names_of(module, is_wanted):
    return {module.instructions[node].name for node in np.flatnonzero(is_wanted)}


def dead_names(module):
    """What the entry's root does not need, where each root also needs the nodes of its computation that must stay."""
    staying = np.flatnonzero(np.any(list(must_stay(module).values()), axis=0))
    holds = np.column_stack([module.roots[module.computation_of[staying]], staying])
    needs = Adjacency.of(module.num_nodes, *np.concatenate([graph_arrays(module).edge_index, holds]).T)
    return names_of(module, ~reach(needs, mask_of(module.roots[module.entry], module.num_nodes)).reached)


def linked(draft):
    return module_of(draft.proto)


def assert_has_arrays(module, path):
    arrays = graph_arrays(module)
    with np.load(path) as expected:
        for name in FIVE_ARRAYS:
            np.testing.assert_array_equal(getattr(arrays, name), expected[name], name, strict=True)


def instruction_columns(graph_id, module):
    return program_columns(module, np.empty(0, int)).rows(INSTRUCTIONS, graph_id).to_pydict()


def operand_columns(graph_id, module):
    columns = program_columns(module, np.empty(0, int)).operands()
    return {"graph_id": [graph_id] * len(columns["node_id"]), **columns}


def counting_loop(end, first=0, step=1, comparison=b"LT", work="negate", **fields):
    """A module whose `loop` does some `work` on 8 elements while a counter passes the `test` against `end`.

    Without an `end`, the bound is an element of the loop's state.
    """
    draft, number, vector = ModuleDraft("test"), array_shape(element_type="s32"), array_shape(8)
    state = tuple_shape(number, vector, number)

    def constant(value):
        return draft.add("constant", number, literal=message_class("Literal")(s32=[value]).SerializeToString())

    def elements():
        whole = draft.parameter(state)
        return [draft.add("get-tuple-element", each, whole, tuple_index=n) for n, each in enumerate(state["elements"])]

    body, (counter, x, bound) = draft.begin("body"), elements()
    worked = draft.add(work, vector, x, name="work")
    draft.add("tuple", state, draft.add("add", number, counter, constant(step)), worked, bound)
    condition, (counter, _, bound) = draft.begin("condition"), elements()
    bound = bound if end is None else constant(end)
    draft.add("compare", array_shape(element_type="pred"), counter, bound, comparison=comparison, name="test")
    draft.begin("main")
    start = draft.add("tuple", state, constant(first), draft.parameter(vector), draft.parameter(number))
    draft.add("while", state, start, calls=[body, condition], name="loop", **fields)
    return draft
