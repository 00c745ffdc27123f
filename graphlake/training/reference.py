"""The reference model: trained, validated and applied through the reader alone. Needs the `torch` extra."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from graphlake.errors import LakeChangedError
from graphlake.reader.dataset import Dataset
from graphlake.reader.graph import Batch, Graph
from graphlake.scoring.scores import Scores, mean_scores, scores_of
from graphlake.storage import storage_for
from graphlake.submission import rows_of, submission_bytes
from graphlake.training.defaults import NothingToTrainError
from graphlake.training.fit import CONFIGS_PER_STEP, Trainer, predict, require_device
from graphlake.training.inputs import ModelInputs
from graphlake.training.joint_submission import update_joint_submission
from graphlake.training.model_folder import ModelFolder, write_json
from graphlake.training.overwriting import require_nothing_to_overwrite
from graphlake.training.progress import Pace, Reporter
from graphlake.training.pyg import to_pyg
from graphlake.training.ranker import Ranker
from graphlake.training.saving import restore_checkpoint, save_checkpoint, save_model
from graphlake.util.arrays import Floats

# As many as the paper scores. All 100,040 configs of a large graph would take longer than training.
_LAYOUT_CONFIGS_VALIDATED = 1000

Predictions = dict[str, dict[str, Floats]]
"""As `write_submission` takes them."""


def train_reference(
    inputs: ModelInputs,
    out: Path,
    report: Reporter,
    *,
    device: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
) -> ModelFolder:
    """Write the model, its validation scores and the test split's submission to a folder of its name in `out`.

    Raises:
        ResultExistsError: without `overwrite`, if that would replace the results of an earlier training.
    """
    require_device(device)
    experiment = inputs.record.experiment
    folder = ModelFolder(out / experiment.name)
    folder.path.mkdir(parents=True, exist_ok=True)
    with _alone_in(folder.path, report):
        if not overwrite:
            require_nothing_to_overwrite(out, experiment, resume=resume)
        try:
            model = _fit(inputs, folder, report, device, resume)
            save_model(folder, model, inputs.normalizer, inputs.record)
            write_json(folder.scores, validate(model, inputs.valid, report) if inputs.valid else {})
            predictions = predict_all(model, inputs.test, report) if inputs.test else {}
        except LakeChangedError as error:
            raise LakeChangedError(
                f"{folder.path}: a run has replaced graphs that the training needs. Train again with --overwrite, or "
                "with --resume if only validation or test graphs have changed. With --snapshot, runs cannot do that. "
                f"The cause: {error}"
            ) from error
        with _alone_in(out, report):
            storage_for(str(out)).write(str(folder.submission), submission_bytes(rows_of(predictions)))
            if experiment.fold is None:
                update_joint_submission(out, experiment, overwrite=overwrite)
    return folder


def validate(model: Ranker, graphs: Dataset, report: Reporter) -> Scores:
    kind, of_graphs = graphs.recipe.kind, []
    for graph in _reporting("validated", graphs, report):
        if graph.is_labelled:
            count = graph.num_configs if kind == "tile" else _LAYOUT_CONFIGS_VALIDATED
            # In random order, so that a tie in the predictions gains nothing from the order in the file.
            chosen = graph.sample_configs(count, np.random.default_rng(0)).config_ids
            of_graphs.append(scores_of(kind, *predict(model, graph, chosen)))
    return mean_scores(of_graphs)


def predict_all(model: Ranker, graphs: Dataset, report: Reporter) -> Predictions:
    predictions: Predictions = defaultdict(dict)
    for graph in _reporting("ranked", graphs, report):
        predictions[graph.collection][graph.graph_id] = predict(model, graph, np.arange(graph.num_configs))[0]
    return predictions


def _fit(inputs: ModelInputs, folder: ModelFolder, report: Reporter, device: str, resume: bool) -> Ranker:
    steps, seed = inputs.record.experiment.steps, inputs.record.experiment.seed
    trainer = Trainer(inputs.train, seed, device)
    if resume and folder.checkpoint.exists():
        restore_checkpoint(folder, trainer, inputs.record)
        report(f"resuming after step {trainer.steps_done:,}")
    # Drawing the earlier samples again costs little, and makes the result that of an unbroken training.
    samples = itertools.islice(_samples(inputs.train, np.random.default_rng(seed)), trainer.steps_done, None)
    pace, losses = Pace(steps, trainer.steps_done, fewest_reports=10), []
    for loss in trainer.run(itertools.starmap(to_pyg, samples), steps):
        losses.append(loss)
        if timing := pace.due(trainer.steps_done):
            save_checkpoint(folder, trainer, inputs.record)
            report(f"step {trainer.steps_done:,} of {steps:,}, loss {statistics.fmean(losses):.3f}, {timing}")
            losses.clear()
    return trainer.model


def _samples(graphs: Dataset, rng: np.random.Generator) -> Iterator[tuple[Graph, Batch]]:
    """Epoch after epoch over the graphs that have something to rank."""
    while True:
        found = False
        for position in rng.permutation(len(graphs)):
            graph = graphs[position]
            if graph.is_labelled and len(batch := graph.sample_configs(CONFIGS_PER_STEP, rng)) > 1:
                found = True
                yield graph, batch
        if not found:
            raise NothingToTrainError(
                f"No graph of {graphs.collection}/{graphs.split} has two distinct configs with runtimes."
            )


def _reporting(verb: str, graphs: Dataset, report: Reporter) -> Iterable[Graph]:
    pace = Pace(len(graphs))
    for done, graph in enumerate(graphs, 1):
        yield graph
        if timing := pace.due(done):
            report(f"{verb} graph {done:,} of {len(graphs):,}, {timing}")


def _alone_in(folder: Path, report: Reporter) -> AbstractContextManager[object]:
    path = str(folder / ".lock")
    return storage_for(path).lock(path, lambda: report(f"waiting for another training in {folder}"))
