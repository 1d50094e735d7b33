"""Checks the final values against the job's `expect`."""

import math

from hpckit.model.errors import suggest
from hpckit.model.finding import Finding
from hpckit.model.job import Expectation
from hpckit.tables.run_data import RunData

ID = "expectation"


def check(data: RunData) -> list[Finding]:
    if not data.plan or not data.plan.expect:
        return []
    values = data.final_values()
    return [_judge(name, expectation, values, data) for name, expectation in data.plan.expect.items()]


def _judge(name: str, expectation: Expectation, values: dict[str, float], data: RunData) -> Finding:
    wanted = _describe(expectation)
    if data.state != "completed":
        message = f"{name} should be {wanted}, but has no final value until the job completes"
        return Finding(ID, "unknown", message, fix="run it to the end")
    value = values.get(name.removeprefix("train."))
    if value is None:
        split, _, metric = name.partition(".") if name.startswith(("train.", "val.", "test.")) else ("train", "", name)
        others = f". {suggest(name, values)}" if values else ""
        fix = f'report it with hpckit.log(split="{split}", {metric}=...){others}'
        return Finding(ID, "unknown", f"{name} should be {wanted}, but was never reported", fix=fix)
    low, high = expectation.bounds()
    # A bound that is met exactly must not be missed through float32's rounding.
    slack = 1e-7 * abs(value)
    if math.isfinite(value) and low - slack <= value <= high + slack:
        return Finding(ID, "pass", f"{name} is {value:.5g}, {wanted} as expected")
    shown = f"{value:.5g}" if not low <= float(f"{value:.5g}") <= high else repr(value)
    fix = "compare the parameters and the global batch with those that the expectation came from"
    return Finding(ID, "fail", f"{name} is {shown}, but should be {wanted}", fix=fix)


def _describe(expectation: Expectation) -> str:
    parts = []
    if expectation.min is not None:
        parts.append(f"at least {expectation.min:g}")
    if expectation.max is not None:
        parts.append(f"at most {expectation.max:g}")
    if expectation.value is not None:
        parts.append(f"within {expectation.within} of {expectation.value:g}")
    return " and ".join(parts)
