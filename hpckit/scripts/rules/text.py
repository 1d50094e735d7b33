"""Mistakes in the file's bytes and syntax."""

import re
import shutil
import subprocess
import unicodedata
from collections.abc import Iterator

from hpckit.model.bash import closing
from hpckit.scripts.rules.problem import Problem
from hpckit.scripts.script import NEARLY_A_DIRECTIVE, Script
from hpckit.scripts.shell.syntax import Statement

_DASHES, _QUOTES = "\u2010-\u2015\u2212\uff0d", "\u2018\u2019\u201c-\u201e"
_SPACES = "\xa0\u2000-\u200b\u202f\u3000\ufeff"
TYPOGRAPHIC = re.compile(f"(?:^-?|^--[\\w-]*)([{_DASHES}])|(?:^|=)([{_QUOTES}])|([{_SPACES}])")
_PASTED_OPTION = re.compile(f"-?[{_DASHES}]+-?[a-zA-Z]\\S*")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\(.*\)""", re.DOTALL)
_CLOSING_WORDS = ("then", "else", "elif", "fi", "do", "done", "esac", "}")


def first_line(script: Script) -> Iterator[Problem]:
    if not script.raw.startswith(b"#!"):
        message, fix = "the file does not start with #!, so sbatch refuses it", "make #!/bin/bash the very first line"
        if script.text.startswith("#!"):
            message = "an invisible byte-order mark stands before #!, so sbatch refuses the file"
            fix = "save the file as UTF-8 without a byte-order mark"
        yield Problem("missing-shebang", 1, message, fix)


def line_endings(script: Script) -> Iterator[Problem]:
    position = script.original.find("\r\n" if "\n" in script.original else "\r")
    if position >= 0:
        line = script.original.count("\n", 0, position) + 1
        message = "lines end in a carriage return, as on Windows, and the job cannot start"
        yield Problem("crlf-line-endings", line, message, "convert the file with dos2unix, or mac2unix")


def pasted_characters(script: Script) -> Iterator[Problem]:
    if script.text.isascii():
        return
    words = list(script.intended.words)
    for number, line in enumerate(script.lines[: script.header_length + 1], 1):
        if NEARLY_A_DIRECTIVE.match(line) and re.match(f"[{_SPACES}]+#SBATCH", line):
            words.append((number, line))
    for statement in script.statements:
        if statement.kind == "command" and statement.words[:1] not in (["echo"], ["printf"]):
            values = [each.value or "" for each in statement.assignments]
            typed = [
                *statement.words,
                *(word for value in values for word in ([value] if isinstance(value, str) else value)),
            ]
            words += [(statement.line, _QUOTED.sub("_", word)) for word in typed]
            inside = " ".join(re.findall(r"\$\((?!echo)(.*)\)", " ".join(typed))).split()
            words += [(statement.line, word) for word in inside if _PASTED_OPTION.fullmatch(word)]
    for command in script.work:  # options that were kept in a string until now
        for word in filter(_PASTED_OPTION.fullmatch, command.all_words):
            words.append((script.line_of(command, re.escape(word[:4])), word))
    for start, word in words:
        if match := TYPOGRAPHIC.search(word):
            character = match[match.lastindex or 0]
            lines = enumerate(script.lines[start - 1 :], start)
            number = next((number for number, line in lines if character in line), start)
            name = unicodedata.name(character).lower()
            message = f"U+{ord(character):04X} ({name}) only looks like the ASCII character"
            yield Problem("unicode-character", number, message, "retype it in ASCII")


def syntax(script: Script) -> Iterator[Problem]:
    if not script.is_shell:
        message = f"this script is for {script.interpreter}, so only its directives were checked"
        yield Problem("not-checked", 1, message, "", "unknown")
    elif script.too_complex:
        message = "the commands are nested too deeply to follow, so only the directives were checked"
        yield Problem("not-checked", 1, message, "", "unknown")
    elif script.tree.error_line or any(map(_suspect, script.statements)):
        complaint = _ask_bash(script.text) if script.interpreter not in ("zsh", "ksh") else None
        line, reason = complaint or (script.tree.error_line or 0, "")
        if quote := re.search(r"matching `(['\"`])'", reason):
            message = f"a {quote[1]} is never closed, so bash takes the rest of the script for text"
            yield Problem("unterminated-quote", _unclosed_line(script) or line, message, "close the quote")
        elif reason and "near unexpected" in reason and (opened := _unclosed_line(script)) and opened < line:
            message = f"a quote is not closed, and bash stumbles over what follows on line {line}"
            yield Problem("unterminated-quote", opened, message, "close the quote")
        elif reason:
            line = line if "end of file" not in reason else script.tree.error_line or line
            message = f"the script does not parse ({reason}), so the commands from here on were not checked"
            yield Problem("syntax-error", line, message, "correct it; `bash -n` tests it")
        elif line:
            message = "hpckit cannot parse this, so the commands from here on were not checked"
            yield Problem("not-checked", line, message, "", "unknown")


def _suspect(statement: Statement) -> bool:
    """What tree-sitter takes and bash does not: a stray `fi`, or a <placeholder> at the end of a line."""
    stray = "".join(statement.words[:1]) in _CLOSING_WORDS
    return stray or any("\n" in each or "#" in each for each in statement.redirections)


def _ask_bash(text: str) -> tuple[int, str] | None:
    """tree-sitter rejects a few things that bash takes, so bash has the last word. With -n it only reads."""
    if not (bash := shutil.which("bash")):
        return None
    result = subprocess.run([bash, "--norc", "-O", "extglob", "-n"], input=text.encode(), capture_output=True, env={})
    match = re.search(r"line (\d+): (?!warning)(.*)", result.stderr.decode(errors="replace"))
    return (int(match[1]), match[2]) if match and result.returncode else None


def _unclosed_line(script: Script) -> int | None:
    """Bash names the last quote in the file. At fault is the first string that runs on into the start of another."""
    text = script.text
    token = re.compile(r"""\\.|(?<!\S)#[^\n]*|<<-?\s*['"]?(\w+)['"]?.*?\n\s*\1$|["'`]""", re.DOTALL | re.MULTILINE)
    position = 0
    while match := token.search(text, position):
        position = match.end()
        if match[0] in "\"'`":
            position = closing(text, match.start())
            runs_on = "\n" in text[match.start() : position] and re.match(
                r"(?s).[\"'`][\w$/%{-]|[ =][\"'`][^\s;)|&]", text[position - 2 : position + 1]
            )
            if position > len(text) or runs_on:
                return text.count("\n", 0, match.start()) + 1
    return None
