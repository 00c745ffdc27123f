"""`graphlake predict`."""

from pathlib import Path

import click

from graphlake.cli.options import LocalPath, device_option, workers_option
from graphlake.cli.outputs import RANKING, require_replaceable
from graphlake.errors import GraphlakeError, require_extra
from graphlake.training.defaults import TORCH_MODULES
from graphlake.util.text import counted, printable


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--model",
    type=LocalPath(exists=True, file_okay=False),
    metavar="DIR",
    required=True,
    help="The folder that holds the weights, such as models/layout-xla-default.",
)
@click.option("--out", type=LocalPath(dir_okay=False), metavar="CSV", required=True, help="The CSV file to write.")
@device_option
@workers_option
def predict(sources: tuple[str, ...], model: str, out: str, device: str, workers: int | None) -> None:
    """Rank the configs of new files with a model from `graphlake train`.

    SOURCE is a .npz file, a folder, a .tar or .zip archive, or an s3:// URL. The result has a row for each file, as
    in a submission. Needs the torch extra, and no lake.
    """
    require_extra("torch", *TORCH_MODULES)
    from graphlake.training.model_folder import ModelFolder, is_submission_of_a_training

    record = (folder := ModelFolder(Path(model))).read_record()
    if not Path(out).parent.is_dir():
        raise click.BadParameter(f"there is no folder {printable(str(Path(out).parent))}", param_hint="--out")
    if Path(out).suffix == ".npz" or Path(out).resolve() in {Path(source).resolve() for source in sources}:
        raise click.BadParameter("the result is a CSV file, which must not replace a source", param_hint="--out")
    if is_submission_of_a_training(Path(out)):
        raise click.BadParameter("that is the submission of `graphlake train`; choose another file", param_hint="--out")
    require_replaceable(out, RANKING)

    from graphlake.cli.terminal import Terminal, print_briefly
    from graphlake.engine.workers import Workers
    from graphlake.submission import write_submission
    from graphlake.training.fit import require_device
    from graphlake.training.new_files import new_graphs
    from graphlake.training.reference import predict_all
    from graphlake.training.saving import load_model

    require_device(device)
    ranker, normalizer = load_model(folder, record, device)
    with Terminal() as terminal, new_graphs(sources, record, normalizer, Workers(workers, terminal), terminal) as found:
        if found.data:
            write_submission(out, predict_all(ranker, found.data, lambda progress: click.echo(progress, err=True)))
            click.echo(f"Ranked the configs of {counted(len(found.data), 'graph')} into {printable(out)}")
    if found.faults:
        click.secho("Not ranked:", fg="red", err=True)
        print_briefly(found.faults, 20, err=True)
    if not found.data:
        raise GraphlakeError(f"There is no {record.experiment.kind} graph to rank in {', '.join(sources)}.")
    if found.faults:
        raise SystemExit(1)
