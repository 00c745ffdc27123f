"""How deep the PyTorch and ONNX formats let graphs lie inside each other."""

from graphlake.errors import BadFileError

MAX_NESTING = 24


def require_nesting(depth: int) -> None:
    """Raise BadFileError if a graph lies inside too many others."""
    if depth > MAX_NESTING:
        raise BadFileError(f"its graphs are nested deeper than the limit of {MAX_NESTING}")
