"""Reads bash, for launching, lint and import: a syntax tree from tree-sitter, and a scanner for quoting.

The scanner is for text that has no syntax tree: a command cut off at a placeholder, or a single word.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

# tree-sitter nests these differently from bash, so only the order of their parts is used.
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command")
SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
GROUPS = ("compound_statement", "subshell")
LOOPS = ("for_statement", "c_style_for_statement", "while_statement")
COMPOUND = (*GROUPS, *LOOPS, "if_statement", "case_statement")
_STAGES = (*SIMPLE, *COMPOUND, "test_command", "function_definition")
STATEMENTS = (*_STAGES, *_CHAINS)
# tree-sitter drops an escaped blank, and can crash on a character with a high code point.
_MISREAD = re.compile(rb"\\[\\ \t]|[\x80-\xff]")
_LINE_END = re.compile(rb"[ \t]*\n")
_MAX_PASSES = 10

Context = Literal["bare", "single", "double", "ansi", "arithmetic", "comment", "heredoc"]
_TOKEN = re.compile(r"""\\.|\$[({\[']|<<<|<<-?[ \t]*['"\\]?([\w.-]+)['"]?|[()\]}`'"#\n]""", re.DOTALL)
_SUBSTITUTIONS: dict[str, tuple[Context, str]] = {"$(": ("bare", ")"), "`": ("bare", "`"), "$[": ("arithmetic", "]")}
_QUOTES: dict[str, tuple[Context, str]] = {"$'": ("ansi", "'"), "'": ("single", "'"), '"': ("double", '"')}


class SyntaxTree:
    """A parsed script. Its nodes have the source's byte offsets, but not always its text or its line numbers.

    `nodes` are the top-level nodes before the first syntax error, as what follows one may be misread in any way.
    `error_offset` is where the top-level statement with that error starts, or None.
    """

    def __init__(self, source: bytes) -> None:
        text = bytearray(_MISREAD.sub(lambda match: b"x" * len(match[0]), source) + b"\n")
        for _ in range(_MAX_PASSES):
            self.root = _parser().parse(bytes(text)).root_node
            missed_ends = list(_missed_ends(self.root, text))
            if not missed_ends:
                break
            for offset in missed_ends:
                text[offset] = ord(";")
        self.nodes: list[Node] = []
        self.error_offset: int | None = None
        first_missed = min(missed_ends, default=len(text))
        for node in self.root.children:
            is_stray = self.root.is_error and node.type not in (*STATEMENTS, "comment", "&", ";")
            if node.has_error or is_stray or node.end_byte > first_missed:
                self.error_offset = node.start_byte
                break
            self.nodes.append(node)


@functools.cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _missed_ends(root: "Node", text: bytearray) -> Iterator[int]:
    """Find the line ends that tree-sitter ran over. After `a | b | c` or `A=1 B=2`, it may take the next line too."""
    pending = [root]
    while pending:
        node = pending.pop()
        pending += [child for child in node.children if text.find(b"\n", child.start_byte, child.end_byte) >= 0]
        if node.type in SIMPLE or node.type == "file_redirect":
            for word, following in pairwise(node.children):
                if following.type == "comment" or _LINE_END.match(text, word.end_byte):
                    yield word.end_byte
                    break


@dataclass
class Pipeline:
    """One operand of `&&` or `||`. `redirects` has a list for each stage, and `operator` is the one that follows."""

    start: int
    end: int
    stages: list["Node"] = field(default_factory=list)
    redirects: list[list["Node"]] = field(default_factory=list)
    negated: bool = False
    operator: "Node | None" = None


def pipelines(statement: "Node") -> list[Pipeline]:
    """Split a statement at its `&&` and `||`. A redirection without a command gives no pipeline."""
    chain: list[Pipeline] = []
    for part in _flatten(statement):
        if part.type in ("&&", "||") and chain:
            chain[-1].operator = part
        elif part.type in _STAGES or part.type == "!":
            if not chain or chain[-1].operator:
                chain.append(Pipeline(part.start_byte, part.end_byte, negated=part.type == "!"))
            if part.type != "!":
                chain[-1].stages.append(part)
                chain[-1].redirects.append([])
                chain[-1].end = part.end_byte
        elif part.type in ("file_redirect", "herestring_redirect", "heredoc_start"):
            if not chain or chain[-1].operator:
                return []
            chain[-1].redirects[-1].append(part)
            chain[-1].end = part.end_byte
    return chain


def _flatten(node: "Node") -> Iterator["Node"]:
    if node.type in _CHAINS or node.type == "heredoc_redirect":
        for child in node.children:
            yield from _flatten(child)
    else:
        yield node


def context_after(text: str) -> Context:
    """Tell how bash would read the character after `text`: bare, inside quotes, in a comment and so on."""
    return _scan(text, 0, stop_at_close=False)[0]


def closing(text: str, start: int) -> int:
    """Return the position after the quote or substitution that opens at `start`; past the end if it never closes."""
    return _scan(text, start, stop_at_close=True)[1]


def _scan(text: str, position: int, stop_at_close: bool) -> tuple[Context, int]:
    stack: list[tuple[Context, str]] = [("bare", "")]  # each open context, with the token that closes it
    heredoc_marker = None
    while match := _TOKEN.search(text, position):
        token, start, position = match[0], match.start(), match.end()
        (context, closer), previous = stack[-1], text[start - 1 : start]
        in_command = context == "bare" and closer != "}"
        expands = context in ("bare", "double", "arithmetic")
        if token.startswith("\\") and context not in ("single", "comment"):
            continue
        if token == closer:
            stack.pop()
            position = start if context == "comment" else position  # a here-document may follow the line end
            if stop_at_close and len(stack) == 1:
                return "bare", position
        elif in_command and token == "\n" and heredoc_marker:
            end = re.compile(rf"\n\t*{re.escape(heredoc_marker)}(?=\n)").search(text, start)
            if end is None:
                return "heredoc", len(text) + 1
            heredoc_marker, position = None, end.end()
        elif in_command and token.startswith("<<"):
            heredoc_marker = match[1] or heredoc_marker
        elif in_command and token == "#" and previous in ("", *" \t\n;&|("):
            stack.append(("comment", "\n"))
        elif token == "(" and (in_command or context == "arithmetic"):
            stack.append(("arithmetic" if previous == "(" else context, ")"))
        elif expands and token in _SUBSTITUTIONS:
            stack.append(_SUBSTITUTIONS[token])
        elif expands and token == "${":
            stack.append((context, "}"))
        elif token in _QUOTES and (context == "bare" or (token, closer) == ('"', "}")):
            stack.append(_QUOTES[token])
        else:
            position = start + 1
    return stack[-1][0], len(text) + 1
