"""Scores the log readers on a directory of logs with expected values.

    python benchmarks/reading_score.py DIRECTORY

DIRECTORY/expected.json maps each file's path to what it holds. Every key is optional, and null means "there is none":

    "train.log": {"loss": {"count": 528, "first": 6.9, "last": 2.7},   the training losses, in the order of the file
                  "val_loss": {"count": 20},                           the same for validation and test
                  "world_size": 8,
                  "throughput": {"first": 112.85, "unit": "images/s"},
                  "facts": {"rows": 29}}                               see FACTS

Exits 1 if a value differs.
"""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import hpckit
from hpckit.model.units import format_time

THROUGHPUT_COLUMNS = {"tokens": "tokens_per_s", "words": "words_per_s"}


class Tables:
    def __init__(self, path: Path) -> None:
        run = hpckit.load(path)
        self.metrics, self.ranks, self.runs = run.metrics, run.ranks, hpckit.runs(path)
        self.job = self.runs.iloc[0]

    def having(self, name: str) -> pd.DataFrame:
        return self.metrics[self.metrics[name].notna()]

    def size_row(self, index: int) -> list[float]:
        return list(self.having("size_bytes").iloc[index][["size_bytes", "latency_us"]])


FACTS: dict[str, Callable[[Tables], Any]] = {
    "iterations": lambda tables: len(tables.having("step")),
    "total_images_per_s": lambda tables: tables.having("global_samples_per_s")["global_samples_per_s"].iloc[-1],
    "rows": lambda tables: len(tables.having("size_bytes")),
    "largest_size_bytes": lambda tables: tables.metrics["size_bytes"].max(),
    "busbw_GBps_at_largest_out_of_place": lambda tables: tables.having("size_bytes")["busbw_gb_per_s"].iloc[-1],
    "avg_bus_bandwidth_GBps": lambda tables: tables.metrics["mean_busbw_gb_per_s"].max(),
    "first_row": lambda tables: tables.size_row(0),
    "last_row": lambda tables: tables.size_row(-1),
    "jobs": lambda tables: int((~tables.runs["job_id"].str.contains(".", regex=False)).sum()),
    "records": lambda tables: len(tables.runs),
    "job_id": lambda tables: int(tables.job["job_id"]),
    "state": lambda tables: tables.job["slurm_state"],
    "states": lambda tables: dict(zip(tables.runs["job_id"], tables.runs["slurm_state"], strict=True)),
    "nodes": lambda tables: tables.job["node_list"],
    "elapsed_s": lambda tables: tables.job["elapsed_s"],
    "run_time": lambda tables: format_time(int(tables.job["elapsed_s"])),
    "num_nodes": lambda tables: tables.job["nodes"],
    "num_tasks": lambda tables: tables.job["world_size"],
    "stages": lambda tables: tables.ranks["stage"].nunique(),
    "ranks_per_stage": lambda tables: list(tables.ranks["stage"].value_counts().sort_index()),
}


def comparisons(tables: Tables, expected: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name of each value, what was found, and what was expected."""
    training = tables.metrics["split"] == "train"
    for key, rows in (("loss", tables.metrics[training]), ("val_loss", tables.metrics[~training])):
        losses = list(rows["loss"].dropna())
        found = {"count": len(losses), "first": losses and losses[0], "last": losses and losses[-1]}
        for name, value in (expected[key] or {"count": 0}).items() if key in expected else ():
            yield f"{key} {name}", found[name], value
    if "world_size" in expected:
        size = tables.ranks["world_size"].iloc[0]
        yield "world size", None if pd.isna(size) else size, expected["world_size"]
    if rate := expected.get("throughput"):
        item, _, *of_one = rate["unit"].split("/")
        name = THROUGHPUT_COLUMNS.get(item, "samples_per_s")
        rows = tables.metrics[training].reindex(columns=["loss", name, f"global_{name}"])
        rows = rows.dropna(subset=[name if of_one else f"global_{name}"])
        rows = rows[rows["loss"].notna()] if rows["loss"].notna().any() else rows
        yield "throughput", rows[name if of_one else f"global_{name}"].iloc[0] if len(rows) else None, rate["first"]
    for name, value in expected.get("facts", {}).items():
        yield name, _fact(tables, name) if name in FACTS else NotImplemented, value


def _fact(tables: Tables, name: str) -> Any:
    try:
        found = FACTS[name](tables)
    except (LookupError, TypeError, ValueError):  # no such row or column
        return None
    return None if found is pd.NA else found


def agree(found: Any, expected: Any) -> bool:
    """Compare two values. An expected float may have been rounded to five digits."""
    if isinstance(expected, float) and isinstance(found, int | float):
        return math.isclose(found, expected, rel_tol=1e-5)
    return bool(found == expected)


def main(directory: Path) -> int:
    warnings.simplefilter("ignore")
    right = wrong = whole = absent = 0
    unscored = []
    files = json.loads((directory / "expected.json").read_text())
    for name, expected in files.items():
        if not (directory / name).exists():
            absent += 1
            continue
        results = list(comparisons(Tables(directory / name), expected))
        unscored += [f"{what} of {name}" for what, found, _ in results if found is NotImplemented]
        results = [result for result in results if result[1] is not NotImplemented]
        misses = [f"{what} is {found}, not {value}" for what, found, value in results if not agree(found, value)]
        right, wrong, whole = right + len(results) - len(misses), wrong + len(misses), whole + (not misses)
        print(f"{'WRONG' if misses else 'ok':6}{name}  {'; '.join(misses)}".rstrip())
    print(f"{whole} of {len(files) - absent} files, {right} of {right + wrong} values; {absent} files are not there")
    if unscored:
        print(f"in no table of hpckit's: {', '.join(unscored)}")
    return int(wrong > 0)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (Path(sys.argv[1]) / "expected.json").is_file():
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
