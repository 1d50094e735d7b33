"""Scaling studies: plans a job at several sizes, and compares the throughput of runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hpckit.api.handle import JobHandle, refresh_all
from hpckit.api.logs_handle import LogJob
from hpckit.api.run import NotARunError
from hpckit.api.selection import Selection
from hpckit.api.sites import resolve_site
from hpckit.api.submission import Draft, PathLike, draft
from hpckit.model.errors import HpckitError
from hpckit.report.check_result import CheckResult
from hpckit.report.isolation import for_each_run, gathered_warnings, unreadable_finding

if TYPE_CHECKING:
    import pandas as pd

    from hpckit.tables.run_data import RunData

_SIZE_KEYS = ("nodes", "ranks", "ranks_per_node")


def draft_study(
    reference: PathLike | None,
    args: Sequence[str],
    site_reference: PathLike | None,
    run_dir: PathLike | None,
    keys: Mapping[str, str],
    here: bool,
    weak: bool | None,
) -> Draft:
    """Plan a sweep over the sizes that one of `keys` lists, like `{"nodes": "1,2,4"}`.

    Weak scaling grows the global batch with the size, and strong scaling keeps it. With `weak` None, scaling is strong
    if the job has a global batch.
    """
    size_keys = [key for key in _SIZE_KEYS if "," in keys.get(key, "")]
    if len(size_keys) != 1:
        raise HpckitError("give the sizes in one of --nodes, --ranks and --ranks-per-node, like `--nodes 1,2,4`.")
    if any(key.partition(".")[0] == "sweep" for key in keys):
        raise HpckitError("a scaling study is a sweep over its sizes, so it takes no other. Leave out `sweep`.")
    size_key, site = size_keys[0], resolve_site(site_reference)
    sizes = [size.strip() for size in keys[size_key].split(",") if size.strip()]
    # The sizes run one at a time, or they would compete for the file system and the network.
    shared = {"max_parallel": 1, **{name: value for name, value in keys.items() if name != size_key}}
    points: list[dict[str, object]] = [{size_key: size} for size in sizes]
    global_batch = draft(reference, args, site, run_dir, {**shared, "sweep": points[:1]}, here).job.global_batch
    if global_batch is None and weak is False:
        raise HpckitError(
            "strong scaling keeps the job's global_batch, and it has none. Set it, and use it in the command."
        )
    if weak and global_batch:
        for point, size in zip(points, sizes, strict=True):
            if not size.isdecimal():
                raise HpckitError(f"{size_key}: must be whole numbers, like 1,2,4. Found '{size}'.")
            point["global_batch"] = global_batch * int(size) // int(sizes[0])
    return draft(reference, args, site, run_dir, {**shared, "sweep": points}, here)


def read_study(references: Sequence[PathLike | None]) -> tuple["pd.DataFrame", CheckResult]:
    """Return the speed-up and efficiency of runs, sweeps or directories of runs, and the findings on them."""
    from hpckit.comparison.scaling import study

    jobs = Selection(references).jobs
    if logs := [job for job in jobs if isinstance(job, LogJob)]:
        raise NotARunError(logs[0].short_path)
    with gathered_warnings():
        refresh_all(jobs)
        results = for_each_run(jobs, _read, "it is left out")
        table, findings = study([each for each in results if not isinstance(each, Exception)])
    for job, result in zip(jobs, results, strict=True):
        if isinstance(result, Exception):
            finding = unreadable_finding(result)
            findings.append(replace(finding, message=f"{job.name}: {finding.message}"))
    return table, CheckResult(findings)


def _read(job: JobHandle) -> "RunData":
    data = job.read(sampled=True)
    _ = data.curve, data.throughput  # now, so that an error or a warning is this run's alone
    return data
