"""A file that is no sound model gets a clear error, and costs only itself."""

import io
import os
from contextlib import suppress

import pytest

from graphlake.errors import BadFileError
from graphlake.onnx import outline
from graphlake.onnx.format import onnx as read_model
from tests.exports import damaged, refusal
from tests.faults import LFS_POINTER
from tests.lakes import build, graph_ids, rejected
from tests.onnx.models import parsed, saved
from tests.reference import DATA, needs_reference_data
from tests.xla.modules import written

RELU = "net (float[2] x) => (y) { y = Relu (x) }"
FUNCTION = '<domain: "my", opset_import: ["": 18, "my": 1]>'


def nested(depth):
    body = "y = Relu (x)"
    for _ in range(depth):
        body = f"y = If (flag) <then_branch = a () => (y) {{ {body} }}, else_branch = b () => (z) {{ z = Neg (x) }}>"
    return f"net (float[2] x, bool flag) => (y) {{ {body} }}"


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (LFS_POINTER, "git lfs pull")])
def test_a_stand_in_is_named(tmp_path, content, cause):
    assert cause in refusal(written(tmp_path / "net.onnx", content))


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr("graphlake.errors.is_importable", lambda module: False)
    assert "pip install '.[onnx]'" in refusal(written(tmp_path / "net.onnx", b"\x08\x09"))


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(outline, "MAX_FILE_BYTES", 3)
    assert "over the limit of 3; save it with external data" in refusal(written(tmp_path / "net.onnx", b"\x08\x09" * 2))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("net (float[2] x) => (y) { y = Add (x, z) }", "the value 'z' is used, but nothing computes it"),
        ("net (float[2] x) => (y) { y = Relu (x)  y = Neg (x) }", "the value 'y' is computed twice"),
        ("net (float[2] x) => (y) { y = Relu (z)  z = Neg (y) }", "depends on itself"),
        (f"net (float[2] x) => (y) {{ y = my.F (x) }} {FUNCTION} F (a) => (b) {{ b = my.F (a) }}", "'F' calls itself"),
        (
            "net (float[2] x) => (y) { y = my.F0 (x) }"
            + "".join(f"{FUNCTION} F{n} (a) => (c) {{ b = my.F{n + 1} (a)  c = my.F{n + 1} (b) }}" for n in range(40)),
            "more nodes than the limit of 500,000",
        ),
        (nested(25), "nested deeper than the limit of 24"),
    ],
    ids=["undefined", "twice", "cycle", "recursion", "doubling", "nesting"],
)
def test_a_graph_that_makes_no_sense(tmp_path, text, cause):
    assert cause in refusal(saved(tmp_path, text))


@pytest.mark.integration
def test_nesting_up_to_the_limit_is_read(tmp_path):
    build(saved(tmp_path / "in", nested(24)), tmp_path / "lake")
    assert graph_ids(tmp_path / "lake") == ["in/net"]


@pytest.mark.integration
def test_a_name_that_is_no_text(tmp_path):
    content = parsed(RELU.replace("y", "name")).SerializeToString().replace(b"name", b"n\xffme")
    assert "not UTF-8" in refusal(written(tmp_path / "net.onnx", content))


@pytest.mark.integration
def test_a_model_that_is_cut_short_anywhere_is_refused():
    model = parsed(RELU)
    del model.opset_import[1:]
    content = model.SerializeToString()
    for size in range(len(content)):
        with pytest.raises(BadFileError, match="damaged"):
            read_model(io.BytesIO(content[:size]))


@pytest.mark.integration
def test_a_crash_of_the_library_costs_only_the_file(tmp_path, monkeypatch):
    saved(tmp_path / "in", RELU)
    written(tmp_path / "site/onnx/__init__.py", b"import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    outline.encoded_outline.stop()
    build(tmp_path / "in", tmp_path / "lake")
    assert "it crashed with signal 6" in rejected(tmp_path / "lake")["net.onnx"]


@pytest.mark.integration
@needs_reference_data
@pytest.mark.parametrize("name", ["computed_shapes", "control_flow", "local_function", "external_data_absent"])
def test_damaged_models_are_read_or_rejected(tmp_path, name):
    content, sound = (DATA / "onnx" / name / "model.onnx").read_bytes(), 0
    for seed in range(400):
        with suppress(BadFileError):
            read_model(io.BytesIO(damaged(content, seed))).columns()
            if (sound := sound + 1) <= 15:
                written(tmp_path / f"in/{seed}.onnx", damaged(content, seed))
    assert 15 < sound < 400
    build(tmp_path / "in", tmp_path / "lake")
    assert len(graph_ids(tmp_path / "lake", "graph_costs")) == 15
