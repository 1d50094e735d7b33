"""Checks the final values against the job's `expect`."""

import difflib
import math
from collections.abc import Collection

from hpckit.checks.records import FULL_DISK_FIX, cut_short
from hpckit.model.finding import UNVERIFIED, Evidence, Finding
from hpckit.model.job import Expectation
from hpckit.model.text import name_ranks
from hpckit.records.processes import rank_numbers
from hpckit.tables.run_data import RunData

ID = "expectation"
_SPLITS = ("train", "val", "test")
_MAX_NEAR_NAMES, _MAX_NAMES = 3, 12


def check(data: RunData) -> list[Finding]:
    if not data.plan or not data.plan.expect:
        return []
    expected = data.plan.expect
    if data.state != "completed":
        why = "has no final value until the job completes"
        return [Finding(ID, "unknown", _unmet(*each, why), fix="run it to the end") for each in expected.items()]
    if gap := _gap_in_records(data):
        return [_unverified(_unmet(*each, gap[0]), FULL_DISK_FIX, gap[1]) for each in expected.items()]
    values = data.final_values()
    if data.records and any(name.removeprefix("train.") not in values for name in expected):
        # Of long logs the checks read only a sample, and only the metrics that they know.
        data = RunData.of_run(data.records.directory, data.records.status)
        values = data.final_values(printed=True)
    return [_judge(name, expectation, values) for name, expectation in expected.items()]


def _gap_in_records(data: RunData) -> tuple[str, list[Evidence]] | None:
    """Say why the last values in the records may not be the run's last ones, with the evidence."""
    if stopped := cut_short(data):
        who = name_ranks(rank_numbers([rank for rank, _ in stopped])) or "the program"
        return f"the records of {who} stop before the run did", [evidence for _, evidence in stopped[:2]]
    if endless := [rank for rank in data.ranks if rank.owns_log and rank.ended is None]:
        evidence = [Evidence(str(rank.record), None, f"{rank.name}: no exit code") for rank in endless[:2]]
        return f"the records of {endless[0].name} stop before the run did", evidence
    return None if data.ranks else ("no rank left any records", [])


def _judge(name: str, expectation: Expectation, values: dict[str, float]) -> Finding:
    value, wanted = values.get(name.removeprefix("train.")), _describe(expectation)
    if value is None:
        return _never_reported(name, expectation, values)
    low, high = expectation.bounds()
    # A bound that is met exactly must not be missed through float32's rounding.
    slack = 1e-7 * abs(value)
    if math.isfinite(value) and low - slack <= value <= high + slack:
        return Finding(ID, "pass", f"{name} is {value:.5g}, {wanted} as expected")
    shown = f"{value:.5g}" if not low <= float(f"{value:.5g}") <= high else repr(value)
    fix = "compare the parameters and the global batch with those that the expectation came from"
    return Finding(ID, "fail", f"{name} is {shown}, but should be {wanted}", fix=fix)


def _never_reported(name: str, expectation: Expectation, known: Collection[str]) -> Finding:
    message = _unmet(name, expectation, "the run reported nothing of that name")
    if near := _near_names(name, known):
        message += f". Did you mean {' or '.join(near)}?"
    elif known:
        message += f". It has {', '.join(sorted(known)[:_MAX_NAMES])}{', ...' * (len(known) > _MAX_NAMES)}"
    split, metric = _split(name)
    argument = f"{metric}=..." if metric.isidentifier() else f"**{{{metric!r}: ...}}"
    line = f"{metric}=0.5" if split == "train" else f"{split}_{metric}=0.5"
    fix = (
        f'correct the name under `expect`; or report it: call hpckit.log(split="{split}", {argument}), '
        f"print a line like `step=100 {line}`, or describe the program's own lines in a file in log_formats/"
    )
    return Finding(ID, "fail", message, fix=fix, reason="never-reported")


def _near_names(name: str, known: Collection[str]) -> list[str]:
    """List the names that are spelt alike, and those of the same or an abbreviated metric in any split."""
    by_spelling = {each.lower(): each for each in known}
    spelt_alike = [by_spelling[each] for each in difflib.get_close_matches(name.lower(), by_spelling)]
    metric = _split(name)[1].lower()
    related = [each for each in sorted(known) if (other := _split(each)[1].lower()) in metric or metric in other]
    return list(dict.fromkeys([*spelt_alike, *related]))[:_MAX_NEAR_NAMES]


def _split(name: str) -> tuple[str, str]:
    split, _, metric = name.partition(".")
    return (split, metric) if metric and split in _SPLITS else ("train", name)


def _unmet(name: str, expectation: Expectation, why: str) -> str:
    return f"{name} should be {_describe(expectation)}, but {why}"


def _unverified(message: str, fix: str, evidence: Collection[Evidence] = ()) -> Finding:
    return Finding(ID, "unknown", message, evidence=list(evidence), fix=fix, reason=UNVERIFIED)


def _describe(expectation: Expectation) -> str:
    parts = []
    if expectation.min is not None:
        parts.append(f"at least {expectation.min:g}")
    if expectation.max is not None:
        parts.append(f"at most {expectation.max:g}")
    if expectation.value is not None:
        parts.append(f"within {expectation.within} of {expectation.value:g}")
    return " and ".join(parts)
