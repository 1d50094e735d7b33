"""The latest step, loss and throughput of a live run, from the end of a few files and without pandas."""

import contextlib
from pathlib import Path

from hpckit.model.status import Progress
from hpckit.readers.reports import NumberSpan
from hpckit.store.files import Record, read_tail
from hpckit.store.records import parse_metrics
from hpckit.store.run_directory import RunDirectory, WrapperFiles
from hpckit.tables.rules.names import split_and_column, standard_metric

_TAIL_BYTES = 8192
_TAIL_LINES = 30


def read_progress(directory: RunDirectory) -> Progress:
    attempt = directory.latest_attempt()
    if attempt is None:
        return Progress()
    hosts = attempt.hosts()
    # In a pipeline, only the last stage has a loss.
    ends = [
        [events for files in attempt.wrappers_on(host) for events in files.events] for host in hosts[:1] + hosts[-1:]
    ]
    candidates = dict.fromkeys(events for on_host in ends for events in on_host[:2] + on_host[-2:])
    plan = directory.plan
    replicas = (plan.data_parallel or plan.world_size) if plan else None
    best = Progress()
    for events in candidates:
        progress = _from_file(WrapperFiles.metrics_beside(events), replicas)
        if progress.loss is not None:
            return progress
        best = progress if best.step is None else best
    logs = [files.log for host in hosts[:1] + hosts[-1:] for files in _ends(attempt.wrappers_on(host))]
    return best if best.step is not None else next(filter(None, map(_from_log, dict.fromkeys(logs))), best)


def _ends(wrappers: list[WrapperFiles]) -> list[WrapperFiles]:
    return wrappers[:1] + wrappers[-1:]


def _from_log(path: Path) -> Progress | None:
    """Find the last training loss that a program without the probe has printed."""
    tail = read_tail(path, _TAIL_BYTES)
    if not tail.endswith((b"\n", b"]")):  # half a number may be there; a progress bar has no line feed
        tail = tail[: max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1]
    if not tail:
        return None
    from hpckit.readers.text.formats import load_formats, normalize_text, parse_line

    formats = load_formats()
    for line in normalize_text(tail).decode(errors="replace").splitlines()[::-1][:_TAIL_LINES]:
        for report in parse_line(line, formats, False, None).reports:
            kind = report.kind
            if "loss" in report.values and kind.split in (None, "train") and not (kind.doubtful or kind.summary):
                loss, step = (_number(line, report.values.get(name)) for name in ("loss", "step"))
                if loss is not None and not (loss < 0 and "loss" in kind.never_negative):
                    return Progress(step=int(step) if step is not None and abs(step) < 2**53 else None, loss=loss)
    return None


def _number(line: str, value: NumberSpan | None) -> float | None:
    text = line[value.start : value.end] if value else ""
    if value and ("," not in text or "." in text):  # whether `2,125` has a decimal comma takes the whole log
        with contextlib.suppress(ValueError):
            return float(text.replace(",", "")) * value.scale
    return None


def _from_file(path: Path, replicas: int | None) -> Progress:
    rows = parse_metrics(read_tail(path, _TAIL_BYTES))
    probed = [row for row in rows if row.get("source") == "probe"]
    logged = [row | {"loss": row[name]} for row in rows if row.get("source") == "api" and (name := _loss_name(row))]
    with_step = [row for row in logged if "step" in row and "_default_step" not in row]  # the others are summaries
    latest = next(reversed(with_step or logged or probed), None)
    if latest is None:
        return Progress()
    step = latest.get("step")
    samples_per_s, steps_per_s = _rates(probed)
    return Progress(
        step=int(step) if step is not None and abs(step) < 2**53 else None,
        loss=latest.get("loss"),
        global_samples_per_s=samples_per_s * replicas if samples_per_s and replicas else None,
        steps_per_s=steps_per_s,
    )


def _loss_name(row: Record) -> str | None:
    """Return the name under which a row of `hpckit.log` has a training loss."""
    names = {}
    for name in row:
        split, column = split_and_column(name)
        standard = ("loss", -1) if column == "loss" else standard_metric(column)
        if standard and standard[0] == "loss" and (split or row.get("split", "train")) == "train":
            names[name] = standard[1], bool(split)
    return min(names, key=names.__getitem__, default=None)


def _rates(rows: list[Record]) -> tuple[float | None, float | None]:
    timed = [row for row in rows if row.get("step_time_s")]
    seconds = sum(row["step_time_s"] for row in timed)
    if not seconds:
        return None, None
    samples = sum(row["samples"] for row in timed) if all("samples" in row for row in timed) else None
    return samples and samples / seconds, len(timed) / seconds
