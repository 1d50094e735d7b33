"""How often the 95% intervals over seeds hold the true value: python benchmarks/interval_coverage.py [TRIALS]

The results of runs are drawn at random, so the true means are known. It also counts how often equal configurations are
called different, and how often the seeds that `compare` asks for decide the question.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

from hpckit.comparison.statistics import Mean, MeanDifference, significant

SEEDS = (3, 5, 10)
RANDOM = np.random.default_rng(0)
SKEW = 0.5  # of the log-normal results: their skewness is 1.75


def normal(count: int) -> np.ndarray:
    return RANDOM.normal(size=count)


def skewed(count: int) -> np.ndarray:
    return RANDOM.lognormal(0, SKEW, count) - np.exp(SKEW**2 / 2)


def one_in_ten_is_bad(count: int) -> np.ndarray:
    return normal(count) + 10 * (RANDOM.random(count) < 0.1) - 1


def difference(a: np.ndarray, b: np.ndarray, same_seeds: bool) -> MeanDifference:
    return MeanDifference.of(dict(enumerate(a)), dict(enumerate(b, 0 if same_seeds else len(a))))


def mean_covers(draw: Callable[[int], np.ndarray], count: int) -> bool:
    mean = Mean.of(draw(count).tolist())
    return mean.ci_low <= 0 <= mean.ci_high


def difference_covers(a: np.ndarray, b: np.ndarray, same_seeds: bool) -> bool:
    low, high = difference(a, b + 1, same_seeds).interval
    return low <= 1 <= high


def paired_covers(count: int) -> bool:
    of_seed = 3 * normal(count)
    return difference_covers(of_seed + normal(count), of_seed + normal(count), True)


def none_of_five_differs(count: int) -> bool:
    first = normal(count)
    return not any(significant([difference(first, normal(count), True).p_value for _ in range(5)]))


def asked_seeds_decide(count: int) -> bool | None:
    """For a true difference of one deviation. None if the first seeds decide, or too many would be needed."""
    a, b = normal(count), normal(count) + 1
    first = difference(a, b, True)
    if significant([first.p_value])[0] or (needed := first.seeds_needed(margin=0)) is None:
        return None
    more = needed - count
    return significant([difference(np.append(a, normal(more)), np.append(b, normal(more) + 1), True).p_value])[0]


CASES: dict[str, Callable[[int], bool | None]] = {
    "a mean, of normal results": lambda count: mean_covers(normal, count),
    "a mean, of skewed results": lambda count: mean_covers(skewed, count),
    "a mean, where one seed in ten ends 10 deviations off": lambda count: mean_covers(one_in_ten_is_bad, count),
    "a difference, with the same seeds, correlated": paired_covers,
    "a difference, with the same seeds, independent": lambda count: difference_covers(
        normal(count), normal(count), True
    ),
    "a difference, with other seeds": lambda count: difference_covers(normal(count), normal(count), False),
    "the same, with one deviation 3 times the other": lambda count: difference_covers(
        normal(count), 3 * normal(count), False
    ),
    "the same, of skewed results": lambda count: difference_covers(skewed(count), skewed(count), False),
    "none of 5 equal configurations is called different": none_of_five_differs,
    "the seeds that are asked for decide": asked_seeds_decide,
}


def main(trials: int) -> None:
    def share(case: Callable[[int], bool | None], count: int) -> str:
        outcomes = [case(count) for _ in range(trials)]
        return f"{np.mean([each for each in outcomes if each is not None]):.1%}"

    table = {f"{count} seeds": {name: share(case, count) for name, case in CASES.items()} for count in SEEDS}
    print(pd.DataFrame(table).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4000)
