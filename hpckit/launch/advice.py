"""Warnings about a job that can run, but probably not as it was meant."""

import difflib
import re

from hpckit.model.documents import Document
from hpckit.model.errors import warn
from hpckit.model.job import Job
from hpckit.model.launchers import find_launcher
from hpckit.model.plan import Plan

_INSTEAD = "Remove it, and choose the launcher with --launcher srun or --launcher mpiexec."
_REPLACES_PYTHONPATH = re.compile(r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)")


def warn_about_likely_slips(job: Job, source: Document, plan: Plan) -> None:
    """Warn of a launcher inside the command, a hidden probe, and keys that have no effect."""
    where = source.where("command")
    if found := find_launcher(job.command):
        program, name = found
        if not program.per_node:
            warn(f"{where}: hpckit starts the ranks itself, and each would run {name} again. {_INSTEAD}")
        elif plan.launcher != "per-node":
            warn(f"{where}: each rank would run {name}. Remove it, or use launcher per-node.")
    if job.probe and _REPLACES_PYTHONPATH.search(job.command):
        warn(f"{where}: replacing PYTHONPATH hides the probe. Set it under `env`, or end it with :$PYTHONPATH.")
    if job.mpiexec and plan.launcher != "mpiexec":
        warn(f"{source.where('mpiexec')}: has no effect under launcher {plan.launcher}. Add `launcher: mpiexec`.")
    used = " ".join([job.command, *job.setup, *job.env.values()])
    for name in job.params:
        others = [other for other in job.params if not source.overridden("params", other)]
        similar = difflib.get_close_matches(name, others, n=1, cutoff=0.5)
        if source.overridden("params", name) and similar and not re.search(rf"\b{re.escape(name)}\s*\}}\}}", used):
            warn(f"the job does not use the parameter '{name}'. Did you mean '{similar[0]}'?")
