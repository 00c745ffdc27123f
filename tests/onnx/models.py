"""Small models for tests. Tests import `onnx` only when they run, since it is an extra."""

from graphlake.onnx.format import onnx as read_model
from tests.xla.modules import written


def parsed(text, opset=18):
    import onnx.parser

    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>\n{text}')


def saved(folder, model, name="net.onnx"):
    return written(folder / name, (parsed(model) if isinstance(model, str) else model).SerializeToString())


def instructions(path, column, **dims):
    """One column of a model's instructions, by their names."""
    with path.open("rb") as file:
        columns = read_model(file, dims).columns().instructions()
    return dict(zip(columns["name"].to_pylist(), columns[column].to_pylist(), strict=True))
