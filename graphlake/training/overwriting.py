"""Refusing a training that would replace the results of an earlier one. Nothing here needs torch."""

from pathlib import Path

from graphlake.training.defaults import ResultExistsError
from graphlake.training.joint_submission import rows_in
from graphlake.training.model_folder import SUBMISSION, Experiment, ModelFolder


def require_nothing_to_overwrite(out: Path, experiment: Experiment, *, resume: bool) -> None:
    """Raise ResultExistsError if the training would replace weights, a checkpoint or rows of the joint submission.

    A training that resumes from its checkpoint continues its own results, so it may replace them.
    """
    folder, joint = ModelFolder(out / experiment.name), out / SUBMISSION
    joint_rows = rows_in(joint) if experiment.fold is None else {}
    if resume and folder.checkpoint.exists():
        return
    if folder.weights.exists():
        raise ResultExistsError(
            f"{folder.path} already holds a trained model. Choose another --out, or replace it with --overwrite."
        )
    if folder.checkpoint.exists():
        raise ResultExistsError(
            f"{folder.path} holds the checkpoint of a training that has not ended. "
            "Finish it with --resume, or start anew with --overwrite."
        )
    if taken := [collection for collection in experiment.collections if collection in joint_rows]:
        raise ResultExistsError(
            f"{joint} already has another model's rows for {' and '.join(taken)}. "
            "Choose another --out, or replace those rows with --overwrite."
        )
