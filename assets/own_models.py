"""Telling a model that the `ranker` asset trained from one that a user did. The asset replaces only its own unasked."""

from pathlib import Path

from graphlake.errors import GraphlakeError
from graphlake.training.joint_submission import rows_in
from graphlake.training.model_folder import SUBMISSION, Experiment, ModelFolder
from graphlake.util.digest import digest_of

_MARK = "trained-by-dagster"


def mark_as_own(model: ModelFolder) -> None:
    """Record that the asset trained the model that is now in the folder."""
    (model.path / _MARK).write_text(_signature(model))


def may_replace(out: Path, experiment: Experiment) -> bool:
    """Return whether the training would replace only the asset's own results of this very experiment."""
    model = ModelFolder(out / experiment.name)
    try:
        if (model.path / _MARK).read_text() != _signature(model) or model.read_record().experiment != experiment:
            return False
        if experiment.fold is not None:
            return True
        joint, own = rows_in(out / SUBMISSION), rows_in(model.submission)
    except (FileNotFoundError, GraphlakeError):
        return False
    return all(joint[name] == own.get(name) for name in experiment.collections if name in joint)


def _signature(model: ModelFolder) -> str:
    """Return a digest that any later training changes, even one that gives the same weights or has not ended."""
    files = [path.stat() for path in (model.weights, model.checkpoint) if path.exists()]
    return digest_of([(file.st_size, file.st_mtime_ns) for file in files])
