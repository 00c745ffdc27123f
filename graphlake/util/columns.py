"""Between Arrow columns and NumPy arrays."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlake.util.arrays import Array, Ints, Mask


def numbers(rows: pa.Table, column: str) -> Array:
    values: Array = rows[column].to_numpy()
    return values


def texts(rows: pa.Table, column: str) -> list[str]:
    """Arrow would convert a dictionary's values one by one."""
    values: list[str] = rows[column].cast(pa.string()).to_pylist()
    return values


def matrix(rows: pa.Table, columns: Sequence[str]) -> Array:
    """Shape (rows, columns)."""
    return np.stack([numbers(rows, column) for column in columns], axis=1)


def matrix_columns(values: Array | list[Array], names: Sequence[str]) -> dict[str, Array]:
    """Of one matrix, or of several, one below the other."""
    parts = values if isinstance(values, list) else [values]
    if len(parts) == 1 and parts[0].strides[0] == parts[0].itemsize:  # It is stored by column already.
        return dict(zip(names, parts[0].T, strict=True))
    by_column, filled = np.empty((parts[0].shape[1], sum(map(len, parts))), parts[0].dtype), 0
    for part in parts:
        for start in range(0, len(part), 512):  # Blocks that fit the cache transpose several times faster.
            block = part[start : start + 512]
            by_column[:, filled : filled + len(block)] = block.T
            filled += len(block)
    return dict(zip(names, by_column, strict=True))


def labels(names: Sequence[str | None], positions: Ints | Mask) -> pa.Array:
    """The name at each position."""
    return pa.array(names, pa.string()).take(positions.astype(np.int32, copy=False))


def repeated(text: str, count: int) -> pa.Array:
    """Return a column that has one text in every row. Without a type, Arrow would take long to guess it."""
    return pa.repeat(pa.scalar(text, pa.string()), count)


def label_positions(rows: pa.Table, column: str, names: Sequence[str]) -> Ints:
    """The reverse of `labels`; −1 for a value that is not among the names."""
    wanted = pa.array(names, pa.string())
    parts = [np.empty(0, np.int32)]
    for chunk in rows[column].chunks:
        encoded = chunk.dictionary_encode()
        parts.append(pc.index_in(encoded.dictionary, wanted).fill_null(-1).to_numpy()[encoded.indices.to_numpy()])
    return np.concatenate(parts)


def rows_of_graphs(rows: pa.Table, is_wanted: Callable[[str], bool]) -> pa.Table:
    wanted = list(filter(is_wanted, rows["graph_id"].unique().to_pylist()))
    return rows.filter(label_positions(rows, "graph_id", wanted) >= 0)
