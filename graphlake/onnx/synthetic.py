"""A made-up model for the demo. Its weights are zero."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

_CLASSIFIER = """
<ir_version: 9, opset_import: ["": 18]>
classifier (float[batch, 3, 32, 32] images, float[batch] temperature) => (float[batch, 10] logits) {
    features = Conv <pads = [1, 1, 1, 1]> (images, kernel)
    active = Relu (features)
    pooled = GlobalAveragePool (active)
    flat = Flatten (pooled)
    spare_logits = MatMul (flat, spare_weight)
    logits = MatMul (flat, weight)
}
"""
_WEIGHTS = {"kernel": (16, 3, 3, 3), "spare_weight": (16, 100), "weight": (16, 10)}


def write_sample(folder: Path) -> None:
    """Write `cnn.onnx`: a classifier with a symbolic batch size, an unused input, and a head that it never returns."""
    model = onnx.parser.parse_model(_CLASSIFIER)
    for name, dims in _WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(dims, np.float32), name))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "cnn.onnx")
