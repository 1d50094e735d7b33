"""Until api/resumption.py calls `control`."""

from hpckit.model.plan import Plan
from hpckit.schedulers import Extras
from hpckit.schedulers.control import submit_runs
from hpckit.schedulers.control import submitting as submitting
from hpckit.store.run_directory import RunDirectory


def submit_run(directory: RunDirectory, plan: Plan, extras: Extras) -> None:
    submit_runs([directory], lambda run: extras)
