"""What docs/architecture.md promises of the code, beyond the layers that `make lint` holds."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import graphlake
from graphlake.pipelines.definitions import definitions_for
from graphlake.reader.dataset import Dataset
from graphlake.reader.graph import Graph
from graphlake.util.text import text_of
from tests.lakes import STAGES

CHECKOUT = Path(__file__).resolve().parents[1]


def sources(*folders):
    """The migrations are left out: they know the formats and tables of older lakes."""
    paths = [path for folder in folders for path in (CHECKOUT / folder).rglob("*.py")]
    return [text_of(path.read_bytes()) for path in paths if "/lake/migrations" not in path.as_posix()]


def test_the_engine_names_no_format():
    tables = {table.name for each in STAGES.formats for table in each.writes}
    for text in sources("graphlake/engine", "graphlake/sources", "graphlake/lake"):
        strings = {node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)}
        assert not strings & {*STAGES.collections, *tables}
        assert not re.search("tpu|nnet3|kaldi|npz|hlo|xla", text.replace("output", ""), re.IGNORECASE)


def test_the_engines_classes_have_docstrings():
    for text in sources(*(f"graphlake/{name}" for name in ("engine", "sources", "lake", "ir")), "assets", "pipelines"):
        classes = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef))
        assert [node.name for node in classes if not ast.get_docstring(node)] == []


@pytest.mark.parametrize(
    "path",
    [
        *("Lake", "Neighbourhood", "Normalizer", "GraphlakeError", "LakeChangedError", "Column", "graph_table"),
        *("table", "Program", "program_format", "xla.save"),
        *("metrics.kendall_tau", "metrics.top_k_error", "metrics.tile_score", "submission.write_submission"),
        *("errors.BadFileError", "errors.GraphlakeError", "nnet3.cache.read_cache", "nnet3.cache.serialize_cache"),
        *(f"pipelines.definitions.{name}" for name in ("LakeResource", "collections", "definitions_for", "defs")),
    ],
)
def test_documented_import_paths(path):
    module, _, name = f"graphlake.{path}".rpartition(".")
    assert hasattr(importlib.import_module(module), name)


def public_functions():
    yield from (graphlake.graph_table, graphlake.table, graphlake.program_format, graphlake.xla.save, definitions_for)
    yield from (graphlake.Lake, graphlake.Column, graphlake.Neighbourhood, graphlake.submission.write_submission)
    yield from (getattr(graphlake.metrics, name) for name in graphlake.metrics.__all__)
    for owner in (graphlake.Lake, graphlake.Program, graphlake.Normalizer, Dataset, Graph):
        members = (getattr(owner, name) for name in vars(owner) if not name.startswith("_"))
        yield from filter(callable, members)


@pytest.mark.parametrize("function", [*public_functions()], ids=lambda function: function.__qualname__)
def test_a_public_docstring_describes_each_argument(function):
    described = re.findall(r"^    \**(\w+): ", inspect.getdoc(function).partition("Args:")[2], re.MULTILINE)
    assert set(inspect.signature(function).parameters) - {"self"} <= set(described)
