"""What a trained model's folder holds. Nothing here needs torch."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from graphlake.errors import GraphlakeError, require_choice
from graphlake.hlo.collections import TPU_COLLECTIONS, Kind
from graphlake.reader.dedup import Dedup
from graphlake.reader.views import NamedView
from graphlake.scoring.scores import Scores
from graphlake.storage import storage_for

SUBMISSION = "submission.csv"


class Experiment(msgspec.Struct, frozen=True):
    """What a model is trained on, and how."""

    collections: tuple[str, ...]
    steps: int
    seed: int
    fold: int | None = None
    """Held out of the train and valid splits. Without one, the valid split is."""

    def __post_init__(self) -> None:
        for collection in self.collections or [""]:
            require_choice("A model's collection", collection, TPU_COLLECTIONS)

    @property
    def kind(self) -> Kind:
        return TPU_COLLECTIONS[self.collections[0]]

    @property
    def name(self) -> str:
        return "+".join(self.collections) + ("" if self.fold is None else f"-fold-{self.fold}")


class InputOptions(msgspec.Struct, frozen=True):
    """Of `Lake.dataset`."""

    view: NamedView
    dedup: Dedup | None
    repair_padding: bool
    layout_features: bool = False


class PruningOptions(msgspec.Struct, frozen=True):
    """How a lake prunes its graphs. Decoding ignores the options of other stages, which some saved records list."""

    keep_unused_inputs: bool = False


class ModelRecord(msgspec.Struct, frozen=True, tag_field="format", tag="graphlake-model-1"):
    experiment: Experiment
    options: InputOptions
    pruning: PruningOptions
    """The lake's options, by which new files must be pruned too."""
    data_version: str
    """Of the dataset that it was trained on, before `normalize`."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights.pt"

    @property
    def normalizer(self) -> Path:
        return self.path / "normalizer.json"

    @property
    def record(self) -> Path:
        """It is there only while the weights and the normalizer belong together."""
        return self.path / "model.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def scores(self) -> Path:
        return self.path / "scores.json"

    @property
    def submission(self) -> Path:
        return self.path / SUBMISSION

    def read_record(self) -> ModelRecord:
        try:
            return msgspec.json.decode(self.record.read_bytes(), type=ModelRecord)
        except FileNotFoundError:
            raise GraphlakeError(self._why_no_model()) from None
        except (msgspec.DecodeError, GraphlakeError) as error:
            raise GraphlakeError(
                f"{self.record} is damaged, or was not written by this release's `graphlake train`: {error}"
            ) from error

    def read_scores(self) -> Scores:
        """Empty if there were no runtimes to validate on."""
        scores: Scores = json.loads(self.scores.read_text())
        return scores

    def _why_no_model(self) -> str:
        if self.checkpoint.exists():
            return f"The training in {self.path} has not ended. To finish it, repeat its command with --resume."
        if self.weights.exists():
            return (
                f"{self.path} has weights but no {self.record.name}. That file says how the features were scaled, "
                "without which new files cannot be ranked. Run `graphlake train --overwrite`."
            )
        inside = ", ".join(sorted(str(path.parent) for path in self.path.glob(f"*/{self.weights.name}")))
        return f"{self.path} holds no model. " + (
            f"Choose from: {inside}" if inside else "`graphlake train` makes one."
        )


def is_submission_of_a_training(path: Path) -> bool:
    """Whether it is a model's own submission, or the joint one beside the models' folders."""
    path = path.resolve()
    if path.name != SUBMISSION or not path.exists():
        return False
    return any(os.path.exists(ModelFolder(folder).weights) for folder in (path.parent, *path.parent.iterdir()))


def write_json(path: Path, content: Any) -> None:
    storage_for(str(path)).write(str(path), msgspec.json.format(msgspec.json.encode(content)) + b"\n")
