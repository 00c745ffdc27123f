"""The `graphlake` command."""

import importlib
import logging
import os
from typing import Any

import click

from graphlake.cli.verbose import add_verbose_option, verbose_option
from graphlake.errors import GraphlakeError
from graphlake.util.process import KEEP_FREED_ARROW_MEMORY, collect_garbage_rarely
from graphlake.util.text import printable_lines

_log = logging.getLogger(__name__)

# Each is defined in the module of its name.
_COMMANDS = (
    "run",
    "demo",
    "ui",
    "status",
    "sql",
    "report",
    "verify",
    "export",
    "forget",
    "snapshot",
    "download",
    "score",
    "train",
    "predict",
    "explain",
    "memory",
    "cost",
    "diff",
    "nnet3",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"graphlake.cli.{cmd_name}"), cmd_name)
        add_verbose_option(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except EOFError as error:  # Click would take it for the end of typed input, and print only "Aborted!".
            _log.debug("The command failed.", exc_info=True)
            raise click.ClickException(f"A file ended too early ({error}). --verbose shows where.") from error
        except (GraphlakeError, OSError) as error:
            _log.debug("The command failed.", exc_info=True)
            raise click.ClickException(printable_lines(str(error))) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="graphlake")
@verbose_option
@click.pass_context
def main(context: click.Context) -> None:
    """Turn ML computation graphs into a Parquet lake."""
    collect_garbage_rarely()
    # Its threads spin while NumPy loads, and nothing here uses them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if context.invoked_subcommand in ("run", "demo"):  # Arrow reads this as it loads. The driver may run shards too.
        os.environ.update(KEEP_FREED_ARROW_MEMORY)
