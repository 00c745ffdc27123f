"""The `submission.csv` beside the models' folders. Kaggle takes one file for all collections, so this joins their rows.

A model that holds out a fold is an experiment, and has no part in it. Nothing here needs torch.
"""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from graphlake.errors import GraphlakeError
from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.scoring.submission_file import read_submission
from graphlake.storage import storage_for
from graphlake.submission import Row, collection_of, submission_bytes
from graphlake.training.defaults import ResultExistsError
from graphlake.training.model_folder import SUBMISSION, Experiment, ModelFolder


def rows_in(path: Path) -> dict[str, list[Row]]:
    """The rows of a submission that graphlake wrote, by collection. A missing file has none.

    Raises ResultExistsError for any other file, because writing its rows back would lose the rest of it.
    """
    if not path.exists():
        return {}
    by_collection, rows = defaultdict(list), []
    with suppress(GraphlakeError):  # A file without rows is an error there. The comparison below judges it.
        for row in read_submission(path):
            if collection := collection_of(row.id):
                by_collection[collection].append((row.written_id, row.top_configs))
                rows.append((row.written_id, row.top_configs))
    if path.read_bytes() != submission_bytes(rows):
        raise ResultExistsError(
            f"{path} was edited, or was not written by graphlake. Choose another --out, or replace it with --overwrite."
        )
    return dict(by_collection)


def update_joint_submission(out: Path, experiment: Experiment, *, overwrite: bool) -> None:
    """Put in the rows of a model that has just been trained. The rows of other collections stay as they are."""
    rows = _rows_of_latest_models(out)
    try:
        rows |= rows_in(out / SUBMISSION)
    except ResultExistsError:
        if not overwrite:
            raise
    new_rows = rows_in(ModelFolder(out / experiment.name).submission)
    rows |= {collection: new_rows.get(collection, []) for collection in experiment.collections}
    ordered = [row for collection in TPU_COLLECTIONS for row in rows.get(collection, [])]
    storage_for(str(out)).write(str(out / SUBMISSION), submission_bytes(ordered))


def _rows_of_latest_models(out: Path) -> dict[str, list[Row]]:
    """These fill in what the joint file lacks, as after it was deleted."""
    models = [ModelFolder(weights.parent) for weights in out.glob("*/weights.pt")]
    finished = [model for model in models if model.submission.exists()]
    rows: dict[str, list[Row]] = {}
    for model in sorted(finished, key=lambda model: model.submission.stat().st_mtime_ns):
        with suppress(GraphlakeError):  # Damage to another model's files must not fail this training.
            # The first release wrote no record, and had no folds.
            if not model.record.exists() or model.read_record().experiment.fold is None:
                rows |= rows_in(model.submission)
    return rows
