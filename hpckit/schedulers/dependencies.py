"""Works out which earlier runs a job has to wait for, when it is submitted or resumed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpckit.model.errors import HpckitError, warn
from hpckit.model.plan import Plan
from hpckit.model.text import counted
from hpckit.schedulers import get_scheduler
from hpckit.schedulers.monitor import Monitor, statuses
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory


@dataclass(frozen=True)
class Dependencies:
    """The earlier runs that have not completed. The points of `--after-each` are known by their own paths."""

    of_all: Sequence[RunDirectory] = ()  # of `--after`, still pending or running
    of_points: Mapping[Path, RunDirectory] = field(default_factory=dict)  # of `--after-each`, likewise
    failed: Mapping[Path, str] = field(default_factory=dict)  # of `--after-each`, with why none can follow them

    def hold(self, plan: Plan) -> bool:
        """Tell whether a run or point with this plan follows any run that has not completed."""
        earlier = Path(plan.after_dir or "")
        return bool(self.of_all) or earlier in self.of_points or earlier in self.failed

    def blocks(self, run: RunDirectory) -> bool:
        """Tell whether this point can never start, as its predecessor has ended without completing."""
        return isinstance(run, Point) and run.predecessor in self.failed


def find_dependencies(after: Sequence[RunDirectory], each: Sequence[RunDirectory], plan: Plan) -> Dependencies:
    """Look at the runs and sweeps of `--after`, and at the points of `--after-each` that get a successor.

    Raises HpckitError if nothing could ever start, or if the plan's scheduler cannot wait for one of them.
    """
    shared = [point for run in after for point in (run.points if isinstance(run, SweepDirectory) else [run])]
    runs = list({run.path: run for run in (*shared, *each)}.values())
    if trial := next((run for run in runs if run.plan and run.plan.trial), None):
        raise HpckitError(f"after: {trial.short_path} is a trial, which no job can follow. Run it without --trial.")
    unfinished, failed = {}, {}
    for run, status in zip(runs, statuses([Monitor(run) for run in runs]), strict=True):
        if status.ended and status.state != "completed":
            failed[run.path] = f"{run.short_path} is {status.state}"
        elif not status.ended:
            if problem := get_scheduler(plan.submitted_to).dependency_problem(run):
                raise HpckitError(f"after: {run.short_path} {problem}. Use `hpckit wait` on it first.")
            unfinished[run.path] = run
    blocking = [failed[run.path] for run in shared if run.path in failed]
    if blocking or (each and all(run.path in failed for run in each)):
        raise HpckitError(f"after: {[*blocking, *failed.values()][0]}, so this job would never start. Resume it.")
    if failed:
        first, *others = failed.values()
        more = f" (likewise {counted(len(others), 'other point')})" if others else ""
        warn(f"{first}{more}, so its successor is cancelled. Resume it, and then this sweep.")
    of_points = {run.path: run for run in each if run.path in unfinished}
    return Dependencies([run for run in shared if run.path in unfinished], of_points, failed)
