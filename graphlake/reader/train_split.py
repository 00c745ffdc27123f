"""The normalizer that a method's name stands for: that of the train split."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import pyarrow as pa

from graphlake.errors import GraphlakeError
from graphlake.hlo.training_tables import NORMALIZERS
from graphlake.ir.tables import GRAPHS
from graphlake.lake.state import LakeState
from graphlake.reader.cache import ConfigCache
from graphlake.reader.dataset import Dataset
from graphlake.reader.normalization import Normalizer
from graphlake.reader.places import places_of
from graphlake.reader.scaling import FeatureScale, Method
from graphlake.reader.shards import Recipe
from graphlake.reader.views import feature_set_of, view_for_scaling
from graphlake.util.columns import label_positions, numbers

_TRAIN = "train"


def normalizer_of_train(state: LakeState, collections: Sequence[str], raw: Recipe, method: Method) -> Normalizer:
    """The lake holds that of each collection. That of several together is fitted now."""
    trained = [name for name in collections if any(s.split == _TRAIN for s in state.shards(name, [GRAPHS.name]))]
    if not trained:
        raise GraphlakeError(
            f"{state.lake.root} has no train split of {' or '.join(collections)}, on which normalize and "
            "drop_constant are fitted. Run train files into the lake, or pass a Normalizer from fit_normalizer()."
        )
    if len(trained) == 1:
        return _stored(state, trained[0], raw, method)
    recipe = replace(raw, view=view_for_scaling(raw.view))
    places = places_of(state, trained, [_TRAIN], recipe, ConfigCache(()))
    return Dataset(trained, [_TRAIN], recipe, places).fit_normalizer(method)


def _stored(state: LakeState, collection: str, raw: Recipe, method: Method) -> Normalizer:
    state.require_current(collection, [NORMALIZERS.name])
    [shard] = state.shards(collection, [NORMALIZERS.name])
    with shard.open() as reader:
        rows = reader.read(NORMALIZERS)
    rows = _where(rows.filter(numbers(rows, "repair_padding") == raw.repair_padding), "method", method)

    def scales(feature_set: str) -> tuple[FeatureScale, ...]:
        of_set = _where(rows, "feature_set", feature_set).sort_by("position")
        return msgspec.convert(of_set.to_pylist(), tuple[FeatureScale, ...])

    return Normalizer(method, raw.repair_padding, scales(feature_set_of(raw.view)), scales("configs"))


def _where(rows: pa.Table, column: str, value: str) -> pa.Table:
    return rows.filter(label_positions(rows, column, [value]) == 0)
