"""The command `pack`."""

import click

from hpckit.cli import completion
from hpckit.report.terminal.streams import print_message


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    required=True,
    shell_complete=completion.files,
    help="A new file, named .tar.gz, .tar.xz, .tar or .zip.",
)
@click.option("--inputs", is_flag=True, help="Add the data that the jobs list under `inputs`.")
@click.option("--checkpoints", is_flag=True, help="Add the checkpoints, and other large results.")
def pack(run: str | None, output: str, inputs: bool, checkpoints: bool) -> None:
    """Pack a run or a sweep into one archive.

    It has the records, logs and code of RUN and of its earlier stages, and no secret. Unpacked anywhere, the run can be
    read, repeated and compared.
    """
    from hpckit.api.pack import pack as pack_run

    print_message(pack_run(run, output, inputs=inputs, checkpoints=checkpoints).rstrip())
