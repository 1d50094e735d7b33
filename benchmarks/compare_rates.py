"""How often `hpckit compare` is wrong, on real runs: python benchmarks/compare_rates.py DIRECTORY

Trains the runs that DIRECTORY lacks, on site local, and compares each healthy run with the others of its recipe.
"""

import itertools
import sys
from pathlib import Path

import pandas as pd

import hpckit

PROGRAM = Path(__file__).with_name("recipes.py").absolute()
RECIPES = ("convolutional", "dense", "language")
# By name: nodes, ranks on each, and the program's options.
HEALTHY = {
    "base": (1, 2, "--seed 20"),
    "two-nodes": (2, 1, "--seed 20"),
    "one-rank": (1, 1, "--seed 20"),
    "four-ranks": (2, 2, "--seed 20"),
    **{f"seed-{seed}": (1, 1 + seed % 2, f"--seed {seed}") for seed in range(21, 26)},
}
FAULTY = {
    **{f"lr x{factor}": (1, 1, f"--seed 26 --rate-factor {factor}") for factor in (0.1, 0.33, 3, 10)},
    "frozen stage": (1, 1, "--seed 26 --fault frozen-stage"),
    "same data": (1, 2, "--seed 26 --fault same-data"),
}


def trained(directory: Path, recipe: str, name: str) -> Path:
    nodes, ranks_per_node, options = {**HEALTHY, **FAULTY}[name]
    path = directory / f"{recipe}-{name.replace(' ', '-')}"
    if not path.exists():
        sizes = {"nodes": nodes, "ranks_per_node": ranks_per_node, "cpus_per_rank": 1}
        args = [sys.executable, PROGRAM, recipe, *options.split()]
        hpckit.submit(args=args, site="local", run_dir=path, **sizes).wait()
    return path


def main(directory: Path) -> None:
    rows = []
    for recipe in RECIPES:
        runs = {name: trained(directory, recipe, name) for name in (*HEALTHY, *FAULTY)}
        logs = {name: next(path.glob("attempts/0/*/rank0-*.log")) for name, path in runs.items()}
        for a, b in (*itertools.combinations(HEALTHY, 2), *itertools.product(HEALTHY, FAULTY)):
            others = [logs[name] for name in HEALTHY if name.startswith("seed") and name not in (a, b)][:3]
            answers = {
                "runs": hpckit.compare(runs[a], runs[b]),
                "logs": hpckit.compare(logs[a], logs[b]),
                "logs, 3 repeats": hpckit.compare(logs[a], logs[b], others),
            }
            called = {given: answer.curves == "different" for given, answer in answers.items()}
            rows.append({"B": b if b in FAULTY else "the same recipe", "pairs": 1, **called})
    print("Pairs that were called different:")
    print(pd.DataFrame(rows).groupby("B", sort=False).sum().to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
