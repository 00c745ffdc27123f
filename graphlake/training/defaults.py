"""What the command line and Dagster need to know of the reference model before they import torch."""

from typing import TYPE_CHECKING

from graphlake.errors import GraphlakeError

if TYPE_CHECKING:
    from graphlake.lake.folder import LakeFolder

RANKER = "ranker"
"""Its asset."""
DEFAULT_STEPS = 1000
TORCH_MODULES = ("torch", "torch_geometric")


class NothingToTrainError(GraphlakeError):
    """The command fails with it, and the asset skips."""


class ResultExistsError(GraphlakeError):
    """A training would replace an earlier result, and was not told to overwrite it."""


def models_folder(lake: "LakeFolder") -> str:
    return lake.local("models")
