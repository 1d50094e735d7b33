"""Scaling studies: how a job's throughput grows with its ranks, and what limits it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from hpckit.checks.runner import run_checks
from hpckit.model.errors import HpckitError
from hpckit.model.finding import CHECK_ERROR, Finding, by_severity
from hpckit.model.text import counted
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData

ID = "scaling"
_MIN_GAIN = 0.15  # of the ideal gain from the added ranks; less is within the noise between two runs
_LARGE_SHARE = 0.3  # of a step, from which a wait is named as the reason
_DUPLICATED_WORK = ("mpi-launcher-mismatch", "world-size", "sharding")
# The findings that can explain poor scaling, the likeliest first.
_CAUSES = (*_DUPLICATED_WORK, "nccl-socket-fallback", "backend", "straggler", "placement")


@dataclass(frozen=True)
class _Size:
    data: RunData
    ranks: int
    batch: float | None
    throughput: float | None  # in samples/s, without those that another rank also processed
    cause: Finding | None
    crashed_checks: list[Finding]


def study(runs: Sequence[RunData]) -> tuple[pd.DataFrame, list[Finding]]:
    """Return the table and findings of a scaling study. The baseline is the smallest run that has a throughput."""
    sizes = sorted(map(_measure, runs), key=lambda size: size.ranks)
    if len({size.ranks for size in sizes}) < 2:
        raise HpckitError("a scaling study needs runs of two sizes or more. Give sizes like `--nodes 1,2,4`, or runs.")
    table = pd.DataFrame(
        {
            "run": pd.array([size.data.name for size in sizes], "string"),
            "state": pd.array([size.data.state for size in sizes], "string"),
            "nodes": pd.array([getattr(size.data.plan, "nodes", None) for size in sizes], "Int64"),
            "world_size": pd.array([size.ranks for size in sizes], "Int64"),
            "global_batch": pd.Series([size.batch for size in sizes], dtype=float).round().astype("Int64"),
            "global_samples_per_s": pd.Series([size.throughput for size in sizes], dtype=float),
        }
    )
    timed = table.dropna(subset="global_samples_per_s")
    smallest = timed["world_size"].astype(float).min()  # NaN if none is timed, where an Int64 would give NA
    base = timed["global_samples_per_s"][timed["world_size"] == smallest].mean()
    table["speedup"] = table["global_samples_per_s"] / base
    table["efficiency"] = (table["speedup"] * smallest / table["world_size"]).astype(float)
    return table, by_severity(_findings(sizes))


def _measure(data: RunData) -> _Size:
    ranks = data.plan.world_size if data.plan else len(data.ranks)
    findings = run_checks(data)
    crashed = [each for each in findings if each.reason == CHECK_ERROR]
    problems = [each for each in findings if each.status in ("fail", "warn")]
    if data.state in ("failed", "pending"):
        return _Size(data, ranks, None, None, problems[0] if problems else None, crashed)
    candidates = [each for each in problems if each.id in _CAUSES]
    cause = min(candidates, key=lambda finding: _CAUSES.index(finding.id), default=None)
    throughput = data.throughput.global_samples_per_s if data.throughput else None
    batch = data.curve["samples"].astype(float).diff().div(data.curve["step"].astype(float).diff()).median()
    if (
        throughput
        and cause
        and cause.status == "fail"
        and cause.id in _DUPLICATED_WORK
        and cause.reason != "split-group"
    ):
        # Ranks that duplicate one another's work have done no more than one of them.
        group_size = max((rank.library_world_size or 1) for rank in data.ranks)
        if cause.id == "sharding":
            group_size = ranks // (data.topology.replicas or ranks)
        copies = len(cause.ranks) // group_size or 1
        throughput, batch = throughput / copies, batch / copies
    return _Size(data, ranks, None if pd.isna(batch) else batch, throughput, cause, crashed)


def _findings(sizes: list[_Size]) -> list[Finding]:
    findings, previous = [], None
    for size in sizes:
        name = f"{counted(size.ranks, 'rank')} ({size.data.name})"
        findings += [replace(each, message=f"on {name}, {each.message}") for each in size.crashed_checks]
        if size.data.state in ("timeout", "cancelled"):
            message = f"{name} did not complete ({size.data.state}), so its throughput covers only a part"
            findings.append(Finding(ID, "warn", message, fix="run `hpckit check` on it, and resume the study"))
        if size.throughput is None and size.data.state == "failed":
            why = f": {size.cause.message}" if size.cause else ""
            findings.append(Finding(ID, "fail", f"{name} failed{why}", fix=size.cause.fix if size.cause else ""))
        elif size.throughput is None:
            fix = "let it train on a DataLoader, or report hpckit.log(global_samples_per_s=...)"
            findings.append(Finding(ID, "unknown", f"{name} has no throughput in samples/s", fix=fix))
        else:
            if previous and previous.throughput and previous.ranks < size.ranks:
                findings.append(_judge_speedup(previous, size, size.throughput / previous.throughput))
            previous = size
    return findings


def _judge_speedup(previous: _Size, size: _Size, speedup: float) -> Finding:
    message = f"{counted(size.ranks, 'rank')} ran {speedup:.2f} times as fast as {previous.ranks}"
    cause = size.cause
    if cause is None or cause.status != "fail":
        if speedup - 1 > _MIN_GAIN * (size.ranks / previous.ranks - 1):
            return Finding(ID, "pass", message)
        message += ", so the added ranks gave no more speed"
    if cause:
        message = f"{message}: {cause.message} ({cause.id})"
        return Finding(ID, cause.status, message, cause.ranks, cause.evidence, cause.fix)
    reason, fix = _find_bottleneck(size.data)
    return Finding(ID, "warn", f"{message}: {reason}", fix=fix)


def _find_bottleneck(data: RunData) -> tuple[str, str]:
    """Return why a run is slow, and the fix."""
    steps = data.recorded[data.recorded["source"] == "probe"]  # of a large run, the means over its ranks
    step_s = column(steps, "step_time_s")
    loading = (column(steps, "data_time_s").fillna(0) / step_s).dropna().median()
    waiting = 1 - (column(steps, "own_time_s") / step_s).dropna().median()
    cores = {rank.host: len(rank.placement.cpus or ()) for rank in data.ranks}
    unbound = len({rank.cpus for rank in data.ranks}) == 1 and len(cores) == 1
    if loading > _LARGE_SHARE:
        fix = "use more DataLoader workers, or put the data on a node-local or faster disk"
        return f"{loading:.0%} of each step is spent waiting for data", fix
    if unbound and 0 < max(cores.values()) < len(data.ranks):
        return f"the ranks share {counted(max(cores.values()), 'core')}", "measure where each rank has cores of its own"
    if waiting > _LARGE_SHARE:
        fix = "give each rank more work between all-reduces, with a larger batch or grad_accum, and check the network"
        return f"{waiting:.0%} of each step is spent in collectives", fix
    return "the records show no reason", "profile a step: a part that does not shrink with the batch may dominate it"
