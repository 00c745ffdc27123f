"""Options that several commands share."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from graphlake.lake.splits import ALL_SPLITS
from graphlake.storage import is_url
from graphlake.util.text import is_unicode

Command = TypeVar("Command", bound=Callable[..., Any])


class LocalPath(click.Path):
    """Click alone would take a URL for a folder named `s3:`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if is_url(str(value)):
            self.fail(f"{value} is a URL, but this must be on a local disk.", param, ctx)
        return super().convert(value, param, ctx)


class PathOrUrl(click.Path):
    """A URL is checked when it is read."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if is_url(str(value)) else super().convert(value, param, ctx)


def _sizes_in(context: click.Context, parameter: click.Parameter, typed: tuple[str, ...]) -> dict[str, int]:
    """Read each `NAME=N` of `--dim`."""
    sizes: dict[str, int] = {}
    for each in typed:
        found = re.fullmatch(r"([^=]+?)\s*=\s*([0-9]{1,18})", each.strip())
        if not found or not is_unicode(each):
            raise click.BadParameter(f"{each!r} is not a name and a size, such as batch=8. Repeat --dim for each size.")
        if sizes.setdefault(found[1], int(found[2])) != int(found[2]):
            raise click.BadParameter(f"{found[1]} is given two sizes.")
    return sizes


lake_option = click.option(
    "--lake",
    envvar="GRAPHLAKE_LAKE",
    default="lake",
    metavar="DIR",
    show_default=True,
    show_envvar=True,
    help="The lake's folder or s3:// URL.",
)
snapshot_option = click.option("--snapshot", metavar="NAME", help="Read this snapshot, not the live lake.")
workers_option = click.option(
    "--workers",
    type=click.IntRange(1),
    metavar="N",
    help="The number of worker processes.  [default: one for each core]",
)
scheduler_option = click.option(
    "--scheduler",
    envvar="GRAPHLAKE_SCHEDULER",
    metavar="ADDRESS",
    show_envvar=True,
    help="Run the shards on this Dask scheduler's workers, instead of local ones.",
)
device_option = click.option(
    "--device",
    default="cpu",
    metavar="NAME",
    show_default=True,
    help="The device that torch computes on, such as cuda, cuda:1 or mps.",
)
plugins_option = click.option(
    "--plugin",
    "plugins",
    metavar="FILE_OR_MODULE",
    multiple=True,
    help="Load this Python file or module with tables or formats of your own. May be repeated, and adds to "
    "GRAPHLAKE_PLUGINS.",
)
collections_option = partial(
    click.option, "--collection", "collections", multiple=True, help="Take only this collection. May be repeated."
)
graph_collection_option = partial(
    click.option, "--collection", help="Look for the graph in this collection, if several graphs have its id."
)
split_option = click.option(
    "--split", type=click.Choice(ALL_SPLITS), help="Look for the graph in this split, if several graphs have its id."
)
dims_option = partial(click.option, "--dim", "dims", metavar="NAME=N", multiple=True, callback=_sizes_in)
by_option = partial(click.option, "--by", default="line", show_default=True)


def place_options(command: Command) -> Command:
    """Add the options that say where a graph is, and at which sizes. They are the fields of `graph_argument.Place`."""
    dims = dims_option(help="Set a symbolic size of an ONNX model, as in batch=8. May be repeated.  [default: 1]")
    for option in (dims, plugins_option, snapshot_option, lake_option, split_option, graph_collection_option()):
        command = option(command)
    return command
