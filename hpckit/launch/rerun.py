"""Makes a job of a run's record, so that it can be run again, here or on another site."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpckit.launch.code.changes import code_changes
from hpckit.launch.code.snapshot import Snapshot
from hpckit.launch.jobs import assemble_job
from hpckit.launch.resize import SIZE_KEYS, resize, uses
from hpckit.model.documents import Document, read_document
from hpckit.model.errors import HpckitError, warn
from hpckit.model.job import Job
from hpckit.model.overrides import apply_overrides
from hpckit.model.plan import Plan
from hpckit.model.schema import validate
from hpckit.model.search_path import folders
from hpckit.model.site import Site
from hpckit.store.files import Record, is_plain_folder
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory

# Keys that name something of one cluster, and options of one submission.
_SITE_KEYS = (
    *(("sbatch", name) for name in ("partition", "account", "qos", "constraint", "prefer", "reservation", "wckey")),
    *(("sbatch", name) for name in ("nodelist", "exclude", "licenses", "network", "gres")),
    *(("srun", name) for name in ("mpi", "cpu-bind", "network")),
    ("gpu_type",),
    ("mpiexec",),
)
_SUBMISSION_KEYS = (("sbatch", "dependency"), ("sbatch", "begin"), ("sbatch", "deadline"))


@dataclass
class Rerun:
    """A run's job, fitted to a site. `changes` lists every way in which it differs from what ran."""

    original: RunDirectory
    plan: Plan
    source: Document
    keys: dict[str, Any]
    changes: list[str] = field(default_factory=list)
    code: Path | None = None  # the run's snapshot, if the repeat runs that

    @classmethod
    def of(
        cls, original: RunDirectory, site: Site, words: Sequence[str], keys: Mapping[str, Any], current_code: bool
    ) -> "Rerun":
        """Make the job that repeats `original`. `words` and `keys` are from the command line, and take precedence."""
        plan, source = _recorded_job(original)
        rerun = cls(original, plan, source, {key: value for key, value in keys.items() if value is not None})
        rerun._find_code(assemble_job(source, [], {})[0], current_code)
        elsewhere = not _same_site(original, site)
        rerun._drop((*_SUBMISSION_KEYS, *(_SITE_KEYS if elsewhere else ())))
        if elsewhere:
            rerun._drop([("sbatch", option) for option in site.forbids])
        rerun.changes += resize(source, words, rerun.keys, plan, site, str(original.job_file))
        job = assemble_job(source, words, rerun.keys)[0]
        if (launcher := job.launcher or site.launcher) != plan.launcher:
            rerun.changes.append(f"the launcher from {plan.launcher} to {launcher}")
        kept = [key for key in ("setup", "container") if getattr(job, key) and key not in keys]
        if elsewhere and kept:
            warn(f"kept {' and '.join(kept)} as on the first site. If that does not suit, use --set {kept[0]}=...")
        for change in rerun.changes:
            warn(f"changed {change}.")
        return rerun

    def snapshot(self, run_dir: Path) -> Snapshot | None:
        return Snapshot(self.code.resolve(), run_dir / "code", from_run=True) if self.code else None

    def manifest(self) -> Record:
        """Return what the new run's run.json says about its origin."""
        git = {"git": self.original.git} if self.code else {}
        return {"repeats": str(self.original.path), "changes": self.changes, **git}

    def _drop(self, keys: Sequence[tuple[str, ...]]) -> None:
        for *section, name in keys:
            holder = self.source.data.get(section[0], {}) if section else self.source.data
            dotted = ".".join([*section, name])
            if name in holder:
                value = holder.pop(name)
                if not {name, dotted} & self.keys.keys():
                    shown = " ".join(value) if isinstance(value, list) else value
                    self.changes.append(f"{dotted} from '{shown}' to the default, as that was for the first run alone")

    def _find_code(self, job: Job, current_code: bool) -> None:
        """Point the job at the run's snapshot, or else at its directories on this machine, and compare the code."""
        plan, given = self.plan, self.keys.get("workdir")
        root = self.original.whole.path
        first_path = Path(plan.run_dir)  # a sweep's plan is that of its first point
        first_code = (first_path.parent if isinstance(self.original.whole, SweepDirectory) else first_path) / "code"
        old_workdir, old_job_dir = Path(plan.workdir), Path(plan.job_dir)
        ran_snapshot = job.snapshot and old_workdir.is_relative_to(first_code)
        if ran_snapshot and not (given or current_code) and is_plain_folder(root / "code"):
            self.code, moved_from, moved_to = root / "code", first_code, root / "code"
            self.source.data["workdir"] = str(moved_to / old_workdir.relative_to(moved_from))
        else:
            moved_from = old_workdir
            moved_to = Path(os.path.abspath(os.path.expanduser(given or job.workdir or "")))
            if not given and not moved_to.is_dir():
                problem = f"{self.original.name} ran in {moved_to}, which this machine does not have."
                raise HpckitError(f"{problem} Give the directory with the same code: --set workdir=FOLDER")
        inside = [moved_to / old_job_dir.relative_to(moved_from)] if old_job_dir.is_relative_to(moved_from) else []
        named = [root / old_job_dir.name for root in folders("jobs") if old_job_dir.parent.name == "jobs"]
        job_dir = next((path for path in (*inside, old_job_dir, *named) if path.is_dir()), None)
        if job_dir is None and uses(job, "job_dir"):
            problem = f"the job's files were in {old_job_dir}, which this machine does not have."
            raise HpckitError(f"{problem} Copy {self.original.job_file} to where they are now, and run that file.")
        self.source.job_dir = job_dir or moved_to
        if self.code:
            return
        if ran_snapshot and not current_code:
            problem = f"{self.original.name} ran a snapshot, and this repeat would not."
            raise HpckitError(f"{problem} To run the code in {moved_to} as it is today, add --current-code.")
        places = {Path(job.workdir or ""): moved_to, **({} if ran_snapshot else {old_job_dir: self.source.job_dir})}
        self.changes += code_changes(self.original, places, accept=current_code)


def _recorded_job(run: RunDirectory) -> tuple[Plan, Document]:
    if run.recorded:
        raise HpckitError(f"{run.name} was recorded under another launcher, so it has no job file to run again.")
    if (run.whole.path / "function").is_dir():
        raise HpckitError(f"{run.name} ran a Python function. Submit that again with hpckit.submit().")
    if run.plan is None or not os.path.lexists(run.whole.job_file):
        raise HpckitError(f"{run.name} has no readable plan.json or job.yaml, so what it ran is not known.")
    fix = "Copy the run again; or, to run that file as it is, give the file as the job."
    source = read_document(run.whole.require_whole(run.whole.job_file, fix))
    source.data.pop("sweep", None)
    if isinstance(run.whole, SweepDirectory) and not run.whole.index:
        raise HpckitError(f"{run.whole.index_file} is damaged, so the points are not known. Copy the run again.")
    if isinstance(run, Point):
        source.data.pop("max_parallel", None)
        apply_overrides(source, run.values)
    elif isinstance(run, SweepDirectory):
        source.data["sweep"] = [point.values for point in run.points]
        if swept := sorted({key for values in source.data["sweep"] for key in values} & {*SIZE_KEYS}):
            problem = f"{run.name} sweeps {' and '.join(swept)}, so its points cannot all be kept in one way."
            raise HpckitError(f"{problem} Repeat one, such as {run.points[0].path}, or submit the sweep anew.")
    if isinstance(source.data.get("stages"), str):  # a path, which would be opened
        raise source.error(("stages",), "a run records the ranks themselves. Give its job.yaml as the job.")
    return run.plan, source


def _same_site(run: RunDirectory, site: Site) -> bool:
    """Tell whether the run was made on this site. Clusters without a profile share a name, so partitions decide."""
    if run.plan is None or run.plan.site != site.name:
        return False
    if not site.discover or not os.path.lexists(run.whole.site_file):
        return True
    first = read_document(run.whole.require_whole(run.whole.site_file, "Copy the run again, or remove that file."))
    queues = validate(Site, Document({"name": "", "queues": first.data.get("queues", [])}, first.origins)).queues
    return {queue.partition for queue in queues} == {queue.partition for queue in site.queues}
