"""What docs/architecture.md promises of the code, beyond the layers that `make lint` holds."""

import ast
import importlib
import re
from pathlib import Path

import pytest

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
