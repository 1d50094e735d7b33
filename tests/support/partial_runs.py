"""Turns a recorded run into what a reader would have seen while it ran."""

import json
import shutil
from pathlib import Path

from recordings import RECORDINGS

from hpckit.model.status import Status
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.run_data import RunData

# How the last rank's files reach the reader: the share of the time so far that its events and its metrics cover.
VIEWS = {"in-time": (1, 1), "late-rank": (0, 0), "late-metrics": (1, 0.5), "late-events": (0.5, 1)}


def moments(name, count):
    """Return (attempt, time) at `count` points of each attempt, most of them early, when least is on record."""
    found = []
    for attempt in sorted((RECORDINGS / name / "attempts").iterdir()):
        lines = (line for file in attempt.glob("*/*.jsonl") for line in file.read_text().splitlines())
        times = sorted(filter(None, map(_time, lines)))
        places = ((len(times) - 1) * (index / count) ** 3 for index in range(1, count + 1))
        found += [(int(attempt.name), times[int(place)]) for place in places if times]
    return found


def seen_at(name, moment, view):
    """Copy a recording as it was at one of its `moments`, and open the copy as a running job."""
    number, now = moment
    copy = Path("partial").absolute()
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(RECORDINGS / name, copy, ignore=shutil.ignore_patterns("outcome.json", "*.out"))
    for later in (path for path in (copy / "attempts").iterdir() if int(path.name) > number):
        shutil.rmtree(later)
    attempt = copy / "attempts" / str(number)
    (attempt / "batch.jsonl").write_text("".join((attempt / "batch.jsonl").read_text().splitlines(True)[:1]))
    wrappers = sorted({file.name.partition(".")[0] for file in attempt.glob("*/*.jsonl")})
    for file in attempt.glob("*/*.jsonl"):
        lines = file.read_text().splitlines(True)
        count = next((index for index, line in enumerate(lines) if (_time(line) or 0) > now), len(lines))
        if len(wrappers) > 1 and file.name.startswith(f"{wrappers[-1]}."):
            count = int(count * VIEWS[view][file.name.endswith(".metrics.jsonl")])
        if count:
            file.write_text("".join(lines[:count]) + "".join(lines[count : count + 1])[:9])  # half a line
        else:
            file.unlink()
    for log in attempt.glob("*/*.log"):
        log.write_bytes(log.read_bytes()[: log.stat().st_size // 2])
    return RunData.of_run(RunDirectory(copy), Status("running"), sampled=True)


def _time(line):
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record.get("time") or record.get("timestamp")
