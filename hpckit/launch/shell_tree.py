"""Reads bash as chains of pipelines, with the position of each part, from tree-sitter's tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

# tree-sitter groups these in another way than bash does, so only the order of their parts is used.
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect")
SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
GROUPS = ("compound_statement", "subshell")
BLOCKS = ("if_statement", "case_statement", "for_statement", "c_style_for_statement", "while_statement")
_STAGES = (*SIMPLE, *GROUPS, *BLOCKS, "test_command", "function_definition")
STATEMENTS = (*_STAGES, "list", "pipeline", "redirected_statement", "negated_command")
_ON_ONE_LINE = (*SIMPLE, "file_redirect")
_NEW_LINE = re.compile(rb"[ \t]*\n")
_MAX_REPAIRS = 50


@dataclass
class Pipeline:
    """One operand of `&&` or `||`."""

    start: int
    stages: list["Node"] = field(default_factory=list)
    redirects: list["Node"] = field(default_factory=list)
    negated: bool = False
    operator: "Node | None" = None  # the one that follows it


def parse(source: bytes) -> "Node":
    """After `a | b | c`, tree-sitter may take the next lines for more arguments. It then gets a `;` there."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    parser, repaired = Parser(Language(tree_sitter_bash.language())), bytearray(source)
    for _ in range(_MAX_REPAIRS):
        root = parser.parse(bytes(repaired)).root_node
        words = (pair for node in descendants(root) if node.type in _ON_ONE_LINE for pair in pairwise(node.children))
        ends = [a.end_byte for a, b in words if b.type == "comment" or _NEW_LINE.match(repaired, a.end_byte)]
        if not ends:
            break
        repaired[min(ends)] = ord(";")
    return root


def chain_of(statement: "Node") -> list[Pipeline]:
    """The operands of a statement's `&&` and `||`. Empty for a bare redirection."""
    chain: list[Pipeline] = []
    for part in parts_of(statement):
        if part.type in ("&&", "||"):
            chain[-1].operator = part
        elif part.type in (*_STAGES, "!", "file_redirect", "herestring_redirect"):
            if not chain or chain[-1].operator:
                chain.append(Pipeline(part.start_byte))
            if part.type == "!":
                chain[-1].negated = True
            else:
                (chain[-1].stages if part.type in _STAGES else chain[-1].redirects).append(part)
    return chain if all(pipeline.stages for pipeline in chain) else []


def parts_of(node: "Node") -> Iterator["Node"]:
    if node.type in _CHAINS:
        for child in node.children:
            yield from parts_of(child)
    else:
        yield node


def descendants(root: "Node") -> Iterator["Node"]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.children


def text_of(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")
