"""Scores the checks on programs with injected faults, and on the sound programs that resemble them.

    python benchmarks/silent_faults.py [-v] [PATTERN...]

It runs each scenario of tests/support/ on this machine: plain PyTorch, Lightning, Accelerate and the Trainer. To find
when a fault is first named, it cuts the run's records off after a step, and checks them as those of a running job.
"""

import argparse
import bisect
import fnmatch
import json
import os
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import data_scenarios
import framework_scenarios
import scenarios
import training_scenarios
from bare_runs import run_bare
from harness import Machine
from scenario_types import Fault, Healthy
from torch_server import forking

from hpckit.checks.runner import run_checks
from hpckit.model.status import Status
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.run_data import RunData

MIN_NAMED_FIRST, PROMPT_STEPS = 0.95, 50
NOT_SILENT = ("hang", "collective-timeout", "straggler", "environment", "stages")
WITHOUT_LAUNCHER = training_scenarios.LIVE_FAULTS | training_scenarios.LIVE_HEALTHY  # to save time


@dataclass
class Score:
    name: str
    scenario: Fault | Healthy
    state: str
    alarms: list[dict]
    delay: int | None = None  # in steps, from the fault's becoming visible
    only_at_the_end: bool = False

    @property
    def is_right(self) -> bool:
        named = [alarm["id"] for alarm in self.alarms[:1]]
        return self.state == "completed" and named == ([self.scenario.id] if isinstance(self.scenario, Fault) else [])


def all_scenarios() -> dict[str, Fault | Healthy]:
    found = scenarios.FAULTS | scenarios.HEALTHY
    for table in (training_scenarios, data_scenarios):
        found |= table.FAULTS | table.HEALTHY
    for table in (training_scenarios, data_scenarios, framework_scenarios):
        found |= table.LIVE_FAULTS | table.LIVE_HEALTHY
    return {
        name: each
        for name, each in found.items()
        if each.job.marks == ("torch",) and getattr(each, "id", "") not in NOT_SILENT
    }


def score(name: str, scenario: Fault | Healthy, machine: Machine) -> Score:
    outcome = run_bare(scenario.job, machine) if name in WITHOUT_LAUNCHER else scenario.job.run(machine)
    result = Score(name, scenario, outcome.report["state"], outcome.alarms)
    if isinstance(scenario, Fault) and result.is_right:
        ends = step_ends(last_attempt(outcome.run.path))
        index = bisect.bisect_left(ends, True, key=lambda time: is_named(scenario.id, outcome.run.path, time))
        result.only_at_the_end = index == len(ends)
        result.delay = max(min(index + 1, len(ends)) - scenario.visible_at, 0)
    return result


def last_attempt(run: Path) -> Path:
    return RunDirectory(run).attempts()[-1].path


def step_ends(attempt: Path) -> list[float]:
    """Return the time at which the last rank ended each step."""
    ends: dict[int, float] = {}
    for file in attempt.glob("*/*.metrics.jsonl"):
        for row in map(json.loads, filter(None, file.read_text().splitlines())):
            if row["source"] == "probe":
                ends[row["step"]] = max(ends.get(row["step"], 0), row["timestamp"])
    return [ends[step] for step in sorted(ends)]


def is_named(check: str, run: Path, time: float) -> bool:
    """Whether a check raises an alarm on what the run had recorded by `time`."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(run, Path(folder, "run"), ignore=shutil.ignore_patterns("runtime", "*.pt")))
        for file in last_attempt(copy).rglob("*.jsonl"):
            records = map(json.loads, filter(None, file.read_text().splitlines()))
            earlier = (each for each in records if each.get("time", each.get("timestamp", 0)) <= time)
            file.write_text("".join(json.dumps(each) + "\n" for each in earlier))
        findings = run_checks(RunData.of_run(RunDirectory(copy), Status("running")))
        return any(finding.id == check and finding.status in ("fail", "warn") for finding in findings)


def describe(result: Score) -> str:
    found = "; ".join(f"{alarm['id']}: {alarm['message']}" for alarm in result.alarms[:2]) or "no alarm"
    when = "" if result.delay is None else f" after {result.delay} steps" + " (at the end)" * result.only_at_the_end
    expected = getattr(result.scenario, "id", "no alarm")
    return (
        f"ok   {result.name}: {expected}{when}" if result.is_right else f"MISS {result.name}: {expected}, but {found}"
    )


def summarize(results: list[Score]) -> bool:
    """Print the figures. Returns whether they meet the targets."""
    faults = [each for each in results if isinstance(each.scenario, Fault)]
    healthy = [each for each in results if isinstance(each.scenario, Healthy)]
    named = [each for each in faults if each.is_right]
    delays = [each.delay for each in named]
    prompt = sum(each.delay <= PROMPT_STEPS and not each.only_at_the_end for each in named)
    alarmed = sum(not each.is_right for each in healthy)
    intended = sum(each.scenario.intended for each in faults)
    print(f"faults named first: {len(named)} of {len(faults)}, of which {intended} may be meant and only warn")
    print(f"healthy runs with an alarm: {alarmed} of {len(healthy)}")
    if delays:
        print(f"named within {PROMPT_STEPS} steps of becoming visible, while the job ran: {prompt} of {len(named)}")
        print(f"named only once the job had ended: {sum(each.only_at_the_end for each in named)}")
        print(f"delay in steps: median {statistics.median(delays):g}, longest {max(delays)}")
    return len(named) >= MIN_NAMED_FIRST * len(faults) and not alarmed and 2 * prompt >= len(named)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="globs of scenarios' names")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list the runs that were judged right")
    options = parser.parse_args()
    chosen = {
        name: each
        for name, each in all_scenarios().items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)
    }
    if not chosen:
        sys.exit(f"no scenario matches {' '.join(options.patterns)}")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder  # keeps these runs out of `hpckit status --all`
        local = Machine("local", Path(sys.executable).parent, sys.executable)
        with local.with_server() as served, forking(served) as machine:
            for name, scenario in chosen.items():
                os.chdir(tempfile.mkdtemp(dir=folder))
                results.append(result := score(name, scenario, machine))
                if options.verbose or not result.is_right:
                    print(describe(result), flush=True)
    sys.exit(not summarize(results))


if __name__ == "__main__":
    main()
