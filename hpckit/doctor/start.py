"""Did the script get through its set-up, and start every rank from the run directory?"""

import re
from dataclasses import replace

from hpckit.diagnosis import failure
from hpckit.diagnosis.blame import failed_line
from hpckit.diagnosis.endings import without_script_path
from hpckit.doctor.results import Examined
from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.readers.log_lines import LogTail
from hpckit.records.run_records import RunRecords

_SHARED = "shared-directory"
_CANNOT_SEE = re.compile(
    r"/rank\.sh: (No such file|Permission denied)|/attempts/\d+/\S*.*: (Permission denied|Read-only)"
)
_COMPLAINT = re.compile(r"module\(s\) are unknown|Unable to locate a modulefile|Lmod has detected")
_RUNS_DIR = "set `runs_dir` to a folder that every node can write, such as one on scratch, and give no other --run-dir"
_KEYS_OF_THE_LAUNCH = {"mpiexec": "`mpiexec`, `mpi_flavour` or `modules`", "torchrun": "`launcher`, `srun` or `setup`"}


def check(examined: Examined) -> list[Finding]:
    observed, plan = examined.observed, examined.plan
    if observed.attempt is None:
        if observed.status.state == "cancelled":
            return []
        return [Finding(_SHARED, "fail", "the job's first node left nothing in the run directory", fix=_RUNS_DIR)]
    tail = LogTail(observed.attempt.batch_log)
    if line := next(filter(_CANNOT_SEE.search, tail.lines), None):
        seen = ", ".join(sorted({rank.host for rank in examined.ranks})[:4])
        message = "a node cannot use the run directory" + (f"; only {seen} could" if seen else "")
        return [Finding(_SHARED, "fail", message, [], tail.evidence([line]), _RUNS_DIR)]
    if len(examined.ranks) >= plan.world_size:
        hosts = counted(len({rank.host for rank in examined.ranks}), "host")
        shared = Finding(_SHARED, "pass", f"{counted(len(examined.ranks), 'rank')} on {hosts} read and wrote it")
        untested = "the ranks have no Python, so nothing but the run directory was tested"
        no_python = Finding("setup", "warn", untested, fix="load one in `modules` or `setup`, or in the `container`")
        return [shared, no_python] if observed.status.state == "completed" and not examined.ran else [shared]
    if observed.status.state == "completed" and examined.ranks:
        message = f"only {len(examined.ranks)} of {plan.world_size} ranks left a record"
        return [Finding(_SHARED, "fail", message, fix=f"{_RUNS_DIR}; or remove what changes the size from `srun`")]
    if observed.status.state not in ("failed", "completed"):
        return []
    if "launch" not in observed.attempt.batch_events() and not any("mpi_flavour" in line for line in tail.last(1)):
        failed_at = observed.attempt.batch_events().get("failed_line", {}).get("log_bytes")
        said = [line for line in tail.last_before(failed_at, 30) if not failure.is_routine(line)]
        failed = failed_line(observed.attempt.batch_file, observed.attempt.path / "setup.sh", plan)
        line = next(filter(_COMPLAINT.search, said), "".join(said[-1:]))
        line = line or next((f"`{each.text}` failed" for each in failed), "`setup` ended before the launch")
        key = "`modules` or `before_modules`" if "module" in line.lower() else "`setup`"
        return [Finding("setup", "fail", without_script_path(line), [], tail.evidence([line]), f"correct {key}")]
    keys = (
        "`container`" if plan.container else _KEYS_OF_THE_LAUNCH.get(plan.launcher, "`srun`, `node` or `gpu_request`")
    )
    message = f"{plan.launcher} started {len(examined.ranks)} of {counted(plan.world_size, 'rank')}"
    return [Finding("launch", "fail", message, [], tail.evidence(tail.last(200)[:3]), f"correct {keys}")]


def how_it_ended(observed: RunRecords) -> list[Finding]:
    return [
        replace(each, fix=f"{each.fix}; a profile's `setup` and `env` apply too") for each in failure.check(observed)
    ]
