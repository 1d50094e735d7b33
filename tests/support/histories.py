"""Training histories whose true tables are known, and the forms in which a program may report one."""

import csv
import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from made_up import START, MadeUpRun

import hpckit

FORMS = ("probe", "api", "api with probe", "text", "rank logs", "csv", "json", "tensorboard")
NAMES = ("{name}", "{split}_{name}", "{split}/{name}")
BATCH_SIZES = ((20, 20, 20), (20, 20, 7), (20, 20, 20, 3))  # of validation; rank r gets the r-th


@dataclass(frozen=True)
class History:
    """What happened. Steps count from 1, and each epoch ends with an evaluation."""

    ranks: int
    epochs: int
    epoch_steps: int
    every: int  # steps between two reports
    seed: int

    @property
    def steps(self):
        return list(range(self.every, self.epochs * self.epoch_steps + 1, self.every))

    def _noise(self, *place):
        return np.random.default_rng([self.seed, *place]).random()

    def samples(self, rank):
        return 8 + 24 * rank

    def loss(self, rank, step):
        return round(8 / (step / self.every) ** 0.7 + 0.1 * self._noise(rank, step), 5)

    def job_loss(self, step):
        ranks = range(self.ranks)
        return np.average([self.loss(rank, step) for rank in ranks], weights=list(map(self.samples, ranks)))

    def throughput(self, step):
        return 1000.0 + step

    def batches(self, rank, epoch):
        """The accuracy and the size of each validation batch."""
        sizes = BATCH_SIZES[rank]
        return [(round(0.3 + 0.6 * self._noise(rank, epoch, at, 1), 4), size) for at, size in enumerate(sizes)]

    def accuracy(self, epoch, ranks=None):
        values, sizes = zip(
            *(each for rank in ranks or range(self.ranks) for each in self.batches(rank, epoch)), strict=True
        )
        return np.average(values, weights=sizes)


@dataclass(frozen=True)
class Habits:
    """How the program reports it."""

    counter: str = "global"  # or "in epoch", or "in epoch, unnumbered"
    names: str = NAMES[0]
    validation: str = "once"  # or "batches at one step", or "counted batches"
    percent: bool = False
    summaries: bool = False  # an epoch's mean loss, with no step
    throughput_apart: bool = False
    newest_first: bool = False
    # At most one of these, as the index of a training report.
    accidents: dict = field(default_factory=dict)  # swapped, twice, rolled back to, or restarted at

    def attempts(self, form):
        """In a log, nothing tells a rollback from a restart."""
        is_log = form in ("text", "csv", "json", "tensorboard")
        return 2 if "restarted at" in self.accidents or (is_log and "rolled back to" in self.accidents) else 1


@st.composite
def cases(draw, form):
    every = 1 if form == "probe" else draw(st.sampled_from([1, 1, 10]))
    history = History(
        ranks=1 if form == "tensorboard" and draw(st.booleans()) else draw(st.integers(1, 3)),
        epochs=draw(st.integers(1, 3)),
        epoch_steps=every * draw(st.integers(6, 8)),
        every=every,
        seed=draw(st.integers(0, 999)),
    )
    if form == "probe":
        return history, Habits()
    is_file = form in ("csv", "json", "tensorboard")
    counter = (
        "global" if form == "tensorboard" else draw(st.sampled_from(["global", "in epoch", "in epoch, unnumbered"]))
    )
    # Away from the ends of an epoch, where a step that goes back could as well begin the next.
    place = draw(st.integers(0, history.epochs - 1)) * (history.epoch_steps // every) + draw(st.integers(2, 3))
    accident = draw(
        st.sampled_from([None, "swapped", "twice", "rolled back to", *(["restarted at"] * ("probe" not in form))])
    )
    habits = Habits(
        counter=counter,
        names=NAMES[2] if form == "tensorboard" else draw(st.sampled_from(NAMES)),
        validation=draw(st.sampled_from(["once", "batches at one step", "counted batches"])),
        percent=draw(st.booleans()),
        summaries=form != "tensorboard" and counter != "in epoch, unnumbered" and draw(st.booleans()),
        throughput_apart=draw(st.booleans()),
        newest_first=is_file and form != "tensorboard" and draw(st.booleans()),
        accidents={accident: place} if accident else {},
    )
    return history, habits


def reports(history, habits, rank, attempt=None):
    """Yield one rank's reports, in one attempt or in all, as (split, the true step, the numbers)."""
    order = history.steps
    for accident, at in habits.accidents.items():
        lost = [-step for step in order[at : at + 2]]  # done again later, with another loss
        order = {
            "swapped": [*order[:at], order[at + 1], order[at], *order[at + 2 :]],
            "twice": [*order[: at + 1], *order[at:]],
            "rolled back to": [*order[:at], *lost, *order[at:]],
            "restarted at": {None: [*order[:at], *lost, *order[at:]], 0: [*order[:at], *lost], 1: order[at:]}[attempt],
        }[accident]
    for step in order:
        yield from _training_reports(history, habits, rank, abs(step), spike=5 * (step < 0))
        if step % history.epoch_steps == 0 and step > 0:
            yield from _end_of_epoch(history, habits, rank, step)


def _position(history, habits, step):
    epoch, before = divmod(step - 1, history.epoch_steps)
    position = {"step": step if habits.counter == "global" else before + 1}
    return position if habits.counter == "in epoch, unnumbered" else {"epoch": epoch, **position}


def _training_reports(history, habits, rank, step, spike):
    position, rate = _position(history, habits, step), {"global_samples_per_s": history.throughput(step)}
    numbers = {"loss": history.loss(rank, step) + spike, "samples": history.samples(rank)}
    yield "train", step, position | numbers | ({} if habits.throughput_apart else rate)
    if habits.throughput_apart:
        yield "train", step, position | rate


def _end_of_epoch(history, habits, rank, step):
    position, epoch = _position(history, habits, step), step // history.epoch_steps - 1
    if habits.summaries:
        yield "train", step, {"epoch": epoch, "loss": 99.0}
    batches = history.batches(rank, epoch)
    if habits.validation == "once":
        batches = [(history.accuracy(epoch, [rank]), sum(size for _, size in batches))]
    for index, (accuracy, size) in enumerate(batches):
        own = position | ({"step": index} if habits.validation == "counted batches" else {})
        yield "val", step, own | {"accuracy": float(accuracy) * (100 if habits.percent else 1), "samples": size}


def _named(habits, split, numbers):
    """Put the split into the names, if that is the program's habit. Also returns the split that is left to give."""
    if habits.names == NAMES[0]:
        return split, numbers
    metrics = ("loss", "accuracy", "samples")
    return "train", {
        habits.names.format(split=split, name=name) if name in metrics else name: value
        for name, value in numbers.items()
    }


def _probe_rows(history, rank):
    for step in range(1, history.steps[-1] + 1):
        timing = {"timestamp": START + step, "step_time_s": 1.0, "samples": history.samples(rank)}
        yield {"source": "probe", "step": step, "loss": history.loss(rank, step), **timing}


def _api_rows(history, habits, rank, attempt, probed):
    for time, (split, step, numbers) in enumerate(reports(history, habits, rank, attempt)):
        split, numbers = _named(habits, split, numbers)
        defaults = {"_probe_step": step, **({} if "step" in numbers else {"step": step, "_default_step": 1})}
        yield {"source": "api", "split": split, "timestamp": START + time, **numbers, **(defaults if probed else {})}


def _text(history, habits, rank, attempt=None):
    lines = []
    for split, _, numbers in reports(history, habits, rank, attempt):
        split, numbers = _named(habits, split, numbers)
        lines.append("val " * (split == "val") + " | ".join(f"{name} {value}" for name, value in numbers.items()))
    return "\n".join(lines) + "\n"


def _table(history, habits):
    rows = []
    for rank in range(history.ranks):
        for split, _, numbers in reports(history, habits, rank):
            split, numbers = _named(habits, split, numbers)
            rows.append({"rank": rank, **({"split": split} if habits.names == NAMES[0] else {}), **numbers})
    return rows[::-1] if habits.newest_first else rows


def _field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def _event_file(history, habits, rank):
    """Encode TensorBoard's records, without the checksums, which are not read."""
    events = [_field(3, b"brain.Event:2")]
    for time, (split, _, numbers) in enumerate(reports(history, habits, rank)):
        step = numbers["step"]
        start = b"\x09" + struct.pack("<d", START + time) + bytes([0x10, step & 0x7F | 0x80, step >> 7])
        for name, value in _named(habits, split, numbers)[1].items():
            if name not in ("step", "epoch"):
                events.append(
                    start + _field(5, _field(1, _field(1, name.encode()) + b"\x15" + struct.pack("<f", value)))
                )
    return b"".join(struct.pack("<QI", len(event), 0) + event + bytes(4) for event in events)


def written(history, habits, form, directory):
    """Write the history in one form, and load it."""
    ranks = range(history.ranks)
    if form in ("probe", "api", "api with probe", "rank logs"):
        run = MadeUpRun(str(directory), ranks=history.ranks)
        for attempt in range(habits.attempts(form)):
            for rank in ranks:
                rows = [*(_probe_rows(history, rank) if "probe" in form else ())]
                rows += _api_rows(history, habits, rank, attempt, "probe" in form) if "api" in form else ()
                run.rank(rank, rows, log=_text(history, habits, rank, attempt) if form == "rank logs" else "")
            loaded = run.end()
        return loaded
    Path(directory).mkdir()
    rows = _table(history, habits)
    if form == "csv":
        with Path(directory, "metrics.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)
    elif form == "json":
        Path(directory, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for rank in ranks:
        if form == "text":
            Path(directory, f"rank{rank}.log").write_text(_text(history, habits, rank))
        elif form == "tensorboard":
            Path(directory, f"events.out.tfevents.1.rank{rank}.log").write_bytes(_event_file(history, habits, rank))
    return hpckit.load(directory)
