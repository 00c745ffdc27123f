"""Reading files that are in no lake, by the same code as those that a model was trained on."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import asdict

from graphlake.engine.observer import Observer
from graphlake.engine.registry import Registry
from graphlake.engine.rejections import rejections_in, rejections_stage
from graphlake.engine.session import open_session
from graphlake.engine.update_plan import Update
from graphlake.engine.workers import Workers
from graphlake.hlo.collections import CUSTOM_COLLECTIONS, TPU_COLLECTIONS
from graphlake.lake.folder import LakeFolder
from graphlake.lake.splits import SPLITS
from graphlake.reader.dataset import Dataset
from graphlake.reader.lake import Lake
from graphlake.reader.normalization import Normalizer
from graphlake.tables.pruning import PRUNE
from graphlake.tpugraphs.format import TPUGRAPHS
from graphlake.training.inputs import graphs_among
from graphlake.training.model_folder import ModelRecord


@dataclass(frozen=True)
class NewGraphs:
    data: Dataset | None
    """Those of the model's kind, as it takes them."""
    faults: list[str]
    """Each names a file or a source that could not be used."""


@contextmanager
def new_graphs(
    sources: Sequence[str], record: ModelRecord, normalizer: Normalizer, workers: Workers, observer: Observer
) -> Iterator[NewGraphs]:
    """Through a temporary lake with only the tables that the reader needs."""
    kind = record.experiment.kind
    rankable = [name for name, its_kind in TPU_COLLECTIONS.items() if its_kind == kind]
    # A loose file that is too damaged to tell its kind may be in either custom collection.
    request = Update(sources, split="test", options=asdict(record.pruning), only=[*rankable, *CUSTOM_COLLECTIONS])
    registry = Registry([rejections_stage([TPUGRAPHS]), TPUGRAPHS, PRUNE])
    with tempfile.TemporaryDirectory(prefix="graphlake-") as scratch:
        request.require_sources(folder := LakeFolder.at(scratch))
        with open_session(folder, registry, request, workers, observer) as session:
            for collection, stages in session.due():
                for stage in stages:
                    session.build(stage, collection).raise_if_failed()
            update_plan = session.update_plan
            rejections = (each for name in update_plan.collections() for each in rejections_in(update_plan.state, name))
            faults = [*update_plan.scan.errors.values(), *(f"{each.source_path}: {each.cause}" for each in rejections)]
            for name in (name for name in update_plan.collections(wanted=False) if name not in rankable):
                observer.warn(f"Skipped the files of {name}: the model ranks {kind} configs.")
        options = asdict(record.options) | {"dedup": None, "normalize": normalizer}
        data = graphs_among(Lake(scratch), rankable, SPLITS, **options)
        yield NewGraphs(data and _last_of_each_id(data, observer), faults)


def _last_of_each_id(data: Dataset, observer: Observer) -> Dataset:
    """A row's ID has no split, and `graphlake score` takes it for the last that has it."""
    last = {(graph.collection, graph.graph_id): graph.split for graph in data}
    for graph in data:
        if (split := last[graph.collection, graph.graph_id]) != graph.split:
            observer.warn(f"Skipped {graph.collection}/{graph.split}/{graph.graph_id}: {split} has the same name.")
    return data.subset((collection, split, graph_id) for (collection, graph_id), split in last.items())
