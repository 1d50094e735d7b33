"""Compares two sweeps: the means of their configurations, and the curves of the points that have the same values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from hpckit.checks.runner import combine
from hpckit.checks.training import loss_curve
from hpckit.comparison import mean_differences
from hpckit.comparison.differences import list_some
from hpckit.comparison.mean_differences import Judged, finding_of, judge_means
from hpckit.comparison.repeats import Configuration, RunResult, name_left_out
from hpckit.comparison.summary import shown_keys
from hpckit.comparison.two_runs import ComparedRuns
from hpckit.model.activity import tracked
from hpckit.model.finding import Finding, FindingStatus, by_severity, redact, verdict
from hpckit.model.text import counted
from hpckit.store.files import Record

_WORST_FIRST = ("different", "unknown", "equivalent", "identical")
_PAIR_COLUMNS = {"a": "string", "b": "string", "curves": "string", "first_difference": "Int64", "verdict": "string"}

ComparePoints = Callable[[RunResult, RunResult], ComparedRuns | None]  # None if a run cannot be read


@dataclass(frozen=True)
class ComparedSweeps:
    findings: list[Finding]
    means: list[Judged]
    pairs: list[Record]  # by _PAIR_COLUMNS
    unpaired: list[str]

    @property
    def curves(self) -> str:
        return min((str(pair["curves"]) for pair in self.pairs), key=_WORST_FIRST.index, default="unknown")

    @property
    def headline(self) -> str:
        parts = [f"{counted(len(self.means), 'mean')} compared"] if self.means else []
        parts += [f"curves: {self.curves} ({counted(len(self.pairs), 'pair')})"] if self.pairs else []
        return "; ".join(parts) or "nothing to compare"

    def means_table(self) -> pd.DataFrame:
        columns = mean_differences.COLUMNS
        return pd.DataFrame([each.to_dict() for each in self.means], columns=list(columns)).astype(columns)

    def pairs_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.pairs, columns=list(_PAIR_COLUMNS)).astype(_PAIR_COLUMNS)


def compare_sweeps(
    a: Sequence[Configuration],
    b: Sequence[Configuration],
    compare_points: ComparePoints,
    metrics: Sequence[str],
    within: str | None,
) -> ComparedSweeps:
    """Compare the means of the configurations that have repeats, and each pair of points."""
    pairing = _pair_up(a, b)
    wants_all = bool(metrics or within)
    repeated = [pair for pair in pairing.configurations if wants_all or any(len(each.runs) > 1 for each in pair)]
    means = judge_means(repeated, metrics, within)
    of_points, pairs = _compare_each(pairing.points, compare_points)
    if means and not any("loss" in run.final for pair in pairing.points for run in pair):
        # Evaluations have no curves to compare, so their means decide.
        of_points = [each if each.id == "inputs" else replace(each, reason="") for each in of_points]
    findings = [*by_severity(map(finding_of, means)), *_coverage_findings(pairing), *of_points]
    return ComparedSweeps(findings, means, pairs, [run.name for run in (*pairing.only_in_a, *pairing.only_in_b)])


def _compare_each(
    points: Sequence[tuple[RunResult, RunResult]], compare_points: ComparePoints
) -> tuple[list[Finding], list[Record]]:
    """Return the merged findings of the pairs, and a row for each. Only one pair's curves are in memory at a time."""
    by_label, rows = {}, []
    for in_a, in_b in tracked(points, "comparing points"):
        if compared := compare_points(in_a, in_b):
            findings = redact(compared.findings, compared.secrets)
            curves = compared.curves.outcome, compared.curves.first_difference
        else:
            findings, curves = [Finding(loss_curve.ID, "unknown", "a run cannot be read")], ("unknown", None)
        by_label[f"{in_a.name} and {in_b.name}"] = findings
        rows.append(dict(zip(_PAIR_COLUMNS, (in_a.name, in_b.name, *curves, verdict(findings)), strict=True)))
    merged = combine(by_label, "pair")
    for index, finding in enumerate(merged):  # `combine` only counts what passed, which here says what differed
        if finding.status == "pass":
            passed = (each for findings in by_label.values() for each in findings if each.status == "pass")
            first = next(each for each in passed if each.id == finding.id)
            merged[index] = replace(finding, message=f"{finding.message}; in the first, {first.message}")
    return merged, rows


@dataclass(frozen=True)
class _Pairing:
    configurations: list[tuple[Configuration, Configuration]]
    points: list[tuple[RunResult, RunResult]]
    only_in_a: list[RunResult]
    only_in_b: list[RunResult]


def _pair_up(a: Sequence[Configuration], b: Sequence[Configuration]) -> _Pairing:
    """Pair configurations by the values that vary on either side, and then their runs by seed.

    If none match, what is constant on one side is taken to be the subject of the comparison, and is ignored.
    """
    shown = shown_keys([*a, *b])
    values = [{key: {each.settings.compared.get(key) for each in side} for key in shown} for side in (a, b)]
    known = [key for key in shown if all(side[key] != {None} for side in values)]
    pairs: list[tuple[Configuration, Configuration]] = []
    for on_sides in (any, all):
        keys = [key for key in known if on_sides(len(side[key]) > 1 for side in values)]
        if not pairs and (keys or 1 in (len(a), len(b))):
            pairs = _with_equal_values(a, b, keys)
    points, compared = [], set[RunResult]()
    for first, second in pairs:
        of_a, of_b = _one_for_each_seed(first), _one_for_each_seed(second)
        shared = [(run, of_b[seed]) for seed, run in of_a.items() if seed in of_b]
        # Seeds that differ throughout are a design, and no gap. One pair then shows what else differed.
        compared.update(*(shared or (first.runs, second.runs)), first.left_out, second.left_out)
        points += shared or [((first.counted or first.runs)[0], (second.counted or second.runs)[0])]
    only_in_a, only_in_b = ([run for each in side for run in each.runs if run not in compared] for side in (a, b))
    return _Pairing(pairs, points, only_in_a, only_in_b)


def _with_equal_values(
    a: Sequence[Configuration], b: Sequence[Configuration], keys: list[str]
) -> list[tuple[Configuration, Configuration]]:
    by_values: dict[tuple[str | None, ...], list[Configuration]] = {}
    for each in b:
        by_values.setdefault(tuple(map(each.settings.compared.get, keys)), []).append(each)
    return [(each, other) for each in a for other in by_values.get(tuple(map(each.settings.compared.get, keys)), ())]


def _one_for_each_seed(found: Configuration) -> dict[tuple[str, ...], RunResult]:
    """Choose the run that counts, where a seed has several."""
    runs: dict[tuple[str, ...], RunResult] = {}
    for run in (*found.counted, *found.left_out):
        runs.setdefault(run.settings.seed, run)
    return runs


def _coverage_findings(pairing: _Pairing) -> list[Finding]:
    """Name the runs that were not compared, and those that are in no mean."""
    findings = []
    sides = (("A", pairing.only_in_a), ("B", pairing.only_in_b))
    if alone := [f"only {side} has {list_some([run.name for run in runs])}" for side, runs in sides if runs]:
        fix = "add the missing points with `hpckit resume SWEEP --sweep KEY=VALUE`, or choose some with --where"
        status: FindingStatus = "warn" if pairing.configurations else "unknown"
        findings.append(Finding("points", status, f"no point of the same values: {'; '.join(alone)}", fix=fix))
    of_sides = (item for pair in pairing.configurations for each in pair for item in each.left_out.items())
    once_each = {(run.origin, run.name): (run, why) for run, why in of_sides}  # a run may be on both sides
    if left_out := dict(once_each.values()):
        message = f"{counted(len(left_out), 'run')} left out: {name_left_out(left_out)}"
        findings.append(Finding("repeats", "warn", message, fix="`hpckit check` says what is wrong with a run"))
    return findings
