from itertools import product

import numpy as np
import pytest
from scipy import stats

from orchestrator.report.sampling_statistics import (
    CrossedSample,
    SamplingInterval,
    are_uncorrelated,
    compute_influences,
    compute_sampling_interval,
)


def compute_interval(group_means, weights):
    """`group_means` is [units, groups]."""
    influences = np.stack([compute_influences(means * weights, weights) for means in group_means])
    scores = np.average(group_means, axis=1, weights=weights)
    return compute_sampling_interval(CrossedSample(scores, influences, weights / weights.sum()), scale=1)


def sample_group_means(generator, unit_count, group_count, stds):
    shapes = [(unit_count, 1), (1, group_count), (unit_count, group_count)]
    return sum(generator.normal(0, std, shape) for std, shape in zip(stds, shapes, strict=True))


def test_balanced_interval_matches_two_way_random_effects_anova():
    values = sample_group_means(np.random.default_rng(0), 8, 12, (1, 1, 1))
    unit_means, group_means = values.mean(axis=1, keepdims=True), values.mean(axis=0)
    unit_square, group_square = 12 * unit_means.var(ddof=1), 8 * group_means.var(ddof=1)
    residual_square = ((values - unit_means - group_means + values.mean()) ** 2).sum() / 77
    total = unit_square + group_square - residual_square
    df = total**2 / (unit_square**2 / 7 + group_square**2 / 11 + residual_square**2 / 77)
    interval = compute_interval(values, np.ones(12))
    assert (interval.se, interval.test_se) == pytest.approx(((total / 96) ** 0.5, stats.sem(group_means)))
    expected = stats.t.interval(0.95, df, values.mean(), (total / 96) ** 0.5)
    assert (interval.ci_low, interval.ci_high) == pytest.approx(expected)


def test_weighted_standard_error_matches_leave_one_group_out_loop():
    generator = np.random.default_rng(0)
    values, weights = generator.normal(size=(3, 9)), generator.integers(1, 30, 9).astype(float)
    means = [np.average(values.mean(axis=0)[mask], weights=weights[mask]) for mask in ~np.eye(9, dtype=bool)]
    assert compute_interval(values, weights).test_se == pytest.approx((8 * np.var(means)) ** 0.5)


@pytest.mark.parametrize("unit_count", [1, 4])
def test_deterministic_model_gets_t_interval_over_groups_with_positive_weight(unit_count):
    values = np.array([1.0, 4.0, 2.0, 7.0])
    interval = compute_interval(np.tile([*values, 9.0], (unit_count, 1)), np.array([1.0, 1, 1, 1, 0]))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (interval.ci_low, interval.ci_high) == pytest.approx(expected)


def test_constant_scores_have_no_interval():
    assert compute_interval(np.full((3, 7), 0.1), np.ones(7)) == SamplingInterval()


@pytest.mark.parametrize(("unit_count", "group_count"), [(2, 75), (5, 6), (5, 75)])
def test_simulated_coverage_is_nominal(unit_count, group_count):
    generator, hits = np.random.default_rng(0), []
    for stds, _ in product([(1, 1, 2), (0.3, 3, 2), (0.05, 3, 1)], range(400)):
        values = sample_group_means(generator, unit_count, group_count, stds)
        interval = compute_interval(values, generator.lognormal(0, 0.7, group_count))
        hits.append(interval.ci_low < 0 < interval.ci_high)
    assert 0.935 < np.mean(hits) < 0.985


def test_shuffled_examples_are_detected():
    generator = np.random.default_rng(0)
    values = sample_group_means(generator, 3, 300, (0, 1, 2))
    values -= values.mean(axis=1, keepdims=True)
    assert not are_uncorrelated(values)
    assert are_uncorrelated(generator.permuted(values, axis=1))
