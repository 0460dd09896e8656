import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from orchestrator_models.trajectory.metrics import cmmd
from orchestrator_models.trajectory.metrics.cmmd import (
    compute_conditional_mmd,
    compute_median_distance,
    split_halves,
)
from orchestrator_models.trajectory.metrics.relative_test import run_relative_test


def compute_reference_cmmd(histories, futures, samples):
    bandwidths = [np.median(pdist(values)) for values in (histories, futures)]

    def compute_kernel(left, right):
        factors = zip(left, right, bandwidths, strict=True)
        return np.prod([(1 + cdist(a, b) ** 2 / sigma**2) ** -0.5 for a, b, sigma in factors], axis=0)

    def compute_off_diagonal_mean(pairs):
        return compute_kernel(pairs, pairs)[~np.eye(len(pairs[0]), dtype=bool)].mean()

    true_half, sampled_half = split_halves(len(histories))
    true_pairs = histories[true_half], futures[true_half]
    sampled_pairs = histories[sampled_half], samples[sampled_half]
    return (
        compute_off_diagonal_mean(true_pairs)
        + compute_off_diagonal_mean(sampled_pairs)
        - 2 * compute_kernel(true_pairs, sampled_pairs).mean()
    )


@pytest.mark.parametrize("scene_count", [4, 7, 90])
def test_cmmd_matches_full_matrix_reference(scene_count, monkeypatch):
    monkeypatch.setattr(cmmd, "PAIR_BATCH_SIZE", 200)
    generator = np.random.default_rng(0)
    histories, futures, samples = (generator.normal(40, scale, (scene_count, 6)) for scale in (9, 2, 3))
    expected = compute_reference_cmmd(histories, futures, samples)
    assert compute_conditional_mmd(histories, futures, samples).squared_cmmd == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize("point_count", [2, 3, 4, 5, 300])
def test_median_distance_matches_scipy(point_count, monkeypatch):
    monkeypatch.setattr(cmmd, "PAIR_BATCH_SIZE", 1000)
    points = np.random.default_rng(point_count).normal(size=(point_count, 5))
    assert compute_median_distance(points) == pytest.approx(np.median(pdist(points)), rel=2e-7)


def test_median_distance_ignores_duplicate_points():
    assert compute_median_distance(np.array([[0.1, 0.7]] * 9 + [[3.1, 4.7]])) == pytest.approx(5)
    assert compute_median_distance(np.full((7, 3), 0.1)) == 1


def test_cmmd_distinguishes_models_with_equal_squared_error():
    generator, scene_count = np.random.default_rng(0), 3000
    futures, correct, incorrect = (
        generator.choice([-1.0, 1.0], (scene_count, 1)) * future for future in ([1, 2], [1, 2], [1, -2])
    )
    assert np.mean((correct - futures) ** 2) == pytest.approx(np.mean((incorrect - futures) ** 2), rel=0.1)

    correct, incorrect = (
        compute_conditional_mmd(np.zeros((scene_count, 2)), futures, samples)
        for samples in (correct, incorrect)
    )
    # The bandwidth is sqrt(20), and the squared distances are 0 or 20 within a model, 4 or 16 across.
    exact = (1 + 2**-0.5) - (1.2**-0.5 + 1.8**-0.5)
    assert (correct.squared_cmmd, incorrect.squared_cmmd) == pytest.approx((0, exact), abs=0.003)
    result = run_relative_test([incorrect], [correct])
    assert result.difference > 0
    assert result.p_value < 1e-6


def test_cmmd_detects_correct_marginal_with_wrong_conditional():
    generator = np.random.default_rng(0)
    histories = generator.normal(size=(800, 2))
    futures, correct = histories + 0.3 * generator.normal(size=(2, *histories.shape))
    estimates = [[compute_conditional_mmd(histories, futures, samples)] for samples in (-correct, correct)]
    result = run_relative_test(*estimates)
    assert result.difference > 0
    assert result.p_value < 1e-4


def test_cmmd_memory_is_bounded_on_ten_thousand_scenes():
    histories, futures, samples = np.random.default_rng(0).normal(size=(3, 10_000, 4))
    tracemalloc.start()
    estimate = compute_conditional_mmd(histories, futures, samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6  # the full distance matrix would take 400 MB
    assert abs(estimate.squared_cmmd) < 1e-3
