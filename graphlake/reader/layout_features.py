"""The two forms in which a model can take the table `layout_features`.

A config's *summary* sums its slots' rows to a few flat columns. The *appended features* keep each slot apart.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphlake.hlo.layouts import LayoutFeatures, padding_share
from graphlake.hlo.limits import MAX_SLOTS
from graphlake.lake.schema import Column
from graphlake.reader.configs import MappedLayouts
from graphlake.util.arrays import Array, Floats, Ints

SUMMARY_COLUMNS = (
    Column("padded_bytes", pa.int64(), "The sum of its slots' `padded_bytes`."),
    Column("padding_share", pa.float64(), "The share of that sum that is padding."),
    Column("num_changed", pa.int64(), "How many of its slots do not keep their node's own layout."),
    Column("changed_bytes", pa.int64(), "The sum of those slots' `bytes`, which have no padding."),
    Column(
        "num_unknown", pa.int64(), "How many of its slots have no `padded_bytes`. The sums of bytes leave them out."
    ),
)

APPENDED_FEATURES = ("added_padding", "padding_share", "is_changed")

_CHOICES_PER_BLOCK = 1 << 14  # A block's arrays then fit the processor's cache.


def with_appended_features(layouts: MappedLayouts, features: LayoutFeatures) -> MappedLayouts:
    """Give each layout the APPENDED_FEATURES, none of which needs scaling. What is unknown is 0."""
    sizes, padded = features.bytes * features.is_known, features.padded_bytes * features.is_known
    mean_size = sizes[layouts.first_layout].sum() / max(1, len(layouts.first_layout))
    appended = np.log1p((padded - sizes) / max(1, mean_size)), features.padding_share, ~features.keeps_layout
    return replace(layouts, layouts=np.column_stack([layouts.layouts, *appended]).astype(np.float32))


def summary_of(layouts: MappedLayouts, features: LayoutFeatures, ids: Ints, slots: Ints | slice) -> dict[str, Array]:
    """Return the SUMMARY_COLUMNS of some configs, over some of their slots.

    Bytes are float64, since JAX would wrap int64 around.
    """
    is_known, is_changed = features.is_known, ~features.keeps_layout
    sizes = features.bytes * is_known
    # NumPy copies rows of four numbers much faster than rows of five, so the two counts share one.
    counts = is_changed + ~is_known * (MAX_SLOTS + 1)
    terms = np.column_stack([features.padded_bytes * is_known, sizes, sizes * is_changed, counts]).astype(np.float64)
    padded, unpadded, changed, counts = _sums(layouts, terms, ids, slots)
    num_unknown, num_changed = np.divmod(counts.astype(np.int64), MAX_SLOTS + 1)
    return {
        "padded_bytes": padded,
        "padding_share": padding_share(unpadded, padded),
        "num_changed": num_changed,
        "changed_bytes": changed,
        "num_unknown": num_unknown,
    }


def _sums(layouts: MappedLayouts, terms: Floats, ids: Ints, slots: Ints | slice) -> Floats:
    """Sum each column of `terms`, which has a row for each layout, over the layouts that each config takes."""
    sums, ones = np.empty((terms.shape[1], len(ids))), np.ones(len(layouts.first_layout[slots]))
    step = max(1, _CHOICES_PER_BLOCK // max(1, len(layouts.first_layout)))
    for start in range(0, len(ids), step):
        block = slice(start, start + step)
        sums[:, block] = (ones @ terms.take(layouts.rows_of(ids[block], slots), axis=0, mode="clip")).T
    return sums
