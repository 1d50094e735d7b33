"""`check --expect` and `--where`: checks chosen runs, also against what their jobs did not expect."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hpckit.api.handle import JobHandle
from hpckit.api.rows import results_of
from hpckit.api.selection import Selection
from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError
from hpckit.model.job import Expectation, apply_overrides, validate_job
from hpckit.model.status import State
from hpckit.model.text import counted
from hpckit.report.check_result import CheckResult
from hpckit.report.isolation import for_each_run, gathered_warnings, unreadable_finding

if TYPE_CHECKING:
    from hpckit.comparison.repeats import RunResult

_EXPECTATION = re.compile(r"(?P<name>[^<>=]+)(?P<relation><=?|>=?|==?)(?P<numbers>[^<>=]+)")
_PLUS_OR_MINUS = re.compile(r"\+/?-|±")
_KEYS = {"<": ["max"], ">": ["min"], "=": ["value", "within"]}
_POINTS_BESIDE_PERCENT = re.compile(r"0*(?:[1-9]|\.[1-9])[\d.]*")  # from 0.1 on, which no fraction's margin is


def parse_expectations(texts: Iterable[str]) -> dict[str, Expectation]:
    """Parse the values of `--expect`. Several on one metric add up, as its `min` and `max` do."""
    from hpckit.checks.expectation import canonical

    bounds: dict[str, dict[str, str]] = {}
    for text in texts:
        try:
            name, given = _parse(text)
            if bounds.setdefault(canonical(name), {}).keys() & given.keys():
                raise ValueError("that metric has such an expectation already. Keep one")
            bounds[canonical(name)] |= given
        except ValueError as error:
            raise HpckitError(f"--expect '{text:.200}': {error}.") from None
    document = Document()
    apply_overrides(document, {"command": "true", "expect": bounds})
    return validate_job(document).expect


def _parse(text: str) -> tuple[str, dict[str, str]]:
    match = _EXPECTATION.fullmatch(text.strip())
    numbers = [part.strip() for part in _PLUS_OR_MINUS.split(match["numbers"])] if match else []
    if match is None or len(numbers) != len(keys := _KEYS[match["relation"][0]]) or not all(numbers):
        raise ValueError("write a value with its margin, like 'val.loss=1.38+-0.01', or a bound, like 'loss<=0.5'")
    if len(numbers) == 2 and numbers[0].endswith("%") and _POINTS_BESIDE_PERCENT.fullmatch(numbers[1]):
        raise ValueError("that margin would be taken as a fraction. Write both as fractions, like 0.925+-0.005")
    return match["name"].strip(), dict(zip(keys, numbers, strict=True))


@dataclass(frozen=True)
class Checked:
    result: CheckResult
    subject: str  # what was checked, in a few words
    states: list[State | None]
    identity: dict[str, Any]  # the keys of the JSON that say what was checked

    @property
    def state(self) -> State | None:
        """`running` while any job has not ended, and else the state that all share, if they do."""
        if {"pending", "running"} & {*self.states}:
            return "running"
        return self.states[0] if len(set(self.states)) == 1 else None


@gathered_warnings()
def check_chosen(selection: Selection, where: Sequence[str], asked: Mapping[str, Expectation]) -> Checked:
    """Check together the jobs that meet `where`. `asked` adds to a job's `expect`, and wins for the same metric."""
    jobs = selection.where(where).jobs
    result, states = _check(jobs, asked), [job.state for job in jobs]
    subject = counted(len(selection.jobs), "run")
    identity: dict[str, Any] = dict.fromkeys(("run", "run_dir", "job_id", "state"))
    if len(selection.handles) == 1:
        overview = selection.one().overview()
        subject, identity = overview.short_path, overview.identity()
    if len(jobs) < len(selection.jobs):
        subject = f"{counted(len(jobs), 'run')} of {subject}"
    return Checked(result, subject, states, identity | {"runs": [job.name for job in jobs]})


def _check(jobs: Sequence[JobHandle], asked: Mapping[str, Expectation]) -> CheckResult:
    from hpckit.checks import expectation
    from hpckit.checks.order import in_order
    from hpckit.checks.trainings import in_each_training
    from hpckit.comparison.expected_means import combine_over_repeats, is_left_to_the_mean, planned_expectations

    def expected(run: "RunResult") -> dict[str, Expectation]:
        own = planned_expectations(run).items()
        return {name: each for name, each in own if expectation.canonical(name) not in asked} | dict(asked)

    def judge_again(job: JobHandle) -> "RunResult":
        run, data = results[job], job.read(sampled=bool(job.runs))  # a sample of existing logs has few metrics
        data.expect = expected(run)
        judged = in_order(in_each_training(expectation.check, data, by_position=True))
        others = [each for each in run.findings if each.id != expectation.ID]
        problems = sum(each.status in ("fail", "warn") for each in others)  # which come first, and may explain a miss
        findings = [*others[:problems], *judged, *others[problems:]]
        return replace(run, findings=findings, final=data.final_values(printed=True))

    results = dict(zip(jobs, results_of(jobs), strict=True))
    if asked:
        for job, run in zip(jobs, for_each_run(jobs, judge_again, "it is not checked"), strict=True):
            if isinstance(run, Exception):
                run = replace(results[job], findings=[unreadable_finding(run)])
            results[job] = run
    runs, secrets = list(results.values()), {secret for job in jobs for secret in job.secrets()}
    if len(runs) == 1 and not is_left_to_the_mean(runs[0]):
        return CheckResult(runs[0].findings, secrets)
    return CheckResult(combine_over_repeats({run.name: run for run in runs}, "run", expected), secrets)
