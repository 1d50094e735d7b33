"""The secrets that a job was given, so that they can be hidden wherever its program printed them."""

import functools
import os
import re

from hpckit.model.plan import Plan
from hpckit.model.secret_names import is_secret
from hpckit.model.secrets import hide_value, secrets_in
from hpckit.store.files import read_part
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point

_MAX_SCRIPT_BYTES = 1 << 18
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_SHORT_OR_NUMBER = re.compile(r".{0,5}|-?\d*\.\d+|-?[\d.]+e[-+]?\d+")


def run_secrets(directory: RunDirectory) -> set[str]:
    """Those in its plan and its script, and in this process's environment."""
    found = environment_secrets() | (plan_secrets(directory.plan) if directory.plan else set())
    if not (isinstance(directory, Point) and directory.plan):  # a point's script adds nothing to its plan
        found |= _secrets_in(read_part(directory.script, 0, _MAX_SCRIPT_BYTES).decode(errors="replace"))
    return found


def environment_secrets() -> set[str]:
    """A job inherits its variables, and no run records them. Whoever reads it is likely to have the same."""
    return {value for name, value in os.environ.items() if is_secret(name, value)}


def plan_secrets(plan: Plan) -> set[str]:
    """Those in its parameters, variables, set-up lines and command."""
    swept = {variable: plan.params.get(name, "") for variable, name in (plan.point_variables or {}).items()}
    values = plan.shell_values | swept

    def value_of(variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        return values.get(name) or os.environ.get(name) or variable[0]

    variables = [*plan.site_env.items(), *plan.env.items()]
    lines = [*plan.site_setup, *plan.setup, *(f"{name}={word}" for name, word in variables), plan.command]
    found = set(_secrets_in(_VARIABLE.sub(value_of, "\n".join(lines))))
    for name, value in plan.params.items():
        found |= {value} if is_secret(name, value) else _secrets_in(value)
    return found


def shown_values(point: Point) -> dict[str, object]:
    """What the sweep sets for `point`, with its secrets hidden."""
    values = point.values
    # Most sweeps are over numbers, and `status` should not work out a plan for each of their points.
    harmless = all(_SHORT_OR_NUMBER.fullmatch(str(value)) for value in values.values())
    known = set() if harmless or point.plan is None else plan_secrets(point.plan)
    shown = {key: _hide_value(key, str(value), frozenset(known)) for key, value in values.items()}
    return {key: value if shown[key] == str(value) else shown[key] for key, value in values.items()}


_hide_value = functools.lru_cache(1024)(hide_value)


@functools.lru_cache(256)
def _secrets_in(text: str) -> frozenset[str]:
    """The runs of a sweep or a folder share most of their texts."""
    return frozenset(secrets_in(text))
