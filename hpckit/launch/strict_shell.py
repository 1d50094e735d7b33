"""Makes every failure in `setup` and `command` count, also where `set -e` would let it pass.

Text is only ever inserted, and calls the helpers in templates/strict.sh:

    a | b               { a | b; hpckit_pipeline exit "${PIPESTATUS[@]}"; }
    a && b              { a || hpckit_fail; } && b
    [ -f x ] && b       [ -f x ] && b; :
    export D=$(a)       export D=$(a)${hpckit_ok[$?]?...}
    a & b & wait        a & hpckit_jobs+=($!); b & hpckit_jobs+=($!); hpckit_wait_for_jobs wait
"""

import functools
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from hpckit.model.errors import warn
from hpckit.model.secrets import hide_secrets

if TYPE_CHECKING:
    from tree_sitter import Node

_MAY_HIDE_A_FAILURE = re.compile(r"[|&`]|\$\(")
# tree-sitter groups these in another way than bash does, so only the order of their parts is used.
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect")
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_GROUPS = ("compound_statement", "subshell")
_BLOCKS = ("if_statement", "case_statement", "for_statement", "c_style_for_statement", "while_statement")
_STAGES = (*_SIMPLE, *_GROUPS, *_BLOCKS, "test_command", "function_definition")
_STATEMENTS = (*_STAGES, "list", "pipeline", "redirected_statement", "negated_command")
_TEST = re.compile(
    r"(\[\[?|test|type|which|hash|[efp]?grep|cmp|diff|mountpoint|command -[vV]|declare -[Ffp]|module is-\w+)\s"
    r'|\(\(|"?\$\{?\w+\}?"?$'
)
_QUIET_GREP = re.compile(r"[ef]?grep\s(.*\s)?(-[a-zA-Z]*[qml]|--quiet|--silent)", re.DOTALL)
_ERREXIT = re.compile(r"set\b.*\s([-+])(?:[a-zA-Z]*e[a-zA-Z]*(?!\S)|o errexit)")
_ON_ONE_LINE = (*_SIMPLE, "file_redirect")
_NEW_LINE = re.compile(rb"[ \t]*\n")
_MAX_REPAIRS = 50
_PIPEFAIL = "set -o pipefail; "
_CHECK_SUBSTITUTION = "${hpckit_ok[$?]?a command substitution failed}"


@functools.lru_cache(64)  # a sweep renders the same text many times
def _rewritten(text: str) -> tuple[str, str | None]:
    """With the line from which on it had to be left as it is, if any."""
    source = os.fsencode(text)
    rewriter = _Rewriter(_parse(source + b"\n"))
    left_from = rewriter.script()
    result = _with_insertions(source, rewriter.insertions)
    if (
        result != source
        and subprocess.run(["bash", "-O", "extglob", "-n"], input=result, capture_output=True).returncode
    ):
        result, left_from = _with_insertions(source, [(0, _PIPEFAIL)]), 0  # bash has the last word on the syntax
    return os.fsdecode(result), None if left_from is None else os.fsdecode(source[left_from:]).partition("\n")[0]


def strict(text: str) -> str:
    """Return bash that does what `text` does, but stops at any failure that `text` does not handle."""
    if not _MAY_HIDE_A_FAILURE.search(text):
        return text
    result, line = _rewritten(text)
    if line is not None:
        warn(
            f"cannot follow the shell syntax from {hide_secrets(line)[:40]!r} on. There, a failure before `&&` or "
            "inside `$(...)` does not end the job. Correct the syntax, or give each command a line of its own."
        )
    return result


def _parse(source: bytes) -> "Node":
    """After `a | b | c`, tree-sitter may take the next lines for more arguments. It then gets a `;` there."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    parser, repaired = Parser(Language(tree_sitter_bash.language())), bytearray(source)
    for _ in range(_MAX_REPAIRS):
        root = parser.parse(bytes(repaired)).root_node
        words = (pair for node in _descendants(root) if node.type in _ON_ONE_LINE for pair in pairwise(node.children))
        ends = [a.end_byte for a, b in words if b.type == "comment" or _NEW_LINE.match(repaired, a.end_byte)]
        if not ends:
            break
        repaired[min(ends)] = ord(";")
    return root


def _with_insertions(source: bytes, insertions: list[tuple[int, str]]) -> bytes:
    parts, position = [], 0
    for offset, inserted in sorted(insertions, key=lambda insertion: insertion[0]):
        parts += [source[position:offset], inserted.encode()]
        position = offset
    return b"".join([*parts, source[position:]])


@dataclass
class _Pipeline:
    """One operand of `&&` or `||`."""

    start: int
    stages: list["Node"] = field(default_factory=list)
    redirects: list["Node"] = field(default_factory=list)
    negated: bool = False
    operator: "Node | None" = None  # the one that follows it


@dataclass(frozen=True)
class _Context:
    handled: bool = False  # the user's own code looks at the exit code
    errexit: bool = True  # bash itself stops at a simple command that fails
    in_function: bool = False  # its caller may handle the failure


class _Rewriter:
    def __init__(self, root: "Node") -> None:
        self.insertions: list[tuple[int, str]] = []
        self._root = root
        self._turned_off = False  # by `set +e`
        self._test_functions: set[str] = set()
        commands = [_text(node) for node in _descendants(root) if node.type in _SIMPLE]
        self._waits = {command for command in commands if re.match(r"wait\b", command)}
        # Another shell would get these functions without the helpers.
        self._exports_functions = any(re.match(r"(export|declare|typeset) -\w*f", command) for command in commands)

    def script(self) -> int | None:
        """What follows a syntax error may have been read in any way, so it is left alone. Returns its start."""
        nodes = self._root.children
        sound = next((index for index, node in enumerate(nodes) if node.has_error), len(nodes))
        if self._root.is_error:
            sound = next((index for index, node in enumerate(nodes[:sound]) if node.type not in _STATEMENTS), sound)
        self._block(nodes[:sound], _Context())
        if sound == len(nodes):
            return None
        self.insertions.append((nodes[sound].start_byte, _PIPEFAIL))
        return nodes[sound].start_byte

    def _block(self, nodes: list["Node"], context: _Context) -> None:
        in_condition = False
        for index, node in enumerate(nodes):
            if node.type in ("if", "elif", "while", "until", "then", "do_group"):
                in_condition = node.type not in ("then", "do_group")
            if node.type not in _STATEMENTS:
                self._inside(node, context)
                continue
            after = nodes[index + 1] if index + 1 < len(nodes) else None
            background = after is not None and after.type == "&"
            if after is not None and background and self._waits == {"wait"}:
                self.insertions.append((after.end_byte, " hpckit_jobs+=($!);"))
            if not background or self._waits:  # else nobody asks how it ended
                self._statement(node, replace(context, handled=context.handled or in_condition), background)

    def _statement(self, node: "Node", context: _Context, background: bool) -> None:
        chain = _chain(node)
        if not chain:
            return
        # After a here-document, only a new line can follow.
        then = "\n" if any(part.type == "heredoc_body" for part in _parts(node)) else "; "
        only_tests = all(map(self._is_test, chain))
        last_or = max((i for i, each in enumerate(chain) if each.operator and each.operator.type == "||"), default=-1)
        guarded = False
        for index, pipeline in enumerate(chain):
            handled = context.handled or self._turned_off or index <= last_or or pipeline.negated
            is_guard = pipeline.operator is not None and not only_tests and self._is_test(pipeline)
            guarded |= is_guard and not (context.handled or self._turned_off or index <= last_or)
            own = replace(context, handled=handled or is_guard, errexit=context.errexit and not pipeline.operator)
            end, separator = (pipeline.operator.start_byte, "; ") if pipeline.operator else (node.end_byte, then)
            opening, closing = self._wrappers(pipeline, own, handled, separator)
            self.insertions.append((pipeline.start, opening))
            self._pipeline(pipeline, own)
            self.insertions.append((end, closing + " " * bool(closing and pipeline.operator)))
        if guarded and not (context.in_function or background):
            self.insertions.append((node.end_byte, f"{then}:"))

    def _wrappers(self, pipeline: _Pipeline, context: _Context, handled: bool, separator: str) -> tuple[str, str]:
        """The text before and after one operand. A guard's own status is handled, but not its earlier stages'."""
        opening = closing = ""
        last = _text(pipeline.stages[-1])
        only_asks = _QUIET_GREP.match(last) or (handled and _TEST.match(last))
        if len(pipeline.stages) > 1 and not (pipeline.negated or self._turned_off or only_asks):
            action = "return" if handled or context.in_function else "exit"
            opening, closing = "{ ", f'{separator}hpckit_pipeline {action} "${{PIPESTATUS[@]}}"; }}'
        if not (context.handled or context.errexit or pipeline.stages[0].type == "function_definition"):
            if separator == "\n" and not closing:
                opening, closing = "{ ", "\n}"
            stop = "return" if context.in_function else "hpckit_fail"
            opening, closing = "{ " + opening, f"{closing}{' ' * bool(closing or not pipeline.operator)}|| {stop}; }}"
        return opening, closing

    def _pipeline(self, pipeline: _Pipeline, context: _Context) -> None:
        for stage in pipeline.stages:
            text = _text(stage)
            if stage.type == "function_definition":
                self._function(stage)
            elif text == "wait" and self._waits == {"wait"}:
                self.insertions.append((stage.start_byte, "hpckit_wait_for_jobs "))
            elif stage.type == "command" and (option := _ERREXIT.match(text)):
                self._turned_off = option[1] == "+"
            elif stage.type == "variable_assignment" and stage.children[-1].type == "command_substitution":
                self._substitution(stage.children[-1], context)  # bash gives the assignment its exit code
            elif stage.type != "test_command":
                self._inside(stage, context)
        for redirect in pipeline.redirects:
            self._inside(redirect, context)

    def _function(self, definition: "Node") -> None:
        body = definition.child_by_field_name("body")
        if body is None or self._exports_functions:
            return
        name = definition.child_by_field_name("name")
        is_test = self._ends_in_test(body)
        if name is not None and is_test:
            self._test_functions.add(_text(name))
        turned_off = self._turned_off
        self._inside(body, _Context(handled=is_test, in_function=True))
        self._turned_off = turned_off

    def _inside(self, node: "Node", context: _Context) -> None:
        if node.type == "command_substitution":
            self._substitution(node, context)
            if not (context.handled or self._turned_off):
                self.insertions.append((node.end_byte, _CHECK_SUBSTITUTION))
        elif node.type in (*_GROUPS, *_BLOCKS, "do_group", "elif_clause", "else_clause", "case_item"):
            turned_off = self._turned_off
            if node.type != "c_style_for_statement" and not _text(node).startswith("(("):
                self._block(node.children, context)
            elif body := node.child_by_field_name("body"):
                self._inside(body, context)
            self._turned_off = turned_off if node.type == "subshell" else self._turned_off
        elif node.type != "process_substitution":
            for child in node.children:
                self._inside(child, context)

    def _substitution(self, node: "Node", context: _Context) -> None:
        """Bash turns `set -e` off inside. A lone command needs none, as its exit code is the substitution's."""
        if "`" in _text(node)[1:-1] and node.children[0].type == "`":  # tree-sitter reads `a` `b` as one
            return
        alone = sum(child.type in _STATEMENTS for child in node.children) == 1
        turned_off = self._turned_off
        self._block(node.children, _Context(handled=context.handled, errexit=alone))
        self._turned_off = turned_off

    def _is_test(self, pipeline: _Pipeline) -> bool:
        last = pipeline.stages[-1]
        text = _text(last)
        if pipeline.negated or _TEST.match(text) or text.split()[0] in self._test_functions:
            return True
        return last.type in _GROUPS and self._ends_in_test(last)

    def _ends_in_test(self, group: "Node") -> bool:
        statements = [child for child in group.children if child.type in _STATEMENTS]
        return bool(statements) and all(map(self._is_test, _chain(statements[-1])))


def _chain(statement: "Node") -> list[_Pipeline]:
    """The operands of a statement's `&&` and `||`. Empty for a bare redirection."""
    chain: list[_Pipeline] = []
    for part in _parts(statement):
        if part.type in ("&&", "||"):
            chain[-1].operator = part
        elif part.type in (*_STAGES, "!", "file_redirect", "herestring_redirect"):
            if not chain or chain[-1].operator:
                chain.append(_Pipeline(part.start_byte))
            if part.type == "!":
                chain[-1].negated = True
            else:
                (chain[-1].stages if part.type in _STAGES else chain[-1].redirects).append(part)
    return chain if all(pipeline.stages for pipeline in chain) else []


def _parts(node: "Node") -> Iterator["Node"]:
    if node.type in _CHAINS:
        for child in node.children:
            yield from _parts(child)
    else:
        yield node


def _descendants(root: "Node") -> Iterator["Node"]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.children


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")
