"""Whole-number arithmetic and `[ ... ]`, where all the operands are known."""

import ast
import fnmatch
import operator
import re
from collections.abc import Callable

from hpckit.scripts.shell.values import guess, known, number, spell

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
    ast.Mod: lambda left, right: left - right * int(left / right),
}
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_ALWAYS_SET = re.compile(r"\$\{SLURM_(JOB_?ID|(JOB_)?NODELIST)(:?-)?\}")


def calculate(expression: str) -> int | None:
    if len(expression) > 200 or not re.fullmatch(r"[0-9\s()+*/%-]+", expression) or "--" in expression:
        return None
    try:
        return _evaluate(ast.parse(re.sub(r"(?<=[\d)])\s*\(", "?", " ".join(expression.split())), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ArithmeticError):
        return None


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    raise ValueError("not plain arithmetic")


def holds(words: list[str]) -> bool | None:
    """Whether the test with these words succeeds. None if that depends on the machine."""
    match words:
        case ["!", *rest]:
            result = holds(rest)
            return None if result is None else not result
        case ["-z" | "-n" as test, value] if known(value) is not None:
            return (test == "-z") == (value == "")
        case ["-z" | "-n" as test, value] if _ALWAYS_SET.fullmatch(spell(value)):
            return test == "-n"
        case [left, "=" | "==" | "!=" as test, right] if known(left) is not None and known(right) is not None:
            return (test != "!=") == fnmatch.fnmatchcase(guess(left), guess(right))
        case [left, test, right] if test in _COMPARISONS:
            first, second = number(left), number(right)
            return None if first is None or second is None else _COMPARISONS[test](first, second)
    return None
