"""What assignments and builtins do to a shell's variables."""

import re

from hpckit.scripts.shell.expansion import expand_text, expand_words
from hpckit.scripts.shell.scope import Scope
from hpckit.scripts.shell.syntax import Assignment, Statement
from hpckit.scripts.shell.values import guess, spell

# Sourced files that set up an environment, and leave a script's own sizes and addresses alone.
_ENVIRONMENT_FILE = re.compile(r"activate|conda|mamba|bashrc|profile|/etc/|lmod|modules?\b|spack|setvars")


def assign(assignment: Assignment, scope: Scope) -> None:
    name, old = assignment.name, scope.variables.get(assignment.name)
    if isinstance(assignment.value, list):
        kept = () if not assignment.appends else old if isinstance(old, tuple) else (scope.reference(name),)
        scope.set(name, (*kept, *expand_words(assignment.value, scope)))
    elif assignment.value is None or (assignment.appends and not isinstance(old, str)):
        scope.forget(name)
    else:
        scope.set(name, (str(old) if assignment.appends else "") + expand_text(assignment.value, scope))


def changed_by(statement: Statement) -> list[str]:
    names = [assignment.name for assignment in statement.assignments]
    if statement.kind == "loop":
        names += statement.words
    if statement.text.startswith(("((", "let ", "for ((", "for((")):
        names += re.findall(r"([A-Za-z_]\w*) *(?:\+\+|--|[-+*/]?=(?!=))", statement.text.partition("\n")[0])
    elif statement.words[:1] in (["read"], ["mapfile"], ["readarray"], ["getopts"]) or statement.words[:2] == [
        "printf",
        "-v",
    ]:
        names += [word for word in statement.words[1:] if word.isidentifier()]
    return names


def apply_builtin(name: str, words: list[str], statement: Statement, scope: Scope) -> None:
    for changed in changed_by(statement):
        scope.forget(changed)
    if name == "unset":
        scope.variables.update({word: "" for word in words[1:] if word.isidentifier()})
        scope.exported.difference_update(words[1:])
    elif name == "shift" and scope.arguments:
        scope.arguments = scope.arguments[:1] + scope.arguments[2:] if len(words) == 1 else None
    elif name == "set" and any(re.fullmatch(r"-[a-z]*a[a-z]*|allexport", word) for word in words[1:]):
        scope.exports_all = True
    elif name in ("source", ".") and not _ENVIRONMENT_FILE.search(guess(" ".join(words))):
        for other, value in list(scope.variables.items()):
            if (
                isinstance(value, str)
                and not other.startswith("SLURM_")
                and re.fullmatch(r"[\d.]+|localhost", spell(value))
            ):
                scope.forget(other)
