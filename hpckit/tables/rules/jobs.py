"""Sorts existing log files into jobs, and a job's files into attempts."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hpckit.readers.rows import Numbers, Reading
from hpckit.store.files import Record
from hpckit.tables.rules.counters import usual_stride

# Slurm's default name, submitit's, and the usual `--output=%x-%j.out`.
_JOB_IN_NAME = re.compile(
    r"slurm[-_](?P<slurm>\d+(?:_\d+)?)\.|(?P<submitit>\d+(?:_\d+)?)_\d+_log\.(?:out|err)"
    r"|(?:.*[^\d_]|.*\D_)?(?<!rank)(?<!rank[-_.])(?P<named>\d{5,}(?:_\d+)?)\.(?:out|err)"
)
SEED_IN_NAME = re.compile(r"(?i)(?<![a-z])(?P<word>seed[-_=]?)(?P<seed>\d{1,20})")
_RANK_IN_NAME = re.compile(r"(?i)rank[-_.]?\d")
_MISSED_REPORTS = 3  # between the end of one job's log and the start of the next one's
_MISSED_SHARE = 0.05
_LOSSES_COMPARED = 5
_LOSS_TOLERANCE = 0.35


@dataclass(frozen=True)
class LoggedCurve:
    steps: Numbers
    losses: Numbers
    unit: str


@dataclass
class LoggedJob:
    name: str
    attempts: list[list[Reading]]

    @property
    def readings(self) -> list[Reading]:
        return [reading for attempt in self.attempts for reading in attempt]


CurveOf = Callable[[list[Reading]], LoggedCurve]


def job_id_of(path: Path) -> int | None:
    """Read the scheduler's job id from a file's name."""
    return key[0] if (key := _job_and_task(path)) else None


def _job_and_task(path: Path) -> tuple[int, ...] | None:
    match = _JOB_IN_NAME.match(path.name)
    return tuple(map(int, match[match.lastgroup or 0].split("_"))) if match else None


def find_jobs(name: str, readings: list[Reading], curve_of: CurveOf) -> list[LoggedJob]:
    """Find the unrelated jobs among files. One that continues another is its next attempt."""
    parts, others = _split(readings, curve_of)
    jobs, others = (_joined(parts, curve_of), others) if len(parts) > 1 else ([LoggedJob(name, [[]])], readings)
    if len(jobs) == 1:
        paths = [each.path for each in readings]
        jobs[0].attempts[-1] += [_restricted(each, paths) for each in others]
        return [LoggedJob(name, jobs[0].attempts)]
    for job in jobs:
        paths = [each.path for each in job.readings]
        job.attempts[-1] += [_restricted(each, paths) for each in others if own_records(each.records, paths)]
    # The other files may have a curve, or the only sign of a failure.
    paths = [each.path for job in jobs for each in job.readings]
    others = [each for each in others if not each.records or own_records(each.records, paths) != each.records]
    return [*jobs, LoggedJob(name, [others])] if any(map(_may_tell_something, others)) else jobs


def own_records(records: list[Record], paths: list[Path]) -> list[Record]:
    """Pick from a scheduler's accounting the records of the jobs that log files are named after."""
    ids = {"_".join(map(str, key)) for path in paths if (key := _job_and_task(path))}
    return [record for record in records if record["job_id"].partition(".")[0] in ids]


_Parts = tuple[dict[str, list[Reading]], list[Reading]]  # by name, in the order in which they ran; and the rest


def _may_tell_something(reading: Reading) -> bool:
    return bool(reading.rows.size) or (reading.is_text and not (reading.skipped and reading.skipped.reason == "empty"))


def _split(readings: list[Reading], curve_of: CurveOf) -> _Parts:
    parts, others = _by_job_id(readings)
    if len(parts) > 1:
        return parts, others
    directories, others = _by_directory(readings)
    if len(directories) < 2:
        parts, others = _by_seed(readings)
        return (parts, others) if len(parts) > 1 else _one_after_another(readings, curve_of)
    parts = {}
    for directory, files in directories.items():
        inner, rest = _split(files, curve_of)
        parts |= {f"{directory}/{name}": own for name, own in inner.items()} if inner else {directory: files}
        others += rest if inner else []
    return parts, others


def _restricted(reading: Reading, paths: list[Path]) -> Reading:
    """Leave other jobs out of saved accounting. If this one completed, the file has no failure to look for."""
    own = own_records(reading.records, paths) if reading.records else []
    if not own or own == reading.records:
        return reading
    return replace(reading, records=own, is_text=any(record.get("state") != "COMPLETED" for record in own))


def _by_job_id(readings: list[Reading]) -> _Parts:
    by_id: dict[tuple[int, ...] | None, list[Reading]] = {}
    for reading in readings:
        by_id.setdefault(_job_and_task(reading.path), []).append(reading)
    others, top = by_id.pop(None, []), _common_directory(readings)
    leading = {
        key: max(files, key=lambda each: (each.rows.size > 0, ".out" in each.path.suffixes))
        for key, files in by_id.items()
    }
    return {os.path.relpath(leading[key].path, top): by_id[key] for key in sorted(filter(None, by_id))}, others


def _by_directory(readings: list[Reading]) -> _Parts:
    """Split where one source has the first rank's curve in several directories."""
    for leading in _leading_files(readings):
        if len({each.path.parent for each in leading}) > 1:
            top = _common_directory(leading)
            parts: dict[str, list[Reading]] = {_child_of(top, each): [] for each in leading}
            others: list[Reading] = []
            for reading in readings:
                parts.get(_child_of(top, reading), others).append(reading)
            return {name if name != os.curdir else top.name: files for name, files in parts.items()}, others
    return {}, readings


def _by_seed(readings: list[Reading]) -> _Parts:
    """Split files whose names give a seed, such as `lr0.1_seed2.log`, unless they are the ranks of one job."""
    for leading in _leading_files(readings):
        named = [each for each in leading if SEED_IN_NAME.search(each.path.name)]
        if len(named) > 1 and not any(_RANK_IN_NAME.search(each.path.name) for each in named):
            parts = {each.path.name: [each] for each in named}
            stems = {each.path.stem: each.path.name for each in named}
            others: list[Reading] = []
            for reading in readings:
                if all(reading is not each for each in named):
                    parts.get(stems.get(reading.path.stem, ""), others).append(reading)
            return parts, others
    return {}, readings


def _one_after_another(readings: list[Reading], curve_of: CurveOf) -> _Parts:
    """Split files without ranks that cannot be the ranks of one job: they begin at other steps, or at other times."""
    for leading in _leading_files(readings):
        if len(leading) < 2 or any("_rank" in each.rows for each in leading):
            continue
        curves = [curve_of([each]) for each in leading]
        times = sorted((*_time_span(each), index) for index, each in enumerate(leading))
        if all(earlier[1] < later[0] for earlier, later in pairwise(times)):
            order = [index for _, _, index in times]
        elif len({each.steps[0] for each in curves if len(each.steps)}) == len(curves):
            order = sorted(range(len(curves)), key=lambda index: curves[index].steps[0])
        else:
            continue
        others = [each for each in readings if all(each is not file for file in leading)]
        return {leading[index].path.name: [leading[index]] for index in order}, others
    return {}, readings


def _leading_files(readings: list[Reading]) -> list[list[Reading]]:
    """List for each source the files with a training loss of rank 0, or of a process that names no rank."""
    by_source: dict[str, list[Reading]] = {}
    for reading in readings:
        rows = reading.rows
        if rows.size and "_local_rank" not in rows:
            is_leading = rows.has_training_loss() & ~(rows.column("_rank") > 0)
            if is_leading.any():
                by_source.setdefault(reading.kinds[rows["_kind"][is_leading.argmax()]].source, []).append(reading)
    return list(by_source.values())


def _time_span(reading: Reading) -> tuple[float, float]:
    stamps = reading.rows.column("timestamp")
    stamps = stamps[~np.isnan(stamps)]
    return (stamps.min(), stamps.max()) if len(stamps) > 1 else (-np.inf, np.inf)


def _common_directory(readings: list[Reading]) -> Path:
    return Path(os.path.commonpath([os.path.abspath(each.path.parent) for each in readings] or [os.getcwd()]))


def _child_of(top: Path, reading: Reading) -> str:
    return os.path.relpath(reading.path.parent, top).split(os.sep)[0]


def _joined(parts: dict[str, list[Reading]], curve_of: CurveOf) -> list[LoggedJob]:
    """Make each part a job of its own, or the next attempt of the job that it continues best."""
    jobs: list[LoggedJob] = []
    last_curves: list[LoggedCurve] = []
    for name, files in parts.items():
        curve = curve_of(files)
        mismatches = [_mismatch(earlier, curve) for earlier in last_curves] if _is_resumed(curve) else []
        if min(mismatches, default=np.inf) > _LOSS_TOLERANCE:
            jobs.append(LoggedJob(name, [files]))
            last_curves.append(curve)
            continue
        best = int(np.argmin(mismatches))
        # Jobs in between that never trained were tries to resume this one.
        while len(jobs) > best + 1 and not len(last_curves[best + 1].steps):
            jobs[best].attempts += jobs.pop(best + 1).attempts
            del last_curves[best + 1]
        jobs[best].attempts.append(files)
        last_curves[best] = curve
    return jobs


def _is_resumed(curve: LoggedCurve) -> bool:
    """Say whether a curve begins later than a new training would make its first report."""
    if not len(curve.steps) or curve.unit == "report":
        return False
    stride = usual_stride(curve.steps)
    is_whole = (curve.steps % 1 == 0).all()
    return bool(curve.steps[0] > (max(stride, 1) if is_whole else 2 * stride))  # fractions of epochs are rounded


def _mismatch(earlier: LoggedCurve, later: LoggedCurve) -> float:
    """Measure how far the loss of `later` begins from that of `earlier` there. Infinite if their steps do not meet."""
    if not len(earlier.steps) or earlier.unit != later.unit:
        return np.inf
    first, last = later.steps[0], earlier.steps[-1]
    stride = max(usual_stride(earlier.steps), usual_stride(later.steps))
    if not earlier.steps[0] < first <= last + max(_MISSED_REPORTS * stride, _MISSED_SHARE * last):
        return np.inf
    at = int(np.searchsorted(earlier.steps, first))
    before = earlier.losses[max(min(at, len(earlier.steps) - _LOSSES_COMPARED), at - _LOSSES_COMPARED, 0) :]
    before, after = (part[np.isfinite(part)][:_LOSSES_COMPARED] for part in (before, later.losses))
    if not len(before) or not len(after):
        return _LOSS_TOLERANCE
    # The distance from the later job's first losses to the nearest of those around the same step.
    distance = np.abs(before[:, None] - after[None, :]).min()
    return float(distance / max(np.abs(before).mean(), np.abs(after).mean(), np.finfo(float).tiny))
