"""`report`."""

import os
import sys
from pathlib import Path

import click

from hpckit.cli import completion
from hpckit.cli.output import output_option
from hpckit.model.errors import HpckitError


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN | LOG]...", shell_complete=completion.runs_and_logs)
@output_option
def report(runs: tuple[str, ...], output: Path | None) -> None:
    """Write one HTML file about runs, a sweep or anyone's logs.

    It has the verdict, plots and the evidence, and needs no server and no network.
    """
    if output is None and sys.stdout.isatty():
        raise HpckitError("a page is not for a terminal. Give a file with -o, like `-o report.html`.")
    if output and output.suffix.lower() in (".pdf", ".png", ".svg", ".md", ".docx", ".json", ".csv"):
        raise HpckitError(f"cannot write {output.suffix}. Name the file .html; a browser prints that to PDF.")
    from hpckit.api import reporting
    from hpckit.api.exports import Sources
    from hpckit.store.output_file import OutputFile

    file = OutputFile(output, "report", Sources(runs).log_files()) if output else None
    page = reporting.report(runs).encode()
    if file is None:
        click.echo(page, nl=False)
        return
    file.write(page)
    if not file.is_stream:
        click.echo(os.fsencode(file.path))
