"""Weights and checkpoints on disk. Needs the `torch` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch.torch_version import TorchVersion

from graphlake.errors import GraphlakeError
from graphlake.reader.layout_features import APPENDED_FEATURES
from graphlake.reader.normalization import Normalizer
from graphlake.storage import storage_for
from graphlake.training.fit import Trainer
from graphlake.training.model_folder import ModelFolder, ModelRecord, write_json
from graphlake.training.ranker import Ranker

# In earlier releases, a crafted file can run code in spite of `weights_only`.
_FIRST_SAFE_TORCH = "2.10"


def save_model(folder: ModelFolder, model: Ranker, normalizer: Normalizer, record: ModelRecord) -> None:
    """In place of an earlier one, and of its results."""
    for path in (folder.record, folder.scores, folder.submission):
        path.unlink(missing_ok=True)
    _write(folder.weights, {name: tensor.cpu() for name, tensor in model.state_dict().items()})
    normalizer.save(folder.normalizer)
    write_json(folder.record, record)


def load_model(folder: ModelFolder, record: ModelRecord, device: str) -> tuple[Ranker, Normalizer]:
    normalizer = Normalizer.load(folder.normalizer)
    if not (normalizer.nodes and normalizer.configs):
        raise GraphlakeError(f"{folder.normalizer} is not this model's: it must scale both nodes and configs.")
    model = Ranker(
        len(normalizer.nodes), len(normalizer.configs) + len(APPENDED_FEATURES) * record.options.layout_features
    )
    with _reading(folder.weights, "the weights of this model") as weights:
        model.load_state_dict(weights)
    return model.to(device), normalizer


def save_checkpoint(folder: ModelFolder, trainer: Trainer, record: ModelRecord) -> None:
    _write(folder.checkpoint, trainer.state() | {"record": msgspec.json.encode(record).decode()})


def restore_checkpoint(folder: ModelFolder, trainer: Trainer, record: ModelRecord) -> None:
    """Only the number of steps may differ from what it was made for."""
    with _reading(folder.checkpoint, "a checkpoint of this model") as state:
        earlier = msgspec.json.decode(state["record"], type=ModelRecord)
        if earlier.options == record.options:
            trainer.restore(state)
    if earlier.options != record.options:
        obstacle = "an earlier release made it, whose model had other inputs"
    elif earlier.experiment.seed != record.experiment.seed:
        obstacle = f"it has the seed {earlier.experiment.seed}"
    elif trainer.steps_done > record.experiment.steps:
        obstacle = f"it has done {trainer.steps_done:,} steps already"
    elif earlier.data_version != record.data_version:
        obstacle = "the training data has changed since"
    else:
        return
    raise GraphlakeError(
        f"Cannot resume from {folder.checkpoint}: {obstacle}. To start anew, give --overwrite in place of --resume."
    )


def _write(path: Path, state: dict[str, Any]) -> None:
    with storage_for(str(path)).create(str(path)) as file:
        torch.save(state, file)


@contextmanager
def _reading(path: Path, what: str) -> Iterator[Any]:
    """It runs no code from the file."""
    if TorchVersion(torch.__version__) < _FIRST_SAFE_TORCH:
        raise GraphlakeError(
            f"{path} was not loaded, because torch {torch.__version__} could run code that is hidden in such a file. "
            f"Upgrade it: pip install 'torch>={_FIRST_SAFE_TORCH}'"
        )
    with path.open("rb") as file:
        try:
            yield torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Unpickling damaged bytes can raise anything.
            raise GraphlakeError(f"{path} is damaged, or does not hold {what} ({type(error).__name__}).") from error
