"""Makes every failure in a job's shell text count, also where `set -e` would let it pass.

Text is only ever inserted, and calls the helpers in runtime/shell/strict.sh:

    a | b               { a | b; hpckit_pipeline exit "${PIPESTATUS[@]}"; }
    a && b              { a || hpckit_fail; } && b
    [ -f x ] && b       [ -f x ] && b; :
    export D=$(a)       export D=$(a)${hpckit_ok[$?]?...}
    a & wait            a & hpckit_jobs[$!]=$BASHPID; hpckit_checked wait
    source x            source x; set -e
"""

import functools
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from hpckit.model.bash import COMPOUND, GROUPS, LOOPS, SIMPLE, STATEMENTS, Pipeline, SyntaxTree, pipelines
from hpckit.model.errors import warn
from hpckit.model.secrets import hide_secrets

if TYPE_CHECKING:
    from tree_sitter import Node

_MAY_HIDE_A_FAILURE = re.compile(r"[|&`]|[$(]\(|\b(trap|source)\s|(?<!\S)\.\s")
_TEST = re.compile(
    r"(\[\[?|test|type|which|hash|[efp]?grep|cmp|diff|mountpoint|command -[vV]|declare -[Ffp]|module is-\w+)\s"
    r"|\(\("
)
_FLAG = re.compile(r'"?\$\{?\w+\}?"?')  # `$X` may be true, false or a whole command
_COUNTER = re.compile(r"\(\(\s*(\w+\s*(\+\+|--|[-+*/]?=(?!=))|\+\+|--)")
_TEST_IF_SILENT = re.compile(r"ls|stat|nvidia-smi|rocm-smi|ping")  # when their output is discarded
_QUIET_GREP = re.compile(r"[ef]?grep\s(.*\s)?(-[a-zA-Z]*[qml]|--quiet|--silent)", re.DOTALL)
_ERREXIT = re.compile(r"set\b.*\s([-+])(?:[a-zA-Z]*e[a-zA-Z]*(?!\S)|o errexit)")
_CHECK_SYNTAX = ("bash", "-O", "extglob", "-n")
_PIPEFAIL = "set -o pipefail; "
_CHECK_SUBSTITUTION = "${hpckit_ok[$?]?$(hpckit_substitution_failed)}"


@functools.lru_cache(64)  # a sweep renders the same text many times
def _rewritten(text: str) -> tuple[str, str | None]:
    """Rewrite the text. Also return the end of it that had to stay unchanged, if any."""
    source = os.fsencode(text)
    tree = SyntaxTree(source)
    rewriter = _Rewriter(tree.root)
    rewriter.block(tree.nodes, _Context())
    unchanged = None
    if tree.error_offset is not None:
        rewriter.insertions[tree.error_offset] += _PIPEFAIL
        unchanged = os.fsdecode(source[tree.error_offset :])
    result = bytearray(source)
    for offset in sorted(rewriter.insertions, reverse=True):
        result[offset:offset] = rewriter.insertions[offset].encode()
    if result != source and subprocess.run(_CHECK_SYNTAX, input=result, capture_output=True).returncode:
        return _PIPEFAIL + text, text  # tree-sitter misread the text, or it has an error of its own
    return os.fsdecode(bytes(result)), unchanged


def strict(text: str) -> str:
    """Return bash that does what `text` does, but stops at any failure that `text` does not handle."""
    if not _MAY_HIDE_A_FAILURE.search(text):
        return text
    result, unchanged = _rewritten(text)
    if unchanged is not None:
        line = unchanged.partition("\n")[0]
        warn(
            f"cannot follow the shell syntax from {hide_secrets(line)[:40]!r} on. There, a failure before `&&` or "
            "inside `$(...)` does not end the job. Correct the syntax, or give each command a line of its own."
        )
    return result


def _text(node: "Node") -> str:
    return (node.text or b"").decode()


def _commands(root: "Node") -> Iterator[str]:
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.children
        if node.type in SIMPLE:
            yield _text(node)


@dataclass(frozen=True)
class _Context:
    handled: bool = False  # the user's own code looks at the exit code
    errexit: bool = True  # bash itself stops at a simple command that fails
    in_function: bool = False  # its caller may handle the failure
    status_is_used: bool = False  # that function is used as a condition, so a false test is its result


class _Rewriter:
    """Walks a syntax tree and collects `insertions`: the text to insert at each byte offset."""

    def __init__(self, root: "Node") -> None:
        self.insertions: defaultdict[int, str] = defaultdict(str)
        self._root = root
        self._errexit_off = False  # by `set +e`
        self._test_functions: set[str] = set()
        self._retries = False  # the current loop has `COMMAND && break`
        commands = list(_commands(root))
        self._waits = any(re.match(r"wait\b", command) for command in commands)
        # Another shell would get these functions without the helpers.
        self._exports_functions = any(re.match(r"(export|declare|typeset) -\w*f", command) for command in commands)

    def block(self, nodes: list["Node"], context: _Context) -> None:
        in_condition = False
        for node, after in zip_longest(nodes, nodes[1:]):
            if node.type in ("if", "elif", "while", "until", "then", "do_group"):
                in_condition = node.type not in ("then", "do_group")
            if node.type not in STATEMENTS:
                self._inside(node, context)
                continue
            background = after is not None and after.type == "&"
            if background and self._waits:
                self.insertions[after.end_byte] += " hpckit_jobs[$!]=$BASHPID;"
            if not background or self._waits:  # without `wait`, a background job's status is never seen
                self._statement(node, replace(context, handled=context.handled or in_condition), background)

    def _statement(self, node: "Node", context: _Context, background: bool) -> None:
        """Rewrite one chain of `&&` and `||`."""
        chain = pipelines(node)
        if not chain:
            return
        # After a here-document, only a new line can follow.
        redirects = [redirect for pipeline in chain for stage in pipeline.redirects for redirect in stage]
        then = "\n" if any(redirect.type == "heredoc_start" for redirect in redirects) else "; "
        unchecked, last = context.handled or self._errexit_off, _text(chain[-1].stages[-1])
        jump = re.match(r"(break|continue|return|exit)\b", last) if len(chain) > 1 else None
        last_or = max((i for i, each in enumerate(chain) if each.operator and each.operator.type == "||"), default=-1)
        only_tests = all(map(self._is_test, chain)) and not _FLAG.fullmatch(last)
        guards = [each for each in chain[last_or + 1 : -1] if not only_tests and self._is_test(each)]
        # A false guard, as in `[ -f x ] && b`, must not become the exit status of the script.
        resets_status = bool(guards) and not (unchecked or context.status_is_used)
        if resets_status and background:
            self.insertions[node.start_byte] += "{ "
        outer_retries, self._retries = self._retries, False
        for index, pipeline in enumerate(chain):
            decides_jump = jump is not None and index == len(chain) - 2 and index > last_or
            handled = unchecked or index <= last_or or pipeline.negated or decides_jump
            errexit = context.errexit and not pipeline.operator
            own = replace(context, handled=handled or pipeline in guards, errexit=errexit)
            end, separator = (pipeline.operator.start_byte, "; ") if pipeline.operator else (node.end_byte, then)
            opening, closing = self._wrappers(pipeline, own, handled, separator)
            if jump and jump[1] == "break" and decides_jump and not (unchecked or pipeline in guards):
                opening, closing, self._retries = "{ " + opening, closing + "; hpckit_tried; }", True
            self.insertions[pipeline.start] += opening
            self._pipeline(pipeline, own)
            self.insertions[end] += f"{closing} " if closing and pipeline.operator else closing
        alone = len(chain) == len(chain[0].stages) == 1 and not (unchecked or background)
        if resets_status:
            self.insertions[node.end_byte] += f"{then}:; }}" if background else f"{then}:"
        elif alone and self._retries and chain[0].stages[0].type in LOOPS:
            self.insertions[node.end_byte] += f"{then}hpckit_gave_up"
            self._retries = False
        elif alone and context.errexit and re.match(r"(source|\.)\s", last) and not context.in_function:
            self.insertions[node.end_byte] += f"{then}set -e"  # which the file may have turned off
        elif alone and context.errexit and _COUNTER.match(last):
            self.insertions[node.end_byte] += " || :"
        self._retries |= outer_retries

    def _wrappers(self, pipeline: Pipeline, context: _Context, handled: bool, separator: str) -> tuple[str, str]:
        """Return the text to put before and after one operand."""
        # For a guard, `context.handled` is true and `handled` is not: its last stage may fail, but not the others.
        opening = closing = ""
        last = _text(pipeline.stages[-1])
        is_condition = context.handled and (_QUIET_GREP.match(last) or (handled and _TEST.match(last)))
        if len(pipeline.stages) > 1 and not (pipeline.negated or self._errexit_off or is_condition):
            action = "return" if handled or context.in_function else "exit"
            opening, closing = "{ ", f'{separator}hpckit_pipeline {action} "${{PIPESTATUS[@]}}"; }}'
        if context.handled and not handled and _FLAG.fullmatch(last):
            return "{ " + opening, f'{closing} || hpckit_fail_unless_flag "{last.strip(chr(34))}"; }}'
        if not (context.handled or context.errexit or pipeline.stages[0].type == "function_definition"):
            if separator == "\n" and not closing:
                opening, closing = "{ ", "\n}"
            stop = "return" if context.in_function else "hpckit_fail"
            space = " " if closing or not pipeline.operator else ""
            opening, closing = "{ " + opening, f"{closing}{space}|| {stop}; }}"
        return opening, closing

    def _pipeline(self, pipeline: Pipeline, context: _Context) -> None:
        for index, stage in enumerate(pipeline.stages):
            text = _text(stage)
            decides = context.handled and index == len(pipeline.stages) - 1
            is_filter = (
                index > 0
                and not (decides or self._errexit_off)
                and re.match(r"[ef]?grep\s", text)
                and not _QUIET_GREP.match(text)
            )
            traps_exit = re.match(r"trap\s.*\s(EXIT|0)\b", text, re.DOTALL)
            if is_filter or traps_exit or (self._waits and re.match(r"(wait|kill)\b", text)):
                self.insertions[stage.start_byte] += "hpckit_checked "
            if stage.type == "function_definition":
                self._function(stage)
            elif stage.type == "command" and (option := _ERREXIT.match(text)):
                self._errexit_off = option[1] == "+"
            elif stage.type == "variable_assignment" and stage.children[-1].type == "command_substitution":
                self._substitution(stage.children[-1], context)  # bash gives the assignment its exit code
            elif stage.type != "test_command":
                self._inside(stage, context)
            for redirect in pipeline.redirects[index]:
                self._inside(redirect, context)

    def _function(self, definition: "Node") -> None:
        body, name = (definition.child_by_field_name(part) for part in ("body", "name"))
        if body is None or name is None or self._exports_functions:
            return
        if is_test := self._only_tests(body):
            self._test_functions.add(_text(name))
        call, script = rf"(?<![\w./-]){re.escape(_text(name))}(?![\w.-]|\s*\(\))", _text(self._root)
        # Before `&&` and in a substitution, bash turns `set -e` off for the whole call.
        errexit = not re.search(rf"{call}[^\n;]*&&|\$\({call}", script)
        is_condition = re.search(rf"(\b(if|elif|while|until)|!)\s+{call}|{call}[^\n;]*\|\|", script)
        errexit_off = self._errexit_off
        self._inside(body, _Context(is_test, errexit, in_function=True, status_is_used=bool(is_condition)))
        self._errexit_off = errexit_off

    def _inside(self, node: "Node", context: _Context) -> None:
        """Rewrite the statements and substitutions nested in a node."""
        if node.type == "command_substitution":
            self._substitution(node, context)
            if not (context.handled or self._errexit_off):
                self.insertions[node.end_byte] += _CHECK_SUBSTITUTION
        elif node.type in (*COMPOUND, "do_group", "elif_clause", "else_clause", "case_item"):
            errexit_off = self._errexit_off
            if node.type != "c_style_for_statement" and not _text(node).startswith("(("):
                self.block(node.children, context)
            elif body := node.child_by_field_name("body"):
                self._inside(body, context)
            self._errexit_off = errexit_off if node.type == "subshell" else self._errexit_off
        elif node.type != "process_substitution":
            for child in node.children:
                self._inside(child, context)

    def _substitution(self, node: "Node", context: _Context) -> None:
        """Rewrite the inside of `$(...)`, where bash turns `set -e` off. A single command needs no check."""
        if "`" in _text(node)[1:-1] and node.children[0].type == "`":  # tree-sitter reads `a` `b` as one
            return
        alone = sum(child.type in STATEMENTS for child in node.children) == 1
        errexit_off = self._errexit_off
        self.block(node.children, _Context(handled=context.handled, errexit=alone))
        self._errexit_off = errexit_off

    def _is_test(self, pipeline: Pipeline) -> bool:
        """Whether the pipeline is a condition, whose false result is not a failure."""
        last = pipeline.stages[-1]
        text = _text(last)
        name = text.split()[0]
        if pipeline.negated or _TEST.match(text) or _FLAG.fullmatch(text) or name in self._test_functions:
            return True
        if _TEST_IF_SILENT.fullmatch(name):
            return any(re.fullmatch(r"[&1]?>\s*/dev/null", _text(each)) for each in pipeline.redirects[-1])
        return last.type in GROUPS and self._only_tests(last)

    def _only_tests(self, group: "Node") -> bool:
        statements = [child for child in group.children if child.type in STATEMENTS]
        operands = (pipeline for statement in statements for pipeline in pipelines(statement))
        return bool(statements) and all(map(self._is_test, operands))
