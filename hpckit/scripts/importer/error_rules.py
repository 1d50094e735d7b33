"""Follows the script's `set` lines, so that `setup` stops at the failures that the script stopped at."""

import re

from hpckit.scripts.importer.draft import Line
from hpckit.scripts.importer.lines import READS_NO_VARIABLE
from hpckit.scripts.script import Script

_OPTION_NAMES = {"e": "errexit", "u": "nounset", "f": "noglob", "C": "noclobber", "a": "allexport"}
_SWITCHES = {
    ("errexit", True): "shopt -so errexit",  # `set -e` would turn on hpckit's stricter rules too
    ("errexit", False): "set +e",
    ("pipefail", True): "set -o pipefail",
    ("pipefail", False): "set +o pipefail",
}
_RARELY_FAILS = re.compile(rf"(source|\.|eval|mkdir -p|set --) |(?!mkdir|ulimit)({READS_NO_VARIABLE.pattern})")
# Where bash goes on even under `set -e`, and hpckit does not.
_MAY_HIDE_A_FAILURE = re.compile(r"(?<!\|)\|(?!\|)|&&|(`|\$\()(?!\(|(date|pwd|hostname|mktemp|dirname|conda)\b)")


def options_set(arguments: list[str]) -> dict[str, bool]:
    """Return the shell options that these arguments of `set`, or of bash, turn on and off."""
    options = {}
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == "--":
            break
        for letter in word[1:] if re.fullmatch(r"[-+][a-zA-Z]+", word) else "":
            options[following if letter == "o" else _OPTION_NAMES.get(letter, "")] = word[0] == "-"
    return options


def shebang_arguments(script: Script) -> list[str]:
    return script.lines[0].split()[1:] if script.text.startswith("#!") else []


def switch_lines(arguments: list[str]) -> list[Line]:
    """Return the lines that change what ends the shell, as these arguments of `set` do."""
    return [(_SWITCHES[option], "") for option in options_set(arguments).items() if option in _SWITCHES]


def under_rules_of_script(script: Script, lines: list[Line], always: bool) -> list[Line]:
    """Put `setup`'s lines under the script's rules, or drop their `switch_lines` where hpckit's rules do as well."""
    lines = [*switch_lines(shebang_arguments(script)), *lines]
    stops, rules_differ = False, always
    for text, _ in lines:
        if text not in _SWITCHES.values():
            rules_differ |= bool(_MAY_HIDE_A_FAILURE.search(text)) or not (stops or _RARELY_FAILS.match(text))
        elif "pipefail" not in text:
            stops = text == _SWITCHES["errexit", True]
    if rules_differ:
        return [("set +e", "a line that fails ends the job only if it ended the script"), *lines, ("set -e", "")]
    return [line for line in lines if line[0] not in _SWITCHES.values()]
