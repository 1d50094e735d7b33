"""Mistakes in `#SBATCH` lines."""

import re
from collections.abc import Iterator

from hpckit.model.text import counted
from hpckit.scripts.allocation import asks_for_gpus
from hpckit.scripts.directives import read_header
from hpckit.scripts.rules.problem import Problem
from hpckit.scripts.rules.text import TYPOGRAPHIC
from hpckit.scripts.script import NEARLY_A_DIRECTIVE, Script
from hpckit.scripts.shell.values import number
from hpckit.scripts.slurm_options import SBATCH

_VARIABLE = re.compile(r"\$(?:\w+|\{[^}]*\}?|\([^)]*\)?)|`.+")
# A directive, one that is switched off, a note on how to submit, or the work of a pasted space.
_NOT_MISSPELT = re.compile(r"#SBATCH|\s*##|#[!$]SBATCH|\s*#\s+sbatch|#sbatch .* \S+\.s\w+\b|[^\x00-\x7f]")
_FORM = "write it as #SBATCH --option=value from the first column, with any remark after a #"
# Options that a job seldom does without. One of a row stands in for the others.
_ESSENTIAL = (
    ("nodes", "ntasks"),
    ("ntasks", "ntasks-per-node"),
    ("gres", "gpus", "gpus-per-node", "gpus-per-task", "exclusive"),
    ("time",),
    ("cpus-per-task", "cpus-per-gpu", "exclusive"),
    ("mem", "mem-per-cpu", "mem-per-gpu", "exclusive"),
    ("partition", "qos"),
    ("account",),
)


def late_directives(script: Script) -> Iterator[Problem]:
    if late := script.late_lines:
        first_command = script.header_length + 1
        if first_command == 1 and re.match(r"\W*/(usr/)?bin/", script.lines[0]):
            return  # a broken #! line, which has a rule of its own
        more = f", and so are {counted(len(late) - 1, 'more line')}" if len(late) > 1 else ""
        message = f"sbatch stops reading directives at the command on line {first_command}, so this is ignored{more}"
        yield Problem("directive-after-command", late[0], message, f"move the directives above line {first_command}")


def refused_directives(script: Script) -> Iterator[Problem]:
    header = script.intended
    explained = {line for line, word in header.words if TYPOGRAPHIC.search(word)}
    for directive in header.directives:
        if (variable := _VARIABLE.search(directive.value or "")) and directive.option not in ("wrap", "comment"):
            explained.add(directive.line)
            fix = "write the value, or pass the option to sbatch on its command line"
            if directive.option in ("output", "error"):
                fix = "write the value, or use %j for the job id, %x for its name and %u for the user"
            yield Problem("variable-in-directive", directive.line, f"sbatch does not expand {variable[0]}", fix)
    for line, reason in header.refusals:
        if line not in explained:
            explained.add(line)
            fix = "keep one of them" if "exclude each other" in reason else _FORM
            yield Problem("malformed-directive", line, f"sbatch does not take this line as meant: {reason}", fix)


def misspelt_directives(script: Script) -> Iterator[Problem]:
    spaced = []
    for line_number, line in enumerate(script.lines[: script.header_length + 1], 1):
        if not NEARLY_A_DIRECTIVE.match(line) or _NOT_MISSPELT.match(line):
            continue
        if re.match(r"\s*#\s+SBATCH", line):
            spaced.append((line_number, line))
        elif "#" in line[: line.find("-")] or line.lstrip().startswith("SBATCH"):
            message = "this is not a directive to sbatch, which wants exactly #SBATCH in the first column"
            yield Problem("malformed-directive", line_number, message, _FORM)
    yield from _spaced(script, spaced)


def _spaced(script: Script, lines: list[tuple[int, str]]) -> Iterator[Problem]:
    """People also switch directives off this way, so one counts only if the job would miss it."""
    if script.options and len(lines) > 1:
        return
    for directive in read_header([(n, "#" + line.lstrip("# \t")) for n, line in lines]).directives:
        rows = [row for row in _ESSENTIAL if directive.option in row and directive.option != "exclusive"]
        missed = any(not set(row) & set(script.options) for row in rows) and directive.option in SBATCH
        if missed or not script.options:
            message = f"with the space after #, sbatch ignores this, and nothing else gives --{directive.option}"
            fix = "remove the space; or write ##SBATCH, if it is off on purpose"
            yield Problem("space-in-directive", directive.line, message, fix, "warn")
            return


def memory_units(script: Script) -> Iterator[Problem]:
    large_job = asks_for_gpus(script.options) or (script.job.cpus_per_task or 1) * (script.job.tasks_per_node or 1) >= 8
    for option, too_little, doubtful in (("mem", 100, 1000), ("mem-per-gpu", 256, 256), ("mem-per-cpu", 33, 33)):
        directive = script.intended.options.get(option)
        amount = number(directive.value) if directive else None
        if (
            directive
            and amount
            and (amount < too_little or (amount < doubtful and (large_job or amount in (128, 256))))
        ):
            message = f"--{option}={amount} is {amount} megabytes"
            fix = f"write {amount}G; or {amount}M, if that is meant"
            yield Problem("mem-without-unit", directive.line, message, fix, "fail" if amount < too_little else "warn")
