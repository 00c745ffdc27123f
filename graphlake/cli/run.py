"""`graphlake run`."""

import os

import click

from graphlake.cli.options import (
    collections_option,
    dims_option,
    lake_option,
    plugins_option,
    scheduler_option,
    workers_option,
)
from graphlake.lake.splits import SPLITS


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@lake_option
@workers_option
@scheduler_option
@plugins_option
@collections_option(metavar="NAME", help="Update only this collection, such as tile-xla. May be repeated.")
@click.option(
    "--split",
    type=click.Choice(SPLITS),
    help="The split for files that lie in no folder such as train/ or test/. The lake remembers it.  [default: train]",
)
@click.option("--allow-delete", is_flag=True, help="Remove the graphs whose source files are missing.")
@click.option(
    "--dry-run", is_flag=True, help="Say how many graphs would be added, changed and removed. Change nothing."
)
@click.option(
    "--keep-unused-inputs/--remove-unused-inputs",
    default=None,
    help="Whether pruning keeps the inputs that nothing needs. The lake remembers this.  [default: remove]",
)
@click.option(
    "--folds",
    type=click.IntRange(2),
    metavar="N",
    help="The number of cross-validation folds. The lake remembers it.  [default: 5]",
)
@dims_option(
    help="Set a symbolic size of ONNX models, as in batch=8. May be repeated. The lake remembers it.  [default: 1]"
)
def run(
    sources: tuple[str, ...],
    lake: str,
    workers: int | None,
    scheduler: str | None,
    plugins: tuple[str, ...],
    collections: tuple[str, ...],
    split: str | None,
    allow_delete: bool,
    dry_run: bool,
    **options: object,
) -> None:
    """Bring the lake up to date with each SOURCE.

    SOURCE is a folder, a .npz file, a .tar or .zip archive, or an s3:// URL. Without one, GRAPHLAKE_SOURCE is used,
    or else every source that the lake remembers.
    """
    from graphlake.cli.updating import forecast_and_report, update_and_report
    from graphlake.engine.update_plan import Update
    from graphlake.lake.folder import LakeFolder
    from graphlake.registry import load_registry

    sources = sources or tuple(filter(None, [os.environ.get("GRAPHLAKE_SOURCE")]))
    if split and not sources:
        raise click.UsageError("--split describes a SOURCE, so name one.")
    if workers and scheduler:
        if click.get_current_context().get_parameter_source("scheduler") != click.core.ParameterSource.ENVIRONMENT:
            raise click.UsageError("--workers counts local processes, so it cannot go with --scheduler.")
        scheduler = None
    registry = load_registry(plugins)
    if unknown := [name for name in collections if name not in registry.collections]:
        raise click.BadParameter(
            f"{unknown[0]!r} is not one of {', '.join(registry.collections)}.", param_hint="--collection"
        )
    request = Update(
        sources=sources,
        with_remembered=not sources,
        split=split,
        options={name: value for name, value in options.items() if value not in (None, {})},
        allow_delete=allow_delete,
        only=collections,
    )
    folder = LakeFolder.at(lake) if sources else LakeFolder.existing(lake)
    if dry_run:
        forecast_and_report(folder, registry, request, workers)
    else:
        update_and_report(folder, registry, request, workers, scheduler)
