"""The relative similarity test of Bounliphone et al. (2016), pooled over seeds.

It tests which of two arms is closer to the true distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from .cmmd import CmmdEstimate

SIGNIFICANCE_LEVEL = 0.05
MIN_P_VALUE = 1e-16


@dataclass(frozen=True)
class RelativeTest:
    difference: float  # the arm's squared CMMD minus the baseline's, averaged over seeds
    p_value: float | None  # two-sided; None if the difference has zero variance


@dataclass(frozen=True)
class VarianceComponent:
    """One source's contribution to the variance of the difference."""

    variance: float
    degrees_of_freedom: int


def run_relative_test(arm: Sequence[CmmdEstimate], baseline: Sequence[CmmdEstimate]) -> RelativeTest:
    """Test `arm` against `baseline`. Each has one estimate per seed, in the same order, on the same scenes.

    Terms are subtracted per scene, which accounts for the covariance of the two arms' estimates.
    """
    paired = list(zip(arm, baseline, strict=True))
    half_differences = [
        np.stack(
            [
                arm_estimate.true_terms - baseline_estimate.true_terms
                for arm_estimate, baseline_estimate in paired
            ]
        ),
        np.stack(
            [
                arm_estimate.drawn_terms - baseline_estimate.drawn_terms
                for arm_estimate, baseline_estimate in paired
            ]
        ),
    ]
    seed_differences = np.sum([terms.mean(axis=1) for terms in half_differences], axis=0)
    components = [
        VarianceComponent(
            sum(map(_estimate_scene_variance, half_differences)),
            min(terms.shape[1] for terms in half_differences) - 1,
        )
    ]
    if len(seed_differences) > 1:
        components.append(
            VarianceComponent(seed_differences.var(ddof=1) / len(seed_differences), len(seed_differences) - 1)
        )
    difference = float(seed_differences.mean())
    return RelativeTest(difference, _compute_p_value(difference, components))


def _estimate_scene_variance(terms: np.ndarray) -> float:
    """Return the variance due to scene sampling, from `terms` [seeds, scenes].

    The terms are doubled because a scene enters each of its pairs twice. All seeds share the same scenes, so
    this component does not shrink with more seeds. It is the covariance between different seeds; the rest
    of a seed's variance is already included in the variance over seeds.
    """
    seed_count, scene_count = terms.shape
    covariance = np.atleast_2d(np.cov(2 * terms))
    shared_variance = (
        covariance[~np.eye(seed_count, dtype=bool)].mean() if seed_count > 1 else covariance.item()
    )
    return max(float(shared_variance), 0.0) / scene_count


def _compute_p_value(difference: float, components: Sequence[VarianceComponent]) -> float | None:
    """Return the p-value by Banerjee's rule, which weights each variance by its squared t quantile.

    Welch's pooled degrees of freedom would reject too often with as few as three seeds.
    """
    if not any(component.variance > 0 for component in components):
        return None

    def compute_margin(log_p: float) -> float:
        tail_probability = np.exp(log_p) / 2
        squared_critical_value = sum(
            component.variance * special.stdtrit(component.degrees_of_freedom, tail_probability) ** 2
            for component in components
        )
        return float(np.sqrt(squared_critical_value) - abs(difference))

    if compute_margin(0) >= 0:
        return 1.0
    if compute_margin(np.log(MIN_P_VALUE)) <= 0:
        return MIN_P_VALUE
    return float(np.exp(optimize.brentq(compute_margin, np.log(MIN_P_VALUE), 0)))
