"""Judges whether a resumed attempt went on with the data where its checkpoint had stopped.

Places in an epoch are counts of the batches drawn by the end of a step. Those include any that a framework reads
ahead, which is the same number in both attempts.
"""

from dataclasses import dataclass

from hpckit.checks.data.observations import begin_alike, have_same_samples, name_loader
from hpckit.checks.data.resumes import Resume
from hpckit.model.finding import FindingStatus
from hpckit.records import events as ev
from hpckit.records.data_events import BatchCycle, Epoch, EpochEnd, Position
from hpckit.records.processes import Interpreter

_MIN_BATCHES = 2
_RESTORE_PLACE = (
    "save the epoch and the batches taken in it; on resuming, call set_epoch() with that epoch and skip those batches"
)
_RESTORE_ORDER = (
    "make the order depend on the epoch or the step, and resume with that; or restore the generator's state"
)


@dataclass(frozen=True)
class Outcome:
    """What became of one part of the state. `text` is a clause about the resumed attempt."""

    status: FindingStatus
    text: str
    fix: str = ""
    reason: str = ""


NOT_SEEN = Outcome(
    "unknown",
    "kept its optimizer and schedule, but its batches cannot be compared with those before",
    "load the data with a DataLoader, at the same batch size and number of ranks, and take some steps",
)
_CONTINUES = Outcome("pass", "the data goes on where it was")
_NEW_BATCHES = Outcome("pass", "the first batches do not come again")


def judge(resume: Resume) -> Outcome:
    position = resume.saved.position
    if position is None:
        return _without_loader(resume)
    before = [epoch for epoch in _epochs(resume.saving_program, position) if epoch.step <= resume.saved.step]
    after = _epochs(resume.program, position)
    if not before or not after or not after[0].positions or after[0].length != position.length:
        return NOT_SEEN
    return _Loader(resume, position, before, after).judge()


def _epochs(program: Interpreter, position: Position) -> list[Epoch]:
    same = (
        epoch for epoch in program.events(Epoch) if (epoch.dataset, epoch.size) == (position.dataset, position.size)
    )
    return sorted(same, key=lambda epoch: epoch.step)


class _Loader:
    """One dataset's epochs before and after a checkpoint."""

    def __init__(self, resume: Resume, saved: Position, before: list[Epoch], after: list[Epoch]) -> None:
        self.saved, self.before, self.first = saved, before, after[0]
        timed = [epoch.positions for epoch in (*before, *after) if epoch.positions]
        self.from_start = min(positions[0] for positions in timed)  # the place after an epoch's first step
        self.stride = max((positions[-1] - positions[0] for positions in timed), default=0)  # batches in a step
        ahead = self.first.positions[0] - self.from_start
        self.skipped = ahead if ahead >= self.stride else 0  # less comes of a step that spans two epochs
        programs = (resume.saving_program, resume.program)
        ends = [end for program in programs for end in program.events(EpochEnd) if end.dataset == saved.dataset]
        ends_there = any((end.followed or end.exhausted) and end.batches == saved.batches for end in ends)
        self.was_at_end = saved.exhausted or saved.batches == saved.length or ends_there
        self.epochs_are_longer = any(end.batches > saved.batches for end in ends)
        self.order_varies = self.first.shuffles is not False or not all(
            begin_alike(before[0].order, epoch.order) for epoch in before
        )

    def judge(self) -> Outcome:
        first, saved = self.first, self.saved
        if first.length == 1:
            return _CONTINUES
        if not first.order or not self.stride:
            return NOT_SEEN
        alike = [epoch for epoch in self.before if begin_alike(epoch.order, first.order)]
        contents = {have_same_samples(epoch, first) for epoch in alike} - {None}
        if contents == {False}:  # the indices mean nothing to this dataset, or its batches are all the same
            return _NEW_BATCHES
        is_saved_order = begin_alike(saved.order, first.order) or (bool(alike) and not self.order_varies)
        if is_saved_order or (first.skip and first.epoch == saved.epoch):
            return self._in_the_same_order()
        if alike:
            text = f"{name_loader(first)} replays the order of an epoch that the checkpoint had already trained on"
            return Outcome("warn", text, _RESTORE_ORDER, "data-replayed")
        return self._by_epoch_numbers()

    def _in_the_same_order(self) -> Outcome:
        place, length = self.first.positions[0], self.saved.length
        due = min(self.saved.batches + self.stride, length) if length else self.saved.batches + self.stride
        if place == due and self.skipped:
            return _CONTINUES
        # Where every epoch has one order, the next begins like this one. `epoch-order` reports it if it should not.
        has_one_order = not self.order_varies or (len(self.before) > 1 and self._all_alike())
        if self.was_at_end and has_one_order:
            return self._missed_by(self.skipped)
        if self.was_at_end and not self.skipped:
            text = f"{name_loader(self.first)} replays the epoch that had just ended, in the same order"
            return Outcome("warn", text, _RESTORE_ORDER, "data-replayed")
        return self._missed_by(place - due)

    def _all_alike(self) -> bool:
        return all(begin_alike(self.first.order, epoch.order) for epoch in self.before)

    def _by_epoch_numbers(self) -> Outcome:
        """Judge a new order by what set_epoch() was given. A large jump is taken for a new seed."""
        first, saved = self.first, self.saved
        if first.epoch is None or saved.epoch is None or first.length is None:
            return _NEW_BATCHES
        jump = first.epoch - saved.epoch
        if jump < 0:
            text = f"{name_loader(first)} replays epoch {first.epoch}, although it had reached epoch {saved.epoch}"
            return Outcome("warn", text, _RESTORE_PLACE, "data-replayed")
        if jump == 2:
            text = f"{name_loader(first)} skips an epoch, from {saved.epoch} to {first.epoch}"
            return Outcome("warn", text, _RESTORE_PLACE, "data-skipped")
        if jump == 1 and self.was_at_end:
            return self._missed_by(self.skipped)
        if jump == 1 and self.epochs_are_longer:
            return self._missed_by(first.length - saved.batches + self.from_start - self.stride + self.skipped)
        return _NEW_BATCHES

    def _missed_by(self, batches: int) -> Outcome:
        if not batches:
            return _CONTINUES
        count = f"{abs(batches):,} batch{'es' if abs(batches) > 1 else ''}"
        if batches > 0:
            return Outcome("warn", f"{name_loader(self.first)} skips {count} of data", _RESTORE_PLACE, "data-skipped")
        text = f"{name_loader(self.first)} replays {count} that the checkpoint had already trained on"
        return Outcome("warn", text, _RESTORE_PLACE, "data-replayed")


def _without_loader(resume: Resume) -> Outcome:
    """Compare what went into the DDP model in the first steps of the two attempts."""
    programs = (resume.saving_program, resume.program)
    before, after = ([each.model for each in program.events(ev.Batch) if each.model] for program in programs)
    if min(len(before), len(after)) < _MIN_BATCHES or any(program.events(Epoch) for program in programs):
        return NOT_SEEN
    cycles = [cycle.steps for program in programs for cycle in program.events(BatchCycle) if cycle.steps]
    if len(set(after)) == 1 or any(resume.saved.step % steps == 0 for steps in cycles):
        return _CONTINUES
    if not begin_alike(before, after):
        return _NEW_BATCHES
    text = f"the data replays: its first batches are those with which attempt {resume.saver.attempt} began"
    return Outcome("warn", text, _RESTORE_ORDER, "data-replayed")
