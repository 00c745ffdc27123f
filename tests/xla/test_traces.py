"""The modules in a profiler's trace."""

import io
import random

import pytest

from graphlake.errors import BadFileError
from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.xla import contents, entries, finding
from graphlake.xla.containers import Container, outline_of
from graphlake.xla.contents import graphs_in
from graphlake.xla.schema import message_class
from tests.lakes import build, graph_ids, only_stages, rejected
from tests.xla.messages import field
from tests.xla.modules import small_proto, source_file, written

HLO_PROTO_STAT, OTHER_STAT = 1, 2


def hlo_proto(opcode="negate"):
    proto = message_class("HloProto")(module=small_proto(opcode), buffer_assignment={"allocations": [{"size": 16}]})
    return proto.SerializeToString()


def metadata_plane(*modules):
    """Each module is a name and an HloProto."""
    plane = field(2, b"/host:metadata")
    for number, (name, proto) in enumerate(modules, 1):
        stats = field(5, field(1, HLO_PROTO_STAT) + field(6, proto)) + field(5, field(1, OTHER_STAT) + field(6, b"x"))
        plane += field(4, field(1, number) + field(2, field(1, number) + field(2, name) + stats))
    for number, name in ((HLO_PROTO_STAT, b"Hlo Proto"), (OTHER_STAT, b"options")):
        plane += field(5, field(1, number) + field(2, field(1, number) + field(2, name)))
    return field(1, plane)


def device_plane(size=100):
    return field(1, field(1, 7) + field(2, b"/device:GPU:0") + field(3, bytes(size)))


@pytest.fixture
def read(tmp_path):
    def graphs_by_id(content):
        graphs, warnings = graphs_in(source_file(written(tmp_path / "a.xplane.pb", content), "run/a"), XLA_PROGRAMS)
        return {graph.graph_id: graph.module for graph in graphs}, warnings

    return graphs_by_id


def test_a_single_module_has_its_name_and_its_assignment(read):
    modules, warnings = read(device_plane() + metadata_plane((b"jit_step(17)", hlo_proto())) + field(4, b"host"))
    assert (list(modules), warnings) == (["run/a/jit_step(17)"], [])
    assert modules["run/a/jit_step(17)"].buffer_assignment.allocations[0].size == 16


def test_ids_differ_and_do_not_depend_on_the_order_of_the_trace(read):
    traced = [
        (b"f(1)", hlo_proto()),
        (b"f(1)", hlo_proto()),
        (b"f(2)", hlo_proto()),
        (b"f(2)", hlo_proto("abs")),
        (b"../g\n", hlo_proto()),
        (b"", hlo_proto()),
    ]
    opcodes = [
        [(graph_id, module.opcodes[1]) for graph_id, module in read(metadata_plane(*order))[0].items()]
        for order in (traced, traced[::-1])
    ]
    assert opcodes[0] == opcodes[1]
    names = [graph_id.removeprefix("run/a/") for graph_id, _ in opcodes[0]]
    assert [name.partition("(")[0] for name in names] == [".._g_", "f", "f", "f", "module"]
    assert "f(1)" in names


def test_a_damaged_module_costs_only_itself(read):
    modules, warnings = read(metadata_plane((b"f(1)", hlo_proto()[:40]), (b"g(2)", hlo_proto())))
    assert list(modules) == ["run/a/g(2)"]
    assert warnings == ["left out f(1), because it is damaged or cut short, or nested too deeply for protobuf"]


def test_a_trace_is_cut_short_only_if_the_cut_may_have_cost_modules(read):
    before, modules = device_plane(), metadata_plane((b"f(1)", hlo_proto()), (b"g(2)", hlo_proto()))
    trace = before + modules + device_plane()
    for length in {*range(20, len(before + modules))} - {len(before)}:
        with pytest.raises(BadFileError, match="trace that is cut short"):
            read(trace[:length])
    assert len(read(trace[:-9])[0]) == 2


def test_the_size_limit_is_for_the_modules(read, monkeypatch):
    monkeypatch.setattr(contents, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(entries, "MAX_FILE_BYTES", 1000)
    assert len(read(device_plane(5000) + metadata_plane((b"f(1)", hlo_proto())))[0]) == 1
    with pytest.raises(BadFileError, match=r"its modules have .* bytes, past the limit of 1,000"):
        read(metadata_plane(*[(b"f(%d)" % number, hlo_proto()) for number in range(20)]))


def test_the_events_are_not_read():
    class Counting(io.BytesIO):
        bytes_read = 0

        def read(self, size=-1):
            content = super().read(size)
            self.bytes_read += len(content)
            return content

    file = Counting(device_plane(1 << 22) + metadata_plane((b"f(1)", hlo_proto())))
    assert outline_of(file).container is Container.TRACE
    assert [part.read().proto.name for part in entries.parts_of_trace(file)] == ["test"]
    assert file.bytes_read < 10_000


def test_a_damaged_trace_is_read_or_rejected(read):
    trace, rng = device_plane(3) + metadata_plane((b"f(1)", hlo_proto())), random.Random(0)
    outcomes = set()
    for place in range(len(trace)):
        try:
            outcomes.add(len(read(trace[:place] + rng.randbytes(1) + trace[place + 1 :])[0]))
        except BadFileError:
            outcomes.add("rejected")
    assert outcomes == {1, "rejected"}


def test_each_host_gives_its_modules_and_a_trace_without_any_is_passed_over(tmp_path):
    for host in "ab":
        written(tmp_path / f"run/{host}.xplane.pb", metadata_plane((b"f(1)", hlo_proto())) + field(4, host.encode()))
    written(tmp_path / "run/events.xplane.pb", device_plane())
    written(tmp_path / "run/idle.xplane.pb", metadata_plane() + device_plane())
    build(tmp_path / "run", tmp_path / "lake", stages=only_stages("xla_ingest", "rejections"))
    assert graph_ids(tmp_path / "lake") == ["run/a.xplane/f(1)", "run/b.xplane/f(1)"]
    assert not rejected(tmp_path / "lake")


def test_a_run_reads_a_trace_that_is_past_the_limit_for_other_files(tmp_path, monkeypatch):
    for module in (contents, finding):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 1000)
    written(tmp_path / "run/a.xplane.pb", device_plane(5000) + metadata_plane((b"f(1)", hlo_proto())))
    build(tmp_path / "run", tmp_path / "lake", stages=only_stages("xla_ingest", "rejections"))
    assert (graph_ids(tmp_path / "lake"), rejected(tmp_path / "lake")) == (["run/a.xplane/f(1)"], {})
