"""The size and the text of a tensor's shape."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

MAX_SIZE = (1 << 63) - 1
"""The largest size of an axis."""
MAX_TENSOR_BYTES = 1 << 40
"""A larger tensor has an unknown size, which keeps every sum within 64 bits."""

Dims = Sequence[int | None] | None
"""The size of each axis. None stands for an unknown size, or for all of them if the rank is unknown."""

# XLA's names, and those of NumPy and PyTorch, have the bits after the kind: f32, bfloat16, f8e4m3fn, float8_e5m2.
_SIZED_TYPE = re.compile(r"(?:bf|[cfisu]|b?float|complex|u?int)(\d+)(?:_?e\d+m\d+[a-z0-9]*)?")
# A `scalar` is a Python number, such as a size, which takes none of the tensors' memory.
_OTHER_TYPE_BITS = {"pred": 8, "bool": 8, "token": 0, "scalar": 0}


def known_sizes(dims: Dims) -> list[int] | None:
    """Return the size of each axis, or None unless all are known."""
    sizes = [size for size in dims or () if size is not None]
    return None if dims is None or len(sizes) < len(dims) else sizes


def tensor_bytes(dtype: str | None, dims: Dims) -> int | None:
    """Return a tensor's size, or None if that is unknown. Elements of fewer than 8 bits are packed."""
    if dtype is None or (sizes := known_sizes(dims)) is None or (bits := _element_bits(dtype)) is None:
        return None
    size = -(-math.prod(sizes) * bits // 8)
    return size if size <= MAX_TENSOR_BYTES else None


def shape_text(dtype: str | None, dims: Dims) -> str:
    """Return a shape as XLA prints it, such as `f32[8,4]`, with `?` for what is unknown."""
    sizes = "..." if dims is None else ",".join("?" if size is None else str(size) for size in dims)
    return f"{dtype or '?'}[{sizes}]"


@lru_cache(maxsize=256)
def _element_bits(dtype: str) -> int | None:
    return int(sized[1]) if (sized := _SIZED_TYPE.fullmatch(dtype)) else _OTHER_TYPE_BITS.get(dtype)
