"""Times `hpckit lint` beside shellcheck, on 1,000 scripts: python benchmarks/lint_speed.py [DIRECTORY]

The scripts of DIRECTORY, by default the tests' recorded ones, are repeated to make up the number. Each tool runs as one
process, start-up included. shellcheck looks for other mistakes, so the ratio is no measure of either's worth.
"""

import itertools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNT = 1000
TOOLS = {
    "hpckit lint": [sys.executable, "-m", "hpckit", "lint"],
    "shellcheck": [str(Path(sys.executable).with_name("shellcheck")), "--shell=bash"],
}


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    wall_s, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode not in (0, 1) or "Traceback" in result.stderr:
        sys.exit(result.stderr)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(directory: Path) -> None:
    texts = [path.read_bytes() for path in sorted(directory.iterdir()) if path.is_file()]
    texts = list(itertools.islice(itertools.cycle(text for text in texts if b"#SBATCH" in text), COUNT))
    if not texts:
        sys.exit(f"{directory} holds no sbatch script.")
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{index}.sbatch") for index in range(COUNT)]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text)
        times = {name: measure([*command, *map(str, paths)]) for name, command in TOOLS.items()}
    lines = sum(text.count(b"\n") for text in texts)
    print(f"{COUNT:,} scripts, {lines:,} lines")
    for name, (wall_s, cpu_s) in times.items():
        print(f"{name:12} {wall_s:6.1f} s, {cpu_s:6.1f} s of CPU")
    print(f"shellcheck takes {times['shellcheck'][1] / times['hpckit lint'][1]:.1f} times the CPU time")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "tests" / "snapshots")
