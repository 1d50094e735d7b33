"""What the probe saw of a run's training loop and its loader, and how two runs differ in that."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpckit.checks.training.observed import is_from_earlier_release, training_ranks
from hpckit.comparison.differences import USE_THE_SAME, Difference
from hpckit.model.text import counted
from hpckit.records.data_events import Epoch, FirstUpdate
from hpckit.records.processes import Process
from hpckit.records.training_events import Clipping, LossScale, Scheduler
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData

_NORM_RATIO = 1.5
_NORMS_COMPARED = 8  # the first ones, before the runs have gone their own ways


@dataclass(frozen=True)
class _Loop:
    """Each fact in words, so that it can be compared and shown. An empty one is not known."""

    scheduler: str
    clipping: str
    scaler: str
    dataset: str
    shuffling: str
    resumes: str
    norms: "pd.Series[float]"  # of the gradients, by step


def loop_differences(a: RunData, b: RunData) -> list[Difference]:
    """List the differences, or none unless the probe observed both loops."""
    in_a, in_b = _read(a), _read(b)
    if in_a is None or in_b is None:
        return []
    found = [
        _between("scheduler", in_a.scheduler, in_b.scheduler, USE_THE_SAME),
        _between("clipping", in_a.clipping, in_b.clipping, USE_THE_SAME, changes_experiment=True),
        _between("scaler", in_a.scaler, in_b.scaler, "use the same precision in both runs"),
        _between("dataset", in_a.dataset, in_b.dataset, "train both on the same data", changes_experiment=True),
        _between("shuffling", in_a.shuffling, in_b.shuffling, USE_THE_SAME, changes_experiment=True),
        _between("resumes", in_a.resumes, in_b.resumes, "save and load all state, the random generators' too"),
        _gradient_norm(in_a.norms, in_b.norms),
    ]
    return [difference for difference in found if difference]


def _between(name: str, in_a: str, in_b: str, fix: str, changes_experiment: bool = False) -> Difference | None:
    differs = in_a and in_b and in_a != in_b
    return Difference(name, f"{in_a} in A, {in_b} in B", fix, changes_experiment) if differs else None


def _gradient_norm(a: "pd.Series[float]", b: "pd.Series[float]") -> Difference | None:
    steps = a.index.intersection(b.index)[:_NORMS_COMPARED]
    if steps.empty:
        return None
    in_a, in_b = float(a[steps].median()), float(b[steps].median())
    if max(in_a, in_b) <= _NORM_RATIO * min(in_a, in_b):
        return None
    message = f"it is about {in_a:.3g} in A, {in_b:.3g} in B, up to step {steps[-1]:,}"
    return Difference(
        "gradient-norm", message, "compare how the loss is averaged over samples, micro-batches and ranks"
    )


def _read(data: RunData) -> _Loop | None:
    ranks = training_ranks(data)
    if not ranks or is_from_earlier_release(ranks):
        return None
    rank, steps = ranks[0], data.steps("probe")
    epoch = next(iter(rank.epochs), None)
    norms = pd.Series(column(steps, "grad_norm").to_numpy(float), index=steps["step"].to_numpy(int))
    return _Loop(
        scheduler=_scheduler(rank.last(Scheduler)),
        clipping=_clipping(rank.last(Clipping)),
        scaler="a GradScaler" if rank.last(LossScale) else "no GradScaler",
        dataset=_dataset(data, epoch),
        shuffling={True: "shuffled", False: "not shuffled", None: ""}[epoch.shuffles if epoch and epoch.size else None],
        resumes=_resumes(data, rank),
        norms=norms[np.isfinite(norms)],
    )


def _scheduler(scheduler: Scheduler | None) -> str:
    if scheduler is None:
        return "none"
    return scheduler.name + (f" of length {scheduler.length:,}" if scheduler.length else "")


def _clipping(clipping: Clipping | None) -> str:
    if clipping is None or not np.isfinite(clipping.limit):
        return "none"
    return f"to a {'value' if 'value' in clipping.function else 'norm'} of {clipping.limit:g}"


def _dataset(data: RunData, epoch: Epoch | None) -> str:
    """Give the size of the training set, of which each rank may hold a part."""
    size = epoch and epoch.size
    if epoch and epoch.part:  # what it is a part of may also hold the validation data
        epochs = (each for rank in data.ranks for each in rank.epochs if each.step == epoch.step)
        parts = {each.part for each in epochs if each.part and each.dataset == epoch.dataset}
        size = min(sum(rows for _, rows, _ in parts), epoch.part[2])
    return counted(size, "sample") if size else ""


def _resumes(data: RunData, rank: Process) -> str:
    steps = [f"{restart.after_step:,}" for restart in data.restarts if restart.after_step]
    if not steps:
        return "never resumed"
    first = rank.last(FirstUpdate)
    state = "" if first is None or first.states else " with an empty optimizer state"
    return f"resumed after step {', '.join(steps[-3:])}{state}"
