"""The intervals over seeds, against SciPy's own tests and by simulation."""

import math

import numpy as np
import pytest

from hpckit.comparison.statistics import Mean, MeanDifference, significant

A, B = {1: 1.36, 2: 1.38, 3: 1.39}, {1: 1.25, 2: 1.29, 3: 1.26}


def test_a_mean_has_students_interval():
    mean = Mean.of(list(A.values()))
    assert (mean.mean, mean.std) == pytest.approx((1.376667, 0.015275), abs=1e-6)
    assert mean.ci_high - mean.mean == mean.mean - mean.ci_low == pytest.approx(4.3027 * 0.015275 / 3**0.5, rel=1e-4)
    assert Mean.of([0.1] * 3) == Mean(3, 0.1, 0, 0.1, 0.1)
    assert (Mean.of([2.0]).mean, math.isnan(Mean.of([2.0]).std)) == (2, True)
    assert all(math.isnan(Mean.of(values).mean) for values in ([], [1, math.nan], [1, math.inf]))


def test_differences_agree_with_scipys_tests():
    from scipy import stats

    paired = MeanDifference.of(A, B)
    expected = stats.ttest_rel(list(B.values()), list(A.values()))
    assert (paired.p_value, *paired.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    other_seeds = {4: 1.25, 5: 1.31, 6: 1.26, 7: 1.2}
    welch = stats.ttest_ind(list(other_seeds.values()), list(A.values()), equal_var=False)
    assert MeanDifference.of(A, other_seeds).p_value == pytest.approx(welch.pvalue)


@pytest.mark.parametrize(
    ("seeds_of_b", "paired"), [((1, 2, 3), True), ((1, 2, 3, 4), True), ((1, 2), False), ((3, 4, 5), False)]
)
def test_the_seeds_decide_whether_runs_are_paired(seeds_of_b, paired):
    assert MeanDifference.of(A, {seed: seed / 7 for seed in seeds_of_b}).paired == paired


def test_one_seed_or_no_spread_gives_no_false_precision():
    alone = MeanDifference.of({1: 1.0}, B)
    assert (alone.has_interval, alone.p_value) == (False, 1)
    assert MeanDifference.of(A, A).interval == (0, 0)
    assert MeanDifference.of({1: 1.0, 2: 1.0}, {3: 1.0, 4: 1.0}).p_value == 1


def test_many_comparisons_need_smaller_p_values():
    assert significant([0.04]) == [True]
    assert significant([0.04, 0.5]) == [False, False]
    assert significant([0.04, 0.001, 0.02]) == [True, True, True]


def test_the_seeds_that_are_asked_for_match_a_power_analysis():
    # Tables give 17 runs on each side for a difference of one deviation, at a power of 80%.
    a, b = {1: -1.0, 2: 0.0, 3: 1.0}, {4: 0.0, 5: 1.0, 6: 2.0}
    assert MeanDifference.of(a, b).seeds_needed(margin=0) == 17
    assert MeanDifference.of(a, {seed + 3: value for seed, value in a.items()}).seeds_needed(margin=1e-3) is None


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_intervals_cover_as_they_claim(seeds):
    draws = np.random.default_rng(seeds).normal(size=(1000, 2, seeds)) * [[1], [3]]
    means = [Mean.of(a.tolist()) for a, _ in draws]
    assert np.mean([each.ci_low < 0 < each.ci_high for each in means]) == pytest.approx(0.95, abs=0.02)
    for first_seed in (0, 100):
        found = [MeanDifference.of(dict(enumerate(a)), dict(enumerate(b, first_seed))).interval for a, b in draws]
        assert np.mean([low < 0 < high for low, high in found]) == pytest.approx(0.95, abs=0.02)
