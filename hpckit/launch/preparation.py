"""Fills a new run directory with all that the job needs, and with the record of what was asked for."""

import contextlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

import hpckit
from hpckit.launch.git import describe_repository
from hpckit.launch.script import RUNTIME, shell_files
from hpckit.launch.source_files import list_sources
from hpckit.model.documents import to_yaml
from hpckit.model.errors import HpckitError
from hpckit.model.job import Job
from hpckit.model.plan import Plan
from hpckit.model.site import Site
from hpckit.store.files import Record, write_atomically
from hpckit.store.permissions import keep_private
from hpckit.store.run_directory import RunDirectory


@contextlib.contextmanager
def prepared_run(
    job: Job,
    site: Site,
    plan: Plan,
    script: str | None,
    origin: Record | None = None,
) -> Iterator[RunDirectory]:
    """The new run, or without a script what a sweep's points share. If the body raises HpckitError, all is put back."""
    if not os.path.isdir(job.workdir or ""):
        raise HpckitError(f"workdir: {job.workdir} is not a folder. Create it, or correct the key.")
    directory = RunDirectory(Path(plan.run_dir))
    new_folders = [path for path in (directory.path, *directory.path.parents) if not os.path.lexists(path)]
    mode_before = None
    try:
        try:
            mode_before = _claim(directory)
            # From here on, a client that is killed leaves a run that says so.
            directory.note_submitter()
            about: Record = {"created": time.time(), "hpckit": hpckit.__version__, "id": os.urandom(8).hex()}
            directory.write(directory.manifest_file, **about)
            _fill(directory, job, site, plan, script)
            about |= _record_code(directory, Path(job.workdir or ""), plan)
            about |= {"written": directory.describe_written(), **(origin or {})}
            directory.write(directory.manifest_file, **about)
            yield directory
        except OSError as error:
            problem = f"cannot write the run directory {directory.path}: {error}."
            raise HpckitError(f"{problem} Mend that, or choose another with --run-dir.") from error
    except HpckitError:
        if mode_before is not None:
            _empty(directory.path)
            with contextlib.suppress(OSError):
                directory.path.chmod(mode_before)
        for folder in new_folders:
            with contextlib.suppress(OSError):  # another run has moved in meanwhile
                folder.rmdir()
        raise


def _claim(directory: RunDirectory) -> int:
    """Take an empty folder, and close it to other users. Returns the mode that it had."""
    directory.path.mkdir(parents=True, exist_ok=True)
    if not any(directory.path.iterdir()):
        mode = stat.S_IMODE(directory.path.stat().st_mode)
        keep_private(directory.path)
        with contextlib.suppress(FileExistsError):
            directory.runtime.mkdir(0o700)  # atomic even on NFS: of two submissions to one folder, one loses
            return mode
    raise HpckitError(f"{directory.path} is not empty, and a run never overwrites anything. Choose another --run-dir.")


def _record_code(directory: RunDirectory, workdir: Path, plan: Plan) -> Record:
    checksums, named = list_sources(workdir, plan)
    write_atomically(directory.checksums_file, "".join(f"{digest}  {path}\n" for path, digest in checksums.items()))
    return describe_repository(workdir) | {"named_files": list(map(str, named))}


def install_runtime(directory: RunDirectory, plan: Plan | None) -> None:
    """Copy what runs in the ranks. Contents only: an installed package may be read-only, and its copy must not be."""
    copies = {directory.runtime / module.relative_to(RUNTIME): module for module in RUNTIME.rglob("*.py")}
    copies |= {directory.path / Path(script).name: Path(script) for script in shell_files(plan)}
    for copy, original in copies.items():
        if not copy.exists():  # under `hpckit record`, another rank may be ahead of us
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy, original.read_text(encoding="utf-8"))


def _fill(directory: RunDirectory, job: Job, site: Site, plan: Plan, script: str | None) -> None:
    write_atomically(directory.path / ".gitignore", "*\n")  # a run is no change to the code around it
    install_runtime(directory, plan)
    sweep = f"sweep: {json.dumps(job.sweep)}\n" if job.sweep else ""  # JSON is YAML, and far quicker to write
    write_atomically(
        directory.job_file, to_yaml(job.model_dump(exclude_unset=True, exclude_none=True, exclude={"sweep"})) + sweep
    )
    write_atomically(directory.site_file, to_yaml(site.model_dump(exclude_none=True)))
    if script is not None:
        write_atomically(directory.script, script)
        directory.write(directory.plan_file, **plan.to_record())


def _empty(folder: Path) -> None:
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink()
