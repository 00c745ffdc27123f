"""One graph with its configs, as the dataset's arrays, whichever kind of file it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from graphlake.errors import BadFileError
from graphlake.hlo.names import LAYOUT_FEATURES
from graphlake.hlo.opcodes import is_call
from graphlake.hlo.programs import hlo_programs
from graphlake.ir.graphs import ProgramGraphs
from graphlake.util.arrays import Array, Floats, Ints, Mask

# Small enough to be encoded while it is still in the processor's cache, and large enough to hide Python's overhead.
_CHUNK_BYTES = 1 << 20


def configs_per_chunk(num_slots: int) -> int:
    return max(1, _CHUNK_BYTES // (max(1, num_slots) * len(LAYOUT_FEATURES) * 4))


class StreamedArray(Protocol):
    """One that may not fit in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def chunks(self, dtype: DTypeLike, rows: int) -> Iterator[Array]:
        """Of so many rows each, but for the last."""

    def verify_rest(self) -> None:
        """Raises BadFileError if what has not been read is corrupt."""


@dataclass(frozen=True)
class TileConfigs:
    config_feat: Floats
    normalizers: Ints


@dataclass(frozen=True)
class LayoutConfigs:
    node_config_ids: Ints
    node_config_feat: StreamedArray
    """Its values are validated as they are encoded."""

    @property
    def configs_per_chunk(self) -> int:
        return configs_per_chunk(len(self.node_config_ids))

    def chunks(self) -> Iterator[Floats]:
        return self.node_config_feat.chunks(np.float32, self.configs_per_chunk)


@dataclass(frozen=True)
class GraphFile:
    node_feat: Floats
    node_opcode: Ints
    edge_index: Ints
    """Rows of (consumer, producer)."""
    node_splits: Ints | None
    """One-dimensional; None where the file has none."""
    config_runtime: Ints
    """0 where it was not measured."""
    configs: TileConfigs | LayoutConfigs | None
    ignored_arrays: Sequence[str] = ()
    is_call: Mask | None = None
    """Of each edge. Without it, opcodes and roots must tell."""

    @property
    def program(self) -> ProgramGraphs:
        root_feature, (consumer, producer) = self.node_feat[:, 0], self.edge_index.T
        calls = self.is_call
        if calls is None:
            calls = is_call(self.node_opcode, root_feature == 1, consumer, producer)
        return hlo_programs(
            np.array([0, len(self.node_opcode)]),
            self.node_opcode,
            root_feature,
            (consumer, producer, calls),
            configurable=self.configs.node_config_ids if isinstance(self.configs, LayoutConfigs) else None,
        )

    @property
    def arrays(self) -> dict[str, Array]:
        """All but `node_config_feat`, by their names and in their shapes in the dataset."""
        arrays = {name: getattr(self, name) for name in ("node_feat", "node_opcode", "edge_index", "config_runtime")}
        if self.node_splits is not None:
            arrays["node_splits"] = self.node_splits[np.newaxis]
        if isinstance(self.configs, LayoutConfigs):
            arrays["node_config_ids"] = self.configs.node_config_ids
        elif self.configs:
            arrays |= {"config_feat": self.configs.config_feat, "config_runtime_normalizers": self.configs.normalizers}
        return arrays


def bad_value(name: str, position: tuple[int, ...], value: float, why: str) -> BadFileError:
    return BadFileError(f"{name}{list(position)} is {'NaN' if np.isnan(value) else value}; {why}")
