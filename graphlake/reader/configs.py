"""A shard's configs, in a form from which any of them can be had quickly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from graphlake.hlo.names import LAYOUT_FEATURES, TILE_FEATURES
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.lake.state import StoredShard
from graphlake.reader.cache import Arrays, ConfigCache
from graphlake.reader.dedup import Measurements
from graphlake.reader.scaling import Scaler
from graphlake.util.arrays import Array, Floats, Ints
from graphlake.util.columns import matrix, numbers
from graphlake.util.scratch import scratch_file

# Unless under one config in so many is wanted, converting all of a tile graph's beats picking from each column.
_FEW = 16
_TILE_MEASUREMENTS = ("config_group", "runtime_ns", "normalizer_ns")


@dataclass(frozen=True)
class MappedLayouts:
    """Of a shard's one graph, or of graphs without configs."""

    choices: Ints
    """(configs, slots), mapped."""
    first_layout: Ints
    """The row of `layouts` that holds each slot's choice 0."""
    layouts: Floats
    """Normalized already, so a batch costs the same with and without."""

    @classmethod
    def load(cls, shard: StoredShard, cache: ConfigCache, scaler: Scaler) -> Self:
        with shard.open(LAYOUT_CHOICES) as reader:
            layouts = reader.read(LAYOUT_CHOICES, ["choice", *LAYOUT_FEATURES])
        choice = numbers(layouts, "choice")
        first_layout = np.flatnonzero(choice == 0)
        features = scaler.apply(matrix(layouts, LAYOUT_FEATURES).astype(np.float32))
        dtype = np.min_scalar_type(choice.max(initial=0))
        if not (configs := shard.files.get(LAYOUT_CONFIGS.name)):
            return cls(np.empty((0, len(first_layout)), dtype), first_layout, features)
        cached = cache.arrays(configs.record.digest, lambda: _decode_choices(shard, dtype))
        return cls(cached["choices"].reshape(configs.record.rows, len(first_layout)), first_layout, features)

    @property
    def nbytes(self) -> int:
        return self.first_layout.nbytes + self.layouts.nbytes

    def rows_of(self, ids: Ints, slots: Ints | slice) -> Ints:
        """Return the row of `layouts` that each of these configs takes in each of these slots."""
        rows: Ints = self.choices.take(ids, axis=0)[:, slots] + self.first_layout[slots]
        return rows

    def features(self, ids: Ints, slots: Ints | slice) -> Floats:
        return self.layouts.take(self.rows_of(ids, slots), axis=0)

    def fill(self, out: Array, ids: Ints) -> None:
        """`out` is (slots, configs, features), of any type."""
        chosen = np.add(self.choices.take(ids, axis=0).T, self.first_layout[:, None], order="C")
        # In its default mode, `take` would write to a buffer first.
        self.layouts.astype(out.dtype, copy=False).take(chosen, axis=0, out=out, mode="clip")


def _decode_choices(shard: StoredShard, dtype: np.dtype[np.generic]) -> Arrays:
    """Through a scratch file, since a graph's choices can take hundreds of MB."""
    with scratch_file() as scratch:
        for choices in _batches_of_choices(shard):
            scratch.write(choices.astype(dtype).data)
        scratch.flush()
        return {"choices": np.memmap(scratch, dtype, "r") if scratch.tell() else np.empty(0, dtype)}


def _batches_of_choices(shard: StoredShard) -> Iterator[Ints]:
    with shard.open(LAYOUT_CONFIGS) as reader:
        for batch in reader.batches(LAYOUT_CONFIGS, ["choices"]):
            yield from (chunk.flatten().to_numpy() for chunk in batch["choices"].chunks)


@dataclass(frozen=True)
class MappedTiles:
    """Of a shard's graphs, one after the other."""

    columns: Arrays
    """Mapped."""
    scaler: Scaler

    @classmethod
    def load(cls, shard: StoredShard, cache: ConfigCache, scaler: Scaler) -> Self:
        return cls(
            cache.arrays(shard.files[TILE_CONFIGS.name].record.digest, lambda: _decode_tiles(shard, TILE_FEATURES)),
            scaler,
        )

    @property
    def nbytes(self) -> int:
        return 0

    def features(self, rows: slice, ids: Ints) -> Floats:
        columns = [self.columns[name][rows] for name in TILE_FEATURES]
        if len(ids) * _FEW < len(columns[0]):
            features = np.array([column.take(ids) for column in columns], np.float32).T
        else:
            features = np.array(columns, np.float32).T[ids]
        return self.scaler.apply(np.ascontiguousarray(features))

    def fill(self, out: Array, rows: Ints) -> None:
        """`out` is (configs, features). They are not scaled, which is quicker for many graphs at once."""
        for name, feature in zip(TILE_FEATURES, out.T, strict=True):
            feature[:] = self.columns[name][rows]


def measurements_of(shard: StoredShard, cache: ConfigCache) -> Measurements:
    """Of all its configs. Those of tile graphs are mapped, since a shard has hundreds of graphs."""
    if tiles := shard.files.get(TILE_CONFIGS.name):
        mapped = cache.arrays(f"{tiles.record.digest}-runtimes", lambda: _decode_tiles(shard, _TILE_MEASUREMENTS))
        return Measurements(*(mapped[name] for name in _TILE_MEASUREMENTS))
    with shard.open(LAYOUT_CONFIGS, by_size=True) as reader:
        configs = reader.read(LAYOUT_CONFIGS, ["config_group", "runtime_ns"])
    return Measurements(numbers(configs, "config_group"), _filled(configs["runtime_ns"]), None)


def _decode_tiles(shard: StoredShard, names: Sequence[str]) -> Arrays:
    with shard.open(TILE_CONFIGS) as reader:
        return {name: _narrowed(_filled(reader.read(TILE_CONFIGS, [name])[name])) for name in names}


def _filled(column: pa.ChunkedArray) -> Array:
    values: Array = (column.fill_null(0) if column.null_count else column).to_numpy()
    return values


def _narrowed(values: Array) -> Array:
    """In the smallest type that holds them exactly. Most tile features fit a byte."""
    highest = values.max()
    if values.min() < 0 or highest >= 1 << 32:
        return values
    narrow = values.astype(np.min_scalar_type(int(highest)))
    return narrow if narrow.itemsize < values.itemsize and np.array_equal(narrow, values) else values
