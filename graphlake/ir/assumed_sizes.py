"""The sizes that a program's file leaves open, such as a batch size, and the values that were taken for them."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, get_args

import pyarrow as pa

from graphlake.ir.tables import GRAPH_ID
from graphlake.lake.schema import Column, Table
from graphlake.lake.state import LakeState
from graphlake.util.text import listed, printable

DIMS = "dims"
"""The option that holds the sizes of `--dim`, by name."""

Origin = Literal["default", "given", "example"]
ORIGINS: tuple[Origin, ...] = get_args(Origin)

ASSUMED_SIZES = Table(
    "assumed_sizes",
    "One row for each symbolic size of a program, such as its batch size. The program's shapes, memory "
    "and costs are computed with these values.",
    key=("graph_id", "name"),
    columns=(
        GRAPH_ID,
        Column("name", pa.string(), "The size's name, such as `batch` or `x.shape[0]`."),
        Column("size", pa.int64(), "The value that was assumed for the size."),
        Column(
            "origin",
            pa.string(),
            "Where the value comes from: `given` for `--dim`, `example` for the example that the program was "
            "exported with, or `default`.",
        ),
    ),
)

_SENTENCES: dict[Origin, str] = {
    "given": "These sizes were set with --dim: {}.",
    "default": "These sizes are symbolic, and were assumed: {}. Set them with --dim NAME=N.",
    "example": "These sizes are symbolic, and were assumed to be those of the exported example: {}.",
}
_MOST_LISTED = 20


class AssumedSize(NamedTuple):
    """A row of `assumed_sizes`."""

    name: str
    size: int
    origin: Origin

    def __str__(self) -> str:
        return f"{printable(self.name)}={self.size}"


def assumed_sizes_in(rows: pa.Table) -> list[AssumedSize]:
    """Convert rows of `assumed_sizes`."""
    return [AssumedSize(**row) for row in rows.select(AssumedSize._fields).to_pylist()]


def assumed_sizes_of(state: LakeState, collection: str) -> Iterator[AssumedSize]:
    """Read the assumed sizes of all the programs of a collection."""
    for shard in state.shards(collection, [ASSUMED_SIZES.name]):
        with shard.open(by_size=True) as reader:
            yield from assumed_sizes_in(reader.read(ASSUMED_SIZES))


def sentences_on(sizes: Iterable[AssumedSize]) -> Iterator[str]:
    """Say which sizes were assumed, in one sentence for each origin."""
    distinct = list(dict.fromkeys(sizes))
    for origin, sentence in _SENTENCES.items():
        if chosen := [each for each in distinct if each.origin == origin]:
            yield sentence.format(listed(chosen, _MOST_LISTED))


def unused_dims(dims: Iterable[str], sizes: Iterable[AssumedSize]) -> str:
    """Return a sentence if a name of `--dim` is that of none of the sizes that can be set, as after a typo."""
    settable = list(dict.fromkeys(each.name for each in sizes if each.origin != "example"))
    if not (unused := [name for name in dims if name not in settable]):
        return ""
    if settable:
        hint = f"These can be set: {listed(settable, _MOST_LISTED, printable)}."
    else:
        hint = "Only a symbolic size of an ONNX model can be set. For any other size, export the program again."
    return f"--dim changes nothing for {listed(unused, _MOST_LISTED, printable)}, since there is no such size. {hint}"
