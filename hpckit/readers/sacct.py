"""Reads saved output of `sacct` (JSON, parsable or in columns) and `scontrol show job` into one kind of record."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpckit.model.text import decode, strip_ansi
from hpckit.model.units import parse_memory_mb, parse_time_s
from hpckit.readers.log_file import HEAD_BYTES, read_document_bytes, read_head
from hpckit.store.files import Record

_SACCT_HEADER = re.compile(r"(?im)^(?=.*\bJobID(?:Raw)?\b)(?=.*\b(?:State|ExitCode|Elapsed|MaxRSS)\b)[^\n=:{]*$")
_SCONTROL_JOB = re.compile(r"(?m)^ *JobId=\d+ (?:\S+=\S+ )*JobName=")
_SCONTROL_NAMES = {"jobstate": "state", "runtime": "elapsed", "numnodes": "nnodes", "numtasks": "ntasks"}


def read_jobs(path: Path) -> list[Record]:
    """Read a record for each job and step (such as `12.batch`). Returns none if the file is something else.

    The keys are `source job_id name state exit_code signal nodes node_count tasks elapsed_s max_rss_bytes line`, with
    None for unknown. `nodes` is Slurm's node list, and `state` is the first word of Slurm's state.
    """
    # Only the start decides: a job's log may contain such output, and be far too long to load.
    start = _to_text(read_head(path))
    if start.lstrip().startswith("{") and '"jobs"' in start:
        parse = _from_json
    elif _sacct_header(start):
        parse = _from_sacct
    elif _SCONTROL_JOB.match(start.lstrip()):
        parse = _from_scontrol
    else:
        return []
    return list(parse(_to_text(read_document_bytes(path))))


def _to_text(data: bytes) -> str:
    return re.sub(r"\r+\n?", "\n", strip_ansi(decode(data)).replace("\0", ""))


def describe(record: Record) -> str:
    """Format a record, as in `job 12 is FAILED, exit code 1, on node[1-2], peak memory 3.1 GiB`."""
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
        pairs = re.findall(r"(?<!\S)(\w+)=(\S*)", text[start:end].partition("\n\n")[0][:HEAD_BYTES])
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
        rows = list(_split_records(body, delimiter, len(names)))
    for number, cells in rows:
        fields = {name.strip().lower(): cell.strip() for name, cell in zip(names, cells, strict=False)}
        if re.match(r"\d+(?:$|[._+])", fields.setdefault("jobid", fields.get("jobidraw", ""))):
            yield _record("sacct", fields, number)


def _split_records(lines: list[tuple[int, str]], delimiter: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Split parsable output into cells. Slurm quotes nothing, so a record goes on until it has all its cells."""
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
        "exit_code": _to_int(code),
        "signal": _to_int(signal),
        "nodes": None if nodes in ("", "(null)", "None assigned") else nodes,
        "node_count": _to_int(fields.get("nnodes") or fields.get("allocnodes")),
        "tasks": _to_int(fields.get("ntasks")),
        "elapsed_s": _to_int(fields.get("elapsedraw")) or elapsed_s,
        "max_rss_bytes": memory_bytes,
        "line": line,
    }


def _from_json(text: str) -> Iterator[Record]:
    try:
        jobs = json.loads(text)["jobs"]
    except (ValueError, RecursionError, KeyError):
        return
    for job in jobs if isinstance(jobs, list) else []:
        if _lookup(job, "job_id") is not None and _lookup(job, "state.current", "state", "job_state") is not None:
            yield _json_record(job, str(job["job_id"]))
            yield from (_json_record(step, _step_id(job, step)) for step in job.get("steps") or [])


def _step_id(job: Record, step: Record) -> str:
    name = str(_lookup(step, "step.id.step_id", "step.id", "step.name"))
    return name if "." in name else f"{job['job_id']}.{name}"


def _json_record(entry: Record, job_id: str) -> Record:
    peaks = _lookup(entry, "tres.requested.max", unwrap_list=False) or []
    return {
        "source": "sacct",
        "job_id": job_id,
        "name": _lookup(entry, "name", "step.name"),
        "state": _lookup(entry, "state.current", "state", "job_state"),
        "exit_code": _to_int(_lookup(entry, "exit_code.return_code", "exit_code")),
        "signal": _to_int(_lookup(entry, "exit_code.signal.id", "exit_code.signal.signal_id")),
        "nodes": _lookup(entry, "nodes.range", "nodes"),
        "node_count": _to_int(_lookup(entry, "allocation_nodes", "nodes.count", "node_count")),
        "tasks": _to_int(_lookup(entry, "tasks.count", "tasks")),
        "elapsed_s": _to_int(_lookup(entry, "time.elapsed")),
        "max_rss_bytes": next((_lookup(peak, "count") for peak in peaks if _lookup(peak, "type") == "mem"), None),
        "line": None,
    }


def _lookup(entry: Any, *paths: str, unwrap_list: bool = True) -> Any:
    """Return the value at the first dotted path that has one. From Slurm 23.02, numbers and states are wrapped."""
    for path in paths:
        value = entry
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if unwrap_list and isinstance(value, list):
            value = value[0] if value else None
        if isinstance(value, dict):
            value = value.get("number") if value.get("set") else None
        if value is not None:
            return value
    return None


def _to_int(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None
