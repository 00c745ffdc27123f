"""Text and `save`, with a stand-in for jaxlib where the real one cannot be made to misbehave."""

import importlib.util
import inspect

import pytest

import graphlake
from graphlake.errors import BadFileError, GraphlakeError
from graphlake.util.release import reader_digest
from graphlake.xla import text
from graphlake.xla.instructions import instruction_columns
from tests.lakes import build, only_stages, table
from tests.reference import needs_reference_data
from tests.xla.modules import XLA_DATA, assert_has_arrays, module_in, written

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

    return install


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
    monkeypatch.setattr(text, "MAX_CONVERSION_SECONDS", 0.1)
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
