"""Times the `runs` table for runs with more and more metric names, beside pandas reading the same metrics file.

The table is linear in the names if its time for each name does not grow.
"""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

import hpckit

NAMES = (100, 300, 1000, 3000)
STEPS = 20


def record(names: int, run_dir: Path) -> Path:
    """Run a job that logs this many metrics at each step, and return its metrics file."""

    def train() -> None:
        for step in range(1, STEPS + 1):
            hpckit.log(step, loss=1 / step, **{f"metric_{number}": step + number for number in range(names)})

    hpckit.submit(train, site="local", ranks=1, run_dir=run_dir).results()
    return next(run_dir.glob("attempts/0/*/*.metrics.jsonl"))


def last_values(file: Path) -> "pd.Series[float]":
    return pd.DataFrame(map(json.loads, file.read_text().splitlines())).ffill().iloc[-1]


def best_time(work: Callable[[Path], object], path: Path) -> float:
    times = []
    for _ in range(3):
        started = time.process_time()
        work(path)
        times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    for count in NAMES:
        with tempfile.TemporaryDirectory() as folder:
            metrics_file = record(count, run := Path(folder, "run"))
            kept = hpckit.runs(run).filter(like="metric_").shape[1]
            theirs, ours = best_time(last_values, metrics_file), best_time(hpckit.runs, run)
        rate = f"{1000 * ours / count:.2f} ms a name"
        print(f"{kept:,} of {count:,} names: pandas {theirs:.3f} s, hpckit {ours:.3f} s, {rate}: {ours / theirs:.1f}x")
