"""`graphlake run`."""

import click

from graphlake.cli.options import collections_option, lake_option, scheduler_option, workers_option
from graphlake.naming import SPLITS


@click.command()
@click.argument("source", required=False, envvar="GRAPHLAKE_SOURCE")
@lake_option
@workers_option
@scheduler_option
@collections_option
@click.option("--split", type=click.Choice(SPLITS), help="For files whose folder names none.  [default: train]")
@click.option("--allow-delete", is_flag=True, help="Remove the graphs of a split that has vanished as a whole.")
@click.option(
    "--keep-unused-inputs/--remove-unused-inputs",
    default=None,
    help="What pruning does with inputs that nothing needs. Remembered.  [default: remove]",
)
@click.option("--folds", type=click.IntRange(2), metavar="N", help="Cross-validation folds. Remembered.  [default: 5]")
def run(
    source: str | None,
    lake: str,
    workers: int | None,
    scheduler: str | None,
    collections: tuple[str, ...],
    split: str | None,
    allow_delete: bool,
    **options: object,
) -> None:
    """Bring the lake up to date with SOURCE.

    SOURCE is a folder, a .npz file, a .tar or .zip archive, or an s3:// URL. Without it, GRAPHLAKE_SOURCE is used,
    or else every source that the lake remembers.
    """
    from graphlake.cli.updating import update_and_report
    from graphlake.lake.folder import LakeFolder
    from graphlake.runs.survey import Request

    if split and not source:
        raise click.UsageError("--split describes a SOURCE, so name one.")
    if workers and scheduler:
        if click.get_current_context().get_parameter_source("scheduler") != click.core.ParameterSource.ENVIRONMENT:
            raise click.UsageError("--workers counts local processes, so it cannot go with --scheduler.")
        scheduler = None
    request = Request(
        sources=[source] if source else [],
        with_remembered=not source,
        split=split,
        options={name: value for name, value in options.items() if value is not None},
        allow_delete=allow_delete,
    )
    folder = LakeFolder.at(lake) if source else LakeFolder.existing(lake)
    update_and_report(folder, request, workers, collections, scheduler)
