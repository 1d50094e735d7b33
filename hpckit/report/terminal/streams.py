"""Writes to standard output and error, without control codes and past a closed pipe. Imports nothing heavy."""

import contextlib
import logging
import os
import shlex
import sys
from collections.abc import Iterator

import click

from hpckit.model.activity import line_cleared
from hpckit.model.text import printable_lines, sanitize_log


@contextlib.contextmanager
def pipe_may_close() -> Iterator[None]:
    """Ignore a reader that quits early, like `| head`. The command goes on, since its exit status is the verdict."""
    try:
        yield
    except BrokenPipeError:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except BrokenPipeError:  # which would be raised again when Python exits
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_message(message: str) -> None:
    """Print to standard error without control codes, as the message may quote any file."""
    with pipe_may_close(), line_cleared():
        click.echo(printable_lines(message), err=True)


def print_piece(data: bytes) -> None:
    """Print a part of a long output, clear of the line that shows its progress."""
    with line_cleared() if sys.stdout.isatty() else contextlib.nullcontext():
        click.echo(for_stdout(data), nl=False)


def for_stdout(data: bytes) -> bytes:
    """Return `data` unchanged for a pipe, and without its control codes for a terminal."""
    if not sys.stdout.isatty():
        return data
    colours = not os.environ.get("NO_COLOR")
    return sanitize_log(data.decode(errors="replace"), colours).encode(sys.stdout.encoding, "replace")


@contextlib.contextmanager
def debug_log() -> Iterator[None]:
    """Print hpckit's DEBUG records to standard error for the duration of the block."""
    logger, handler = logging.getLogger("hpckit"), _RedactingHandler()
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    logger.propagate = False  # a root handler, as a plug-in may install, would print the secrets
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True


class _RedactingHandler(logging.Handler):
    """Hides the secrets of the environment and the command line, and those in a record's `extra={"secrets": ...}`."""

    def emit(self, record: logging.LogRecord) -> None:
        from hpckit.model.secrets import hide_secrets, secrets_in
        from hpckit.store.run_secrets import environment_secrets

        known = {*environment_secrets(), *secrets_in(shlex.join(sys.argv)), *getattr(record, "secrets", ())}
        print_message("debug: " + hide_secrets(printable_lines(self.format(record)), known))
