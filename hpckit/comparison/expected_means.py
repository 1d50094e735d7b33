"""Holds each `expect` that has a `value` against the mean over repeats."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from hpckit.checks import expectation
from hpckit.checks.order import in_order
from hpckit.checks.runner import combine
from hpckit.comparison.repeats import Configuration, RunResult, configurations, name_left_out
from hpckit.comparison.summary import mean_of
from hpckit.model.finding import UNVERIFIED, Finding
from hpckit.model.job import Expectation
from hpckit.model.text import counted

Expected = Mapping[str, Expectation]


def planned_expectations(run: RunResult) -> Expected:
    plan = run.directory.plan if run.directory else None
    return plan.expect if plan and expectation.ID not in plan.skip_checks else {}


def combine_over_repeats(
    runs: Mapping[str, RunResult], noun: str, expected: Callable[[RunResult], Expected] = planned_expectations
) -> list[Finding]:
    """Merge the findings of runs, by their labels, as `combine` does. Those on `value` give way to one on each mean."""
    has_values = any(each.value is not None for run in runs.values() for each in expected(run).values())
    of_means, replaced = [], set[RunResult]()
    for found in configurations(list(runs.values())) if has_values else ():
        for alike in _with_equal_expectations(found, expected):
            if alike.has_seeds or any(map(is_left_to_the_mean, alike.runs)):
                replaced.update(alike.runs)
                of_means += [
                    _judge_mean(alike, name, wanted)
                    for name, wanted in expected(alike.runs[0]).items()
                    if wanted.value is not None
                ]
    own = {
        label: [each for each in run.findings if not (run in replaced and _is_of_one_run(each))]
        for label, run in runs.items()
    }
    return in_order([*combine(own, noun), *of_means])


def is_left_to_the_mean(run: RunResult) -> bool:
    """Whether the run misses a `value`, and got no verdict on that since it is one of several seeds."""
    return any(_is_of_one_run(each) and each.status == "unknown" for each in run.findings)


def _is_of_one_run(finding: Finding) -> bool:
    return (finding.id, finding.reason) == (expectation.ID, expectation.ONE_RUN)


def _with_equal_expectations(found: Configuration, expected: Callable[[RunResult], Expected]) -> list[Configuration]:
    """Split a configuration whose runs come from jobs that expect different things."""
    groups: dict[frozenset[tuple[str, Expectation]], list[RunResult]] = {}
    for run in found.runs:
        groups.setdefault(frozenset(expected(run).items()), []).append(run)
    return [
        replace(found, runs=runs, left_out={run: found.left_out[run] for run in runs if run in found.left_out})
        for runs in groups.values()
    ]


def _judge_mean(found: Configuration, name: str, wanted: Expectation) -> Finding:
    metric, start = expectation.canonical(name), f"{found.label}: " if found.label else ""
    left_out = f". Left out: {name_left_out(found.left_out)}" if found.left_out else ""
    lacking = [run for run in found.counted if metric not in run.final or _is_in_doubt(run)]
    if any(run.state in ("pending", "running") for run in found.runs):
        why, fix = "some of its runs have not ended", "wait for them"
    elif lacking:
        why, fix = f"{lacking[0].name} has no sure final value", "run `hpckit check` on that run"
    elif not found.counted:
        why, fix = "none of its runs counts", "run them again"
    else:
        mean = mean_of(found, metric)
        remark = f" (95% interval {mean.ci_low:.5g} to {mean.ci_high:.5g})" if mean.std >= 0 else ""
        subject = f"{start}the mean of {name} over {counted(mean.n, 'seed')} is"
        finding = expectation.compare(subject, wanted, mean.mean, remark)
        low, high = wanted.bounds()
        if finding.status == "fail" and mean.ci_low <= high and low <= mean.ci_high:
            finding = replace(finding, fix=f"add seeds, as the interval reaches what is expected; or {finding.fix}")
        return replace(finding, message=finding.message + left_out)
    message = f"{start}the mean of {name} should be {expectation.describe(wanted)}, but {why}{left_out}"
    return Finding(expectation.ID, "unknown", message, fix=fix, reason=UNVERIFIED)


def _is_in_doubt(run: RunResult) -> bool:
    return any((each.id, each.reason) == (expectation.ID, UNVERIFIED) for each in run.findings)
