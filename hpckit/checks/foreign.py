"""The checks of a job that hpckit did not launch, as far as its log files bear them."""

from dataclasses import replace

import numpy as np

from hpckit.checks import loss_curve, throughput
from hpckit.checks.expectation import last_reported
from hpckit.checks.job_secrets import secrets_behind
from hpckit.diagnosis import diagnose
from hpckit.model.finding import CheckResult, Evidence, Finding, by_severity
from hpckit.model.text import counted, name_ranks
from hpckit.readers.text.reports import GENERAL
from hpckit.tables.foreign import ForeignLogs
from hpckit.tables.metrics import column, reported
from hpckit.tables.world import Said, World

_NOISY = 0.3
_LOW = 0.5  # below the cross-entropy of a guess between two classes
_RECORD = "run it with `hpckit run` or `hpckit record`, which measure this"


def check_logs(logs: ForeignLogs) -> CheckResult:
    causes = diagnose([reading.path for reading in logs.readings if reading.is_text])
    causes = [_unless_restarted(cause, logs) for cause in causes]
    findings = [_world_size(logs.world), _loss_curve(logs), _throughput(logs)]
    if any(cause.id == "nan-loss" for cause in causes):  # said already
        findings = [each for each in findings if each.id != loss_curve.ID or each.status == "unknown"]
    # A failure explains what the other checks see; a warning does not stand before their failures.
    findings = sorted([*causes, *by_severity(findings)], key=lambda finding: finding.status != "fail")
    return CheckResult(findings, secrets_behind(logs, findings))


def final_values(logs: ForeignLogs) -> dict[str, float | None]:
    """By the names that `expect` uses. Of the training metrics only those that have one meaning in every format."""
    values = {name: value for name, value in last_reported(logs.metrics).items() if name.endswith(("loss", "accuracy"))}
    rate = throughput.steady_samples_per_s(logs)
    return {**values, "loss": loss_curve.final_loss(logs.curve), "global_samples_per_s": rate}


def _unless_restarted(cause: Finding, logs: ForeignLogs) -> Finding:
    """Work after Slurm's notice may be a grace period's, but not if its steps have gone back."""
    if cause.status != "fail" or cause.id not in ("preempted", "node-failure", "time-limit") or not cause.evidence:
        return cause
    notice, rows = cause.evidence[0], logs.training
    rows = rows[rows["file"] == notice.file] if len(rows) else rows
    later = column(rows, "_line") > (notice.line or np.inf)
    if not later.any() or later.all() or rows["attempt"][later].max() <= rows["attempt"][~later].max():
        return cause
    return replace(cause, status="warn", message=f"{cause.message}, and then started again")


def _world_size(world: World) -> Finding:
    if world.stated is None:
        seen = f"; lines come from {name_ranks(world.seen)}" if world.seen else ""
        started = f"; {counted(world.launched, 'rank')} were to start" if world.launched else ""
        fix = f"print the rank and the world size in every process, or {_RECORD}"
        return Finding("world-size", "unknown", f"no line gives the size of a process group{seen}{started}", fix=fix)
    size, witness = world.stated[1].size or 0, world.stated[1].witness
    evidence = [_evidence(world.stated)]
    if size == 1 and (alone := _each_alone(world)):
        return alone
    if world.launched and size < world.launched and witness == "library":
        message = f"the launcher started {counted(world.launched, 'rank')}, but the log gives a world size of {size}"
        fix = "call init_process_group() without a rank or world size of your own, so that it takes the launcher's"
        return Finding("world-size", "warn", message, evidence=evidence, fix=fix)
    if size > 1 and world.seen == set(range(size)):
        return Finding(
            "world-size", "pass", f"the log gives a world size of {size}, and shows every rank", [], evidence
        )
    if size == world.launched and (size > 1 or witness != "setting"):
        return Finding("world-size", "pass", f"{counted(size, 'rank')}: launcher and program agree", [], evidence)
    message = f"the log gives a world size of {size}, with nothing to confirm it"
    return Finding("world-size", "unknown", message, evidence=evidence, fix=_RECORD)


def _each_alone(world: World) -> Finding | None:
    """Several processes that each call themselves rank 0 of 1."""
    said = [each for each in world.said if each[1].size == 1 and each[1].witness in ("library", "group")]
    by_writer = {(claim.label.task, claim.label.local_rank, claim.label.rank): (path, claim) for path, claim in said}
    by_writer.pop((None, None, None), None)
    fix = "start the ranks with torchrun, or set RANK and WORLD_SIZE from SLURM_PROCID and SLURM_NTASKS"
    if len(by_writer) > 1:
        ranks = sorted({rank for _, _, rank in by_writer if rank is not None})
        message = f"{len(by_writer)} processes each have a world size of 1, so each works alone"
        return Finding("world-size", "fail", message, ranks, [_evidence(each) for each in by_writer.values()][:4], fix)
    started = world.launched or world.tasks or 0
    if started > 1 and len(said) >= started:
        message = f"{started} processes were started, and as many lines give a world size of 1: each may work alone"
        return Finding("world-size", "warn", message, evidence=[_evidence(each) for each in said[:4]], fix=fix)
    return None


def _evidence(said: Said) -> Evidence:
    return Evidence(str(said[0]), said[1].line, said[1].text)


def _loss_curve(logs: ForeignLogs) -> Finding:
    curve, unit, rows = logs.curve, logs.step_unit, logs.training
    if curve.empty:
        why = "; ".join(logs.lacks()) if logs.metrics.empty else f"the files have {_names(logs)}"
        fix = "if the program prints one, describe its lines in a file in log_formats/"
        return Finding(loss_curve.ID, "unknown", f"no training loss was found: {why}", fix=fix)
    if alarm := loss_curve.non_finite(curve, lambda step: _first_non_finite(logs), unit):
        return alarm
    finite = curve["loss"][np.isfinite(curve["loss"])].to_numpy(float)
    first, last = int(curve["step"].iloc[0]), int(curve["step"].iloc[-1])
    resumed = first > max(last / 5, 2 * (last - first) / max(len(curve) - 1, 1), 1)
    span = last - first if resumed else last + (unit == "epoch" and first == 0)
    finding = loss_curve.judge(finite, span, unit)
    flat = finding.message.startswith("stayed flat")
    unranked_files = rows.loc[rows["rank"].isna() & (rows["attempt"] == rows["attempt"].max()), "_file"].nunique()
    doubts = {
        "the log begins late in the training": flat and resumed,
        "it may have fallen before the first report": flat and (first > 10 or unit != "step") and finite.mean() < _LOW,
        "it is too noisy to be sure": flat and finite.std() > _NOISY * abs(finite.mean()),
        "this is one loss of several": rows["_part"].any(),
        "in reinforcement learning that is normal": column(logs.metrics, "reward").notna().any(),
        "the files may be of different jobs": unranked_files > 1,
    }
    if finding.status == "warn" and (doubt := next((text for text, holds in doubts.items() if holds), None)):
        return replace(finding, status="unknown", message=f"{finding.message}; but {doubt}", fix="")
    return finding


def _names(logs: ForeignLogs) -> str:
    sources = ", ".join(sorted(set(logs.metrics["source"]) - {GENERAL}))
    return f"other metrics only{f' ({sources})' if sources else ''}, which `hpckit collect` shows"


def _first_non_finite(logs: ForeignLogs) -> tuple[list[int], list[Evidence]]:
    rows = logs.training[logs.training["attempt"] == logs.training["attempt"].max()]
    first = rows[reported(rows, "loss") & ~np.isfinite(rows["loss"])].head(1)
    places = zip(first["file"], first["_line"], first["loss"], strict=True)
    return [], [Evidence(file, int(line) or None, f"loss {loss}") for file, line, loss in places]


def _throughput(logs: ForeignLogs) -> Finding:
    windows = throughput.timed_windows(logs)
    if windows is None:
        fix = f"print a rate or the time with each step, or {_RECORD}"
        return Finding(throughput.ID, "unknown", "no rate or time was found with the training steps", fix=fix)
    return throughput.judge(windows)
