"""Scaling studies: a job at several sizes, or runs that exist."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hpckit.api.drafts import Draft, PathLike, draft
from hpckit.api.sites import resolve_site
from hpckit.model.errors import HpckitError
from hpckit.report.check_result import CheckResult
from hpckit.schedulers.monitor import Monitor, statuses
from hpckit.store.lookup import find_runs

if TYPE_CHECKING:
    import pandas as pd

_SIZES = ("nodes", "ranks", "ranks_per_node")


def draft_study(
    reference: PathLike | None,
    args: Sequence[str],
    site_reference: PathLike | None,
    run_dir: PathLike | None,
    keys: Mapping[str, str],
    here: bool,
    weak: bool | None,
) -> Draft:
    """One of `keys` lists the sizes. `weak` is None where the job decides: strong if it has a global batch."""
    listed = [key for key in _SIZES if "," in keys.get(key, "")]
    if len(listed) != 1:
        raise HpckitError("give the sizes in one of --nodes, --ranks and --ranks-per-node, like `--nodes 1,2,4`.")
    (key,), site = listed, resolve_site(site_reference)
    # One at a time, or they would compete for the file system and the network.
    shared = {"max_parallel": 1, **{name: value for name, value in keys.items() if name != key}}
    points: list[dict[str, object]] = [{key: size.strip()} for size in keys[key].split(",") if size.strip()]
    first = draft(reference, args, site, run_dir, {**shared, "sweep": points[:1]}, here)
    if first.job.global_batch is None and weak is False:
        raise HpckitError(
            "strong scaling keeps the job's global_batch, and it has none. Set it, and use it in the command."
        )
    if weak and first.job.global_batch:
        for point in points:  # the ranks grow as this one size does
            if not str(point[key]).isdecimal():
                raise HpckitError(f"{key}: must be whole numbers, like 1,2,4. Found '{point[key]}'.")
            point["global_batch"] = first.job.global_batch * int(str(point[key])) // int(str(points[0][key]))
    return draft(reference, args, site, run_dir, {**shared, "sweep": points}, here)


def read_study(references: Sequence[Any]) -> tuple["pd.DataFrame", CheckResult]:
    from hpckit.comparison.scaling import study
    from hpckit.tables.run_data import RunData

    runs = list({run.path: run for reference in references for run in find_runs(reference)}.values())
    found = statuses([Monitor(run) for run in runs])
    table, findings = study([RunData.of_run(run, status, True) for run, status in zip(runs, found, strict=True)])
    return table, CheckResult(findings)
