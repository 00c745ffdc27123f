"""`--verbose`, which prints the records of the `graphlake` logger."""

import logging

import click

from graphlake.util.text import printable

_IS_ON = "graphlake.verbose"


class _ToStandardError(logging.Handler):
    """Looks up standard error for each record, because a progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo("\n".join(map(printable, self.format(record).split("\n"))), err=True)


def _turn_on(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    if not is_given or context.meta.get(_IS_ON):
        return
    context.meta[_IS_ON] = True
    logger, handler = logging.getLogger("graphlake"), _ToStandardError()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)

    @context.find_root().call_on_close
    def turn_off() -> None:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


verbose_option = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=_turn_on,
    help="Log each step, and the traceback of an error, to standard error.",
)


def add_verbose_option(command: click.Command) -> None:
    """Let a command and its subcommands take the flag, so that it works anywhere on the command line."""
    if not any(parameter.name == "verbose" for parameter in command.params):
        verbose_option(command)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            add_verbose_option(subcommand)
