"""Compares each point of a layout study with the first with the same norm. Run it where hpckit is installed."""

from __future__ import annotations

import argparse

import hpckit

NOT_CAUSES = ("loss-curve", "throughput")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", help="the study's run directory")
    try:
        points = hpckit.load(parser.parse_args().sweep).points
    except hpckit.HpckitError as error:
        parser.error(str(error))
    references: dict[str, hpckit.Run] = {}
    for point in points:
        norm = hpckit.runs(point)["params.norm"].iloc[0]
        if references.setdefault(norm, point) is point:
            print(f"A is {point.name}, with norm {norm}")
            continue
        comparison = hpckit.compare(references[norm], point)
        assert isinstance(comparison, hpckit.Comparison)  # as it is for two single runs
        where = f"; first differs at step {comparison.first_difference}" if comparison.first_difference else ""
        print(f"  B is {point.name}: {comparison.curves}{where}")
        for finding in comparison.findings:
            if finding.id not in NOT_CAUSES:
                print(f"    {finding.id}: {finding.message}")


if __name__ == "__main__":
    main()
