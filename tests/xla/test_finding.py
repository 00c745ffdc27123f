import json
import shutil
import subprocess
import sys

import pytest

from graphlake.hlo.collections import XLA_PROGRAMS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.settings import Source
from graphlake.sources.scan import scan_sources
from graphlake.storage import storage_for
from graphlake.xla import finding
from graphlake.xla.contents import graphs_in
from graphlake.xla.finding import XlaFinder, file_id_of
from graphlake.xla.schema import message_class
from tests.reference import needs_reference_data
from tests.xla.modules import XLA_DATA, layout_tuning, small_proto, tile_tuning, tuning, written

HLO = b"HloModule m\n\nENTRY main {\n  ROOT x = f32[] parameter(0)\n}\n"
STABLEHLO = b"module @m {\n  func.func @main() {\n    %0 = stablehlo.constant dense<1> : tensor<i32>\n"


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def scan(tmp_path, source):
    def scan(root=source, settle_seconds=0, **options):
        lake = LakeFolder.at(tmp_path / "lake")
        return scan_sources(lake, [Source(str(root), "train")], [XlaFinder()], settle_seconds, **options)

    return scan


def keys(scan):
    return sorted((collection, *file.key) for collection, files in scan.files.items() for file in files)


def names(scan):
    return sorted(file.path.rpartition("/")[2] for files in scan.files.values() for file in files)


def field(number, content):
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def test_collections_and_ids(source, scan):
    written(source / "run/step.hlo.pb", message_class("HloProto")(module=small_proto()))
    written(source / "test/step.pb", small_proto())
    written(source / "tuned.pb", layout_tuning())
    written(source / "val/kernels.pb", tile_tuning(1, 2))
    written(source / "pb/tile/xla/test/kernels.pb", tile_tuning(1, 2))
    for search in ("default", "random"):
        written(source / f"pb/layout/xla/{search}/valid/unet.pb", layout_tuning())
        written(source / f"pb/layout/xla/{search}/valid/bare.pb", tuning())
    assert keys(scan()) == [
        ("layout-custom", "train", "tuned"),
        ("layout-custom", "valid", "xla-default-unet"),
        ("layout-custom", "valid", "xla-random-unet"),
        ("tile-custom", "test", "xla-kernels"),
        ("tile-custom", "valid", "kernels"),
        (XLA_PROGRAMS, "none", "layout-xla-default-valid/bare"),
        (XLA_PROGRAMS, "none", "layout-xla-random-valid/bare"),
        (XLA_PROGRAMS, "none", "run/step"),
        (XLA_PROGRAMS, "none", "test/step"),
    ]
    assert file_id_of("run/step") == file_id_of("run/step/00000000000000ff") == "run/step"


def test_other_files_are_passed_over(source, scan):
    written(source / "step.pb", small_proto())
    hlo_proto = field(1, small_proto().SerializeToString())
    written(source / "call.pb", field(1, hlo_proto) + field(4, b"cpu"))
    node = field(1, b"sum") + field(2, b"AddV2")
    written(source / "graph.pb", field(1, node + field(3, b"a") + field(3, b"b")) + field(1, node))
    written(source / "one_node.pb", field(1, node))
    written(source / "about_hlo.txt", b"An HloModule is a program.")
    written(source / "kernel.mlir", b"module {\n  llvm.func @f()\n}")
    found = scan()
    assert (names(found), found.warnings, dict(found.refused)) == (["step.pb"], [], {})


@pytest.mark.parametrize("proto", [small_proto(), layout_tuning(), tile_tuning(1, 2)], ids=["bare", "layout", "tile"])
def test_a_module_is_handed_on_wherever_it_is_cut(source, scan, proto):
    content = proto.SerializeToString()
    lengths = [0, *range(content.index(b"main") + 6, len(content))]
    for length in lengths:
        written(source / f"{length}.pb", content[:length])
    assert names(scan()) == sorted(f"{length}.pb" for length in lengths)


def test_a_file_too_damaged_to_tell_its_collection_keeps_the_rows_that_it_had(source, scan):
    content = layout_tuning().SerializeToString()
    damaged = {"cut.pb": content[:40], "flipped.pb": b"\xff" + content[1:], "noise.hlo.pb": b"\xff" * 9}
    paths = {str(written(source / name, content)) for name, content in damaged.items()}
    found = scan()
    assert names(found) == sorted(damaged)
    assert found.unknown == paths


def test_a_proto_wins_over_text_of_its_name(source, scan):
    texts = {"a.hlo": HLO, "a.mlir": STABLEHLO, "b.hlo.txt": HLO, "b.mlir": STABLEHLO, "c.mlir": STABLEHLO}
    for name, content in {**texts, "a.pb": small_proto(), "c.pb": b"\x08\x01"}.items():
        written(source / name, content)
    found = scan()
    assert names(found) == ["a.pb", "b.hlo.txt", "c.mlir"]
    assert found.is_gone(str(source / "a.hlo"))


def test_any_text_file_is_looked_at_if_it_is_the_source(source, scan):
    path = written(source / "step.txt", b"// A comment.\n" + HLO)
    assert (names(scan()), names(scan(path))) == ([], ["step.txt"])


def test_the_log_of_each_device_has_its_own_id(source, scan):
    for name in ("graphs.hlo.0", "graphs.hlo.1", "save.hlo.txt.0", "train.txt.0"):
        written(source / name, HLO)
    assert [key[2] for key in keys(scan())] == ["source/graphs.hlo.0", "source/graphs.hlo.1", "source/save.hlo.txt.0"]
    assert names(scan(source / "train.txt.0")) == ["train.txt.0"]


def test_a_profile_is_judged_by_its_content(source, scan):
    written(source / "host.xplane.pb", small_proto())
    written(source / "idle.xplane.pb", b"\x08\x01")
    assert keys(scan()) == [(XLA_PROGRAMS, "none", "source/host.xplane")]


def test_a_tick_reads_nothing(source, scan, monkeypatch):
    proto, text = written(source / "a.pb", small_proto()), written(source / "b.hlo", HLO)
    written(source / "a.hlo", HLO)
    written(source / "log.txt", b"")
    monkeypatch.setattr(finding, "_examine", lambda path, content: pytest.fail(f"{path} was read"))
    found = scan(may_read=False)
    assert names(found) == []
    assert found.unread == {str(proto): (XLA_PROGRAMS, "tile-custom", "layout-custom"), str(text): (XLA_PROGRAMS,)}


def test_what_was_learnt_is_remembered(source, scan, monkeypatch):
    written(source / "a.pb", layout_tuning())
    written(source / "other.pb", b"\x08\x01")
    first = scan()
    monkeypatch.setattr(finding, "_examine", lambda path, content: pytest.fail(f"{path} was read"))
    again = scan(may_read=False)
    assert (again.files, again.unread) == (first.files, {})


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive(tmp_path, scan, kind):
    written(tmp_path / "loose/run/step.pb", small_proto())
    [file] = scan(shutil.make_archive(tmp_path / "modules", kind, tmp_path / "loose")).files[XLA_PROGRAMS]
    [graph], _ = graphs_in(file, XLA_PROGRAMS)
    assert (graph.graph_id, graph.module.proto) == ("run/step", small_proto())


@pytest.mark.integration
def test_on_s3(bucket, scan):
    storage_for(bucket).write(f"{bucket}/run/valid/tuned.pb", layout_tuning().SerializeToString())
    [file] = scan(f"{bucket}/run").files["layout-custom"]
    [graph], _ = graphs_in(file, "layout-custom")
    assert (file.key, graph.runs.config_runtime.tolist()) == (("valid", "tuned"), [10, 20])


def test_finding_needs_no_protobuf():
    code = "import sys, graphlake.xla.finding; sys.exit('google.protobuf' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@needs_reference_data
def test_a_dump_gives_each_module_once(source, scan):
    dump = json.loads((XLA_DATA / "xla_dump.json").read_text())
    assert names(scan(XLA_DATA / "xla_dump")) == sorted(dump["modules"])
    for name in (*dump["texts"], *dump["snapshots"], *dump["other_files"]):
        written(source / name, (XLA_DATA / "xla_dump" / name).read_bytes())
    assert names(scan()) == sorted(dump["texts"])


@needs_reference_data
def test_a_dumps_other_protos_are_known_by_their_content_too(source, scan):
    dump = json.loads((XLA_DATA / "xla_dump.json").read_text())
    for number, name in enumerate([*dump["snapshots"], *dump["other_files"]]):
        if name.endswith(".pb"):
            written(source / f"{number}.pb", (XLA_DATA / "xla_dump" / name).read_bytes())
    written(source / "step.pb", small_proto())
    assert names(scan()) == ["step.pb"]


@needs_reference_data
def test_every_reference_program_is_found(scan):
    programs = XLA_DATA / "programs"
    expected = [*programs.glob("*/*.pb"), *programs.glob("*/*.mlir")]
    assert sorted(file.path for file in scan(programs).files[XLA_PROGRAMS]) == sorted(map(str, expected))
