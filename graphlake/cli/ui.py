"""`graphlake ui`."""

import click

from graphlake.cli.options import lake_option, plugins_option
from graphlake.errors import require_extra
from graphlake.util.text import printable


@click.command()
@lake_option
@click.option(
    "--source",
    envvar="GRAPHLAKE_SOURCE",
    show_envvar=True,
    help="Watch this source too, beside those that the lake remembers.",
)
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@click.option(
    "--cron",
    envvar="GRAPHLAKE_CRON",
    show_envvar=True,
    help="When the scheduled run starts, as a cron expression.  [default: 0 3 * * *]",
)
@click.option(
    "--timezone",
    envvar="GRAPHLAKE_TIMEZONE",
    show_envvar=True,
    help="The time zone of --cron, such as Europe/Paris.  [default: UTC]",
)
@click.option(
    "--allow-delete",
    is_flag=True,
    envvar="GRAPHLAKE_ALLOW_DELETE",
    show_envvar=True,
    help="Remove the graphs whose source files are missing.",
)
@plugins_option
def ui(
    lake: str,
    plugins: tuple[str, ...],
    source: str | None,
    port: int,
    cron: str | None,
    timezone: str | None,
    allow_delete: bool,
) -> None:
    """Serve Dagster's UI on 127.0.0.1, and keep the lake up to date, until Ctrl-C."""
    require_extra("ui", "dagster_webserver")
    from graphlake.cli.terminal import Terminal
    from graphlake.engine.session import create_if_absent
    from graphlake.engine.update_plan import Update
    from graphlake.lake.folder import LakeFolder
    from graphlake.pipelines.automation import require_schedule
    from graphlake.pipelines.server import serve
    from graphlake.registry import file_of, load_registry, plugins_in_environment
    from graphlake.storage import absolute

    folder = LakeFolder.at(lake) if source else LakeFolder.existing(lake)
    registry = load_registry(plugins)  # A fault in one is better said here than in the server's log.
    require_schedule(cron, timezone)
    Update([source] if source else []).require_sources(folder)
    create_if_absent(folder, Terminal())
    settings = {"GRAPHLAKE_LAKE": folder.root, "GRAPHLAKE_SOURCE": source and absolute(source), "GRAPHLAKE_CRON": cron}
    settings["GRAPHLAKE_TIMEZONE"] = timezone
    settings["GRAPHLAKE_ALLOW_DELETE"] = "1" if allow_delete else "0"
    settings["GRAPHLAKE_PLUGINS"] = ",".join(file_of(name) or name for name in (*plugins_in_environment(), *plugins))
    click.echo(f"Starting Dagster for {printable(folder.root)} …")
    serve(folder, registry, port, {name: value for name, value in settings.items() if value}, click.echo)
