"""`check` and `collect`."""

import sys
from pathlib import Path

import click

import hpckit
from hpckit.cli import completion
from hpckit.cli.output import data_filter, give_verdict, json_option, output_option, strict_option
from hpckit.model.errors import HpckitError

_FORMATS = ("csv", "json", "parquet")


@click.command()
@click.argument("paths", nargs=-1, metavar="[RUN | LOG...]", shell_complete=completion.runs_and_logs)
@json_option
@strict_option
def check(paths: tuple[str, ...], as_json: bool, strict: bool) -> None:
    """Say whether a run was right, and if not, why.

    LOG is anyone's log file, a folder or a glob. Those of one call are one job.
    """
    give_verdict(hpckit.load(paths or None), as_json, strict)


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN | LOG]...", shell_complete=completion.runs_and_logs)
@click.option(
    "--table",
    type=click.Choice(("metrics", "curve", "ranks", "runs"), case_sensitive=False),
    help="Default: metrics, or runs for saved output of sacct and scontrol.",
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(_FORMATS, case_sensitive=False),
    help="Default: FILE's extension, else csv.",
)
@output_option
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def collect(
    runs: tuple[str, ...], table: str | None, file_format: str | None, output: Path | None, as_json: bool
) -> None:
    """Write a table of runs or logs as CSV, JSON or Parquet.

    RUN may be a sweep or a folder of runs. LOG is anyone's log file, a folder or a glob.
    """
    from hpckit.api.exports import Sources
    from hpckit.report.export import export
    from hpckit.store.output_file import OutputFile

    extension = output.suffix.lower()[1:] if output else ""
    if extension in ("xlsx", "xls", "tsv", "jsonl", "feather", "pkl", "h5") and not file_format:
        raise HpckitError(f"cannot write .{extension}. Name the file .csv, .json or .parquet.")
    file_format = file_format or ("json" if as_json else extension if extension in _FORMATS else "csv")
    if file_format == "parquet" and output is None and sys.stdout.isatty():
        raise HpckitError("Parquet is not for a terminal. Give a file with -o.")
    sources = Sources(runs)
    file = OutputFile(output, "table", sources.log_files()) if output else None
    frame = sources.table(table)
    if frame.empty:
        click.echo(f"warning: the {table or 'metrics'} table has no rows; `hpckit check` says why.", err=True)
    if file is None:
        click.echo(data_filter()(export(frame, file_format)), nl=False)
    else:
        file.write(export(frame, file_format))
