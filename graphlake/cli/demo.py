"""`graphlake demo`."""

from pathlib import Path

import click

from graphlake.cli.options import plugins_option, workers_option
from graphlake.errors import GraphlakeError, is_importable


@click.command()
@click.option(
    "--lake",
    default="demo-lake",
    metavar="DIR",
    show_default=True,
    help="Where to build the lake: a new folder, or that of an earlier demo.",
)
@workers_option
@plugins_option
def demo(lake: str, workers: int | None, plugins: tuple[str, ...]) -> None:
    """Make a lake from generated samples of the five TPU collections, nnet3, XLA, PyTorch and ONNX.

    The ONNX model is left out unless the `onnx` extra is installed.
    """
    from graphlake.cli.updating import update_and_report
    from graphlake.engine.update_plan import Update
    from graphlake.lake.folder import LakeFolder
    from graphlake.lake.state import LakeState
    from graphlake.nnet3.synthetic import write_model
    from graphlake.pytorch.synthetic import write_sample as write_archive
    from graphlake.registry import load_registry
    from graphlake.sources.catalog import load_catalog
    from graphlake.tpugraphs.synthetic import write_sample
    from graphlake.xla.synthetic import write_sample as write_program

    folder = LakeFolder.at(lake)
    catalogs = (load_catalog(folder, collection) for collection in LakeState(folder).collections)
    paths = [file.path for catalog in catalogs if catalog for file in catalog.files]
    paths += [source.path for source in folder.settings().sources]
    if other := next((path for path in paths if "/demo-source/" not in f"{path}/"), None):
        raise GraphlakeError(f"{folder.root} holds other data (from {other}). Give the demo a folder of its own.")
    sample = Path(folder.local("demo-source"))
    write_sample(sample)
    write_model(sample / "nnet3/tdnn")
    write_program(sample / "xla")
    write_archive(sample / "pytorch")
    if is_importable("onnx"):
        from graphlake.onnx.synthetic import write_sample as write_onnx

        write_onnx(sample / "onnx")
    click.echo(f"Generated sample files in {sample}")
    update_and_report(folder, load_registry(plugins), Update([str(sample)], with_remembered=False), workers)
