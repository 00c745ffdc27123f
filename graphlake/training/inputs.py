"""The datasets of an experiment, as the ranker takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from msgspec.structs import asdict

from graphlake.errors import GraphlakeError
from graphlake.reader.dataset import Dataset
from graphlake.reader.folds import FOLDED_SPLITS
from graphlake.reader.lake import Lake
from graphlake.reader.normalization import Normalizer
from graphlake.training.defaults import NothingToTrainError
from graphlake.training.model_folder import Experiment, InputOptions, ModelRecord, PruningOptions


@dataclass(frozen=True)
class ModelInputs:
    """All from one version of the lake."""

    record: ModelRecord
    normalizer: Normalizer
    train: Dataset
    valid: Dataset | None
    """Without dedup, like `test`."""
    test: Dataset | None

    @classmethod
    def of(cls, lake: Lake, experiment: Experiment) -> Self:
        lake, splits = lake.pin(), training_splits(experiment.fold)
        folds = None if experiment.fold is None else [experiment.fold]
        is_layout = experiment.kind == "layout"
        options = InputOptions(
            "focus" if is_layout else "pruned", "min", repair_padding=True, layout_features=is_layout
        )

        def read(splits: Sequence[str], **changes: Any) -> Dataset | None:
            return graphs_among(lake, experiment.collections, splits, **asdict(options) | changes)

        def for_training(normalize: Normalizer | None = None) -> Dataset:
            data, held_out = read(splits, normalize=normalize), read(splits, folds=folds) if folds else None
            if not (data and (rest := [each.full_id for each in data.places if each.full_id not in (held_out or ())])):
                raise NothingToTrainError(f"{experiment.name} leaves no graph to train on.")
            return data.subset(rest)

        raw = for_training()
        normalizer = raw.fit_normalizer("log")
        return cls(
            ModelRecord(experiment, options, _pruning_of(raw), raw.version),
            normalizer,
            train=for_training(normalizer),
            valid=read(splits if folds else ["valid"], folds=folds, dedup=None, normalize=normalizer),
            test=read(["test"], dedup=None, normalize=normalizer),
        )


def _pruning_of(data: Dataset) -> PruningOptions:
    """The model is told one way of pruning new files, so all its training graphs must have been pruned that way."""
    first, *others = {PruningOptions(**place.shard.derivation.pruning_options) for place in data.places}
    if others:
        raise GraphlakeError(
            f"The collections of {data.collection} were pruned with different options. "
            "Bring them all up to date first: graphlake run"
        )
    return first


def training_splits(fold: int | None) -> tuple[str, ...]:
    return ("train",) if fold is None else FOLDED_SPLITS


def graphs_among(lake: Lake, collections: Sequence[str], splits: Sequence[str], **options: Any) -> Dataset | None:
    """As `Lake.dataset`, but the lake may lack any of these, or all."""
    held = lake.splits()
    collections = [name for name in collections if set(held.get(name, ())) & set(splits)]
    splits = [split for split in splits if any(split in held[name] for name in collections)]
    return lake.dataset(collections, splits, **options) if collections else None
