"""Checks that a resumed attempt took over the optimizer's state, the schedule and its place in the data."""

from itertools import groupby

import numpy as np

from hpckit.checks.data import resumed_data
from hpckit.checks.data.resumed_data import Outcome
from hpckit.checks.data.resumes import Resume, find_resumes
from hpckit.checks.no_evidence import not_recorded
from hpckit.checks.peers import group_by
from hpckit.checks.training.observed import if_meant
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.data_events import FirstUpdate
from hpckit.records.processes import rank_numbers
from hpckit.tables.run_data import RunData

ID = "resume-state"
_RATES_COMPARED = 3
_TOLERANCE = 1e-6
_LOAD_OPTIMIZER = "save optimizer.state_dict() with the weights, and load it into the optimizer that takes the steps"
_LOAD_SCHEDULE = (
    "save the scheduler's state_dict() and the optimizer's; build both, and only then load both. "
    "A schedule of your own needs the saved step"
)


def check(data: RunData) -> list[Finding]:
    found = find_resumes(data)
    # Another program or another optimizer is a new stage of training.
    resumes = [
        each
        for each in found
        if (each.first.program, each.first.optimizer) == (each.saved.program, each.saved.optimizer)
    ]
    by_attempt = group_by(resumes, lambda resume: resume.rank.attempt)
    outcomes = [(group, _outcomes(data, group)) for group in by_attempt]
    warnings = {
        each.reason: _warning(data, group, faulty, each)
        for group, of_attempt in outcomes
        for faulty, each in of_attempt
        if each.status == "warn"
    }
    if warnings:
        return list(warnings.values())
    if unmatched := _unmatched(data, {resume.rank.attempt for resume in found}):
        return [unmatched]
    if not outcomes:
        return []
    for group, of_attempt in reversed(outcomes):
        if unsure := [each for _, each in of_attempt if each.status == "unknown"]:
            return [Finding(ID, "unknown", f"{_resumed(data, group)}, and {unsure[0].text}", fix=unsure[0].fix)]
    group, of_attempt = outcomes[-1]
    return [Finding(ID, "pass", f"{_resumed(data, group)}: " + "; ".join(each.text for _, each in of_attempt))]


def _outcomes(data: RunData, group: list[Resume]) -> list[tuple[list[Resume], Outcome]]:
    """Judge each part of one attempt's state. Returns the ranks that each outcome is about, and that outcome."""
    lost = [resume for resume in group if _lost_optimizer_state(resume)]
    own = next((resume for resume in group if resume.saver.rank == resume.rank.rank), None)
    return [
        (lost, _optimizer((lost or group)[0])),
        (group, _schedule(data, own or group[0])),
        (group, resumed_data.judge(own) if own else resumed_data.NOT_SEEN),
    ]


def _lost_optimizer_state(resume: Resume) -> bool:
    first, saved = resume.first, resume.saved
    if first.updates is not None and saved.updates is not None:
        return first.updates <= first.step < saved.updates  # it has counted only this attempt's empty steps
    return saved.states > 0 and first.states == 0


def _optimizer(resume: Resume) -> Outcome:
    name, states = resume.saved.optimizer, resume.saved.states
    if not _lost_optimizer_state(resume):
        return Outcome("pass", f"{name} has its state" if states else f"{name} needs no state")
    text = f"its {name} optimizer began with an empty state, and had one for {counted(states, 'parameter')} at the save"
    return Outcome("warn", text, _LOAD_OPTIMIZER, "optimizer")


def _schedule(data: RunData, resume: Resume) -> Outcome:
    reached = {(name, length): position for name, length, position in resume.saved.schedules}
    for name, length, position in resume.first.schedules:
        if position <= 1 and reached.get((name, length), 0) > 2 * position:
            text = (
                f"its learning-rate schedule began again: {name} is at {position}, and was at {reached[name, length]}"
            )
            return Outcome("warn", text, _LOAD_SCHEDULE, "schedule")
    steps = data.steps("probe").dropna(subset="lr")
    steps = steps[steps["samples"] != 0]  # an update without a batch only sets up the optimizer's state
    before = steps["lr"][steps["attempt"] < resume.rank.attempt].tolist()
    after = steps["lr"][steps["attempt"] == resume.rank.attempt].tolist()
    saved_rate = resume.saved.rate
    if saved_rate is None or not before or not after:
        fix = "check again when the attempt has taken some steps"
        return Outcome("unknown", "its learning rates are not known on both sides of the checkpoint", fix)
    if not _begins_again(_changes(before), _changes(after), saved_rate) or _ends_a_cycle(before, after):
        return Outcome("pass", "the learning rate did not start over")
    shown, first = (", ".join(f"{rate:.3g}" for rate in _changes(rates)) for rates in (after, before))
    text = (
        f"its learning-rate schedule began again: from {saved_rate:.3g} it went to {shown}, as the run began ({first})"
    )
    return Outcome("warn", text, _LOAD_SCHEDULE, "schedule")


def _changes(rates: list[float]) -> list[float]:
    """Return the first few values that the rate takes, however long each lasts."""
    return [rate for (rate, _), _ in zip(groupby(rates), range(_RATES_COMPARED), strict=False)]


def _close(first: float | list[float], second: float | list[float]) -> bool:
    return bool(np.allclose(first, second, rtol=_TOLERANCE, atol=0))


def _begins_again(at_start: list[float], resumed: list[float], saved_rate: float) -> bool:
    if _close(saved_rate, at_start[0]):
        return False
    # The first rate can come from the optimizer's state, until a new scheduler takes its first step.
    are_whole = len(at_start) == len(resumed) == _RATES_COMPARED
    return _close(resumed[0], at_start[0]) or (are_whole and _close(resumed[1:], at_start[1:]))


def _ends_a_cycle(before: list[float], after: list[float]) -> bool:
    """Whether the schedule has warm restarts, of which one was due at the checkpoint."""
    for rates in map(np.asarray, (before, after)):
        at_start = np.isclose(rates, before[0], rtol=_TOLERANCE, atol=0)
        restarts = np.flatnonzero(at_start[1:] & ~at_start[:-1]) + 1
        if at_start[0] and len(restarts) and len(before) % restarts[0] == 0:
            return True
    return False


def _resumed(data: RunData, group: list[Resume]) -> str:
    resume = group[0]
    shift = next((restart.shift for restart in data.restarts if restart.attempt == resume.saver.attempt), 0)
    return f"attempt {resume.rank.attempt} resumed from step {resume.saved.step + shift:,}"


def _warning(data: RunData, group: list[Resume], faulty: list[Resume], outcome: Outcome) -> Finding:
    ranks, resume = rank_numbers([each.rank for each in faulty]), faulty[0]
    message = f"{_resumed(data, group)}, but on {name_ranks(ranks)} {outcome.text}"
    began = f"attempt {resume.rank.attempt} began with the weights that attempt {resume.saver.attempt} saved"
    evidence = [resume.rank.evidence(f"{began} after its step {resume.saved.step}")]
    return Finding(ID, "warn", message, ranks, evidence, outcome.fix + if_meant(ID), outcome.reason)


def _unmatched(data: RunData, matched: set[int]) -> Finding | None:
    """Report an attempt that resumed, by other evidence, from a checkpoint whose saving was not seen."""
    trained = [rank for rank in data.all_processes if rank.trained]
    attempts = {restart.attempt for restart in data.restarts if restart.after_step} - matched
    unmatched = [rank for rank in trained if rank.attempt in attempts]
    if not unmatched:
        return None
    if not any(rank.last(FirstUpdate) for rank in trained):
        return not_recorded(ID)
    message = f"attempt {unmatched[-1].attempt} began from weights that were not seen being saved"
    return Finding(ID, "unknown", message, fix="save them unchanged, with torch.save or safetensors, between two steps")
