"""The latest step, loss and throughput of a live run, from the end of a few files and without pandas."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from hpckit.model.status import Progress
from hpckit.readers.reports import NumberSpan
from hpckit.store.attempt import WrapperFiles
from hpckit.store.files import Record, parse_records, read_part, read_tail
from hpckit.store.records import parse_metrics
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.rules.names import split_and_column, standard_metric

_TAIL_BYTES, _HEAD_BYTES = 8192, 65_536
_FILES_FOR_TOPOLOGY = 2  # the first may be torchrun's own
_TAIL_LINES = 30
_MAX_RANKS, _MAX_HOSTS = 32, 8  # that are read, since a live view does so every few seconds

Item = TypeVar("Item")


def read_progress(directory: RunDirectory) -> Progress:
    attempt = directory.latest_attempt()
    if attempt is None:
        return Progress()
    hosts = attempt.hosts()
    # In a pipeline, only the last stage has a loss.
    files = [
        events for host in _ends(hosts, _MAX_HOSTS) for each in attempt.wrappers_on(host) for events in each.events
    ]
    tails = [
        parse_metrics(read_tail(WrapperFiles.metrics_beside(each), _TAIL_BYTES)) for each in _ends(files, _MAX_RANKS)
    ]
    plan = directory.plan
    replicas = (plan.data_parallel or plan.world_size // _ranks_per_replica(files)) if plan else None
    best = _from_records(tails, replicas)
    if best.step is not None or best.loss is not None:
        return best
    logs = [each.log for host in _ends(hosts, 2) for each in _ends(attempt.wrappers_on(host), 2)]
    printed = [found for found in map(_from_log, dict.fromkeys(logs)) if found]
    losses = [each.loss for each in printed if each.step == printed[0].step and each.loss is not None]
    return replace(printed[0], loss=sum(losses) / len(losses)) if printed else best


def _ranks_per_replica(events_files: list[Path]) -> int:
    """Read how many ranks work on the same samples from a rank's topology, which is among its first events."""
    heads = (parse_records(read_part(file, 0, _HEAD_BYTES)) for file in events_files[:_FILES_FOR_TOPOLOGY])
    counts = [each.get("ranks_per_replica") for head in heads for each in head if each.get("event") == "topology"]
    return max((count for count in counts if type(count) is int and count > 0), default=1)


def _ends(items: list[Item], count: int) -> list[Item]:
    """Return all of `items` if there are at most `count`, else that many from the two ends."""
    return items if len(items) <= count else items[: count // 2] + items[-count // 2 :]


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


def _from_records(tails: list[list[Record]], replicas: int | None) -> Progress:
    """Return the latest step that all these ranks have reported, with their mean loss."""
    probed = [[row for row in rows if row.get("source") == "probe"] for rows in tails]
    with_loss = [[row for row in rows if "loss" in row] for rows in probed]
    ranks = next(
        (found for each in (map(_logged, tails), with_loss, probed) if (found := list(filter(None, each)))), []
    )
    if not ranks:
        return Progress()
    by_step = [{row.get("step"): row for row in rows} for rows in ranks]
    in_all = (row for row in reversed(ranks[0]) if all(row.get("step") in rows for rows in by_step))
    step = next(in_all, ranks[0][-1]).get("step")
    latest = [rows[step] for rows in by_step if "loss" in rows.get(step, ())]
    weights = [row["samples"] if all(each.get("samples", 0) > 0 for each in latest) else 1 for row in latest]
    timed = [row for rows in probed for row in rows if row.get("step_time_s")]
    samples_per_s, tokens_per_s, steps_per_s = (_rate(timed, name) for name in ("samples", "tokens", None))
    return Progress(
        step=int(step) if step is not None and abs(step) < 2**53 else None,
        loss=sum(row["loss"] * weight for row, weight in zip(latest, weights, strict=True)) / sum(weights)
        if latest
        else None,
        global_samples_per_s=samples_per_s * replicas if samples_per_s and replicas else None,
        steps_per_s=steps_per_s,
        global_tokens_per_s=tokens_per_s * replicas if tokens_per_s and replicas else None,
    )


def _logged(rows: list[Record]) -> list[Record]:
    """Return the training losses of `hpckit.log`, without the summaries that a few rows are enough to tell."""
    logged = [row | {"loss": row[name]} for row in rows if row.get("source") == "api" and (name := _loss_name(row))]
    with_step = [row for row in logged if "step" in row and "_default_step" not in row]
    if len(with_step) > 1 and with_step[-1]["step"] < with_step[-2]["step"]:
        with_step.pop()
    return with_step or logged


def _loss_name(row: Record) -> str | None:
    """Return the name under which a row of `hpckit.log` has a training loss."""
    names = {}
    for name in row:
        split, column = split_and_column(name)
        standard = ("loss", -1) if column == "loss" else standard_metric(column)
        if standard and standard[0] == "loss" and (split or row.get("split", "train")) == "train":
            names[name] = standard[1], bool(split)
    return min(names, key=names.__getitem__, default=None)


def _rate(timed: list[Record], name: str | None) -> float | None:
    """Return one rank's samples or tokens a second, if all rows have them; with None, its steps."""
    seconds = sum(row["step_time_s"] for row in timed)
    if not seconds or (name and any(name not in row for row in timed)):
        return None
    return float(sum(row[name] if name else 1 for row in timed) / seconds)
