"""Did the final values meet the job's `expect`?"""

import math

import pandas as pd

from hpckit.checks.loss_curve import final_loss
from hpckit.checks.throughput import steady_samples_per_s
from hpckit.model.errors import suggest
from hpckit.model.finding import Finding
from hpckit.model.job import Expectation
from hpckit.readers.frames import KEYS
from hpckit.tables.metrics import column, public, reported, reported_nan
from hpckit.tables.run_data import RunData

ID = "expectation"


def check(observed: RunData) -> list[Finding]:
    if not observed.plan or not observed.plan.expect:
        return []
    values = final_values(observed)
    return [_judge(name, expectation, values, observed) for name, expectation in observed.plan.expect.items()]


def final_values(observed: RunData, printed: bool = False) -> dict[str, float]:
    """By the names that `expect` uses: `loss`, `lr`, `val.accuracy` and so on.

    The ranks' logs are read too if `printed`, or if the job expects a value that nothing else reported.
    """
    values: dict[str, float | None] = {**(last_reported(observed.printed) if printed else {})}
    values |= last_reported(observed.metrics)
    values["loss"] = final_loss(observed.curve)
    values["global_samples_per_s"] = steady_samples_per_s(observed)
    known = {name: value for name, value in values.items() if value is not None}
    expected = observed.plan.expect if observed.plan else {}
    if not printed and any(name.removeprefix("train.") not in known for name in expected):
        return final_values(observed, printed=True)
    return known


def last_reported(metrics: pd.DataFrame) -> dict[str, float]:
    values = {}
    names = [name for name in public(metrics.head(0)).columns if name not in (*KEYS, "file", "local_rank")]
    for split, in_split in metrics.groupby("split"):
        for name in names:
            rows = in_split[reported(in_split, name)]
            if not rows.empty:
                rows = rows[rows["attempt"] == rows["attempt"].max()]
                # Each rank's last report, of those that got furthest. The program's own beats the probe's.
                source = rows["source"].iloc[-1] if "_file" in rows else rows["source"].min()
                rows = rows[rows["source"] == source].groupby("_process").tail(1)
                if rows["step"].notna().all():
                    rows = rows[rows["step"] == rows["step"].max()]
                # Of `Acc@1: 71.2 (76.5)` in a validation, the first is only the last batch's.
                running = split != "train" and "_file" in rows and column(rows, f"{name}_mean").notna().all()
                mean = float(column(rows, f"{name}_mean" if running else name).mean())
                values[name if split == "train" else f"{split}.{name}"] = (
                    math.nan if reported_nan(rows, name).any() else mean
                )
    return values


def _judge(name: str, expectation: Expectation, values: dict[str, float], observed: RunData) -> Finding:
    wanted = _describe(expectation)
    if observed.status.state != "completed":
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
