"""Fitted parameters that can be saved, and given to any dataset."""

import os
from dataclasses import replace

import msgspec

from graphlake.errors import GraphlakeError
from graphlake.hlo.names import LAYOUT_FEATURES, NODE_FEATURES, TILE_FEATURES
from graphlake.hlo.training_tables import MEMORY_FEATURES
from graphlake.reader.scaling import FeatureScale, Method, Scaler
from graphlake.reader.shards import Recipe
from graphlake.storage import absolute, storage_for
from graphlake.util import checked_json


class Normalizer(msgspec.Struct, frozen=True, tag_field="format", tag="graphlake-normalizer-1"):
    """How to scale each feature. `Dataset.fit_normalizer` makes one, and `Lake.dataset` takes it as `normalize`."""

    method: Method
    repair_padding: bool
    """As in the dataset that it was fitted on."""
    nodes: tuple[FeatureScale, ...]
    """Empty if it leaves them as they are, like `configs`."""
    configs: tuple[FeatureScale, ...]

    def __post_init__(self) -> None:
        if _names(self.nodes) not in ((), NODE_FEATURES, NODE_FEATURES + MEMORY_FEATURES):
            raise ValueError("`nodes` does not list the node features")
        if _names(self.configs) not in ((), LAYOUT_FEATURES, TILE_FEATURES):
            raise ValueError("`configs` lists neither the layout nor the tile features")

    def __repr__(self) -> str:
        return f"<Normalizer {self.method!r}, {len(self.nodes)} node and {len(self.configs)} config features>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the normalizer as JSON, which gives every parameter back exactly.

        Args:
            path: A local path or an `s3://` URL.
        """
        path = absolute(path)
        storage_for(path).write(path, checked_json.encode(self) + b"\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Normalizer":
        """Read a normalizer back.

        Args:
            path: The file that `save` wrote.

        Raises:
            GraphlakeError: The file is missing or damaged, or holds something else.
        """
        path = absolute(path)
        try:
            return checked_json.decode(storage_for(path).read(path).strip(), cls)
        except OSError as error:
            raise GraphlakeError(f"Cannot read the normalizer {path}: {error.strerror or error}.") from error
        except ValueError as error:
            raise GraphlakeError(
                f"{path} is damaged, or was not written by this release's Normalizer.save: {error}."
            ) from error


def normalized(raw: Recipe, normalizer: Normalizer, *, scale: bool, drop_constant: bool) -> Recipe:
    """Without `scale`, the normalizer only says which features are constant."""
    if normalizer.nodes and normalizer.repair_padding != raw.repair_padding:
        raise GraphlakeError(
            f"The normalizer was fitted with repair_padding={normalizer.repair_padding}. Give this dataset the same."
        )
    if 0 < len(normalizer.nodes) < len(raw.nodes.names):
        raise GraphlakeError("The normalizer was fitted without memory_features. Fit it on a dataset that has them.")
    if normalizer.configs and _names(normalizer.configs) != raw.configs.names:
        raise GraphlakeError(
            "The normalizer was fitted on another kind of configs: tile and layout have different features. "
            "To scale only the nodes, fit it with configs=False."
        )

    def scaler(plain: Scaler, scales: tuple[FeatureScale, ...]) -> Scaler:
        method = normalizer.method if scale else None
        return Scaler.of(plain.names, scales, method, drop_constant=drop_constant) if scales else plain

    return replace(raw, nodes=scaler(raw.nodes, normalizer.nodes), configs=scaler(raw.configs, normalizer.configs))


def _names(scales: tuple[FeatureScale, ...]) -> tuple[str, ...]:
    return tuple(each.feature for each in scales)
