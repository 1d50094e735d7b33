"""Finds the secrets that a job was given, so that they can be hidden wherever its program printed them."""

import functools
import os
import re
import shlex

from hpckit.model.one_pass import once_in_a_pass
from hpckit.model.plan import Plan
from hpckit.model.secrets import hide_value, is_secret, secrets_in
from hpckit.store.files import read_part
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point

_MAX_SCRIPT_BYTES = 1 << 18
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_SHORT_OR_NUMBER = re.compile(r".{0,5}|-?\d*\.\d+|-?[\d.]+e[-+]?\d+")


def run_secrets(directory: RunDirectory, reads_script: bool = True) -> set[str]:
    """Find the secrets in a run's plan and script, and in this process's environment."""
    found = environment_secrets() | (plan_secrets(directory.plan) if directory.plan else set())
    return found | script_secrets(directory) if reads_script else found


def script_secrets(directory: RunDirectory) -> frozenset[str]:
    if isinstance(directory, Point) and directory.plan:  # a point's script adds nothing to its plan
        return frozenset()
    return _secrets_in(read_part(directory.script, 0, _MAX_SCRIPT_BYTES).decode(errors="replace"))


def environment_secrets() -> set[str]:
    """Find the secrets in this process's environment. A run does not record its own, but it was probably the same."""
    return set(_environment_secrets())


@once_in_a_pass
def _environment_secrets() -> list[str]:
    return [value for name, value in os.environ.items() if is_secret(name, value)]


def plan_secrets(plan: Plan) -> set[str]:
    """Find the secrets in a plan's parameters, variables and shell text."""
    texts = (*plan.site_setup, *plan.setup, plan.command, *plan.teardown)
    lines = [plan.fill(line, convert=shlex.quote) for line in texts]
    found = set(_secrets_in(_expand_variables("\n".join(lines))))
    variables = [*plan.site_env.items(), *plan.env.items()]
    values = [(name, _expand_variables(plan.fill(value))) for name, value in variables]
    for name, value in [*values, *plan.params.items()]:
        found |= {value} if is_secret(name, value) else _secrets_in(value)
    return found


def _expand_variables(text: str) -> str:
    return _VARIABLE.sub(lambda variable: os.environ.get(variable[1] or variable[2]) or variable[0], text)


def shown_values(point: Point) -> dict[str, object]:
    """Return the values that a sweep sets for `point`, with secrets hidden."""
    values = point.values
    # Most sweeps are over numbers, and `status` should not load a plan for each of their points.
    all_numbers = all(_SHORT_OR_NUMBER.fullmatch(str(value)) for value in values.values())
    known = set() if all_numbers or point.plan is None else plan_secrets(point.plan)
    shown = {key: _hide_value(key, str(value), frozenset(known)) for key, value in values.items()}
    return {key: value if shown[key] == str(value) else shown[key] for key, value in values.items()}


_hide_value = functools.lru_cache(1024)(hide_value)


@functools.lru_cache(256)
def _secrets_in(text: str) -> frozenset[str]:
    """Cache `secrets_in`: the points of a sweep share most of their text."""
    return frozenset(secrets_in(text))
