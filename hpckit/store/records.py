"""What the records of a run look like. One that does not fit is passed over, as a torn line is.

So the code that uses them can rely on their types. An event or a field that is not named here may be anything.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpckit.model.limits import MAX_POINTS, MAX_RANKS
from hpckit.model.status import ENDED_STATES
from hpckit.model.text import valid_text
from hpckit.store.files import Record, parse_record, parse_records, read_bytes

TEXT_COLUMNS = ("source", "split")  # of a metrics file; all others hold numbers
Shape = Callable[[Any], bool]


def _of_type(kind: type) -> Shape:
    return lambda value: type(value) is kind


def _between(low: float, high: float, kinds: tuple[type, ...] = (int,)) -> Shape:
    return lambda value: type(value) in kinds and low <= value <= high


def _maybe(shape: Shape) -> Shape:
    return lambda value: value is None or shape(value)


def _list(shape: Shape) -> Shape:
    return lambda value: type(value) is list and all(map(shape, value))


def _mapping(shape: Shape) -> Shape:
    return lambda value: type(value) is dict and all(map(shape, value.values()))


def _row(*shapes: Shape) -> Shape:
    return lambda value: (
        type(value) is list
        and len(value) == len(shapes)
        and all(fits(x) for fits, x in zip(shapes, value, strict=True))
    )


def _record(needs: str = "", /, **fields: Shape) -> Shape:
    needed = set(needs.split())

    def fits(value: Any) -> bool:
        if type(value) is not dict or not value.keys() >= needed:
            return False
        return all(shape(value[name]) for name, shape in fields.items() if name in value)

    return fits


_TEXT, _FLAG = _of_type(str), _of_type(bool)
_TEXTS = _list(_TEXT)
_WHOLE, _COUNT, _RANK = _between(-(2**53), 2**53), _between(0, 2**53), _between(0, MAX_RANKS)
_TIME = _between(0, 1e11, (int, float))
_NUMBER = _between(-1e308, 1e308, (int, float))
_PLACE = dict.fromkeys(("rank", "world_size", "local_rank", "node_rank", "group_rank"), _maybe(_RANK))
_PID = _between(0, 2**31 - 1)
_WORLD = {"rank": _RANK, "world_size": _RANK, "backend": _TEXT, "library": _TEXT}
_WEIGHTS = {"digest": _WHOLE, "shapes": _WHOLE, "sketch": _list(_maybe(_NUMBER))}
_SAMPLE = "digest sketch shapes complete sharded"
_JOB = {"scheduler": _TEXT, "job_id": _maybe(_TEXT), "host": _TEXT, "run_dir": _TEXT, "workdir": _TEXT}
_GIT = {"commit": _maybe(_TEXT), "dirty": _maybe(_FLAG)}

_EVENT = _record("event", event=_TEXT, time=_TIME)
_EVENTS = {
    # Of the batch script, the wrapper and the watchdog.
    "start": _record(
        **_PLACE,
        **_JOB,
        pid=_PID,
        devices=_TEXT,
        cpus=_TEXT,
        mpi_launcher=_TEXT,
        name=_TEXT,
        submitted=_COUNT,
        file_time=_maybe(_TIME),
    ),
    "failed_line": _record("line", line=_COUNT, log_bytes=_COUNT),
    "setup_ended": _record("exit_code", exit_code=_WHOLE),
    "end": _record("exit_code", exit_code=_WHOLE, terminated=_FLAG),
    "stopped": _record(why=_TEXT),
    "successor": _record(**_JOB),
    "hang": _record("request idle_s", request=_TEXT, idle_s=_TIME),
    # Of the probe.
    "process": _record(**_PLACE, pid=_PID, spawn_index=_RANK),
    "environment": _record(python=_TEXT, executable=_TEXT, modules=_TEXTS, variables=_mapping(_TEXT)),
    "versions": _record(**dict.fromkeys(("torch", "cuda", "nccl", "driver"), _maybe(_TEXT))),
    "group": _record("rank world_size", **_WORLD),
    "mpi": _record("rank world_size", **_WORLD, loaded=_TEXTS, imported_by=_maybe(_TEXT)),
    "training": _record(other_libraries=_TEXTS, backends=_maybe(_TEXTS)),
    "placement": _record(
        cpus=_maybe(_list(_RANK)),
        threads=_COUNT,
        devices=_maybe(_TEXT),
        gpu=_maybe(_record("index", index=_maybe(_COUNT), uuid=_maybe(_TEXT))),
    ),
    "weights": _record(
        "step",
        **dict.fromkeys(("step", "applied", "collectives"), _COUNT),
        optimizer=_maybe(_record(_SAMPLE, **_WEIGHTS)),
        models=_list(_record(f"{_SAMPLE} group", **_WEIGHTS, group=_row(_RANK, _RANK), backend=_TEXT)),
    ),
    "saved": _record("step optimizer", step=_COUNT, optimizer=_record("digest", digest=_WHOLE)),
    "batch": _record(
        "step", step=_COUNT, **dict.fromkeys(("loader", "model", "loader_rows", "model_rows", "passes"), _maybe(_WHOLE))
    ),
    "recipe": _record(
        "optimizer settings",
        optimizer=_TEXT,
        settings=_of_type(dict),
        batch_norm=_maybe(_TEXT),
        code=_maybe(_mapping(_WHOLE)),
    ),
    "traffic": _record(largest_elements=_maybe(_WHOLE)),
    "pipeline": _record(stages=_list(_RANK)),
    "gpu_memory": _record("peak_bytes", peak_bytes=_COUNT),
    "stack": _record(
        "frames",
        frames=_list(_row(_TEXT, _maybe(_WHOLE), _TEXT, _TEXT)),
        **dict.fromkeys(("step", "sequence"), _maybe(_COUNT)),
        **dict.fromkeys(("request", "waiting_in", "handling"), _maybe(_TEXT)),
        idle_s=_maybe(_NUMBER),
    ),
    "exception": _record(traceback=_TEXT, own_hook=_FLAG),
    "collective_error": _record(error=_TEXT),
    "probe_error": _record(where=_TEXT, error=_TEXT),
    "abort": _record("exit_code", exit_code=_WHOLE),
    "child_exit": _record(pid=_PID, exit_code=_maybe(_WHOLE)),
    "exit": _record(step=_COUNT),
    "exec": _record(step=_COUNT),
}
_POINT = _between(0, MAX_POINTS)
_WRITTEN = _mapping(_row(_COUNT, _COUNT))
_FILES = {
    "run.json": _record(
        created=_TIME,
        id=_TEXT,
        git=_maybe(_record(**_GIT)),
        named_files=_TEXTS,
        written=_WRITTEN,
    ),
    "git.json": _record("commit dirty", **_GIT),
    "submitting.json": _record(
        "host pid time",
        host=_TEXT,
        pid=_maybe(_PID),
        time=_TIME,
        scheduler=lambda name: name in ("slurm", "local"),  # it chooses a module
        known=_TEXTS,
        points=_list(_POINT),
        array=_FLAG,
    ),
    "submission.json": _record(
        **_JOB, batches=_list(_record("scheduler job_id points array", **_JOB, points=_list(_POINT)))
    ),
    "outcome.json": _record("state", state=lambda state: state in ENDED_STATES, reason=_TEXT),
    "after.json": _record(runs=_TEXTS),
    "sweep.json": _record(
        "points",
        max_parallel=_maybe(_COUNT),
        written=_WRITTEN,
        points=_list(_record("variant values", variant=_POINT, values=_of_type(dict))),
    ),
}


def read_record(path: Path) -> Record:
    """A JSON file; empty if it is missing or damaged."""
    record = parse_record(read_bytes(path)) or {}
    return record if path.name not in _FILES or _FILES[path.name](record) else {}


def read_event_list(path: Path) -> tuple[list[Record], bool]:
    """The sound events of a JSON Lines file, and whether those are all that it has."""
    lines = [line for line in read_bytes(path).splitlines() if line]
    events = [event for event in map(parse_record, lines) if event is not None and _fits(event)]
    return events, 0 < len(events) == len(lines)


def read_events(path: Path) -> dict[str, Record]:
    """The last event of each kind in a file."""
    return {event["event"]: event for event in read_event_list(path)[0]}


def parse_metrics(data: bytes) -> list[Record]:
    """The whole rows of a metrics file, with only the values that are of their column's type."""
    return [
        {valid_text(name): typed for name, value in row.items() if (typed := _metric(name, value)) is not None}
        for row in parse_records(data)
    ]


def _metric(name: str, value: object) -> str | float | None:
    if name in TEXT_COLUMNS:
        return valid_text(value) if isinstance(value, str) else None
    return float(value) if isinstance(value, float) or (isinstance(value, int) and _NUMBER(int(value))) else None


def _fits(event: Record) -> bool:
    return _EVENT(event) and (event["event"] not in _EVENTS or _EVENTS[event["event"]](event))
