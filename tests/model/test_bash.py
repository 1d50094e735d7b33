"""The shared bash parser and quoting scanner, on what tree-sitter or a simple scanner would misread."""

import pytest

from hpckit.model.bash import SyntaxTree, closing, context_after, pipelines


def stages(source):
    tree = SyntaxTree(source)
    assert tree.error_offset is None
    operands = [pipeline for node in tree.nodes for pipeline in pipelines(node)]
    return [[source[stage.start_byte : stage.end_byte] for stage in pipeline.stages] for pipeline in operands]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        pytest.param(b"a | b | c\nd 2>x", [[b"a", b"b", b"c"], [b"d"]], id="line after a long pipeline"),
        pytest.param(b"A=1 B=2\nc", [[b"A=1 B=2"], [b"c"]], id="line after two assignments"),
        pytest.param(b"a \\ \nb", [[b"a \\ "], [b"b"]], id="blank after a backslash"),
        pytest.param(b"a <<E | b && c\nx\nE", [[b"a", b"b"], [b"c"]], id="chain after a here-document"),
        pytest.param("a {\U0010fd00}".encode(), [["a {\U0010fd00}".encode()]], id="high code point after a brace"),
    ],
)
def test_commands_end_where_bash_ends_them(source, expected):
    assert stages(source) == expected


def test_the_tree_stops_before_a_syntax_error():
    tree = SyntaxTree(b"a\nif b; then\nc\n")
    assert [node.text for node in tree.nodes] == [b"a"]
    assert tree.error_offset == 2


@pytest.mark.parametrize(
    ("text", "context"),
    [
        ("a 'b$' ", "bare"),
        ("a \"$(b '", "single"),
        ('a "${b:-"}"} ', "double"),
        ("a ${b//(/ #} ", "bare"),
        ("a $(((1 + 2) * ", "arithmetic"),
        ("a $((b) | c) ", "bare"),
        ("a $'\\'", "ansi"),
        ("a # it's", "comment"),
        ("a <<E # why\nit's", "heredoc"),
        ("a <<E\nit's\nE\n", "bare"),
    ],
)
def test_the_context_after_unfinished_text(text, context):
    assert context_after(text) == context


@pytest.mark.parametrize("word", ['"a $(b ")")"', "${a:-'}'}", "$((1 + (2)))", "`a \\` b`", "$(a # )\n)"])
def test_a_quote_or_substitution_closes_at_its_own_end(word):
    assert closing(f"x{word})}}", 1) == 1 + len(word)
    assert closing(word[:-1], 0) >= len(word)
