"""What a layout does to its node's output: how much padding it needs on a TPU, and whether it is the node's own.

A TPU stores an array in *tiles* of 8 × 128 elements, so it pads the minor axis to a multiple of 128 and the next one
to a multiple of 8. A config often names only those two axes, or none. The others then keep the node's own order.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.hlo.memory import DIMENSION_FEATURES, SIZE_FEATURES, value_bytes
from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Column, Table
from graphlake.util.arrays import Array, Floats, Ints, Mask
from graphlake.util.columns import matrix, numbers

OWN_LAYOUT_FEATURES = NODE_FEATURES[-6:]
"""The layout that a node's output has in the source. It is padded with 0, which is also an axis."""

_OUTPUT_LAYOUT_FEATURES = LAYOUT_FEATURES[:6]
_TILE = (128, 8)
"""The tile's size along the minor axis, and along the next."""
# No real array comes near this, and a config's sum of smaller ones stays within 64 bits.
_MOST_BYTES = 1 << 48

LAYOUT_FEATURES_TABLE = Table(
    "layout_features",
    "One row for each row of `layout_choices`, with what that layout does to the node's output on a TPU.",
    key=LAYOUT_CHOICES.key,
    columns=(
        *LAYOUT_CHOICES.columns_named("graph_id", "fingerprint", "slot", "node_id", "choice"),
        Column("bytes", pa.int64(), "The output's size without padding; null if unknown.", nullable=True),
        Column(
            "padded_bytes",
            pa.int64(),
            "The output's size with its minor axis padded to a multiple of 128, and the next to a multiple of 8. "
            "Null if its size is unknown, or if the layout does not fit its shape.",
            nullable=True,
        ),
        Column("padding_share", pa.float64(), "The share of `padded_bytes` that is padding.", nullable=True),
        Column(
            "keeps_layout",
            pa.bool_(),
            "Whether the choice leaves the output in the node's own layout. A choice that names no axis does.",
        ),
    ),
)


@dataclass(frozen=True)
class LayoutFeatures:
    """These arrays have an entry for each of a shard's rows of `layout_choices`. A size may be UNKNOWN_BYTES."""

    bytes: Ints
    padded_bytes: Ints
    keeps_layout: Mask

    @classmethod
    def of(cls, shard: ShardReader) -> Self:
        """Compute them from the shard's `graphs`, `nodes` and `layout_choices`."""
        choices = shard.read(LAYOUT_CHOICES, ["graph_id", "node_id", *_OUTPUT_LAYOUT_FEATURES])
        nodes = shard.read(NODES, [*SIZE_FEATURES, *OWN_LAYOUT_FEATURES, "shape_dimensions_sum"])
        nodes = nodes.take(ShardGraphs(shard).node_of(choices))
        named, own = matrix(choices, _OUTPUT_LAYOUT_FEATURES).astype(np.int64), own_layouts(nodes)
        sizes = value_bytes({name: numbers(nodes, name) for name in SIZE_FEATURES})
        padded = _padded_bytes(sizes, matrix(nodes, DIMENSION_FEATURES), named, own)
        return cls(sizes, padded, ((named < 0) | (named == own)).all(axis=1))

    @property
    def nbytes(self) -> int:
        return self.bytes.nbytes + self.padded_bytes.nbytes + self.keeps_layout.nbytes

    @property
    def is_known(self) -> Mask:
        """Whether both sizes are known."""
        known: Mask = self.padded_bytes != UNKNOWN_BYTES
        return known

    @property
    def padding_share(self) -> Floats:
        """It is 0 where a size is unknown."""
        return padding_share(self.bytes, self.padded_bytes)

    def columns(self) -> Mapping[str, Array | pa.Array]:
        """Return the columns of `layout_features` that `layout_choices` lacks."""
        return {
            "bytes": pa.array(self.bytes, mask=self.bytes == UNKNOWN_BYTES),
            "padded_bytes": pa.array(self.padded_bytes, mask=~self.is_known),
            "padding_share": pa.array(self.padding_share, mask=~self.is_known),
            "keeps_layout": self.keeps_layout,
        }


def padding_share(sizes: Array, padded_sizes: Array) -> Floats:
    """Return the share of each padded size that is padding, or 0 where that size is not above 0."""
    shares: Floats = np.divide(padded_sizes - sizes, padded_sizes, out=np.zeros(len(sizes)), where=padded_sizes > 0)
    return shares


def own_layouts(nodes: pa.Table) -> Floats:
    """Return the nodes' OWN_LAYOUT_FEATURES with −1 beyond each node's rank. This also reads `shape_dimensions_sum`."""
    axes = matrix(nodes, OWN_LAYOUT_FEATURES)
    highest = axes.max(axis=1, keepdims=True)
    # All zeros is the layout of a vector, or the padding of a scalar.
    rank = np.where(highest > 0, highest + 1, matrix(nodes, ["shape_dimensions_sum"]) > 0)
    return np.where(np.arange(len(OWN_LAYOUT_FEATURES)) < rank, axes, np.float32(-1))


def _padded_bytes(sizes: Ints, dimensions: Floats, named: Ints, own: Floats) -> Ints:
    """Pad each output along the two minor axes of its layout. A vector has only one of them, and a scalar none."""
    minor = np.where(named[:, 0] >= 0, named[:, 0], own[:, 0])
    next_of_own = np.where(own[:, 0] != minor, own[:, 0], own[:, 1])
    second = np.where(named[:, 1] >= 0, named[:, 1], next_of_own)
    padded, is_known = sizes.astype(np.float64), (sizes != UNKNOWN_BYTES) & _fits(named, own)
    for axis, tile in zip((minor, second), _TILE, strict=True):
        # The features give the sizes of only the first six axes.
        is_listed = np.isin(axis, range(dimensions.shape[1]))
        size = dimensions[np.arange(len(axis)), np.where(is_listed, axis, 0).astype(np.int64)].astype(np.float64)
        has_axis = is_listed & (size >= 1)
        is_known &= has_axis | (axis < 0) | (sizes == 0)
        size = np.where(has_axis, size, tile)
        padded = padded / size * (np.ceil(size / tile) * tile)
    is_known &= padded <= _MOST_BYTES
    return np.rint(np.where(is_known, padded, UNKNOWN_BYTES)).astype(np.int64)


def _fits(named: Ints, own: Floats) -> Mask:
    """Return whether each choice names only axes that its node has, each once, and with no gap between them."""
    is_named = named >= 0
    has_gap = (is_named[:, 1:] & ~is_named[:, :-1]).any(axis=1)
    ordered = np.sort(named, axis=1)
    has_repeat = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(axis=1)
    fits: Mask = ~has_gap & ~has_repeat & (named.max(axis=1) <= own.max(axis=1))
    return fits
