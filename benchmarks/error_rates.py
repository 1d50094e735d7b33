"""How often the throughput and loss-curve checks are wrong, on simulated runs whose truth is known."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpckit.checks import throughput
from hpckit.checks.training import loss_curve
from hpckit.tables.throughput import measure_throughput

TRIALS = 200
LENGTHS = (50, 200, 2000)
Numbers = NDArray[np.float64]
Case = Callable[[Numbers, np.random.Generator], Numbers]  # from the progress of each step, 0 to 1


def _lognormal(progress: Numbers, random: np.random.Generator, sigma: float) -> Numbers:
    return random.lognormal(0, sigma, len(progress))


def _every(progress: Numbers, period: int) -> Numbers:
    return (np.arange(len(progress)) % period == period - 1).astype(float)


STEP_SECONDS: dict[str, Case] = {
    "steady, noise 20%": lambda x, r: _lognormal(x, r, 0.2),
    "steady, noise 100%": lambda x, r: _lognormal(x, r, 1.0),
    "steady after a slow warm-up": lambda x, r: _lognormal(x, r, 0.2) * np.where(x < 0.15, 5, 1),
    "steady, a long pause each 20 steps": lambda x, r: _lognormal(x, r, 0.2) + 30 * _every(x, 20),
    "half the rate from the middle on, noise 20%": lambda x, r: _lognormal(x, r, 0.2) * np.where(x > 0.5, 2, 1),
    "a third of the rate from the middle on, noise 50%": lambda x, r: _lognormal(x, r, 0.5) * np.where(x > 0.5, 3, 1),
    "a stall each 4 steps from the middle on": lambda x, r: _lognormal(x, r, 0.2) + 8 * _every(x, 4) * (x > 0.5),
    "sliding to a quarter of the rate": lambda x, r: _lognormal(x, r, 0.2) * (1 + 3 * x),
}
LOSSES: dict[str, Case] = {
    "falls tenfold, noise 30%": lambda x, r: (0.2 + 2 * np.exp(-5 * x)) * _lognormal(x, r, 0.3),
    "falls by a fifth, noise 10%": lambda x, r: (2 - 0.4 * x) * _lognormal(x, r, 0.1),
    "falls at once, then a plateau": lambda x, r: (0.1 + np.exp(-x * len(x) / 2)) * _lognormal(x, r, 0.3),
    "flat, noise 5%": lambda x, r: 2.3 * _lognormal(x, r, 0.05),
    "flat, noise 50%": lambda x, r: 2.3 * _lognormal(x, r, 0.5),
    "doubles, noise 10%": lambda x, r: (1 + x) * _lognormal(x, r, 0.1),
}


def _judge_throughput(seconds: Numbers) -> str:
    steps = pd.DataFrame({"step": np.arange(len(seconds)) + 1, "steps": 1, "seconds": seconds, "samples": 64})
    windows = measure_throughput(steps)
    return throughput.judge(windows).status if windows else "unknown"


def _table(title: str, cases: dict[str, Case], judge: Callable[[Numbers], str]) -> None:
    print(f"\n| {title} | {' | '.join(f'{length} steps' for length in LENGTHS)} |\n|---{'|---' * len(LENGTHS)}|")
    for name, case in cases.items():
        cells = []
        for length in LENGTHS:
            progress = np.linspace(0, 1, length)
            counts = Counter(judge(case(progress, np.random.default_rng(seed))) for seed in range(TRIALS))
            cells.append(", ".join(f"{count / TRIALS:.1%} {status}" for status, count in counts.most_common()))
        print(f"| {name} | {' | '.join(cells).replace('.0%', '%')} |")


if __name__ == "__main__":
    _table("throughput (1 s a step)", STEP_SECONDS, _judge_throughput)
    _table("loss", LOSSES, lambda losses: loss_curve.judge(losses, len(losses)).status)
