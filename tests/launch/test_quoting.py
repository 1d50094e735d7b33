"""Whatever the text, bash hands it to the program unchanged."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpckit.launch.script.quoting import Placeholders, join_words, quote

TEXT = st.lists(
    st.sampled_from([*"a1 '\"\\$`(){}#;&|<>*~=,\n\r\t!%é\u2028", "{{ x }}", "$(exit 1)", "if"]), max_size=6
).map("".join)
QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def printed(script, variables=None):
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in (variables or {}).items())
    result = subprocess.run(["bash", "-c", f"DIR=dir; HOME=/home\n{exports}{script}"], capture_output=True, check=True)
    return result.stdout.decode().split("\0")[:-1]


@QUICK
@given(st.lists(TEXT, min_size=1, max_size=4))
def test_words_reach_the_program_unchanged(words):
    assert printed(Placeholders({}).in_shell(join_words(["printf", "%s\\0", *words]))) == words


@QUICK
@given(TEXT)
def test_a_parameter_in_every_kind_of_quotes(value):
    placeholders = Placeholders({"x": value})
    command = placeholders.in_shell(
        "# it's {{ x }}\n: <<'END'\ndon't\nEND\n"
        """printf '%s\\0' {{ x }} a={{x}}. "'{{ x }}" '"{{ x }}' $'\\t{{ x }}\\t'"""
        """ "$(printf %s. {{ x }})" $DIR{{ x }} {b,{{ x }}.}"""
    )
    expected = [
        value,
        f"a={value}.",
        f"'{value}",
        f'"{value}',
        f"\t{value}\t",
        f"{value}.",
        f"dir{value}",
        "b",
        f"{value}.",
    ]
    assert printed(command, placeholders.variables) == expected


def test_arithmetic_takes_only_numbers():
    assert printed(Placeholders({"n": "3"}).in_shell("printf '%s\\0' $(( ({{ n }} + 1) * 2 ))")) == ["8"]
    with pytest.raises(ValueError, match="whole number"):
        Placeholders({"n": "a[$(touch ran)]"}).in_shell("echo $(( {{ n }} ))")


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("$DIR/hf", "dir/hf"),
        ("${DIR}x ${UNSET:-$DIR/y}", "dirx dir/y"),
        ("~/cache", "/home/cache"),
        ('$(echo no) `echo no` "$DIR" \\ $1 $', '$(echo no) `echo no` "dir" \\ $1 $'),
        ("${UNSET:-$(echo no)}", "${UNSET:-$(echo no)}"),
        ("$DIR\n{{ x }}", "dir\n$DIR"),
        ("", ""),
    ],
)
def test_only_variables_expand_in_env(value, meant):
    assert printed(f"printf '%s\\0' {Placeholders({'x': '$DIR'}).in_word(value)}") == [meant]


@pytest.mark.parametrize("first", ["A=1", "if", "time"])
def test_the_first_word_is_a_program_and_not_syntax(first):
    assert join_words([first, "x"]) == f"'{first}' x"
