"""`graphlake train`."""

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphlake.cli.options import LocalPath, collections_option, device_option, lake_option, snapshot_option
from graphlake.errors import GraphlakeError, LakeChangedError, require_extra
from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.training.defaults import DEFAULT_STEPS, TORCH_MODULES, models_folder
from graphlake.util.text import counted, printable

if TYPE_CHECKING:
    from graphlake.lake.folder import LakeFolder
    from graphlake.training.inputs import ModelInputs
    from graphlake.training.model_folder import Experiment


@click.command()
@lake_option
@snapshot_option
@collections_option(type=click.Choice(TPU_COLLECTIONS), show_default="all that have a train split")
@click.option("--together", is_flag=True, help="Train one model for all the layout collections, and one for tile.")
@click.option(
    "--fold",
    type=click.IntRange(0),
    metavar="K",
    help="Validate on this cross-validation fold, and train on the other folds.",
)
@click.option(
    "--steps",
    type=click.IntRange(1),
    default=DEFAULT_STEPS,
    show_default=True,
    help="The number of training steps. A step takes 32 configs of one graph.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    show_default=True,
    help="The seed for the first weights and for sampling.",
)
@device_option
@click.option("--resume", is_flag=True, help="Go on from the last checkpoint, where there is one.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier model, and its rows in submission.csv.")
@click.option(
    "--out",
    type=LocalPath(file_okay=False, resolve_path=True),
    metavar="DIR",
    help="The folder for the models.  [default: _graphlake/models in the lake; for S3, your cache folder]",
)
def train(
    lake: str,
    snapshot: str | None,
    collections: tuple[str, ...],
    together: bool,
    fold: int | None,
    steps: int,
    seed: int,
    device: str,
    resume: bool,
    overwrite: bool,
    out: str | None,
) -> None:
    """Train the reference model, one for each collection.

    Saves it for `graphlake predict`, prints the scores on the valid split, and writes a submission for the test split.
    Needs the torch extra.
    """
    require_extra("torch", *TORCH_MODULES)
    from graphlake.cli.terminal import Terminal, print_scores
    from graphlake.lake.folder import BOOKKEEPING
    from graphlake.lake.snapshots import lake_to_read
    from graphlake.pipelines.local import record_model
    from graphlake.reader.lake import Lake
    from graphlake.storage import is_under
    from graphlake.training.fit import require_device
    from graphlake.training.model_folder import Experiment
    from graphlake.training.overwriting import require_nothing_to_overwrite
    from graphlake.training.reference import train_reference

    read = lake_to_read(lake, snapshot)
    folder = read.live
    if (
        out
        and is_under(out, root := folder.storage.resolve(folder.root))
        and not is_under(out, f"{root}/{BOOKKEEPING}")
    ):
        raise click.BadParameter("a lake holds only its tables; choose a folder outside it", param_hint="--out")
    require_device(device)
    chosen, out = _trainable(Lake(read.root).splits(), collections, fold, read.root), out or models_folder(folder)
    experiments = [Experiment(group, steps, seed, fold) for group in _groups(list(chosen), together)]
    if not overwrite:  # A refusal for the last model must not come after the hours that the others take.
        for experiment in experiments:
            require_nothing_to_overwrite(Path(out), experiment, resume=resume)
    for experiment in experiments:
        report = partial(_report, experiment.name)
        inputs = _inputs(read, experiment)
        report(f"training on {counted(len(inputs.train), 'graph')}")
        model = train_reference(inputs, Path(out), report, device=device, resume=resume, overwrite=overwrite)
        scores = model.read_scores()
        click.secho(f"{experiment.name}: {'validation scores' if scores else 'no runtimes to validate on'}", bold=True)
        print_scores(scores)
        try:
            record_model(folder, experiment.collections, str(model.path))
        except (GraphlakeError, OSError) as error:
            Terminal().warn(f"The model is saved, but it is not in the lake's run history. {error}")
    click.echo(f"Weights, scores and submissions are in {printable(out)}")
    if fold is None and any("test" in splits for splits in chosen.values()):
        command = shlex.join(["graphlake", "score", f"{out}/submission.csv", "--lake", read.root])
        click.echo(f"To check the submission:\n  {printable(command)}")


def _trainable(
    splits: dict[str, list[str]], wanted: tuple[str, ...], fold: int | None, root: str
) -> dict[str, list[str]]:
    """Return the splits of the collections to train on."""
    from graphlake.training.inputs import training_splits

    needed = training_splits(fold)
    trainable = {collection: held for collection, held in splits.items() if set(needed) & set(held)}
    if (lacking := [collection for collection in wanted if collection not in trainable]) or not trainable:
        raise GraphlakeError(f"{root} has no {' or '.join(needed)} split of {', '.join(lacking) or 'any collection'}.")
    return {collection: trainable[collection] for collection in wanted or trainable}


def _groups(collections: list[str], together: bool) -> list[tuple[str, ...]]:
    """Return the collections of each model. Their order is fixed, so that a model always has the same name."""
    if not together:
        return [(collection,) for collection in collections]
    by_kind: dict[str, list[str]] = {}
    for collection, kind in TPU_COLLECTIONS.items():
        if collection in collections:
            by_kind.setdefault(kind, []).append(collection)
    return list(map(tuple, by_kind.values()))


def _inputs(folder: "LakeFolder", experiment: "Experiment") -> "ModelInputs":
    """Open the datasets. The lock is taken only to wait for a run that is changing them."""
    from graphlake.cli.terminal import Terminal
    from graphlake.engine.session import locked
    from graphlake.reader.lake import Lake
    from graphlake.training.inputs import ModelInputs

    try:
        return ModelInputs.of(Lake(folder.root), experiment)
    except LakeChangedError:
        with locked(folder, Terminal()):
            return ModelInputs.of(Lake(folder.root), experiment)


def _report(model: str, progress: str) -> None:
    click.echo(f"{model}: {progress}", err=True)
