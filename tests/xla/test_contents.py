import random

import msgspec
import numpy as np
import pytest

from graphlake.errors import BadFileError
from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.ir.tables import INSTRUCTIONS, OPERANDS
from graphlake.sources.blob import Blob
from graphlake.xla import counting
from graphlake.xla.arrays import graph_arrays
from graphlake.xla.contents import graphs_in
from graphlake.xla.drafting import array_shape, tuple_shape
from graphlake.xla.effects import must_stay
from graphlake.xla.limits import MAX_FILE_BYTES, MAX_TUPLE_DEPTH
from graphlake.xla.schema import message_class, parse
from graphlake.xla.synthetic import chain_module, write_sample
from tests.reference import needs_reference_data
from tests.xla.messages import length_prefixed
from tests.xla.modules import (
    XLA_DATA,
    dead_names,
    instruction_columns,
    layout_run,
    layout_tuning,
    module_in,
    operand_columns,
    small_proto,
    source_file,
    tile_run,
    tile_tuning,
    tuning,
    written,
)


@pytest.fixture
def read(tmp_path):
    return lambda content, collection=XLA_PROGRAMS: graphs_in(
        source_file(written(tmp_path / "a.pb", content), "a"), collection
    )


def test_each_container_gives_the_module(read):
    proto = small_proto()
    for content in (proto, message_class("HloProto")(module=proto), tuning(), tile_tuning(5)):
        [graph], warnings = read(content)
        assert (graph.graph_id, graph.module.proto, graph.runs, warnings) == ("a", proto, None, [])


def test_a_buffer_assignment_is_passed_on_if_it_has_allocations(read):
    hlo_proto = message_class("HloProto")
    [compiled], _ = read(hlo_proto(module=small_proto(), buffer_assignment={"allocations": [{"size": 16}]}))
    [written_only], _ = read(hlo_proto(module=small_proto(), buffer_assignment={}))
    assert [allocation.size for allocation in compiled.module.buffer_assignment.allocations] == [16]
    assert written_only.module.buffer_assignment is None


def test_the_files_own_list_of_configurable_nodes_counts(read):
    [graph], _ = read(tuning(configurable=[0]))
    assert graph_arrays(graph.module).node_config_ids.tolist() == [0]


def test_layout_runs(read):
    unmeasured = {"module_config": layout_run(0)["module_config"]}
    good = [layout_run(30, [1, 0], [], range(7)), layout_run(10, [0], is_default=True), layout_run(31, [0])]
    [graph], _ = read(tuning(layout_run(5, has_failed=True), unmeasured, *good), "layout-custom")
    runs = graph.runs
    assert (runs.config_runtime.tolist(), runs.shape) == ([30, 10, 31], (3, 1, 18))
    [whole] = runs.chunks(np.float32, 3)
    assert whole[:, 0].tolist() == [[1, 0, *[-1] * 10, *range(6)], *[[0, *[-1] * 17]] * 2]
    assert [len(block) for block in runs.chunks(np.float32, 2)] == [2, 1]
    np.testing.assert_array_equal(np.concatenate(list(runs.chunks(np.float32, 2))), whole, strict=True)


def test_tile_runs_and_the_kernels_that_are_left_out(read):
    data = tile_tuning(1, 255, 1)
    data.modules[0].runs.add(**tile_run(1))
    data.modules[0].runs.add(**tile_run(50, has_failed=True))
    data.modules.append(tuning(tile_run(5, is_default=True), fingerprint=3))
    data.modules.append(tuning(tile_run(5, is_default=True), {"profile": {"time_ns": 4}}, fingerprint=4))
    graphs, warnings = read(data, "tile-custom")
    assert [graph.graph_id for graph in graphs] == ["a/0000000000000001", "a/00000000000000ff"]
    runs = graphs[0].runs
    assert (runs.config_runtime.tolist(), runs.config_runtime_normalizers.tolist()) == ([10, 20], [10, 10])
    assert runs.config_feat[0].tolist() == [*[0] * 8, 8, 2, 0, 0, 0, 0, 10, 16, *[0] * 8]
    assert [warning.partition("because ")[2] for warning in warnings] == [
        "it has the fingerprint of an earlier one",
        "it has fewer than two runs",
        "a run has no tile sizes",
    ]


def with_root(**fields):
    proto = small_proto()
    root = proto.computations[0].instructions[1]
    for name in fields:
        root.ClearField(name)
    root.MergeFrom(message_class("Instruction")(**fields))
    return proto


def nested(depth):
    proto = with_root(shape=tuple_shape())
    shape = proto.computations[0].instructions[1].shape
    for _ in range(depth):
        shape = shape.elements.add(**tuple_shape())
    return proto


BAD_FILES = {
    "it is empty": (b"", XLA_PROGRAMS),
    "Git LFS pointer": (b"version https://git-lfs.github.com/spec/v1", XLA_PROGRAMS),
    "does not start like a proto": (b"hello", XLA_PROGRAMS),
    "damaged or cut short": (small_proto().SerializeToString()[:40], XLA_PROGRAMS),
    "nothing before 'reshape.2' is its operand 2": (with_root(operand_ids=[2]), XLA_PROGRAMS),
    "is its called computation 1": (with_root(called_ids=[1]), XLA_PROGRAMS),
    "'reshape.2' is damaged: it has a dimension of -3": (with_root(shape=array_shape(-3)), XLA_PROGRAMS),
    "past the limit of 72,057,594,037,927,936 elements": (
        with_root(shape=array_shape(1 << 40, 0, 1 << 40)),
        XLA_PROGRAMS,
    ),
    "has 65 dimensions": (with_root(shape=array_shape(*[1] * 65)), XLA_PROGRAMS),
    "nests tuples deeper": (nested(MAX_TUPLE_DEPTH + 1), XLA_PROGRAMS),
    "nested too deeply for protobuf": (nested(200), XLA_PROGRAMS),
    "configures node 2, but has 2 nodes": (tuning(configurable=[2]), XLA_PROGRAMS),
    "lists 0 configurable nodes, but a run has layouts for 1": (layout_tuning(configurable=()), "layout-custom"),
    "none of its successful runs has the default": (tuning(layout_run(5)), "layout-custom"),
    "a run took -5 ns": (tuning(layout_run(-5, is_default=True)), "layout-custom"),
    "layouts for 4 tensors": (tuning(layout_run(5, [], [], [], [], is_default=True)), "layout-custom"),
    "no graph remains: left out 1 module": (tuning(tile_run(5)), "tile-custom"),
    "of its module 0000000000000007: none of its": (
        message_class("TuningData")(modules=[*tile_tuning(1).modules, tuning(tile_run(5), tile_run(6))]),
        "tile-custom",
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause(read, cause):
    with pytest.raises(BadFileError, match=cause):
        read(*BAD_FILES[cause])


def test_an_unoptimized_snapshot_is_known_by_its_content(read):
    metadata = message_class("HloProto")(module=small_proto()).SerializeToString()
    with pytest.raises(BadFileError, match="it is a snapshot of one call"):
        read(length_prefixed(metadata) + b"the arguments")


def test_the_deepest_tuple_is_read(read):
    [graph], _ = read(nested(MAX_TUPLE_DEPTH))
    assert instruction_columns("a", graph.module)["shape"][1].count("(") == MAX_TUPLE_DEPTH + 1


def test_a_file_that_is_too_large_is_not_parsed(tmp_path):
    source = source_file(path := written(tmp_path / "a.pb", small_proto()))
    with pytest.raises(BadFileError, match="1,073,741,825 bytes, past the limit"):
        graphs_in(msgspec.structs.replace(source, blob=Blob(str(path), MAX_FILE_BYTES + 1)), XLA_PROGRAMS)


def test_the_limit_on_instructions_is_for_the_whole_file(read, monkeypatch):
    monkeypatch.setattr(counting, "MAX_INSTRUCTIONS", 5)
    with pytest.raises(BadFileError, match="it has 6 instructions, past the limit of 5"):
        read(tile_tuning(1, 2, 3), "tile-custom")


@pytest.mark.parametrize("container", ["Module", "HloProto", "ModuleTuningData", "TuningData"])
def test_too_many_instructions_are_refused_before_they_are_parsed(read, monkeypatch, container):
    proto = {
        "Module": small_proto(),
        "HloProto": message_class("HloProto")(module=small_proto()),
        "ModuleTuningData": tile_tuning(1).modules[0],
        "TuningData": tile_tuning(1),
    }[container]
    parsed, parse = [], counting.parse
    monkeypatch.setattr(counting, "MAX_INSTRUCTIONS", 1)
    monkeypatch.setattr(counting, "parse", lambda message, content: parsed.append(message) or parse(message, content))
    with pytest.raises(BadFileError, match="it has 2 instructions, past the limit of 1"):
        read(proto)
    assert parsed == [f"{container}Outline"]


def test_a_text_with_too_many_instructions_is_refused_without_jaxlib(read, monkeypatch):
    monkeypatch.setattr(counting, "MAX_INSTRUCTIONS", 1)
    text = (
        b'HloModule m\nENTRY main {\n  %x = f32[] parameter(0), metadata={op_name="a = b"}\n  ROOT y = f32[] abs(x)\n}'
    )
    with pytest.raises(BadFileError, match="it has 2 instructions, past the limit of 1"):
        read(text)


def test_the_sample_has_something_to_prune(tmp_path):
    write_sample(tmp_path)
    module = module_in(tmp_path / "mlp.pb")
    assert {name.partition(".")[0] for name in dead_names(module)} == {"labels", "multiply", "reduce"}
    assert module.entry in module.schedule


def test_a_chain_has_about_the_size_asked_for(read):
    [graph], _ = read(chain_module(2000))
    assert graph.module.num_nodes == pytest.approx(2000, rel=0.01)
    assert list(graph.module.schedule) == [graph.module.entry]
    assert len(dead_names(graph.module)) == 2  # The gradient of the input.


def with_damaged_bytes(content, rng):
    damaged, at = bytearray(content), rng.randrange(len(content))
    match rng.randrange(4):
        case 0:
            del damaged[at:]
        case 1:
            del damaged[at : at + rng.randint(1, 8)]
        case 2:
            damaged[at] ^= 1 << rng.randrange(8)
        case 3:
            damaged[at : at + 4] = rng.randbytes(4)
    return bytes(damaged)


def with_absurd_numbers(message, rng):
    """It stays a valid proto, so the damage gets past the parser."""

    def numbers_in(message):
        for field, value in message.ListFields():
            is_repeated = hasattr(value, "append")
            if field.message_type:
                for each in value if is_repeated else [value]:
                    yield from numbers_in(each)
            elif field.type in (field.TYPE_INT32, field.TYPE_INT64):
                yield message, field.name, is_repeated, 31 if field.type == field.TYPE_INT32 else 63

    holder, name, is_repeated, bits = rng.choice(list(numbers_in(message)))
    number = rng.choice([0, -1, rng.randrange(40), 1 << 30, (1 << bits) - 1, -(1 << bits)])
    if is_repeated:
        getattr(holder, name).extend([number] * rng.choice([1, 1, 100]))
    else:
        setattr(holder, name, number)
    return message


def outcome_of(read, content, collection):
    try:
        graphs, _ = read(content, collection)
    except BadFileError:
        return "rejected"
    for graph in graphs:
        arrays = graph_arrays(graph.module)
        assert np.isfinite(arrays.node_feat).all()
        assert (arrays.edge_index[:, 0] > arrays.edge_index[:, 1]).all()
        assert all(len(mask) == graph.module.num_nodes for mask in must_stay(graph.module).values())
        INSTRUCTIONS.rows(instruction_columns("a", graph.module)).validate(full=True)
        OPERANDS.rows(operand_columns("a", graph.module)).validate(full=True)
    return "read"


@pytest.mark.parametrize(
    ("message", "original", "collection"),
    [
        pytest.param("Module", lambda: chain_module(32), XLA_PROGRAMS, id="chain"),
        pytest.param("ModuleTuningData", layout_tuning().SerializeToString, "layout-custom", id="layout"),
        pytest.param("TuningData", tile_tuning(1, 2).SerializeToString, "tile-custom", id="tile"),
        *(
            pytest.param("Module", (XLA_DATA / name).read_bytes, XLA_PROGRAMS, id=name, marks=needs_reference_data)
            for name in ("programs/by_hand/unoptimized.pb", "programs/sort_gather_scatter/optimized.pb")
        ),
    ],
)
def test_a_damaged_proto_is_read_or_rejected(read, message, original, collection):
    rng, content = random.Random(0), original()
    damaged = [with_damaged_bytes(content, rng) for _ in range(200)]
    damaged += [with_absurd_numbers(parse(message, content), rng) for _ in range(100)]
    assert {outcome_of(read, each, collection) for each in damaged} == {"read", "rejected"}
