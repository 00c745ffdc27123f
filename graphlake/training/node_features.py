"""The features of a view's nodes, and the repair of their padding."""

from collections.abc import Sequence

import numpy as np

from graphlake.arrays import Floats, Mask
from graphlake.lake.columns import matrix
from graphlake.lake.parquet import ShardReader
from graphlake.tables.ingest import NODES

PADDED_FEATURES = tuple(f"layout_minor_to_major_{axis}" for axis in range(6))
"""Features 134–139. The source pads them with 0, which is also an axis."""


def read_features(shard: ShardReader, names: Sequence[str], nodes: Mask) -> Floats:
    """float32, (chosen nodes, names)."""
    parts, start = [], 0
    for batch in shard.batches(NODES, names):
        chosen = nodes[start : (start := start + batch.num_rows)]
        parts.append(matrix(batch if chosen.all() else batch.filter(chosen), names))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def repaired_padding(shard: ShardReader) -> Floats:
    """The PADDED_FEATURES of all of a shard's nodes, with −1 beyond each node's rank."""
    rows = shard.read(NODES, [*PADDED_FEATURES, "shape_dimensions_sum"])
    axes = matrix(rows, PADDED_FEATURES)
    highest = axes.max(axis=1, keepdims=True)
    # All zeros is the layout of a vector, or the padding of a scalar.
    rank = np.where(highest > 0, highest + 1, matrix(rows, ["shape_dimensions_sum"]) > 0)
    return np.where(np.arange(len(PADDED_FEATURES)) < rank, axes, np.float32(-1))
