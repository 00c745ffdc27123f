"""Giving values to symbolic sizes, such as `batch`, and computing those like `past_length + 1` from them."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache

from onnx import GraphProto

from graphlake.ir.shapes import MAX_SIZE

DEFAULT_SIZE = 1
# Exporters write these for an axis that they have no name for. Two such axes need not be equal.
_NO_NAMES = ("", "?", "-1", "None")
_LONGEST_FORMULA = 200
_ARITHMETIC: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def bind_symbols(graph: GraphProto, given: Mapping[str, int]) -> dict[str, int]:
    """Choose a value for each symbolic size of a graph's inputs. An axis without a name gets one, such as `x_axis0`.

    Only the inputs' sizes are free. Any other follows from them, or else from the data, and is then unknown.
    """
    has_default, symbols = {each.name for each in graph.initializer}, []
    for value in graph.input:
        for axis, size in enumerate(() if value.name in has_default else value.type.tensor_type.shape.dim):
            if not size.HasField("dim_value") or size.dim_value < 0:
                if size.dim_param in _NO_NAMES:
                    size.dim_param = f"{value.name}_axis{axis}"
                symbols.append(size.dim_param)
    sizes = {symbol: given.get(symbol, DEFAULT_SIZE) for symbol in symbols}
    return {symbol: size for symbol, size in sizes.items() if symbol in given or _computed(symbol, sizes) is None}


def value_of(symbol: str, sizes: Mapping[str, int]) -> int | None:
    """Return the value of a symbol, or of a formula of symbols, or None if it has none."""
    return sizes[symbol] if symbol in sizes else _computed(symbol, sizes)


def _computed(formula: str, sizes: Mapping[str, int]) -> int | None:
    def compute(tree: ast.expr | None) -> int:
        match tree:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) if name != formula:
                return sizes[name]
            case ast.BinOp(left=left, op=operation, right=right):
                return _ARITHMETIC[type(operation)](compute(left), compute(right))
        raise LookupError

    try:
        size = compute(_parsed(formula))
    except (LookupError, ZeroDivisionError):
        return None
    return size if 0 <= size <= MAX_SIZE else None


@lru_cache(maxsize=1024)
def _parsed(formula: str) -> ast.expr | None:
    try:
        return ast.parse(formula, mode="eval").body if len(formula) <= _LONGEST_FORMULA else None
    except (SyntaxError, ValueError):
        return None
