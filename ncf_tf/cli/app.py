"""Registers the commands, and turns errors and signals into messages and exit statuses."""

import atexit
import errno
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

import ncf_tf
from ncf_tf.cli import commands, training
from ncf_tf.cli.output import plain
from ncf_tf.cli.parsing import Configurable, with_groups
from ncf_tf.progress import console, logger

MISTAKE, REFUSED = 2, 3
"""Exit statuses."""

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
COMMANDS = (
    commands.inspect,
    training.train,
    training.compare,
    commands.evaluate,
    commands.recommend,
    commands.similar,
    commands.embeddings,
    commands.export,
    commands.update,
    commands.rollback,
    commands.forget,
)
for command in COMMANDS:
    app.command(cls=Configurable)(with_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(ncf_tf.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Neural collaborative filtering: from a log of interactions to a tested model for TensorFlow Serving."""


class _Notes(logging.Handler):
    """Prints the library's log messages on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(plain(record.getMessage()))


def main(arguments: list[str] | None = None) -> None:
    """Run one command, by default that of `sys.argv`, and exit with its status."""
    logger.handlers, logger.propagate = [_Notes()], False
    logger.setLevel(logging.INFO)
    # TensorFlow's imports and traces make millions of objects, which the collector would keep visiting,
    # even as the process ends.
    gc.set_threshold(100_000, 30)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            app(arguments, prog_name="ncf-tf")
        finally:
            _flush_output()
    except ncf_tf.RefusedError as refusal:
        console.print(f"Not published: {plain(refusal)}")
        sys.exit(REFUSED)
    except (ncf_tf.NcfError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        remedy = ". Free some space, or send the output elsewhere." if full else ""
        console.print(f"Error: {plain(error)}{remedy}")
        sys.exit(MISTAKE)


def _flush_output() -> None:
    """Meet a full disk here. What cannot be written is discarded, or Python would try again as it exits."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno != errno.EPIPE:
            raise
