"""The reference model, at the end of the lineage."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from graphlake.assets.lineage import Lineage
from graphlake.assets.own_models import mark_as_own, may_replace
from graphlake.assets.resource import LAKE, access_in, tags_of
from graphlake.engine.registry import Registry
from graphlake.errors import GraphlakeError, require_extra
from graphlake.hlo.tables import LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.hlo.training_tables import NORMALIZERS
from graphlake.lake.folder import LakeFolder
from graphlake.reader.lake import Lake
from graphlake.storage import is_url
from graphlake.training.defaults import (
    DEFAULT_STEPS,
    RANKER,
    TORCH_MODULES,
    NothingToTrainError,
    ResultExistsError,
    models_folder,
)
from graphlake.training.inputs import ModelInputs, training_splits
from graphlake.training.model_folder import Experiment, ModelFolder

SKIPPED = "skipped"
"""The name of the metadata that says why no model was trained."""
_HEARTBEAT_SECONDS = 8
_RANKED = frozenset({"tile_configs", "layout_configs"})
"""The model can be trained on a collection that holds one of these."""


class RankerConfig(dg.Config):
    """The run config of the `ranker` asset, which has the options of `graphlake train`."""

    steps: int = Field(DEFAULT_STEPS, ge=1, description="Training steps, each on some configs of one graph.")
    seed: int = Field(0, ge=0, description="For the first weights and for sampling.")
    out: str | None = Field(None, description="Where to write. By default, _graphlake/models in the lake.")
    together_with: list[str] = Field([], description="Other collections of the same kind, for one model.")
    fold: int | None = Field(None, ge=0, description="Validate on this fold of train and valid; train on the rest.")
    device: str = Field("cpu", description="For torch, such as cuda.")
    resume: bool = Field(False, description="Go on from the last checkpoint, where there is one.")
    overwrite: bool = Field(False, description="Replace a model that was trained by hand, or with other options.")
    trained: str | None = Field(None, description="Train nothing, and only record the model in this folder.")


def ranker_asset(lineage: Lineage) -> dg.AssetsDefinition:
    """Make the asset that trains the reference model on a collection."""

    @dg.asset(
        key=lineage.key(RANKER),
        deps=[lineage.key(table.name) for table in (TILE_CONFIGS, LAYOUT_CONFIGS, NORMALIZERS)],
        partitions_def=lineage.partitions,
        group_name=lineage.name("training"),
        kinds={"pytorch"},
        required_resource_keys={lineage.name(LAKE)},
        output_required=False,
    )
    def ranker(context: dg.AssetExecutionContext, config: RankerConfig) -> Iterator[dg.MaterializeResult[None]]:
        """A small GraphSAGE ranker: its weights, its validation scores and a submission. Needs the `torch` extra."""
        if config.out and is_url(config.out):
            raise GraphlakeError(f"{config.out} is a URL, but models are written to a local disk.")
        lake = access_in(context, lineage).folder
        context.instance.add_run_tags(context.run.run_id, tags_of(lake))
        out = Path(config.out or models_folder(lake))
        try:
            experiment = _experiment(lineage.registry, context.partition_key, config)
            with _heartbeat(context):
                model = ModelFolder(Path(config.trained)) if config.trained else _train(lake, experiment, out, config)
            yield dg.MaterializeResult(metadata=_metadata_of(model))
        except NothingToTrainError as reason:
            yield from _skip(context, str(reason))
        except ResultExistsError as reason:
            yield from _skip(context, f"{reason} In Dagster, these options are fields of the run's config.")
            _record_if_unknown(context, ModelFolder(out / experiment.name))

    return ranker


def _skip(context: dg.AssetExecutionContext, reason: str) -> Iterator[dg.MaterializeResult[None]]:
    """Report why no model was trained, without failing the run."""
    context.log.warning(f"Skipped. {reason}")
    if "dagster/backfill" not in context.run.tags:
        context.log_event(dg.AssetObservation(context.asset_key, None, {SKIPPED: reason}, context.partition_key))
        return
    # A backfill counts a partition without a materialization as failed. But the UI shows the latest one, so the
    # trained model is reported again after it: this collection's, or else the latest.
    models = _trained_models(context)
    yield dg.MaterializeResult(metadata={SKIPPED: reason})
    if models:
        context.instance.report_runless_asset_event(models.get(context.partition_key) or [*models.values()][-1])


def _trained_models(context: dg.AssetExecutionContext) -> dict[str | None, dg.AssetMaterialization]:
    """Return the history's latest event of each collection that has a model, with the latest of all last."""
    key, instance = context.asset_key, context.instance
    records = [
        record
        for collection in instance.get_materialized_partitions(key)
        for record in instance.fetch_materializations(dg.AssetRecordsFilter(key, [collection]), limit=1).records
    ]
    events = (record.asset_materialization for record in sorted(records, key=lambda record: record.storage_id))
    return {event.partition: event for event in events if event and SKIPPED not in event.metadata}


def _record_if_unknown(context: dg.AssetExecutionContext, model: ModelFolder) -> None:
    """Report a finished model that the instance lacks. `graphlake train` tells only the lake's own instance."""
    is_finished = all(path.exists() for path in (model.record, model.scores, model.submission))
    if is_finished and context.partition_key not in _trained_models(context):
        event = dg.AssetMaterialization(context.asset_key, None, _metadata_of(model), context.partition_key)
        context.instance.report_runless_asset_event(event)


def _experiment(registry: Registry, collection: str, config: RankerConfig) -> Experiment:
    """Return what to train. Raises NothingToTrainError if one of its collections has no configs."""
    with_configs = [name for name, each in registry.format_of.items() if _RANKED.intersection(each.collections[name])]
    wanted = {collection, *config.together_with}
    if others := sorted(wanted.difference(with_configs)):
        raise NothingToTrainError(f"{others[0]} has no configs to rank.")
    return Experiment(tuple(name for name in with_configs if name in wanted), config.steps, config.seed, config.fold)


def _train(folder: LakeFolder, experiment: Experiment, out: Path, config: RankerConfig) -> ModelFolder:
    needed = training_splits(config.fold)
    held = Lake(folder.root).splits() if folder.exists else {}
    if lacking := [name for name in experiment.collections if not set(needed) & set(held.get(name, ()))]:
        raise NothingToTrainError(f"The lake has no {' or '.join(needed)} split of {lacking[0]}.")
    try:
        require_extra("torch", *TORCH_MODULES)
    except GraphlakeError as error:
        raise NothingToTrainError(str(error)) from None
    from graphlake.training.reference import train_reference

    def report(progress: str) -> None:
        print(f"{experiment.name}: {progress}", file=sys.stderr)

    inputs = ModelInputs.of(Lake(folder.root), experiment)
    overwrite = config.overwrite or may_replace(out, experiment)
    model = train_reference(inputs, out, report, device=config.device, resume=config.resume, overwrite=overwrite)
    if overwrite or not config.resume:  # Otherwise it may have gone on with a user's training.
        mark_as_own(model)
    return model


def _metadata_of(model: ModelFolder) -> dict[str, Any]:
    return {
        "path": dg.MetadataValue.path(model.path),
        "data_version": model.read_record().data_version,
        "test_graphs": model.submission.read_bytes().count(b"\n") - 1,
        **model.read_scores(),
    }


@contextmanager
def _heartbeat(context: dg.AssetExecutionContext) -> Iterator[None]:
    """Log now and then, since the sensor ends a run that is silent and does not hold the lake's lock."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            context.log.debug("Still training.")

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
