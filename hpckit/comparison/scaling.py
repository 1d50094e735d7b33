"""How a job's speed grows with its ranks, and why it does not."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from hpckit.checks.runner import run_checks
from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding, by_severity
from hpckit.model.text import counted
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData

ID = "scaling"
_NO_GAIN = 0.15  # of the gain that the added ranks could have brought
_LARGE_SHARE = 0.3  # of a step
_REPEATED_WORK = ("mpi-launcher-mismatch", "world-size", "sharding")
_REASONS = (*_REPEATED_WORK, "nccl-socket-fallback", "backend", "straggler", "placement")


@dataclass(frozen=True)
class _Size:
    data: RunData
    ranks: int
    batch: float | None
    rate: float | None  # samples a second that are not another rank's over again
    cause: Finding | None


def study(runs: Sequence[RunData]) -> tuple[pd.DataFrame, list[Finding]]:
    """Each run is held against the smallest that has a rate."""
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
            "global_samples_per_s": pd.Series([size.rate for size in sizes], dtype=float),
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
    problems = {each.id: each for each in reversed(findings) if each.status in ("fail", "warn")}
    cause = next((problems[name] for name in _REASONS if name in problems), None)
    rate = data.throughput.global_samples_per_s if data.throughput else None
    batch = data.curve["samples"].astype(float).diff().div(data.curve["step"].astype(float).diff()).median()
    if data.state in ("failed", "pending"):
        return _Size(data, ranks, None, None, next(iter(problems.values()), None) and findings[0])
    if rate and cause and cause.status == "fail" and cause.id in _REPEATED_WORK:
        # Ranks that repeat one another's work have done no more than one of them.
        copies = len(cause.ranks) // max((rank.library_world_size or 1) for rank in data.ranks) or 1
        copies = len(cause.ranks) if cause.id == "sharding" else copies
        rate, batch = rate / copies, batch / copies
    return _Size(data, ranks, None if pd.isna(batch) else batch, rate, cause)


def _findings(sizes: list[_Size]) -> list[Finding]:
    findings, before = [], None
    for size in sizes:
        name = f"{counted(size.ranks, 'rank')} ({size.data.name})"
        if size.data.state in ("timeout", "cancelled"):
            message = f"{name} did not complete ({size.data.state}), so its rate covers only a part"
            findings.append(Finding(ID, "warn", message, fix="see `hpckit check` on it, and resume the study"))
        if size.rate is None and size.data.state == "failed":
            why = f": {size.cause.message}" if size.cause else ""
            findings.append(Finding(ID, "fail", f"{name} failed{why}", fix=size.cause.fix if size.cause else ""))
        elif size.rate is None:
            fix = "let it train on a DataLoader, or report hpckit.log(global_samples_per_s=...)"
            findings.append(Finding(ID, "unknown", f"{name} has no rate in samples a second", fix=fix))
        elif before is None or before.rate is None or before.ranks == size.ranks:
            before = size
        else:
            findings.append(_step_up(before, size, size.rate / before.rate))
            before = size
    return findings


def _step_up(before: _Size, size: _Size, gain: float) -> Finding:
    said = f"{counted(size.ranks, 'rank')} ran {gain:.2f} times as fast as {before.ranks}"
    cause = size.cause
    if cause and cause.status == "fail":
        return Finding(ID, "fail", f"{said}: {cause.message} ({cause.id})", cause.ranks, cause.evidence, cause.fix)
    if gain - 1 > _NO_GAIN * (size.ranks / before.ranks - 1):
        return Finding(ID, "pass", said)
    said += ", so the added ranks gave no more speed"
    if cause:
        return Finding(ID, "warn", f"{said}: {cause.message} ({cause.id})", cause.ranks, cause.evidence, cause.fix)
    reason, fix = _where_the_time_goes(size.data)
    return Finding(ID, "warn", f"{said}: {reason}", fix=fix)


def _where_the_time_goes(data: RunData) -> tuple[str, str]:
    steps = data.recorded[data.recorded["source"] == "probe"]
    step_s = column(steps, "step_time_s")
    loading = (column(steps, "data_time_s").fillna(0) / step_s).dropna().median()
    waiting = 1 - (column(steps, "own_time_s") / step_s).dropna().median()
    cores = {rank.host: len(rank.placement.cpus or ()) for rank in data.ranks}
    unbound = len({rank.cpus for rank in data.ranks}) == 1 and len(cores) == 1
    if loading > _LARGE_SHARE:
        fix = "use more DataLoader workers, or put the data on a disk that is nearer or that the ranks do not share"
        return f"{loading:.0%} of each step is spent waiting for data", fix
    if unbound and 0 < max(cores.values()) < len(data.ranks):
        return f"the ranks share {counted(max(cores.values()), 'core')}", "measure where each rank has cores of its own"
    if waiting > _LARGE_SHARE:
        fix = "give each rank more work for each exchange, with a larger batch or grad_accum, and check the network"
        return f"{waiting:.0%} of each step is spent in collectives", fix
    return "the records show no reason", "profile a step: a part that does not shrink with the batch may dominate it"
