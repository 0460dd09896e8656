import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from orchestrator_models.trajectory.metrics import cmmd
from orchestrator_models.trajectory.metrics.cmmd import CmmdEstimate, compute_conditional_mmd
from orchestrator_models.trajectory.metrics.relative_test import SIGNIFICANCE_LEVEL, run_relative_test


def estimate_rejection_rate(repeat_count, seed_count, biases, seed_deviation=0.0, scene_count=100):
    """Simulate futures as history plus noise. Each arm adds its bias, and each seed a random offset."""
    generator, rejection_count = np.random.default_rng(0), 0
    for _ in range(repeat_count):
        histories, noise = generator.normal(size=(2, scene_count, 2))

        def simulate_estimate(bias, histories=histories, noise=noise):
            offset = bias + seed_deviation * generator.normal(size=2)
            return compute_conditional_mmd(histories, histories + noise, generator.normal(histories + offset))

        arms = [[simulate_estimate(np.array(bias)) for _ in range(seed_count)] for bias in biases]
        rejection_count += run_relative_test(*arms).p_value < SIGNIFICANCE_LEVEL
    return rejection_count / repeat_count


@pytest.fixture
def scipy_bandwidth(monkeypatch):
    """Compute the same medians with SciPy, which is faster on thousands of tiny test sets."""
    monkeypatch.setattr(cmmd, "compute_median_distance", lambda points: np.median(pdist(points)))


@pytest.mark.usefixtures("scipy_bandwidth")
class TestRejectionRate:
    def test_false_positive_rate_matches_significance_level(self):
        assert 0.03 < estimate_rejection_rate(1000, seed_count=1, biases=[(1.5, 0), (0, 1.5)]) < 0.07

    @pytest.mark.parametrize("seed_deviation", [0.0, 0.5])
    def test_false_positive_rate_is_bounded_with_three_seeds(self, seed_deviation):
        assert estimate_rejection_rate(300, 3, [(1.5, 0), (0, 1.5)], seed_deviation) < 0.07

    def test_detects_worse_arm(self):
        assert estimate_rejection_rate(40, 5, [(1.5, 0), (0.3, 0)], seed_deviation=0.1) > 0.8


def make_constant_estimate(value):
    return CmmdEstimate(np.full(8, value), np.zeros(8), "")


def test_matches_paired_t_test_if_only_seeds_vary():
    arm, baseline = [0.5, 0.75, 1.5], [0.25, 0.125, 0.5]
    result = run_relative_test([*map(make_constant_estimate, arm)], [*map(make_constant_estimate, baseline)])
    assert (result.difference, result.p_value) == pytest.approx(
        (0.625, stats.ttest_rel(arm, baseline).pvalue)
    )


def test_duplicate_seeds_do_not_change_p_value():
    generator = np.random.default_rng(0)
    arm, baseline = (CmmdEstimate(*generator.normal(mean, 1, (2, 50)), "") for mean in (0.5, 0))
    assert run_relative_test([arm] * 5, [baseline] * 5).p_value == pytest.approx(
        run_relative_test([arm], [baseline]).p_value
    )


def test_p_value_is_none_if_variance_is_zero():
    assert (
        run_relative_test([make_constant_estimate(1.0)] * 3, [make_constant_estimate(1.0)] * 3).p_value
        is None
    )
