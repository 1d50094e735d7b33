"""The little that is kept of each of many runs, to list them and to draw them together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hpckit.model.status import State
from hpckit.readers.frames import Numbers
from hpckit.report.check_result import CheckResult
from hpckit.report.subject import Subject
from hpckit.report.thinning import extremes, running_mean


@dataclass(frozen=True)
class Digest:
    name: str
    state: State | None
    settings: dict[str, str]
    result: CheckResult
    final: dict[str, float]
    unit: str
    last_step: int | None
    losses: tuple[Numbers, Numbers]  # by step, thinned
    trend: tuple[Numbers, Numbers]
    broke_at: float | None  # the step from which the loss is no number


def digests_of(subjects: Iterable[Subject]) -> list[Digest]:
    return [_digest(subject.afresh()) for subject in subjects]


def _digest(subject: Subject) -> Digest:
    curve = subject.curve
    steps, losses = curve["step"].to_numpy(float), curve["loss"].to_numpy(float)
    finite, broken = np.isfinite(losses), curve["_nan_loss"].to_numpy(bool)
    for_good = broken & (steps > steps[finite].max(initial=-np.inf))
    return Digest(
        name=subject.name,
        state=subject.state,
        settings=subject.settings,
        result=subject.result,
        final=subject.final,
        unit=subject.unit,
        last_step=int(steps.max()) if len(steps) else None,
        losses=extremes(steps[finite], losses[finite], 250),
        trend=running_mean(steps[finite], losses[finite]),
        broke_at=float(steps[for_good][0]) if for_good.any() else None,
    )


def varied(digests: Sequence[Digest]) -> list[str]:
    """The settings in which the runs differ. Nodes count only where the world size does not tell them apart."""

    def kinds(*keys: str) -> int:
        return len({tuple(map(digest.settings.get, keys)) for digest in digests if digest.settings})

    keys = [key for key in dict.fromkeys(key for digest in digests for key in digest.settings) if kinds(key) > 1]
    return [key for key in keys if key != "nodes" or kinds("nodes", "world_size") > kinds("world_size")]


def short_key(key: str) -> str:
    return "ranks" if key == "world_size" else key.removeprefix("params.")


def describe(digest: Digest, keys: Sequence[str]) -> str:
    return " ".join(f"{short_key(key)}={digest.settings[key]}" for key in keys if key in digest.settings)
