"""Shell completion of site, job and run names. It only lists directories, and never asks a scheduler."""

import contextlib
import glob
import os
import re
from collections.abc import Callable
from typing import Literal

import click
from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
# The shell inserts our words unquoted. Other names are left to its own completion, which quotes them.
_PLAIN_WORD = re.compile(r"[\w.,+%@/-]+")


def rejoin_words() -> None:
    """Undo bash's split of `--site=NAME` and `--set a=b` at the `=`. Click would take the pieces for arguments."""
    if os.environ.get("_HPCKIT_COMPLETE") == "bash_complete":
        words = os.environ.get("COMP_WORDS", "").split("\n")
        typed = "\n".join([*words, ""][: int(os.environ.get("COMP_CWORD", 0)) + 1])
        joined = re.sub(r"(?m)^(--[\w-]+)\n=(\n|\Z)", r"\1\n", typed).replace("\n=\n", "=")
        if joined != typed:
            os.environ.update(COMP_WORDS=joined, COMP_CWORD=str(joined.count("\n")))


def _completer(kind: Literal["sites", "jobs", "runs"] | None, endings: tuple[str, ...] = ()) -> Completer:
    """Make a callback that offers the names of `kind`, and beside them the files with one of `endings`."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        from hpckit.api.completion import known_names

        words = []
        is_second_job = parameter.name == "job" and context.params.get("job")
        if kind and not is_second_job and not context.meta.get("in_command"):
            with contextlib.suppress(OSError):
                names = [name for name in known_names(kind) if name.startswith(typed)]
                # The shell lists files only if we offer nothing, so add those that a name would hide.
                words = [*names, *_matching_files(typed, endings)] if names else []
        offered = [CompletionItem(word) for word in dict.fromkeys(words) if _PLAIN_WORD.fullmatch(word)]
        return offered or [CompletionItem(typed, type="file")]

    return complete


def _matching_files(typed: str, endings: tuple[str, ...]) -> list[str]:
    paths = [path + "/" if os.path.isdir(path) else path for path in sorted(glob.glob(glob.escape(typed) + "*"))]
    return [path for path in paths if path.endswith(endings) or (typed and path.endswith("/"))]


sites = _completer("sites", (".yaml", ".yml"))
jobs = _completer("jobs", (".yaml", ".yml"))
runs = _completer("runs")
runs_and_logs = _completer("runs", ("",))
files = _completer(None)
