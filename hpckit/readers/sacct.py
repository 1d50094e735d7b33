"""Saved output of `sacct` (JSON, parsable or in columns) and `scontrol show job`, as one kind of record."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpckit.model.units import parse_memory_mb, parse_time_s
from hpckit.readers.log_file import decoded
from hpckit.store.files import Record

_HEAD_BYTES = 1 << 16
_SACCT_HEADER = re.compile(r"(?im)^(?=.*\bJobID(?:Raw)?\b)(?=.*\b(?:State|ExitCode|Elapsed|MaxRSS)\b)[^\n=:{]*$")
_SCONTROL_JOB = re.compile(r"(?m)^ *JobId=\d+ (?:\S+=\S+ )*JobName=")
_SCONTROL_NAMES = {"jobstate": "state", "runtime": "elapsed", "numnodes": "nnodes", "numtasks": "ntasks"}


def read_jobs(path: Path) -> list[Record]:
    """A record for each job and step (`12.batch`); none if the file is something else.

    Keys: `source job_id name state exit_code signal nodes node_count tasks elapsed_s max_rss_bytes line`. None is
    "not known". `nodes` is Slurm's node list, and `state` its first word.
    """
    pieces = decoded(path, _HEAD_BYTES)
    head = next(pieces, b"")
    start = _plain(head)
    as_json = start.lstrip().startswith("{") and '"jobs"' in start
    # A job's log may show such output near its start, and be far too long to hold.
    if not (as_json or _SCONTROL_JOB.match(start.lstrip()) or _sacct_header(start)):
        return []
    text = _plain(b"".join([head, *itertools.islice(pieces, 1024)]))
    if as_json:
        return _from_json(text)
    return list(_from_sacct(text) if _sacct_header(start) else _from_scontrol(text))


def _plain(data: bytes) -> str:
    return re.sub(r"\r+\n?", "\n", re.sub(r"\x1b\[[0-9;]*m", "", data.decode(errors="ignore")))


def describe(record: Record) -> str:
    """`job 12 is FAILED, exit code 1, on node[1-2], peak memory 3.1 GiB`"""
    peak = record.get("max_rss_bytes")
    parts = (
        f"{'step' if '.' in record['job_id'] else 'job'} {record['job_id']} is {record['state']}",
        record.get("exit_code") and f"exit code {record['exit_code']}",
        record.get("signal") and record["signal"] < 65 and f"signal {record['signal']}",  # 125 stands for out of memory
        record.get("nodes") and f"on {record['nodes']}",
        peak and f"peak memory {peak / 2**30:.3g} GiB",
    )
    return ", ".join(part for part in parts if part)


def _sacct_header(text: str) -> re.Match[str] | None:
    return _SACCT_HEADER.search("\n".join(line[:4000] for line in text.split("\n", 3)[:3]))


def _from_scontrol(text: str) -> Iterator[Record]:
    starts = [match.start() for match in _SCONTROL_JOB.finditer(text)]
    for start, end in itertools.pairwise([*starts, len(text)]):
        pairs = re.findall(r"(?<!\S)(\w+)=(\S*)", text[start:end].partition("\n\n")[0][:_HEAD_BYTES])
        fields = {_SCONTROL_NAMES.get(name.lower(), name.lower()): value for name, value in reversed(pairs)}
        yield _record("scontrol", fields, text.count("\n", 0, start) + 1)


def _from_sacct(text: str) -> Iterator[Record]:
    lines = text.split("\n")
    first = next(index for index, line in enumerate(lines) if _sacct_header(line))
    header, body = lines[first], list(enumerate(lines[first + 1 :], first + 2))
    if body and re.fullmatch(r"[- ]*-[- ]*", body[0][1]):
        spans = [match.span() for match in re.finditer("-+", body[0][1])]
        names = [header[start:end] for start, end in spans]
        rows = [(number, [line[start:end] for start, end in spans]) for number, line in body[1:]]
    else:
        delimiter = match[1] if (match := re.match(r"\s*\w+(\W+?)\w", header)) else "|"
        names = header.split(delimiter)
        rows = list(_delimited(body, delimiter, len(names)))
    for number, cells in rows:
        fields = {name.strip().lower(): cell.strip() for name, cell in zip(names, cells, strict=False)}
        if re.match(r"\d+(?:$|[._+])", fields.setdefault("jobid", fields.get("jobidraw", ""))):
            yield _record("sacct", fields, number)


def _delimited(lines: list[tuple[int, str]], delimiter: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Slurm quotes nothing, so a line break in a command or comment continues the record."""
    first, record = 0, ""
    for number, line in lines:
        first, record = (first, f"{record}\n{line}") if record else (number, line)
        if record.count(delimiter) >= width - 1:
            yield first, record.split(delimiter)
            record = ""


def _record(source: str, fields: dict[str, str], line: int) -> Record:
    code, _, signal = fields.get("exitcode", "").partition(":")
    elapsed_s = memory_bytes = None
    with contextlib.suppress(ValueError):
        elapsed_s = parse_time_s(fields.get("elapsed", "?"))
    with contextlib.suppress(ValueError):
        memory = fields.get("maxrss", "")
        memory_bytes = int(memory) if memory.isdecimal() else parse_memory_mb(memory) << 20
    nodes = fields.get("nodelist")
    return {
        "source": source,
        "job_id": fields["jobid"],
        "name": fields.get("jobname") or None,
        "state": fields.get("state", "").partition(" ")[0].rstrip("+") or None,
        "exit_code": _whole(code),
        "signal": _whole(signal),
        "nodes": None if nodes in ("", "(null)", "None assigned") else nodes,
        "node_count": _whole(fields.get("nnodes") or fields.get("allocnodes")),
        "tasks": _whole(fields.get("ntasks")),
        "elapsed_s": _whole(fields.get("elapsedraw")) or elapsed_s,
        "max_rss_bytes": memory_bytes,
        "line": line,
    }


def _from_json(text: str) -> list[Record]:
    try:
        jobs = json.loads(text)["jobs"]
    except (ValueError, RecursionError, KeyError):
        return []
    records = []
    for job in jobs if isinstance(jobs, list) else []:
        if _at(job, "job_id") is not None and _at(job, "state.current", "state", "job_state") is not None:
            steps = [_json_record(step, _step_id(job, step)) for step in job.get("steps") or []]
            records += [_json_record(job, str(job["job_id"])), *steps]
    return records


def _step_id(job: Record, step: Record) -> str:
    name = str(_at(step, "step.id.step_id", "step.id", "step.name"))
    return name if "." in name else f"{job['job_id']}.{name}"


def _json_record(entry: Record, job_id: str) -> Record:
    peaks = _at(entry, "tres.requested.max", plain=False) or []
    return {
        "source": "sacct",
        "job_id": job_id,
        "name": _at(entry, "name", "step.name"),
        "state": _at(entry, "state.current", "state", "job_state"),
        "exit_code": _whole(_at(entry, "exit_code.return_code", "exit_code")),
        "signal": _whole(_at(entry, "exit_code.signal.id", "exit_code.signal.signal_id")),
        "nodes": _at(entry, "nodes.range", "nodes"),
        "node_count": _whole(_at(entry, "allocation_nodes", "nodes.count", "node_count")),
        "tasks": _whole(_at(entry, "tasks.count", "tasks")),
        "elapsed_s": _whole(_at(entry, "time.elapsed")),
        "max_rss_bytes": next((_at(peak, "count") for peak in peaks if _at(peak, "type") == "mem"), None),
        "line": None,
    }


def _at(entry: Any, *paths: str, plain: bool = True) -> Any:
    """The value at the first path that has one. From 23.02 on, numbers are wrapped and states are lists."""
    for path in paths:
        value = entry
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if plain and isinstance(value, list):
            value = value[0] if value else None
        if isinstance(value, dict):
            value = value.get("number") if value.get("set") else None
        if value is not None:
            return value
    return None


def _whole(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None
