"""What a computation cache holds. Fields are in the order in which Kaldi stores them."""

from enum import IntEnum
from typing import Any, NamedTuple

from graphlake.util.arrays import Ints

NUM_ARGUMENTS = 7


class Op(IntEnum):
    """The types of command, numbered as in binary files."""

    ALLOC_MATRIX = 0
    DEALLOC_MATRIX = 1
    SWAP_MATRIX = 2
    SET_CONST = 3
    PROPAGATE = 4
    BACKPROP = 5
    BACKPROP_NO_MODEL_UPDATE = 6
    MATRIX_COPY = 7
    MATRIX_ADD = 8
    COPY_ROWS = 9
    ADD_ROWS = 10
    COPY_ROWS_MULTI = 11
    COPY_TO_ROWS_MULTI = 12
    ADD_ROWS_MULTI = 13
    ADD_TO_ROWS_MULTI = 14
    ADD_ROW_RANGES = 15
    COMPRESS_MATRIX = 16
    DECOMPRESS_MATRIX = 17
    ACCEPT_INPUT = 18
    PROVIDE_OUTPUT = 19
    NO_OPERATION = 20
    NO_OPERATION_PERMANENT = 21
    NO_OPERATION_MARKER = 22
    NO_OPERATION_LABEL = 23
    GOTO_LABEL = 24

    @property
    def kaldi_name(self) -> str:
        return "k" + self.name.title().replace("_", "")


BACKPROP_OPS = frozenset({Op.BACKPROP, Op.BACKPROP_NO_MODEL_UPDATE})
COMPONENT_OPS = BACKPROP_OPS | {Op.PROPAGATE}
MULTI_OPS = frozenset({Op.COPY_ROWS_MULTI, Op.COPY_TO_ROWS_MULTI, Op.ADD_ROWS_MULTI, Op.ADD_TO_ROWS_MULTI})
IO_OPS = frozenset({Op.ACCEPT_INPUT, Op.PROVIDE_OUTPUT})

# The forms that COMPRESS_MATRIX can choose: name and bytes per element.
COMPRESSIONS = {1: ("int8", 1), 2: ("uint8", 1), 3: ("int16", 2), 4: ("uint16", 2)}


class Command(NamedTuple):
    op: Op
    alpha: float
    args: tuple[int, ...]
    """Always NUM_ARGUMENTS numbers, whose meaning depends on the op; -1 where unused."""


class Matrix(NamedTuple):
    rows: int
    cols: int
    stride_equal_num_cols: bool


class MatrixLabel(NamedTuple):
    """Kaldi's debug info. When optimisation merges matrices, only one of their labels survives."""

    is_deriv: bool
    cindexes: Ints
    """(node, n, t, x) for each row."""


class Submatrix(NamedTuple):
    matrix: int
    row_offset: int
    rows: int
    col_offset: int
    cols: int


class Precomputed(NamedTuple):
    """What a component worked out in advance about its rows."""

    component_type: str
    body: tuple[Any, ...]
    input_indexes: Ints
    output_indexes: Ints


class Computation(NamedTuple):
    """Commands over matrices. Matrix 0, submatrix 0 and precomputed entry 0 are placeholders that stand for none."""

    matrices: list[Matrix]
    labels: list[MatrixLabel]
    """One for each matrix, or none at all."""
    submatrices: list[Submatrix]
    precomputed: list[Precomputed | None]
    indexes: list[Ints]
    """Lists of source rows; -1 for none."""
    indexes_multi: list[Ints]
    """Lists of (submatrix, row); -1 for none."""
    indexes_ranges: list[Ints]
    """Lists of (first row, end row); -1 for none."""
    commands: list[Command]
    need_model_derivative: bool

    def is_whole(self, submatrix: int) -> bool:
        part = self.submatrices[submatrix]
        return part[1:] == (0, self.matrices[part.matrix].rows, 0, self.matrices[part.matrix].cols)


class RequestedIo(NamedTuple):
    name: str
    indexes: Ints
    """(n, t, x) for each row."""
    has_deriv: bool


class CachedRequest(NamedTuple):
    inputs: list[RequestedIo]
    outputs: list[RequestedIo]
    need_model_derivative: bool
    store_component_stats: bool


class Entry(NamedTuple):
    request: CachedRequest | None
    """None for a bare computation."""
    computation: Computation


class Cache(NamedTuple):
    """A cache file, or a file with one bare computation, as the looped compiler makes them."""

    options: dict[str, bool | int] | None
    """The optimiser's settings, by tag. None for a bare computation."""
    entries: list[Entry]
