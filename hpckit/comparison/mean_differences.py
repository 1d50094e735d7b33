"""Judges the differences between the means of configurations: different, the same, or in need of more seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hpckit.checks.expectation import canonical
from hpckit.comparison.differences import list_some
from hpckit.comparison.endings import HELD_OUT_METRICS
from hpckit.comparison.expected_means import planned_expectations
from hpckit.comparison.repeats import Configuration
from hpckit.comparison.settings import LOGS
from hpckit.comparison.statistics import MAX_SEEDS, MeanDifference, significant
from hpckit.comparison.summary import is_held_out, label_or_name, metrics_of
from hpckit.model.errors import HpckitError, suggest
from hpckit.model.finding import UNVERIFIED, Finding, FindingStatus
from hpckit.model.job import Expectation
from hpckit.model.text import counted
from hpckit.store.files import Record
from hpckit.tables.rules.means import is_weighted

ID = "mean-difference"
Result = Literal["different", "same", "unknown"]
_STATUS: dict[Result, FindingStatus] = {"different": "fail", "same": "pass", "unknown": "unknown"}
COLUMNS = {
    **dict.fromkeys(("a", "b", "metric", "result"), "string"),
    **{"n_a": "int64", "n_b": "int64", "paired": "bool"},
    **dict.fromkeys(("mean_a", "mean_b", "difference", "ci_low", "ci_high", "margin"), "float64"),
    "more_seeds": "Int64",
}
_DEFAULT_MARGIN = 0.01  # of A's mean
_ROUNDING = 1e-5  # of A's mean: another order of summation can shift every seed's result alike by this much
_FIRST_SEEDS = 3  # to ask for, where nothing is known of the spread


@dataclass(frozen=True)
class Judged:
    """The difference in one metric between two configurations."""

    a: Configuration
    b: Configuration
    metric: str
    means: MeanDifference
    margin: float  # a difference below this does not matter
    is_margin_chosen: bool  # by the user, and not by default
    obstacle: str = ""  # why more seeds would not help
    result: Result = "unknown"
    more_seeds: int | None = None  # on the side that has fewer

    @property
    def within(self) -> float:
        """The largest difference that the interval allows."""
        return max(map(abs, self.means.interval))

    def to_dict(self) -> Record:
        """Return its cells, by `COLUMNS`."""
        a, b, (low, high) = self.means.a, self.means.b, self.means.interval
        sides = label_or_name(self.a), label_or_name(self.b), self.metric, self.result, a.n, b.n, self.means.paired
        numbers = a.mean, b.mean, self.means.difference, low, high, self.margin, self.more_seeds
        return dict(zip(COLUMNS, (*sides, *numbers), strict=True))


def judge_means(
    pairs: Sequence[tuple[Configuration, Configuration]], metrics: Sequence[str], within: str | None
) -> list[Judged]:
    """Compare `metrics`, or by default the held-out and expected ones, in each pair. `within` is like `expect`'s."""
    known, metrics = metrics_of([each for pair in pairs for each in pair]), list(dict.fromkeys(map(canonical, metrics)))
    for metric in metrics if known else ():
        if metric not in known:
            raise HpckitError(f"none of these runs has a final '{metric}'. {suggest(metric, known)}")
    measured = [_measure(a, b, metric, within) for a, b in pairs for metric in metrics or _default_metrics(a, b)]
    testable = [each for each in measured if each.means.has_interval and not each.obstacle]
    is_real = dict(zip(map(id, testable), significant([each.means.p_value for each in testable]), strict=True))
    return [_decide(each, is_real.get(id(each)), len(testable)) for each in measured]


def _default_metrics(a: Configuration, b: Configuration) -> list[str]:
    results = list(filter(is_weighted, metrics_of([a, b])))
    expected = {canonical(name) for each in (a, b) for name in planned_expectations(each.runs[0])}
    standard = [name for name in results if name in HELD_OUT_METRICS or name in expected]
    return standard or list(filter(is_held_out, results)) or (["loss"] if "loss" in results else results) or ["loss"]


def _measure(a: Configuration, b: Configuration, metric: str, within: str | None) -> Judged:
    means, obstacle = MeanDifference.of(a.by_seed(metric), b.by_seed(metric)), ""
    for side, each in (("B", b), ("A", a)):
        if lacking := [run.name for run in each.counted if not math.isfinite(run.final.get(metric, math.nan))]:
            obstacle = f"it is missing, NaN or Inf in {list_some(lacking)}"
        elif not each.counted:
            obstacle = f"no run of {side} counts"
        elif each.ignores_its_seed and is_weighted(metric) and means.difference:
            obstacle = f"all seeds of {side} gave equal results, as if the program did not use its seed"
    reference = means.a.mean if math.isfinite(means.a.mean) else 0
    expected = {canonical(name): each for name, each in planned_expectations(a.runs[0]).items()}.get(metric)
    chosen = Expectation(value=reference, within=within) if within else expected
    if chosen and chosen.value is not None:
        return Judged(a, b, metric, means, chosen.margin(), True, obstacle)
    return Judged(a, b, metric, means, _DEFAULT_MARGIN * abs(reference), False, obstacle)


def _decide(judged: Judged, is_real: bool | None, comparisons: int) -> Judged:
    """`is_real` is None if there was nothing to test."""
    means, fewest = judged.means, min(judged.means.a.n, judged.means.b.n)
    if is_real is None:
        return judged if judged.obstacle else replace(judged, more_seeds=_FIRST_SEEDS - fewest)
    is_close = judged.within <= judged.margin
    # Only the user can say that a real difference does not matter.
    if is_real and not (is_close and (judged.is_margin_chosen or judged.within <= _ROUNDING * abs(means.a.mean))):
        return replace(judged, result="different")
    if is_close:
        return replace(judged, result="same")
    needed = means.seeds_needed(judged.margin, comparisons)
    return replace(judged, more_seeds=needed and needed - fewest)


def finding_of(judged: Judged) -> Finding:
    means, labels = judged.means, (judged.a.label, judged.b.label)
    is_shared = labels[0] == labels[1] and LOGS not in judged.a.shown
    start = f"{labels[0]}: " if is_shared and labels[0] else ""
    in_a, in_b = (f" ({label})" if label and not is_shared else "" for label in labels)
    if judged.obstacle:
        message = f"{start}{judged.metric} of A{in_a} and B{in_b} cannot be compared: {judged.obstacle}"
        return Finding(ID, "unknown", message, reason=UNVERIFIED)
    seeds = f"{means.a.n} paired seeds" if means.paired else f"{means.a.n} and {means.b.n} seeds"
    interval = "95% interval {:.3g} to {:.3g}, ".format(*means.interval) if means.has_interval else ""
    numbers = (
        f"{judged.metric} is {means.a.mean:.5g} in A{in_a} and {means.b.mean:.5g} in B{in_b}, "
        f"a difference of {means.difference:+.3g} ({interval}{seeds})"
    )
    if judged.result != "unknown":
        answer = "different" if judged.result == "different" else f"the same within {judged.within:.3g}"
        return Finding(ID, _STATUS[judged.result], f"{start}{answer}: {numbers}")
    more = f"about {counted(judged.more_seeds, 'more seed')}" if judged.more_seeds else f"over {MAX_SEEDS:,} seeds"
    message = f"{start}needs {more} to tell: {numbers}"
    if means.has_interval and means.interval[0] * means.interval[1] > 0:
        message += ". Among several comparisons, that may be chance"
    fix = "add seeds to both with `hpckit resume SWEEP --sweep params.seed=...`"
    if means.has_interval:
        fix += f"; or say with --within which difference matters, if that is more than {judged.margin:.3g}"
    return Finding(ID, "unknown", message, fix=fix, reason=UNVERIFIED)
