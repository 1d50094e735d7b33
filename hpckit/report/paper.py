"""Tables as a paper prints them: means with their deviations, in Markdown or LaTeX."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from hpckit.comparison.repeats import Configuration
from hpckit.comparison.settings import short_key
from hpckit.comparison.statistics import Mean
from hpckit.comparison.summary import caveats, mean_of, metrics_of, shown_keys
from hpckit.model.errors import HpckitError
from hpckit.model.text import printable
from hpckit.model.units import format_number
from hpckit.report.tables import Table
from hpckit.tables.rules.means import is_weighted

_THROUGHPUT = "global_samples_per_s"
_MAX_DIGITS = 6
_MAX_ROWS = 10_000
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[*"},  # which the `\\` of the row before would take
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def means_table(everything: Sequence[Configuration], max_rows: int | None = None) -> Table:
    """Make a row for each configuration, with the mean and standard deviation of its results and its throughput."""
    found = everything[:max_rows]
    results = {"n": [str(len(each.counted)) for each in found]}
    if any(each.left_out for each in found):
        results["left out"] = [str(len(each.left_out)) for each in found]
    for metric in metrics_of(found):
        if is_weighted(metric) or metric == _THROUGHPUT:
            title = "samples/s" if metric == _THROUGHPUT else f"train.{metric}" if metric in results else metric
            results[title] = [format_mean(mean_of(each, metric), len(each.counted)) for each in found]
    keys = shown_keys(found)
    titles = [key if short_key(key) in (*results, *keys, "verdict", "run") else short_key(key) for key in keys]
    settings = {title: [each.shown.get(key, "") for each in found] for key, title in zip(keys, titles, strict=True)}
    note = " ".join(["Mean ± standard deviation over n runs.", *caveats(everything)])
    if len(found) < len(everything):
        note += f" {len(found):,} of {len(everything):,} configurations; `hpckit collect --table summary` lists all."
    return Table(settings | results, note, right_aligned=set(results))


def format_mean(mean: Mean, runs: int) -> str:
    """Format as `1.377 ± 0.015`, to two digits of the deviation. Its own n follows if that is not `runs`."""
    if mean.n == 0:
        return "-"
    text = format_number(mean.mean, 4)
    if mean.std == 0:
        text += " ± 0"
    elif math.isfinite(mean.std):
        magnitude = math.floor(math.log10(max(abs(mean.mean), mean.std)))
        decimals = min(1 - math.floor(math.log10(mean.std)), _MAX_DIGITS - 1 - magnitude)
        if -5 < magnitude < 10:
            text = f"{mean.mean:,.{max(decimals, 0)}f} ± {mean.std:,.{max(decimals, 0)}f}"
        else:
            text += f" ± {mean.std:.2g}"
    return text if mean.n == runs else f"{text} (n={mean.n})"


def plain_table(frame: pd.DataFrame) -> Table:
    """Format the cells of any table."""

    if len(frame) > _MAX_ROWS:
        problem = f"this table has {len(frame):,} rows, and the limit for Markdown and LaTeX is {_MAX_ROWS:,}."
        raise HpckitError(f"{problem} Give --table summary or --table runs, or write CSV.")

    def text_of(cell: object) -> str:
        return "" if pd.isna([cell])[0] else f"{cell:.{_MAX_DIGITS}g}" if isinstance(cell, float) else str(cell)

    columns = {str(name): list(map(text_of, cells.tolist())) for name, cells in frame.items()}
    return Table(columns, right_aligned=set(map(str, frame.select_dtypes("number").columns)))


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text)).replace(r"\<", "&lt;")

    columns = []
    for name, cells in table.columns.items():
        title, *texts = map(escape, (name, *cells))
        width, is_right = max(3, len(title), *map(len, texts)), name in table.right_aligned
        rule = "-" * (width - 1) + (":" if is_right else "-")
        columns.append([text.rjust(width) if is_right else text.ljust(width) for text in (title, rule, *texts)])
    lines = [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]
    return "\n".join([*lines, *(["", escape(table.note)] if table.note else []), ""])


def as_latex(table: Table) -> str:
    """Write a `tabular` with the rules of the booktabs package. The note is a comment, for the caption."""
    header, *rows = (
        " & ".join(printable(cell).translate(_LATEX) for cell in row) + r" \\"
        for row in (table.columns, *(row.values() for row in table.rows))
    )
    alignment = "".join("r" if name in table.right_aligned else "l" for name in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    note = [f"% {printable(table.note).replace('±', '+-')}"] if table.note else []
    return "\n".join([*lines, r"\end{tabular}", *note, ""])
