"""Writing predictions in the Kaggle competition's format."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.hlo.limits import MAX_CONFIGS
from graphlake.util.arrays import Array, Ints

__all__ = ["write_submission"]

HEADER = ("ID", "TopConfigs")
TILE_LIST_LENGTH = 5

Row = tuple[str, str]
"""A graph's ID, and its list of configs."""
Prediction = tuple[ArrayLike, ArrayLike] | ArrayLike
"""Some of a graph's `config_id`s and a score for each, or else a score for every config in its file."""


def write_submission(path: str | os.PathLike[str], predictions: Mapping[str, Mapping[str, Prediction]]) -> None:
    """Write one row per graph, with its `config_id`s from fastest to slowest: five for tile, all for layout.

    Args:
        path: The CSV file to write.
        predictions: By collection and graph id, `(config_ids, scores)`, with lower scores for faster configs. Ids that
            are left out below the highest, as duplicates are by `dedup`, are ranked last. Scores without ids must cover
            every config of the graph's file, in order.

    Raises:
        ValueError: A collection is unknown, scores are empty, not flat or NaN, or the ids do not match them. The file
            is then not touched.

    Example:
        write_submission("submission.csv", {graph.collection: {graph.graph_id: (graph.config_ids, scores)}})
    """
    Path(path).write_bytes(submission_bytes(rows_of(predictions)))


def rows_of(predictions: Mapping[str, Mapping[str, Prediction]]) -> list[Row]:
    return [
        _row(collection, graph_id, predicted)
        for collection, graphs in predictions.items()
        for graph_id, predicted in graphs.items()
    ]


def submission_bytes(rows: Iterable[Row]) -> bytes:
    """The content of a submission with these rows."""
    text = io.StringIO(newline="")
    usual = csv.writer(text, lineterminator="\n")
    quoting_all = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in (HEADER, *rows):
        # Some versions of Python quote a carriage return only if it is part of the line terminator.
        (quoting_all if "\r" in row[0] else usual).writerow(row)
    return text.getvalue().encode()


def collection_of(row_id: str) -> str | None:
    """The collection that an ID names, if it names one."""
    return next((name for name in TPU_COLLECTIONS if row_id.startswith(submission_id(name, ""))), None)


def submission_id(collection: str, graph_id: str) -> str:
    return f"{collection.replace('-', ':')}:{graph_id}"


def _row(collection: str, graph_id: str, prediction: Prediction) -> Row:
    if collection not in TPU_COLLECTIONS:
        raise ValueError(f"{collection!r} is no collection; choose from {', '.join(TPU_COLLECTIONS)}")
    row_id = submission_id(collection, graph_id)
    try:
        ranking = _ranking(*_ids_and_scores(prediction))
    except ValueError as error:
        raise ValueError(f"{row_id}: {error}") from None
    listed = ranking[:TILE_LIST_LENGTH] if TPU_COLLECTIONS[collection] == "tile" else ranking
    return row_id, ";".join(map(str, listed.tolist()))


def _ids_and_scores(prediction: Prediction) -> tuple[Array, Array]:
    if isinstance(prediction, tuple) and len(prediction) == 2 and np.ndim(prediction[0]):
        return np.asarray(prediction[0]), np.asarray(prediction[1])
    scores = np.asarray(prediction)
    return np.arange(scores.size), scores


def _ranking(ids: Array, scores: Array) -> Ints:
    """Return the ids from fastest to slowest, and then those below the highest that have no score."""
    if scores.ndim != 1 or not scores.size:
        raise ValueError(f"expected one prediction per config, not shape {scores.shape}")
    if np.isnan(scores).any():
        raise ValueError("the predictions hold NaN")
    if ids.shape != scores.shape:
        raise ValueError(f"config_ids has shape {ids.shape}, but the scores have shape {scores.shape}")
    if ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= MAX_CONFIGS:
        raise ValueError("expected (config_ids, scores), but the first of the two holds numbers that are no config ids")
    ids = ids.astype(np.int64)
    if (counts := np.bincount(ids)).max() > 1:
        raise ValueError(f"config {counts.argmax()} has several scores")
    return np.concatenate([ids[np.argsort(scores, kind="stable")], np.flatnonzero(counts == 0)])
