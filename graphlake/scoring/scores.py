"""Checking a submission against a lake, and scoring the graphs that have runtimes."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from graphlake.errors import BadFileError, GraphlakeError
from graphlake.hlo.collections import TPU_COLLECTIONS, Kind
from graphlake.lake.folder import LakeFolder
from graphlake.metrics import kendall_tau, tile_score, top_k_error
from graphlake.scoring.answers import Answer, KnownGraph, answers_for, graphs_by_submission_id
from graphlake.scoring.submission_file import SubmissionRow, read_submission, read_typed_file
from graphlake.submission import TILE_LIST_LENGTH, collection_of
from graphlake.util.arrays import Floats, Ints
from graphlake.util.text import counted, listed, printable

Scores = dict[str, float]
"""By the metric's name."""
Indices = Mapping[str, Sequence[int]]
"""By graph id, the `config_id`s to score. They can repeat."""

TOP_K: dict[Kind, tuple[int, ...]] = {"tile": (1, 5, 10), "layout": (1, 10, 100)}
_ERRORS_SHOWN = 10


@dataclass
class Report:
    rows: Counter[str] = field(default_factory=Counter)
    """By collection, like `graph_scores`."""
    graph_scores: dict[str, list[Scores]] = field(default_factory=lambda: defaultdict(list))
    """One for each graph that has runtimes."""
    warnings: list[str] = field(default_factory=list)

    @property
    def scores(self) -> dict[str, Scores]:
        return {collection: mean_scores(self.graph_scores[collection]) for collection in sorted(self.graph_scores)}


def scores_of(kind: Kind, predicted: Floats | Ints, runtimes: Floats) -> Scores:
    """All of a kind's metrics for one graph."""
    first = {"tile_score": tile_score(predicted, runtimes)} if kind == "tile" else {}
    errors = {f"top_{k}_error": top_k_error(predicted, runtimes, k) for k in TOP_K[kind]}
    return first | {"kendall_tau": kendall_tau(predicted, runtimes)} | errors


def mean_scores(graphs: Sequence[Scores]) -> Scores:
    """Of the metrics that every graph has. A graph on which one is undefined does not count for it."""
    names = [name for name in graphs[0] if all(name in scores for scores in graphs)] if graphs else []
    defined = {name: [scores[name] for scores in graphs if not math.isnan(scores[name])] for name in names}
    return {name: statistics.fmean(values) for name, values in defined.items() if values}


def read_indices(path: Path) -> Indices:
    try:
        return msgspec.json.decode(read_typed_file(path), type=dict[str, list[int]], strict=False)
    except msgspec.DecodeError as error:
        raise GraphlakeError(f"{path}: expected JSON that maps each graph id to its config ids ({error})") from error


def score_submission(lake: LakeFolder, path: Path, indices: Mapping[str, Indices], *, partial: bool = False) -> Report:
    """Check every row, and score the graphs that have runtimes. `indices` is by collection.

    Raises:
        GraphlakeError: if rows are faulty. Without `partial`, also if the file leaves out graphs with runtimes from
            a split that it has rows for, since its scores would pass for the split's.
    """
    report, errors, known = Report(), {}, graphs_by_submission_id(lake)
    rows: dict[str, SubmissionRow] = {}
    lacking, unchecked = _lacking_collections(known), Counter[str]()
    for row in read_submission(path):
        row_id = row.written_id if row.written_id in known else row.id
        if (collection := collection_of(row_id)) and collection in lacking:
            unchecked[collection] += 1
        elif row_id not in known:
            errors[row] = "the lake has no such graph"
        elif rows.setdefault(row_id, row) is not row:
            errors[row] = f"it repeats row {rows[row_id].number}"

    meant = _graphs_meant([known[row_id] for row_id in rows])
    for answer in answers_for(meant):
        row_id, collection = answer.graph.submission_id, answer.graph.collection
        row = rows[row_id]
        report.rows[collection] += 1
        try:
            notes = _score_row(row, answer, indices.get(collection), report)
        except BadFileError as error:
            errors[row] = str(error)
            continue
        if len(known[row_id]) > 1:
            notes.append(f"several splits have this name; taken as the one in {answer.graph.split}")
        report.warnings += [f"{_place(row)}: {note}" for note in notes]
    if errors:
        raise GraphlakeError(_error_message(path, errors))
    if not rows:
        raise GraphlakeError(f"{path}: the lake has no {' or '.join(unchecked)}, so no row can be checked")

    left_out = _graphs_left_out(known, meant)
    if not partial:
        _require_no_runtimes(path, left_out)
    missing = Counter(graph.collection_and_split for graph in left_out)
    report.warnings[:0] = [
        *(f"the lake has no {c}; skipped its {counted(count, 'row')}" for c, count in unchecked.items()),
        *(f"no row for {counted(count, 'graph')} of {c}, {s}" for (c, s), count in missing.items()),
    ]
    return report


def _graphs_meant(candidates: Sequence[Sequence[KnownGraph]]) -> list[KnownGraph]:
    """One graph for each row. Where splits share a name, it is the last that other rows are in, or else the last."""
    certain = {graphs[0].collection_and_split for graphs in candidates if len(graphs) == 1}
    meant = []
    for graphs in candidates:
        likely = [graph for graph in graphs if graph.collection_and_split in certain]
        meant.append((likely or graphs)[-1])
    return meant


def _graphs_left_out(known: Mapping[str, Sequence[KnownGraph]], meant: Sequence[KnownGraph]) -> list[KnownGraph]:
    """Those without a row, in the splits that have rows."""
    splits = {graph.collection_and_split for graph in meant}
    split_of_row = {graph.submission_id: graph.split for graph in meant}
    return [
        graph
        for row_id, graphs in known.items()
        for graph in graphs
        if graph.collection_and_split in splits and split_of_row.get(row_id) != graph.split
    ]


def _require_no_runtimes(path: Path, left_out: Sequence[KnownGraph]) -> None:
    labelled = [answer.graph for answer in answers_for(left_out) if answer.runtimes.any()]
    if labelled:
        names = [f"{graph.submission_id} ({graph.split})" for graph in labelled]
        raise GraphlakeError(
            f"{path} has no row for {counted(len(labelled), 'graph')} with runtimes, so its scores would not be "
            f"those of the whole split. Add the rows, or give --partial to score the rest. It lacks:"
            f"{listed(names, _ERRORS_SHOWN, printable, as_lines=True)}"
        )


def _lacking_collections(known: Mapping[str, Sequence[KnownGraph]]) -> set[str]:
    return set(TPU_COLLECTIONS) - {graphs[0].collection for graphs in known.values()}


def _score_row(row: SubmissionRow, answer: Answer, indices: Indices | None, report: Report) -> list[str]:
    """Adds the row's scores to the report, and returns its warnings."""
    kind, num_configs = TPU_COLLECTIONS[answer.graph.collection], len(answer.runtimes)
    ranking = row.ranking(num_configs, may_be_padded=kind == "tile")
    if not answer.runtimes.any():
        expected = min(TILE_LIST_LENGTH, num_configs) if kind == "tile" else num_configs
        return [f"lists {len(ranking):,} of {counted(expected, 'config')}"] if len(ranking) < expected else []

    chosen = indices.get(answer.graph.graph_id) if indices else None
    notes = ["not in the indices, so scored on all its configs"] if indices is not None and chosen is None else []
    scored = _scored_configs(answer.runtimes, chosen)
    if kind == "layout" and answer.is_duplicate[len(ranking) :].all() and ranking.max() < len(ranking):
        # `write_submission` ranks left-out duplicates last, but cannot know of those above the highest id that it gets.
        ranking = np.concatenate([ranking, np.arange(len(ranking), num_configs)])
    rank = np.full(num_configs, np.inf)
    rank[ranking] = np.arange(len(ranking))
    scores = _scores_of_list(kind, rank[scored], answer.runtimes[scored])
    report.graph_scores[answer.graph.collection].append(scores)
    if kind == "layout" and math.isnan(scores["kendall_tau"]):
        notes.append("all its runtimes are equal, so it does not count for kendall_tau")
    return notes


def _scored_configs(runtimes: Floats, chosen: Iterable[int] | None) -> Ints:
    if chosen is None:
        return np.flatnonzero(runtimes)
    for config_id in chosen:
        if not 0 <= config_id < len(runtimes):
            raise BadFileError(f"the indices name config {config_id}, but the configs are 0 to {len(runtimes) - 1}")
    if not (measured := [config_id for config_id in chosen if runtimes[config_id]]):
        raise BadFileError("the indices name no config that has a runtime")
    return np.array(measured)


def _scores_of_list(kind: Kind, rank: Floats, runtimes: Floats) -> Scores:
    """`rank` is infinite for a config that the list leaves out, which must earn no credit."""
    is_listed = np.isfinite(rank)
    if is_listed.all():
        return scores_of(kind, rank, runtimes)
    count = int(is_listed.sum())
    if kind == "layout" or not count:
        raise BadFileError(f"lists {count:,} of the {counted(len(rank), 'config')} to be scored")
    errors = {k: top_k_error(rank, runtimes, min(k, count)) for k in TOP_K[kind] if k <= max(count, TILE_LIST_LENGTH)}
    return {"tile_score": 1 - errors[TILE_LIST_LENGTH]} | {f"top_{k}_error": error for k, error in errors.items()}


def _place(row: SubmissionRow) -> str:
    return f"row {row.number} ({row.id[:200] or 'no ID'})"


def _error_message(path: Path, errors: Mapping[SubmissionRow, str]) -> str:
    lines = [f"{_place(row)}: {errors[row]}" for row in sorted(errors, key=lambda row: row.number)]
    return f"{path} has {counted(len(lines), 'faulty row')}:{listed(lines, _ERRORS_SHOWN, as_lines=True)}"
