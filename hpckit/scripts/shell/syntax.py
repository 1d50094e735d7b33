"""Turns tree-sitter's tree of a bash script into statements, whose words are still as typed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from hpckit.scripts.shell.brackets import without_substitutions

Kind = Literal["command", "test", "and", "or", "pipeline", "group", "subshell", "if", "case", "loop", "function"]
_BLOCKS: dict[str, Kind] = {
    "pipeline": "pipeline",
    "subshell": "subshell",
    **dict.fromkeys(("compound_statement", "do_group", "negated_command"), "group"),
    **dict.fromkeys(("for_statement", "c_style_for_statement", "while_statement"), "loop"),
}
_COMMANDS = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_OTHERS = ("redirected_statement", "list", "test_command", "if_statement", "case_statement", "function_definition")
_STATEMENTS = {*_BLOCKS, *_COMMANDS, *_OTHERS}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[.*?\])?(\+?)=(.*)", re.DOTALL)


@dataclass
class Assignment:
    name: str
    value: str | list[str] | None  # a list is an array; None, one element of an array
    appends: bool


@dataclass
class Statement:
    """`blocks` are conditions and bodies in turn for `if`, a body for each pattern of `case`, and else one body."""

    kind: Kind
    line: int
    end_line: int
    text: str
    words: list[str] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    blocks: list[list["Statement"]] = field(default_factory=list)
    redirections: list[str] = field(default_factory=list)
    heredoc: tuple[str, bool] | None = None  # its text, and whether `$` expands in it
    background: bool = False

    def walk(self) -> Iterator["Statement"]:
        yield self
        for block in self.blocks:
            for statement in block:
                yield from statement.walk()


class Tree:
    """`statements` stop before `error_line`, since what follows an error may be read in any way."""

    def __init__(self, text: str) -> None:
        # A here-document without a command serves as a long comment, and tree-sitter wants a command.
        text = re.sub(r"(?<= )\\\s*\Z", "", text)  # nor does it like a continued line at the very end
        self._source = re.sub(r"(?m)^(?=<<\s*\S?\w+\S?$)", ": ", text).encode() + b"\n"
        self._root = _parser().parse(self._source).root_node
        if self._root.has_error:
            # tree-sitter trips over some sound substitutions. Words are cut from the source, so it need not see them.
            second = _parser().parse(without_substitutions(self._source)).root_node
            self._root = self._root if second.has_error else second
        self.error_line = _first_error(self._root).start_point[0] + 1 if self._root.has_error else None
        sound = []
        for node in self._root.children:
            if node.has_error or (self._root.is_error and node.type not in (*_STATEMENTS, "comment", "&", ";")):
                self.error_line = node.start_point[0] + 1
                break
            sound.append(node)
        self.statements = self._block(sound)

    def comment_at(self, line: int, column: int) -> bool:
        """False inside a string or a here-document."""
        node = self._root.descendant_for_point_range((line - 1, column), (line - 1, column + 1))
        return node is not None and node.type == "comment"

    def _text(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def _block(self, nodes: Iterable[Node]) -> list[Statement]:
        statements: list[Statement] = []
        for node in nodes:
            if node.type in _STATEMENTS:
                statements.append(self._statement(node))
            elif node.type == "&" and statements:
                statements[-1].background = True
        return statements

    def _statement(self, node: Node) -> Statement:
        kind, children = node.type, node.children
        text = self._text(node.start_byte, node.end_byte).rstrip("\n")
        line = node.start_point[0] + 1
        statement = Statement("command", line, line + text.count("\n"), text)
        if kind in _COMMANDS:
            self._fill_command(statement, [node] if kind == "variable_assignment" else children)
        elif kind == "redirected_statement":
            # A group keeps the whole text, while the command in it keeps its own.
            statement.kind, statement.blocks = (
                "group",
                [self._block(children) or [Statement("command", line, line, "")]],
            )
            last = statement.blocks[0][-1]
            while last.kind in ("and", "or", "pipeline"):
                last = last.blocks[0][-1]
            for child in children:
                if child.type.endswith("_redirect"):
                    self._redirect(last, child, statement.blocks[0])
        elif kind == "test_command" or text.startswith("(("):
            statement.kind = "test"
        elif kind == "list":
            statement.kind = "or" if any(child.type == "||" for child in children) else "and"
            statement.blocks = [self._block(children)]
        elif kind == "if_statement":
            statement.kind, statement.blocks = "if", self._branches(children)
        elif kind == "case_statement":
            items = [child.children for child in children if child.type == "case_item"]
            patterns = [self._text(item[0].start_byte, item[-1].end_byte).partition(")")[0] for item in items]
            statement.kind, statement.blocks = "case", [self._block(item) for item in items]
            statement.words = [self._text(children[1].start_byte, children[1].end_byte), *patterns]
        elif kind == "function_definition":
            statement.kind, statement.blocks = "function", [self._block(children)]
            statement.words = self._words([child for child in children if child.type == "word"])
        else:
            statement.kind, statement.blocks = _BLOCKS[kind], [self._block(children)]
            statement.words = self._words([child for child in children if child.type == "variable_name"])
        return statement

    def _branches(self, children: list[Node]) -> list[list[Statement]]:
        then = next((index for index, child in enumerate(children) if child.type == "then"), 0)
        blocks = [self._block(children[:then]), self._block(children[then:])]
        for child in children:
            if child.type in ("elif_clause", "else_clause"):
                blocks += self._branches(child.children)
        return blocks

    def _fill_command(self, statement: Statement, children: list[Node]) -> None:
        arrays = {
            self._text(child.start_byte, child.end_byte): self._words(child.children[-1].children[1:-1])
            for child in children
            if child.type == "variable_assignment" and child.children[-1].type == "array"
        }
        declares = children[0].type in ("export", "declare", "local", "readonly", "typeset")
        for word in self._words([child for child in children if not child.type.endswith("_redirect")]):
            if (declares or not statement.words) and (match := _ASSIGNMENT.fullmatch(word)):
                value = None if match[2] else arrays.get(word, match[4])
                statement.assignments.append(Assignment(match[1], value, bool(match[3])))
            else:
                statement.words.append(word)
        for child in children:
            if child.type.endswith("_redirect"):
                self._redirect(statement, child, [])

    def _redirect(self, statement: Statement, node: Node, siblings: list[Statement]) -> None:
        if node.type == "heredoc_redirect":
            parts = {child.type: self._text(child.start_byte, child.end_byte) for child in node.children}
            statement.heredoc = parts.get("heredoc_body", ""), not re.search(r"['\"\\]", parts.get("heredoc_start", ""))
            siblings += self._block(node.children)  # the rest of the line, such as `| sbatch`
            return
        targets = node.children_by_field_name("destination")
        start = targets[0].start_byte if targets else node.end_byte
        # tree-sitter takes the arguments after a redirection for more of its targets.
        target, *arguments = self._words(targets) or [""]
        statement.redirections.append(self._text(node.start_byte, start) + target)
        statement.words += arguments

    def _words(self, nodes: list[Node]) -> list[str]:
        """tree-sitter cuts some words in two, such as `$A/$B/c`. Only blanks part them."""
        spans: list[list[int]] = []
        for node in nodes:
            if node.type == "comment":
                continue
            if spans and not re.search(rb"[ \t]|(?<!\\)\n", self._source[spans[-1][1] : node.start_byte]):
                spans[-1][1] = node.end_byte
            else:
                spans.append([node.start_byte, node.end_byte])
        return [self._text(start, end).lstrip("\n") for start, end in spans]


def _first_error(node: Node) -> Node:
    while not node.is_error and (child := next((each for each in node.children if each.has_error), None)):
        node = child
    return node


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))
