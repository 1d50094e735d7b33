"""What the guard costs at 64 ranks: python benchmarks/guard_cost.py [STEPS_BEFORE...]

While this process appends four steps a second to each rank's file, the guard runs as it does in a job with
`on_fail: cancel`. Its share of a core is measured over whole intervals between checks. Its start, with the check of
all earlier steps, is shown apart.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import made_runs
import psutil

RANKS, STEPS_PER_S, MIN_SECONDS = 64, 4, 90
BUSY_S = 0.08  # of CPU in one second: a check is under way


def measure(run: Path, step: int) -> str:
    command = [sys.executable, "-m", "hpckit.api.guard", run, "watch"]
    variables = {"HPCKIT_ATTEMPT": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    variables |= {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}  # as guard.sh sets them
    with subprocess.Popen(command, env=os.environ | variables) as child:
        guard, log = psutil.Process(child.pid), run / "attempts" / "0" / "guard.jsonl"
        while not (log.exists() and '"verdict"' in log.read_text()):
            time.sleep(0.1)
        was_busy, used_s = False, sum(guard.cpu_times()[:2])
        ends = [(time.monotonic(), used_s)]  # of each check; the first two are its start
        while len(ends) < 3 or ends[-1][0] - ends[1][0] < MIN_SECONDS:
            time.sleep(1)
            made_runs.append_steps(run, step + 1, step := step + STEPS_PER_S)
            before_s, used_s = used_s, sum(guard.cpu_times()[:2])
            is_busy = used_s - before_s >= BUSY_S
            if was_busy and not is_busy:
                ends.append((time.monotonic(), used_s))
            was_busy = is_busy
        child.terminate()
        peak_kilobytes = os.wait4(child.pid, 0)[2].ru_maxrss
    seconds, cpu_s = (last - first for first, last in zip(ends[1], ends[-1], strict=True))
    return (
        f"{cpu_s / seconds:.2%} of a core over {seconds:.0f} s, with a check every {seconds / (len(ends) - 2):.0f} s; "
        f"{peak_kilobytes / 977:.0f} MB at the peak; {ends[1][1]:.1f} s of CPU to start"
    )


def main(steps: int, run: Path) -> None:
    made_runs.write_run(run, RANKS, steps)
    made_runs.make_live(run)
    (run / "plan.json").write_text(json.dumps(json.loads((run / "plan.json").read_text()) | {"on_fail": ["cancel"]}))
    print(f"from step {steps:7,}: {measure(run, steps)}", flush=True)


if __name__ == "__main__":
    for count in [int(word) for word in sys.argv[1:]] or [200, 20_000, 200_000]:
        with tempfile.TemporaryDirectory() as scratch:
            main(count, Path(scratch) / "run")
