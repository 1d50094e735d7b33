"""Scores `hpckit lint` on labelled scripts: python benchmarks/lint_score.py DIRECTORY

DIRECTORY has an expected.tsv with the columns `file` and `expected`. The latter is a rule's id, or `none` for a correct
script. Files that end in .log are skipped.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

from hpckit.api.scripts import lint


def main(directory: Path) -> None:
    with (directory / "expected.tsv").open(newline="") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if not row["file"].endswith(".log")]
    result, errors = lint([str(directory / row["file"]) for row in rows], None)
    for error in errors:
        print(error)
    alarms = {(each.evidence[0].file, each.id) for each in result.findings if each.status in ("fail", "warn")}
    totals, right = Counter(row["expected"] for row in rows), Counter[str]()
    for row in rows:
        found = sorted(rule for file, rule in alarms if file == str(directory / row["file"]))
        if row["expected"] in (found or ["none"]):
            right[row["expected"]] += 1
        else:
            print(f"{row['file']}: expected {row['expected']}, found {', '.join(found) or 'none'}")
    for rule in sorted(set(totals) - {"none"}):
        print(f"{rule:26} {right[rule]:4} of {totals[rule]}")
    for title, good, count in (
        ("correct scripts with no finding", right["none"], totals["none"]),
        ("faulty scripts with the mistake found", right.total() - right["none"], totals.total() - totals["none"]),
    ):
        if count:
            print(f"{title}: {good} of {count} ({good / count:.1%})")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
