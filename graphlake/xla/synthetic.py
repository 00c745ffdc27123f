"""Made-up programs, for the demo and for benchmarks. They have shapes and a schedule, but could not be run."""

from pathlib import Path
from typing import Any

from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape

_BATCH, _INPUTS, _HIDDEN, _CLASSES = 128, 784, 512, 10
_WIDTHS = (256, 512, 1024, 768)
_INSTRUCTIONS_PER_LAYER = 16
_LAYERS_PER_BLOCK = 64


def write_sample(folder: Path) -> None:
    """`mlp.pb`: a classifier that ignores one argument, and computes a norm that it never uses."""
    draft, scalar = ModuleDraft("jit_mlp"), array_shape()
    hidden, logits = array_shape(_BATCH, _HIDDEN), array_shape(_BATCH, _CLASSES)
    add = _sum_of_scalars(draft)
    relu = draft.begin("relu")
    before = draft.parameter(hidden)
    zeros = draft.add("broadcast", hidden, draft.add("constant", scalar), metadata=_at(5, "max"))
    draft.add("maximum", hidden, before, zeros, metadata=_at(5, "max"))

    draft.begin("main")
    images = draft.parameter(array_shape(_BATCH, _INPUTS), name="images")
    first = draft.parameter(array_shape(_INPUTS, _HIDDEN), name="first_weights")
    second = draft.parameter(array_shape(_HIDDEN, _CLASSES), name="second_weights")
    draft.parameter(array_shape(_BATCH, element_type="s32"), name="labels")
    zero = draft.add("constant", scalar)
    product = draft.add("dot", hidden, images, first, dot_axes=_contracting(1), metadata=_at(9, "dot_general"))
    active = draft.add("call", hidden, product, calls=[relu], metadata=_at(10, "relu"))
    scores = draft.add("dot", logits, active, second, dot_axes=_contracting(1), metadata=_at(11, "dot_general"))
    squares = draft.add("multiply", logits, scores, scores, metadata=_at(12, "mul"))
    draft.add("reduce", scalar, squares, zero, calls=[add], dimensions=[0, 1], metadata=_at(12, "reduce_sum"))
    powers = draft.add("exponential", logits, scores, metadata=_at(13, "exp"))
    sums = draft.add(
        "reduce", array_shape(_BATCH), powers, zero, calls=[add], dimensions=[1], metadata=_at(14, "reduce_sum")
    )
    spread = draft.add("broadcast", logits, sums, dimensions=[0], metadata=_at(14, "div"))
    draft.add("divide", logits, powers, spread, metadata=_at(14, "div"))
    draft.schedule()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mlp.pb").write_bytes(draft.serialized())


def chain_module(num_instructions: int) -> bytes:
    """A compiled train step with about so many instructions: fused layers forwards, then their gradients backwards.

    As in a real one, half of the instructions are in fusions, and each activation lives until its gradient is taken.
    """
    draft = ModuleDraft("jit_train_step")
    num_layers = max(1, num_instructions // _INSTRUCTIONS_PER_LAYER)
    widths = [_WIDTHS[layer // _LAYERS_PER_BLOCK % len(_WIDTHS)] for layer in range(num_layers + 1)]
    fusions = [_fused_activation(draft, width) for width in widths[1:]]

    draft.begin("main")
    flowing, kept = draft.parameter(array_shape(_BATCH, widths[0])), []
    for layer, (fusion, width) in enumerate(zip(fusions, widths[1:], strict=True)):
        shape, line = array_shape(_BATCH, width), 20 + layer % _LAYERS_PER_BLOCK
        weights, bias = draft.parameter(array_shape(widths[layer], width)), draft.parameter(array_shape(width))
        kept.append((flowing, weights, line))
        forwards = _at(line, f"layer_{layer}/dot_general")
        product = draft.add("dot", shape, flowing, weights, dot_axes=_contracting(1), metadata=forwards)
        flowing = draft.add("fusion", shape, product, bias, calls=[fusion], metadata=_at(line, f"layer_{layer}/tanh"))
    updated = []
    for activation, weights, line in reversed(kept):
        backwards = _at(line, "transpose(jvp(dot_general))")
        gradient = draft.add("dot", weights.shape, activation, flowing, dot_axes=_contracting(0), metadata=backwards)
        updated.append(draft.add("subtract", weights.shape, weights, gradient, metadata=_at(100, "sub")))
        below = draft.add("dot", activation.shape, flowing, weights, dot_axes=_contracting(1), metadata=backwards)
        flowing = draft.add("multiply", activation.shape, below, activation, metadata=backwards)
    draft.add("tuple", tuple_shape(*(each.shape for each in updated)), *updated)
    draft.schedule()
    return draft.serialized()


def _sum_of_scalars(draft: ModuleDraft) -> int:
    computation, scalar = draft.begin("sum"), array_shape()
    draft.add("add", scalar, draft.parameter(scalar), draft.parameter(scalar))
    return computation


def _fused_activation(draft: ModuleDraft, width: int) -> int:
    computation, shape = draft.begin(f"fused_computation.{len(draft.proto.computations)}"), array_shape(_BATCH, width)
    draft.proto.computations[-1].is_fusion = True
    product, bias = draft.parameter(shape), draft.parameter(array_shape(width))
    biased = draft.add("add", shape, product, draft.add("broadcast", shape, bias, dimensions=[1]))
    halves = draft.add("broadcast", shape, draft.add("constant", array_shape()))
    draft.add("multiply", shape, draft.add("tanh", shape, biased, metadata=_at(8, "tanh")), halves)
    return computation


def _contracting(axis: int) -> dict[str, Any]:
    return {"left_contracting": [axis]}


def _at(line: int, op_name: str) -> dict[str, Any]:
    return {"op_name": op_name.encode(), "source_file": b"model.py", "source_line": line}
