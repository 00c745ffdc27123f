"""Text and `save`, with a stand-in for jaxlib where the real one cannot be made to misbehave."""

import importlib.util
import inspect

import pytest

import graphlake
from graphlake.errors import BadFileError, GraphlakeError
from graphlake.util import isolation
from graphlake.util.release import reader_digest
from graphlake.xla.containers import Container, language_of
from graphlake.xla.text import proto_of
from tests.lakes import build, only_stages, table
from tests.reference import needs_reference_data
from tests.xla.modules import XLA_DATA, assert_has_arrays, instruction_columns, module_in, written

HLO = b"HloModule m\n\nENTRY main {\n  x = f32[4] parameter(0)\n  ROOT y = f32[4] negate(x)\n}\n"


@pytest.fixture
def no_jaxlib(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "jaxlib" else find_spec(name))


@pytest.fixture
def install_jaxlib(tmp_path, monkeypatch):
    def install(parser="", version="1"):
        written(tmp_path / "site/jaxlib/version.py", version.encode())
        written(tmp_path / "site/jaxlib/_hlo.py", parser.encode())
        package = written(tmp_path / "site/jaxlib/__init__.py", b"")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        monkeypatch.setattr(
            importlib.util, "find_spec", lambda name: importlib.util.spec_from_file_location(name, package)
        )

    proto_of.stop()
    yield install
    proto_of.stop()


def test_without_the_extra_the_error_says_what_to_do(tmp_path, no_jaxlib):
    with pytest.raises(BadFileError, match=r"it is HLO text.*pip install '.\[jax\]'.*graphlake.xla.save"):
        module_in(written(tmp_path / "a.hlo", HLO))


def test_another_jaxlib_gives_rejected_files_another_look(no_jaxlib, install_jaxlib):
    digests = {reader_digest()}
    for version in "12":
        install_jaxlib(version=version)
        digests.add(reader_digest())
    assert len(digests) == 3


@pytest.mark.parametrize(
    ("parser", "complaint"),
    [
        ("import os; os.abort()", "it crashed with signal 6"),
        ("raise ValueError('no opcode: out of memory')", "no opcode"),
        ("", "this release has no hlo_module_from_text"),
    ],
)
def test_a_failing_jaxlib_costs_only_the_file(tmp_path, install_jaxlib, parser, complaint):
    install_jaxlib(parser)
    with pytest.raises(BadFileError, match=f"{complaint}.*graphlake.xla.save"):
        module_in(written(tmp_path / "a.hlo", HLO))


@pytest.mark.parametrize(
    "parser",
    [
        "raise MemoryError('std::bad_alloc')",
        "raise ImportError('libjax_common.so: failed to map segment from shared object')",
        "import os; os.kill(os.getpid(), 9)",
        "import os; os.write(2, b'LLVM ERROR: out of memory'); os.abort()",
    ],
)
def test_a_jaxlib_that_runs_out_of_memory_does_not_blame_the_text(tmp_path, install_jaxlib, parser):
    install_jaxlib(parser)
    with pytest.raises(MemoryError):
        module_in(written(tmp_path / "a.hlo", HLO))


def test_a_jaxlib_that_hangs_is_given_up(tmp_path, install_jaxlib, monkeypatch):
    install_jaxlib("import threading; threading.Event().wait()")
    monkeypatch.setattr(isolation, "MAX_SECONDS", 0.1)
    with pytest.raises(BadFileError, match="it took over"):
        module_in(written(tmp_path / "a.hlo", HLO))


def test_save_says_what_it_takes(tmp_path):
    with pytest.raises(GraphlakeError, match=r"Cannot save a function. Give jax.jit\(f\).lower"):
        graphlake.xla.save(lambda: None, tmp_path / "a.pb")
    with pytest.raises(GraphlakeError, match=r"ends in \.pb"):
        graphlake.xla.save(None, tmp_path / "a.txt")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.integration
def test_bad_text_is_rejected_with_jaxlibs_complaint(tmp_path):
    with pytest.raises(BadFileError, match=r"cannot read this HLO text \(.*frobnicate.*graphlake.xla.save"):
        module_in(written(tmp_path / "a.hlo", HLO.replace(b"negate", b"frobnicate")))


@pytest.mark.integration
@needs_reference_data
@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("programs/by_hand/unoptimized.hlo", "unoptimized.arrays"),
        ("programs/while_cond/stablehlo.mlir", "unoptimized.arrays"),
        ("programs/cnn_train/stablehlo.mlirbc", "unoptimized.arrays"),
        ("dataset/unet_3d.hlo", "unet_3d.arrays"),
    ],
)
def test_text_gives_its_protos_arrays(name, arrays):
    assert_has_arrays(module_in(XLA_DATA / name), (XLA_DATA / name).with_name(arrays))


@pytest.mark.integration
def test_a_jax_program_is_saved_with_its_lines_and_its_schedule(tmp_path):
    import jax

    def step(x):
        return jax.numpy.tanh(x @ x)

    lowered = jax.jit(step).lower(jax.numpy.ones((8, 8)))
    compiled = lowered.compile()
    for program in (lowered, compiled):
        graphlake.xla.save(program, tmp_path / "new/step.pb")
        module = module_in(tmp_path / "new/step.pb")
        columns = instruction_columns("g", module)
        tanh = module.opcodes.index("tanh")
        assert columns["source_file"][tanh] == __file__
        assert columns["source_line"][tanh] == inspect.getsourcelines(step)[1] + 1
        assert bool(module.schedule) == (program is compiled)
    assert module_in(written(tmp_path / "a.hlo", compiled.as_text().encode())).schedule
    assert "tanh" in module_in(written(tmp_path / "a.mlir", lowered.as_text().encode())).opcodes


@pytest.mark.integration
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.hlo", "a.mlir"])
def test_text_as_windows_saves_it(tmp_path, name, encoding):
    stablehlo = """module {
      func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %y = stablehlo.negate %x : tensor<4xf32>
        return %y : tensor<4xf32>
      }
    }"""
    content = HLO.decode() if name.endswith(".hlo") else stablehlo
    written(tmp_path / "source" / name, content.replace("\n", "\r\n").encode(encoding))
    build(tmp_path / "source", tmp_path / "lake", stages=only_stages("xla_ingest"))
    assert table(tmp_path / "lake", "instructions")["operation"].to_list() == ["parameter", "negate"]


ADDER = (
    b"%adder (a: f32[], b: f32[]) -> f32[] {\n  a = f32[] parameter(0)\n  b = f32[] parameter(1)\n"
    b"  ROOT c = f32[] add(a, b)\n}\n\n"
)
SUM = (
    b'main {\n  x = f32[4]{0} parameter(0), metadata={op_name="} ENTRY \\" ("}\n  zero = f32[] constant(0)\n'
    b"  ROOT y = f32[] reduce(x, zero), dimensions={0}, to_apply=adder\n}"
)
STABLEHLO = b"""#loc1 = loc("x")
module @m attributes {mhlo.num_partitions = 2 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%x: tensor<4xf32> loc("x")) -> tensor<4xf32> {
    %y = stablehlo.negate %x : tensor<4xf32> loc(#loc3)
    %z = stablehlo.abs %y : tensor<4xf32>
    return %z : tensor<4xf32> loc(#loc1)
  } loc(#loc)
} loc(#loc)
#loc = loc(unknown)
#loc2 = loc("model.py":7:1)
#loc3 = loc("f/neg"(#loc2))"""


@pytest.mark.parametrize(
    ("start", "is_hlo"),
    [
        (b"ENTRY main {", True),
        (b"/* A licence. */\n// More.\nENTRY %main.3 (x: f32[4]) -> f32[4] {", True),
        (b'FileNames\n1 "model.py"', True),
        (ADDER, True),
        (SUM, True),
        (b"ENTRY FEES are due", False),
        (b"server {\n  port = ports[0]\n}", False),
    ],
)
def test_hlo_is_known_without_a_header(start, is_hlo):
    assert language_of(start) is (Container.HLO_TEXT if is_hlo else None)


@pytest.mark.integration
@pytest.mark.parametrize("entry", [b"ENTRY ", b""])
def test_text_without_a_header_is_read(tmp_path, entry):
    module = module_in(written(tmp_path / "a.hlo", ADDER + entry + SUM))
    assert (module.opcodes[module.roots[module.entry]], module.num_nodes) == ("reduce", 6)


@pytest.mark.integration
def test_text_without_a_header_is_cut_if_its_last_computation_does_not_need_the_others(tmp_path):
    with pytest.raises(BadFileError, match="cut short: it ends before its ENTRY"):
        module_in(written(tmp_path / "a.hlo", ADDER + ADDER.replace(b"adder", b"other")))


def test_text_that_is_cut_between_computations_needs_no_jaxlib_to_be_refused(tmp_path, no_jaxlib):
    with pytest.raises(BadFileError, match="cut short: it ends before its ENTRY"):
        module_in(written(tmp_path / "a.hlo", b"HloModule m // ENTRY is last.\n" + ADDER + SUM))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("text", "known_from"),
    [(b"HloModule m\n\n" + ADDER + b"ENTRY " + SUM, b"HloModule "), (STABLEHLO, b"{mhlo")],
    ids=["hlo", "stablehlo"],
)
def test_text_that_is_cut_anywhere_is_said_to_be(tmp_path, text, known_from):
    assert module_in(written(tmp_path / "a.hlo", text)).num_nodes >= 3
    for length in range(text.index(known_from) + len(known_from), len(text)):
        with pytest.raises(BadFileError, match=r"^it is cut short"):
            module_in(written(tmp_path / "a.hlo", text[:length]))


@pytest.mark.integration
def test_the_rest_of_a_longer_text_is_not_blamed_on_jaxlib(tmp_path):
    with pytest.raises(BadFileError, match=r"^it is damaged: it closes a bracket"):
        module_in(written(tmp_path / "a.hlo", HLO + b"\n}\n"))


@pytest.mark.integration
def test_an_unset_api_version_is_dropped_but_not_from_a_string(tmp_path):
    unset = b", api_version=API_VERSION_UNSPECIFIED"
    call = b'custom-call(x), custom_call_target="Send"%b, metadata={op_name="a%b"}' % (unset, unset)
    module = module_in(written(tmp_path / "a.hlo", HLO.replace(b"negate(x)", call)))
    assert module.instructions[1].metadata.op_name == b"a" + unset


@pytest.mark.integration
def test_stablehlo_keeps_the_lines_that_it_has_and_gets_no_others(tmp_path):
    module = module_in(written(tmp_path / "a.mlir", STABLEHLO))
    columns = instruction_columns("g", module)
    assert list(zip(columns["source_file"], columns["source_line"], strict=True)) == [
        (None, None),
        ("model.py", 7),
        (None, None),
    ]
    assert module.stated_devices == 2


@pytest.mark.integration
def test_an_export_is_rejected_for_symbolic_shapes_or_for_being_cut(tmp_path):
    import jax
    from jax import export

    def exported(shape):
        return export.export(jax.jit(jax.nn.relu))(jax.ShapeDtypeStruct(shape, "float32"))

    symbolic = exported(export.symbolic_shape("batch, 4"))
    for content in (symbolic.mlir_module().encode(), bytes(symbolic.mlir_module_serialized)):
        with pytest.raises(BadFileError, match=r"^its shapes are symbolic.*fixed shapes"):
            module_in(written(tmp_path / "a.mlir", content))
    fixed = bytes(exported((2, 4)).mlir_module_serialized)
    assert "maximum" in module_in(written(tmp_path / "a.mlirbc", fixed)).opcodes
    for length in range(32, len(fixed)):
        with pytest.raises(BadFileError, match=r"^it is cut short"):
            module_in(written(tmp_path / "a.mlirbc", fixed[:length]))
