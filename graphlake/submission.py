"""Writing predictions in the Kaggle competition's format."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from graphlake.hlo.collections import TPU_COLLECTIONS

__all__ = ["write_submission"]

HEADER = ("ID", "TopConfigs")
TILE_LIST_LENGTH = 5

Row = tuple[str, str]
"""A graph's ID, and its list of configs."""


def write_submission(path: str | os.PathLike[str], predictions: Mapping[str, Mapping[str, ArrayLike]]) -> None:
    """Write one row per graph, with its `config_id`s from fastest to slowest: five for tile, all for layout.

    Args:
        path: The CSV file to write.
        predictions: By collection and graph id, one number for each of the graph's configs, in the order of `config_id`
            and lower for faster.

    Raises:
        ValueError: A collection is unknown, or predictions are empty, not flat or NaN. The file is then not touched.
    """
    Path(path).write_bytes(submission_bytes(rows_of(predictions)))


def rows_of(predictions: Mapping[str, Mapping[str, ArrayLike]]) -> list[Row]:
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


def _row(collection: str, graph_id: str, predicted: ArrayLike) -> Row:
    if collection not in TPU_COLLECTIONS:
        raise ValueError(f"{collection!r} is no collection; choose from {', '.join(TPU_COLLECTIONS)}")
    row_id, scores = submission_id(collection, graph_id), np.asarray(predicted)
    if scores.ndim != 1 or not scores.size:
        raise ValueError(f"{row_id}: expected one prediction per config, not shape {scores.shape}")
    if np.isnan(scores).any():
        raise ValueError(f"{row_id}: the predictions hold NaN")
    ranking = np.argsort(scores, kind="stable")
    listed = ranking[:TILE_LIST_LENGTH] if TPU_COLLECTIONS[collection] == "tile" else ranking
    return row_id, ";".join(map(str, listed.tolist()))
