"""What the features of HLO nodes say of their tensors."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.hlo.collections import FEATURES
from graphlake.hlo.opcodes import OpcodeSet
from graphlake.ir.computations import memberships
from graphlake.ir.graphs import ProgramGraphs
from graphlake.ir.memory import Tensors
from graphlake.ir.tables import PROGRAMS
from graphlake.util.arrays import Floats, Ints, mask_of
from graphlake.util.columns import numbers

# add-dependency aliases only its first operand. Files do not say which that is, but the other is a token, of no size.
ALIASES = OpcodeSet("tuple get-tuple-element bitcast add-dependency domain opt-barrier")

# Tuples and opaque values have no width.
ELEMENT_BYTES = {
    **{"token": 0, "pred": 1, "s8": 1, "u8": 1, "s16": 2, "u16": 2, "f16": 2, "bf16": 2},
    **{"s32": 4, "u32": 4, "f32": 4, "s64": 8, "u64": 8, "f64": 8, "c64": 8, "c128": 16},
}
# No real buffer comes near this, and sums of smaller ones stay within 64 bits.
MAX_ELEMENTS = 1 << 40

_TYPE_FEATURES = tuple(f"shape_element_type_is_{name}" for name in ELEMENT_BYTES)
DIMENSION_FEATURES = tuple(f"shape_dimensions_{axis}" for axis in range(6))
SIZE_FEATURES = ("shape_dimensions_product", *DIMENSION_FEATURES, *_TYPE_FEATURES)


def tensors_of(graphs: ProgramGraphs, nodes: pa.Table) -> Tensors:
    """Give each node one tensor, whose size is taken from the SIZE_FEATURES in `nodes`.

    A call edge reads nothing, because the caller has a buffer for the result.
    """
    is_output, is_view = graphs.nodes_with("output"), ALIASES.among(graphs.opcode)
    members, roots = memberships(graphs)
    consumer, producer = graphs.consumer[~graphs.is_call], graphs.producer[~graphs.is_call]
    sizes = value_bytes({name: numbers(nodes, name) for name in SIZE_FEATURES})
    return Tensors(
        node=np.arange(graphs.num_nodes),
        # No peak is better than one from rescaled shapes or a wrong order.
        bytes=np.where(graphs.nodes_of(graphs.doubts), UNKNOWN_BYTES, sizes),
        shape=pa.nulls(graphs.num_nodes, pa.string()),
        uses=(consumer, producer),
        is_view=is_view,
        bases=(consumer[is_view[consumer]], producer[is_view[consumer]]),
        is_input=graphs.nodes_with("input") & mask_of(members[is_output[roots]], graphs.num_nodes),
        is_output=is_output,
        is_held=np.zeros(graphs.num_nodes, bool),
    )


def value_bytes(features: dict[str, Floats]) -> Ints:
    """The size of each node's value from its SIZE_FEATURES, or UNKNOWN_BYTES."""
    width = np.select([features[name] != 0 for name in _TYPE_FEATURES], list(ELEMENT_BYTES.values()), UNKNOWN_BYTES)
    # The stored product is a float32, so it is rounded above 2^24. The dimensions give it exactly, up to rank 6.
    stored = features["shape_dimensions_product"].astype(np.float64)
    exact = np.ones(len(stored))
    for name in DIMENSION_FEATURES:
        exact *= np.where(features[name] > 0, features[name], 1)
    elements = np.where(np.isclose(exact, stored, rtol=2.0**-23, atol=0), exact, stored)
    is_known = (width != UNKNOWN_BYTES) & (elements >= 0) & (elements <= MAX_ELEMENTS) & (elements == np.rint(elements))
    return np.where(is_known, width * np.where(is_known, elements, 0).astype(np.int64), UNKNOWN_BYTES)


def value_shape(features: Mapping[str, float]) -> str:
    """Of a node whose size is known, from its SIZE_FEATURES. Dots stand for the dimensions that those leave out."""
    name = next(name for name, feature in zip(ELEMENT_BYTES, _TYPE_FEATURES, strict=True) if features[feature])
    sizes = [int(size) for size in np.trim_zeros([features[feature] for feature in DIMENSION_FEATURES], "b")]
    is_whole = math.isclose(math.prod(sizes), features["shape_dimensions_product"], rel_tol=2.0**-23)
    return f"{name}[{','.join([*map(str, sizes), *['...'] * (not is_whole)])}]"


def advice_on_estimate(holds: Collection[str]) -> list[str]:
    """Say how to get a real peak in place of an estimate, if a collection holds modules that XLA can compile."""
    if FEATURES not in holds or PROGRAMS not in holds:
        return []
    return [
        "For the real figure, give the compiled module: "
        "graphlake.xla.save(lowered.compile(), 'name.pb'), or a dump's after_optimizations file."
    ]
