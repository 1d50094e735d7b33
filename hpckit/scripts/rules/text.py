"""Rules about the file's characters, its syntax and its `#SBATCH` lines."""

import re
import shutil
import subprocess
import unicodedata
from collections.abc import Iterator

from hpckit.model.bash import closing
from hpckit.model.text import counted
from hpckit.scripts.rules import Problem
from hpckit.scripts.script import Script, asks_for_gpus
from hpckit.scripts.slurm_options import DirectiveError, Header
from hpckit.scripts.statements import Statement
from hpckit.scripts.values import known_int

_DASHES, _QUOTES = "\u2010-\u2015\u2212\uff0d", "\u2018\u2019\u201c-\u201e"
_SPACES = "\xa0\u2000-\u200b\u202f\u3000\ufeff"
_TYPOGRAPHIC = re.compile(f"(?:^-?|^--[\\w-]*)([{_DASHES}])|(?:^|=)([{_QUOTES}])|([{_SPACES}])")
_PASTED_OPTION = re.compile(f"-?[{_DASHES}]+-?[a-zA-Z]\\S*")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\(.*\)""", re.DOTALL)
_OPENING_QUOTE = re.compile(r"(?s).[\"'`][\w$/%{-]|[ =][\"'`][^\s;)|&]")  # with the characters around it
_CLOSING_WORDS = ("then", "else", "elif", "fi", "do", "done", "esac", "}")
_VARIABLE = re.compile(r"\$(?:\w+|\{[^}]*\}?|\([^)]*\)?)|`.+")
# A directive, one that is switched off, a note on how to submit, or a line with a pasted space.
_NOT_MISSPELT = re.compile(r"#SBATCH|\s*##|#[!$]SBATCH|\s*#\s+sbatch|#sbatch .* \S+\.s\w+\b|[^\x00-\x7f]")
# Options that nearly every job needs. Any one of a row is enough.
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


def first_line(script: Script) -> Iterator[Problem]:
    if not script.raw.startswith(b"#!"):
        message, fix = "the file does not start with #!, so sbatch refuses it", "make #!/bin/bash the very first line"
        if script.text.startswith("#!"):
            message = "an invisible byte-order mark comes before #!, so sbatch refuses the file"
            fix = "save the file as UTF-8 without a byte-order mark"
        yield Problem("missing-shebang", 1, message, fix)


def line_endings(script: Script) -> Iterator[Problem]:
    position = script.original.find("\r\n" if "\n" in script.original else "\r")
    if position >= 0:
        line = script.original.count("\n", 0, position) + 1
        message = "lines end in a carriage return, as on Windows, and the job cannot start"
        yield Problem("crlf-line-endings", line, message, "convert the file with dos2unix, or mac2unix")


def pasted_characters(script: Script) -> Iterator[Problem]:
    """Find typographic dashes, quotes and spaces where the shell or sbatch needs ASCII."""
    if script.text.isascii():
        return
    words = list(script.header.words)
    words += [(number, line) for number, line in script.like_directives if re.match(f"[{_SPACES}]+#SBATCH", line)]
    for statement in script.statements:
        if statement.kind == "command" and statement.words[:1] not in (["echo"], ["printf"]):
            typed = list(statement.words)
            for assignment in statement.assignments:
                typed += assignment.value if isinstance(assignment.value, list) else [assignment.value or ""]
            words += [(statement.line, _QUOTED.sub("_", word)) for word in typed]
            inside = " ".join(re.findall(r"\$\((?!echo)(.*)\)", " ".join(typed))).split()
            words += [(statement.line, word) for word in inside if _PASTED_OPTION.fullmatch(word)]
    for command in script.programs:  # options that were kept in a string until now
        for word in filter(_PASTED_OPTION.fullmatch, command.all_words):
            words.append((script.line_of(command, re.escape(word[:4])), word))
    for start, word in words:
        if match := _TYPOGRAPHIC.search(word):
            character = match[match.lastindex or 0]
            lines = enumerate(script.lines[start - 1 :], start)
            number = next((number for number, line in lines if character in line), start)
            name = unicodedata.name(character).lower()
            message = f"U+{ord(character):04X} ({name}) only looks like the ASCII character"
            yield Problem("unicode-character", number, message, "retype it in ASCII")


def syntax(script: Script) -> Iterator[Problem]:
    """Report why commands were not checked: a syntax error, another language, or too deep a nesting."""
    if not script.is_shell:
        message = f"this script is for {script.interpreter}, so only its directives were checked"
        yield Problem("not-checked", 1, message, "", "unknown")
    elif script.too_complex:
        message = f"the script {script.too_complex}, so only the directives were checked"
        yield Problem("not-checked", 1, message, "", "unknown")
    elif script.tree.error_line or any(map(_may_be_invalid, script.statements)):
        complaint = _bash_syntax_error(script.text) if script.interpreter not in ("zsh", "ksh") else None
        line, reason = complaint or (script.tree.error_line or 0, "")
        if quote := re.search(r"matching `(['\"`])'", reason):
            message = f"a {quote[1]} is never closed, so bash reads the rest of the script as a string"
            yield Problem("unterminated-quote", _unclosed_line(script) or line, message, "close the quote")
        elif "near unexpected" in reason and (opened := _unclosed_line(script)) and opened < line:
            message = f"a quote is not closed, which causes a syntax error on line {line}"
            yield Problem("unterminated-quote", opened, message, "close the quote")
        elif reason:
            line = line if "end of file" not in reason else script.tree.error_line or line
            message = f"the script does not parse ({reason}), so the commands from here on were not checked"
            yield Problem("syntax-error", line, message, "correct it; `bash -n` tests it")
        elif line:
            message = "hpckit cannot parse this, so the commands from here on were not checked"
            yield Problem("not-checked", line, message, "", "unknown")


def _may_be_invalid(statement: Statement) -> bool:
    """Detect what tree-sitter accepts and bash does not: a stray `fi`, or a <placeholder> at the end of a line."""
    stray = "".join(statement.words[:1]) in _CLOSING_WORDS
    return stray or any("\n" in each or "#" in each for each in statement.redirections)


def _bash_syntax_error(text: str) -> tuple[int, str] | None:
    """Return the line and message of `bash -n`, which runs nothing. tree-sitter also rejects some valid bash."""
    if not (bash := shutil.which("bash")):
        return None
    result = subprocess.run([bash, "--norc", "-O", "extglob", "-n"], input=text.encode(), capture_output=True, env={})
    match = re.search(r"line (\d+): (?!warning)(.*)", result.stderr.decode(errors="replace"))
    return (int(match[1]), match[2]) if match and result.returncode else None


def _unclosed_line(script: Script) -> int | None:
    """Find the first string that runs on into the start of another. Bash itself names the last quote in the file."""
    text = script.text
    token = re.compile(r"""\\.|(?<!\S)#[^\n]*|<<-?\s*['"]?(\w+)['"]?.*?\n\s*\1$|["'`]""", re.DOTALL | re.MULTILINE)
    position = 0
    while match := token.search(text, position):
        position = match.end()
        if match[0] in "\"'`":
            position = closing(text, match.start())
            runs_on = "\n" in text[match.start() : position] and _OPENING_QUOTE.match(text, position - 2)
            if position > len(text) or runs_on:
                return text.count("\n", 0, match.start()) + 1
    return None


def late_directives(script: Script) -> Iterator[Problem]:
    if late := script.late_lines:
        first_command = script.header_length + 1
        if first_command == 1 and re.match(r"\W*/(usr/)?bin/", script.lines[0]):
            return  # a broken #! line, which has a rule of its own
        more = f", and so are {counted(len(late) - 1, 'more line')}" if len(late) > 1 else ""
        message = f"sbatch stops reading directives at the command on line {first_command}, so this is ignored{more}"
        yield Problem("directive-after-command", late[0], message, f"move the directives above line {first_command}")


def invalid_directives(script: Script) -> Iterator[Problem]:
    header = script.header
    explained = {line for line, word in header.words if _TYPOGRAPHIC.search(word)}
    for directive in header.directives:
        if (variable := _VARIABLE.search(directive.value or "")) and directive.option not in ("wrap", "comment"):
            explained.add(directive.line)
            fix = "write the value, or pass the option to sbatch on its command line"
            if directive.option in ("output", "error"):
                fix = "write the value, or use %j for the job id, %x for its name and %u for the user"
            yield Problem("variable-in-directive", directive.line, f"sbatch does not expand {variable[0]}", fix)
    for error in header.errors:
        if error.line not in explained:
            explained.add(error.line)
            message = f"sbatch rejects or misreads this line: {error.reason}"
            yield Problem("malformed-directive", error.line, message, error.fix)


def misspelt_directives(script: Script) -> Iterator[Problem]:
    spaced = []
    for line_number, line in script.like_directives:
        if _NOT_MISSPELT.match(line):
            continue
        if re.match(r"\s*#\s+SBATCH", line):
            spaced.append((line_number, line))
        elif "#" in line[: line.find("-")] or line.lstrip().startswith("SBATCH"):
            message = "sbatch ignores this line: a directive starts with exactly #SBATCH in the first column"
            yield Problem("malformed-directive", line_number, message, DirectiveError.fix)
    yield from _spaced(script, spaced)


def _spaced(script: Script, lines: list[tuple[int, str]]) -> Iterator[Problem]:
    """Report `# SBATCH` only if the job would miss the option, since people also disable directives this way."""
    if script.options and len(lines) > 1:
        return
    for directive in Header([(n, "#" + line.lstrip("# \t")) for n, line in lines]).directives:
        rows = [row for row in _ESSENTIAL if directive.option in row and directive.option != "exclusive"]
        missed = any(not set(row) & set(script.options) for row in rows)
        if missed or not script.options:
            message = f"with the space after #, sbatch ignores this, and nothing else gives --{directive.option}"
            fix = "remove the space; or write ##SBATCH, if it is disabled on purpose"
            yield Problem("space-in-directive", directive.line, message, fix, "warn")
            return


def memory_units(script: Script) -> Iterator[Problem]:
    """Find memory sizes that were probably meant as gigabytes."""
    large_job = asks_for_gpus(script.options) or script.job.cpus_per_node >= 8
    for option, too_little, doubtful in (("mem", 100, 1000), ("mem-per-gpu", 256, 256), ("mem-per-cpu", 33, 33)):
        amount = known_int(script.options.get(option))
        if amount and (amount < too_little or (amount < doubtful and (large_job or amount in (128, 256)))):
            line, message = script.header.line(option), f"--{option}={amount} is {amount} megabytes"
            fix = f"write {amount}G; or {amount}M, if that is meant"
            yield Problem("mem-without-unit", line, message, fix, "fail" if amount < too_little else "warn")
