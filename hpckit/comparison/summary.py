"""The `summary` table: one row for each configuration, with its final metrics as means over the seeds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields

import pandas as pd

from hpckit.comparison.differences import list_some
from hpckit.comparison.repeats import Configuration, name_left_out
from hpckit.comparison.settings import LOGS
from hpckit.comparison.statistics import Mean
from hpckit.model.errors import warn
from hpckit.model.text import counted, valid_text
from hpckit.tables.rules.means import is_weighted
from hpckit.tables.runs import as_numbers

_STATISTICS = (*(each.name for each in fields(Mean)[1:]), "n")


def summary_table(found: Sequence[Configuration]) -> pd.DataFrame:
    def texts(cells: Iterable[str | None]) -> "pd.Series[str]":
        return pd.Series([cell and valid_text(cell) for cell in cells], dtype="string")

    columns = {
        "configuration": texts(map(label_or_name, found)),
        "n": pd.Series([len(each.counted) for each in found], dtype="int64"),
        "left_out": pd.Series([len(each.left_out) for each in found], dtype="int64"),
        **{key: as_numbers(texts(each.shown.get(key) for each in found).astype(object)) for key in shown_keys(found)},
    }
    for metric in metrics_of(found):
        means = [asdict(mean_of(each, metric)) for each in found]
        columns |= {f"{valid_text(metric)}.{name}": pd.Series([mean[name] for mean in means]) for name in _STATISTICS}
    columns["runs"] = texts(", ".join(run.name for run in each.counted) for each in found)
    columns["left_out_runs"] = texts(name_left_out(each.left_out, most=None) for each in found)
    return pd.DataFrame(columns)


def label_or_name(configuration: Configuration) -> str:
    return configuration.label or configuration.job_name or "all"


def shown_keys(found: Sequence[Configuration]) -> list[str]:
    return list(dict.fromkeys(key for each in found for key in each.shown))


def metrics_of(found: Sequence[Configuration]) -> list[str]:
    """List the final metrics of the runs that count: held-out ones, the other results, then times and rates."""
    names = {name for each in found for run in each.counted for name in run.final}
    return sorted(names, key=lambda name: (not is_weighted(name), not is_held_out(name), name != "loss", name))


def is_held_out(metric: str) -> bool:
    return metric.startswith(("val.", "test."))


def mean_of(configuration: Configuration, metric: str) -> Mean:
    return Mean.of(list(configuration.by_seed(metric).values()))


def caveats(found: Sequence[Configuration]) -> list[str]:
    """Say in sentences all that a reader of the means must know."""
    notes = []
    if left_out := {run: why for each in found for run, why in each.left_out.items()}:
        notes.append(f"{counted(len(left_out), 'run')} left out: {name_left_out(left_out)}.")
    lacking: dict[str, list[str]] = {}
    non_finite: dict[str, list[str]] = {}
    for each in found:
        for metric in filter(is_weighted, metrics_of([each])):
            for run in each.counted:
                if metric not in run.final or not math.isfinite(run.final[metric]):
                    (non_finite if metric in run.final else lacking).setdefault(metric, []).append(run.name)
    notes += [f"{name} is missing in {list_some(runs)}, so its mean has fewer runs." for name, runs in lacking.items()]
    notes += [f"{name} has no mean, as it is NaN or Inf in {list_some(runs)}." for name, runs in non_finite.items()]
    if same := [label_or_name(each) for each in found if each.ignores_its_seed]:
        notes.append(f"All seeds of {list_some(same)} gave the same results: check that the program uses its seed.")
    if unseeded := [label_or_name(each) for each in found if len(each.counted) > 1 and not each.settings.seed]:
        notes.append(f"The runs of {list_some(unseeded)} name no seed, and are taken to be independent.")
    if len([each for each in found if LOGS in each.settings.values and not each.settings.seed]) > 1:
        notes.append("Logs are repeats only if their names differ in a seed alone, as seed1.log and seed2.log do.")
    return notes


def warn_of_caveats(found: Sequence[Configuration]) -> None:
    for note in caveats(found):
        warn(note)


def mean_curves_table(found: Sequence[Configuration], curves: pd.DataFrame) -> pd.DataFrame:
    """Average the rows of `hpckit.curves` by configuration and step."""
    numbers = {run.name: number for number, each in enumerate(found) for run in each.counted}
    metrics = [name for name in curves.columns if name == "loss" or is_held_out(name)]
    rows = curves[curves["run"].isin(numbers)]
    groups = rows.groupby([rows["run"].map(numbers).astype(int).rename("number"), "step"])
    means = groups[metrics].agg(["mean", "std", "count"]).rename(columns={"count": "n"}, level=1)
    means = means.set_axis(list(map(".".join, means.columns)), axis=1).reset_index()
    identity = summary_table(found)[["configuration", *shown_keys(found)]]
    return pd.concat([identity.iloc[means.pop("number")].reset_index(drop=True), means], axis=1)
