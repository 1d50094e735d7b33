"""Times `hpckit import` beside `hpckit lint`, on long flat scripts: python benchmarks/import_speed.py

Both read the script alike, so the ratio stays level as long as import takes linear time.
"""

import sys
import tempfile
from pathlib import Path

from lint_speed import measure

SCRIPTS = {
    "5,000 exports": ("export V{0}=value{0}", 5_000),
    "20,000 exports": ("export V{0}=value{0}", 20_000),
    "60,000 commands": ("echo {0}", 60_000),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "job.sbatch")
        for name, (line, count) in SCRIPTS.items():
            path.write_text("\n".join(["#!/bin/bash", "#SBATCH -N 1", *map(line.format, range(count)), "srun ./a\n"]))
            lint_s, import_s = (
                measure([sys.executable, "-m", "hpckit", verb, str(path)])[1] for verb in ("lint", "import")
            )
            print(f"{name:16} lint {lint_s:5.1f} s of CPU, import {import_s:5.1f} s: {import_s / lint_s:.1f} times")


if __name__ == "__main__":
    main()
