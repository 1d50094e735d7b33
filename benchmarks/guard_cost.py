"""What the guard costs at 64 ranks: python benchmarks/guard_cost.py [STEPS_BEFORE...]

Trains once for real, on two local ranks, and writes those ranks' files again for 64. While this process appends ten
steps a second to each, as the ranks would, the guard runs as it does in a job with `on_fail: cancel`. Its share of a
core is measured over whole intervals between checks. Its start, with the check of all earlier steps, is shown apart.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from many_ranks import PROGRAM, enlarge, records

import hpckit

RANKS, STEPS_PER_S, MIN_SECONDS = 64, 10, 120


class Ranks:
    """Appends steps to the metrics files of a run."""

    def __init__(self, path: Path) -> None:
        self.files = sorted(path.glob("attempts/0/*/*.metrics.jsonl"))
        self.rows = [records(file)[-200:] for file in self.files]
        self.step, self.timestamp = self.rows[0][-1]["step"], self.rows[0][-1]["timestamp"]

    def advance(self, count: int) -> None:
        for file, rows in zip(self.files, self.rows, strict=True):
            later = (
                rows[(self.step + ahead) % len(rows)]
                | {"step": self.step + ahead, "timestamp": self.timestamp + ahead / STEPS_PER_S}
                for ahead in range(1, count + 1)
            )
            with file.open("a") as text:
                text.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in later)
        self.step, self.timestamp = self.step + count, self.timestamp + count / STEPS_PER_S


def as_running(path: Path) -> None:
    for file in (
        path / "attempts/0/batch.jsonl",
        *path.glob("attempts/0/*/*[0-9].jsonl"),
        *path.rglob("*.events.jsonl"),
    ):
        file.write_text(
            "".join(json.dumps(each) + "\n" for each in records(file) if each["event"] not in ("end", "exit"))
        )
    plan = json.loads((path / "plan.json").read_text())
    (path / "plan.json").write_text(json.dumps(plan | {"on_fail": ["cancel"]}))


def measure(path: Path, ranks: Ranks) -> str:
    command = [sys.executable, "-m", "hpckit.api.guard", path, "watch"]
    variables = {"HPCKIT_ATTEMPT": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=os.environ | variables) as child:
        guard, log = psutil.Process(child.pid), path / "attempts/0/guard.jsonl"
        while not (log.exists() and '"verdict"' in log.read_text()):
            time.sleep(0.1)
        ends = [(time.monotonic(), sum(guard.cpu_times()[:2]))]  # of each check
        was_busy, used_s = False, ends[0][1]
        while ends[-1][0] - ends[0][0] < MIN_SECONDS:
            time.sleep(1)
            ranks.advance(STEPS_PER_S)
            before_s, used_s = used_s, sum(guard.cpu_times()[:2])
            if was_busy and used_s - before_s < 0.02:
                ends.append((time.monotonic(), used_s))
            was_busy = used_s - before_s >= (0.02 if was_busy else 0.05)
        child.terminate()
        peak_kilobytes = os.wait4(child.pid, 0)[2].ru_maxrss
    seconds, cpu_s = (last - first for first, last in zip(ends[0], ends[-1], strict=True))
    return (
        f"{cpu_s / seconds:.2%} of a core over {seconds:.0f} s, with a check every {seconds / (len(ends) - 1):.0f} s; "
        f"{peak_kilobytes / 977:.0f} MB at the peak; {ends[0][1]:.1f} s of CPU to start"
    )


def main(sizes: list[int], folder: Path) -> None:
    real = hpckit.submit(args=PROGRAM, site="local", ranks=2, cpus_per_rank=1, run_dir=folder / "real").wait()
    enlarge(real.path, path := folder / "large", RANKS)
    as_running(path)
    ranks = Ranks(path)
    for steps in sorted(sizes):
        ranks.advance(max(steps - ranks.step, 0))
        (path / "attempts/0/guard.jsonl").unlink(missing_ok=True)
        print(f"from step {ranks.step:7,}: {measure(path, ranks)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([int(word) for word in sys.argv[1:]] or [1000, 20_000, 200_000], Path(scratch))
