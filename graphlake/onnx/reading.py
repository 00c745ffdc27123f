"""What runs in the process of the `onnx` package."""

import json

import msgspec

from graphlake.onnx.inference import Inference
from graphlake.onnx.model import model_in
from graphlake.onnx.outline import Outline
from graphlake.onnx.symbols import bind_symbols


def encoded_outline(dims: str, content: bytes) -> bytes:
    """Return the outline of a model, as MessagePack. `dims` is the JSON of the sizes that were given."""
    model = model_in(content)
    sizes = bind_symbols(model.graph, json.loads(dims))
    return msgspec.msgpack.encode(Outline(Inference(model, sizes).outline(), sizes))
