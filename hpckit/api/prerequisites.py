"""What a draft needs before it queues, its earlier runs and its inputs, and the submission of what has them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from hpckit.api.after import judge_earlier_runs
from hpckit.launch.draft import Draft
from hpckit.launch.inputs import FirstInputs, PlannedInput, planned_inputs, require_inputs
from hpckit.launch.sweeps import AFTER_DIR
from hpckit.model.errors import HpckitError, warn
from hpckit.model.status import NEVER_STARTED, STOPPED, Status
from hpckit.schedulers import Extras
from hpckit.schedulers.control import submit_runs
from hpckit.schedulers.dependencies import Dependencies, find_dependencies
from hpckit.store.run_directory import RunDirectory

_MAX_CHANGES_SHOWN = 5


def dependencies_of(made: Draft) -> Dependencies:
    followed = {values.get(AFTER_DIR) for _, values in made.sweep.points} if made.sweep else set()
    each = [point for point in made.after.each.points if str(point.path) in followed] if made.after.each else []
    return find_dependencies(made.after.runs, each, made.plan)


def inputs_of(made: Draft) -> list[PlannedInput]:
    plans = [variant.plan for variant in made.sweep.variants] if made.sweep else [made.plan]
    return planned_inputs(made.plans, made.snapshot) if any(plan.inputs for plan in plans) else []


def check_inputs(made: Draft, inputs: list[PlannedInput], dependencies: Dependencies, accept: bool) -> list[str]:
    """Refuse missing inputs; and unless `accept`, those that are other data than the first run's. List those."""
    require_inputs(inputs, dependencies.hold)
    ready = [each for each in inputs if not (each.is_of_earlier_stage and dependencies.hold(each.plan))]
    changes = FirstInputs(made.first_run).changes(ready) if made.first_run else []
    if made.first_run and changes and not accept:
        problem = f"the data is not what {made.first_run.name} had: {'; '.join(changes[:_MAX_CHANGES_SHOWN])}."
        raise HpckitError(f"{problem} To run on this data, add --current-inputs.")
    for change in changes[:_MAX_CHANGES_SHOWN]:
        warn(f"changed the data: {change}.")
    return [f"the data: {change}" for change in changes[:_MAX_CHANGES_SHOWN]]


def submit_unblocked(
    runs: Sequence[RunDirectory],
    made: Draft,
    dependencies: Dependencies,
    complete: Callable[[RunDirectory, Extras], Extras],
) -> None:
    """Submit the runs that can ever start, and cancel the others. `complete` adds to a run's extras."""
    extras = Extras(after=dependencies.of_all, after_each=dependencies.of_points)
    cancelled = _held_back(runs, made.plan.accept) if made.after else {}
    cancelled |= {run: NEVER_STARTED for run in runs if dependencies.blocks(run)}
    if queued := [run for run in runs if run not in cancelled]:
        submit_runs(queued, lambda run: complete(run, extras))
    for run, status in cancelled.items():
        run.save_outcome(status)


def _held_back(runs: Sequence[RunDirectory], accept: Sequence[str]) -> dict[RunDirectory, Status]:
    """Find the runs that follow a completed run whose verdict is `fail`. They need not wait in the queue for that."""
    failure_of = cache(lambda path: judge_earlier_runs([path], accept, only_completed=True).failure)
    failures = {run: next(filter(None, map(failure_of, run.earlier_runs())), None) for run in runs}
    held = {run: failure for run, failure in failures.items() if failure}
    if first := next(iter(held.values()), None):
        what = "this job is" if len(runs) == 1 else f"{len(held):,} of these {len(runs):,} points are"
        warn(f"{first.message}. So {what} cancelled. To start all the same, submit with --set accept={first.id}.")
    return {run: replace(STOPPED["after-fail"], reason=failure.message) for run, failure in held.items()}
