"""Options that several commands share."""

import click

from graphlake.naming import COLLECTIONS

lake_option = click.option(
    "--lake",
    envvar="GRAPHLAKE_LAKE",
    default="lake",
    metavar="DIR",
    show_default=True,
    show_envvar=True,
    help="The lake's folder or s3:// URL.",
)
workers_option = click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Worker processes.  [default: one for each core]"
)
scheduler_option = click.option(
    "--scheduler",
    envvar="GRAPHLAKE_SCHEDULER",
    metavar="ADDRESS",
    show_envvar=True,
    help="Run the shards on this Dask scheduler's workers, instead of local ones.",
)
collections_option = click.option(
    "--collection",
    "collections",
    type=click.Choice(COLLECTIONS),
    multiple=True,
    help="Only this collection. May be repeated.",
)
