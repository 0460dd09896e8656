"""The confidence interval of a mean over two crossed random factors: training units and test groups.

A unit's score is a weighted mean over the groups. The variance over the groups is that of a jackknife that
omits one group at a time, and is combined with the variance over the units as by Obuchowski and Rockette.
"""

import math
from dataclasses import dataclass

import numpy as np

from orchestrator.report.statistics import RELATIVE_TOLERANCE

MIN_CORRELATION_COLUMNS = 100  # with fewer, an ordinary correlation may not be significant
MIN_CORRELATION_Z_SCORE = 3


@dataclass(frozen=True)
class CrossedSample:
    scores: np.ndarray  # [units]
    influences: np.ndarray  # [units, groups]: a score minus its value without the group
    fractions: np.ndarray  # [groups]: of the total weight


@dataclass(frozen=True)
class SamplingInterval:
    ci_low: float | None = None
    ci_high: float | None = None
    se: float | None = None
    test_se: float | None = None  # over the groups alone, for the models that were trained


def compute_influences(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`totals` is each group's sum of weighted scores. At least two of `weights` must be positive."""
    total_weight = weights.sum()
    return (totals - totals.sum() / total_weight * weights) / (total_weight - weights)


def are_uncorrelated(influences: np.ndarray) -> bool:
    """Return whether the rows, which each sum to 0, are correlated no more than shuffled ones would be."""
    row_count, column_count = influences.shape
    if row_count < 2 or column_count < MIN_CORRELATION_COLUMNS or not influences.any():
        return False
    correlation = (np.square(influences.sum(axis=0)).sum() / np.square(influences).sum() - 1) / (
        row_count - 1
    )
    return bool(correlation * math.sqrt(column_count * math.comb(row_count, 2)) < MIN_CORRELATION_Z_SCORE)


def compute_sampling_interval(sample: CrossedSample, scale: float) -> SamplingInterval:
    """Return the 95% interval. It is empty if the variation is only the rounding error of `scale`."""
    from scipy.special import stdtrit  # imported lazily, since it takes 0.3 s

    influences = sample.influences[:, sample.fractions > 0]
    unit_count, group_count = influences.shape
    influences -= influences.mean(axis=1, keepdims=True)
    mean_influences = influences.mean(axis=0)
    jackknife_factor = (group_count - 1) / group_count
    group_variance = jackknife_factor * float(np.square(mean_influences).sum())
    # Kish's effective count, since a few large groups carry less information than many equal ones.
    group_df = max(1 / float(np.square(sample.fractions).sum()) - 1, 1)
    components = [(group_variance, group_df)]
    if unit_count > 1:
        unit_df = unit_count - 1
        unit_variance = float(sample.scores.var(ddof=1)) / unit_count
        interaction_variance = (
            jackknife_factor * float(np.square(influences - mean_influences).sum()) / (unit_count * unit_df)
        )
        # Both other terms include the interaction, so it is subtracted once, as far as both contain it.
        interaction_variance = min(interaction_variance, unit_variance, group_variance)
        components += [(unit_variance, unit_df), (-interaction_variance, unit_df * group_df)]
    variance = sum(value for value, _ in components)
    if math.sqrt(variance) <= RELATIVE_TOLERANCE * scale:
        return SamplingInterval()
    satterthwaite_df = 1 / sum((value / variance) ** 2 / df for value, df in components)
    combined_df = max(satterthwaite_df, min(df for _, df in components))
    # With two or three units, Satterthwaite's interval alone has a coverage as low as 90%. It is therefore
    # never narrower than the interval over either factor.
    half_width = max(
        float(stdtrit(df, 0.975)) * math.sqrt(value)
        for value, df in [(variance, combined_df), *components[:2]]
    )
    mean = float(sample.scores.mean())
    return SamplingInterval(
        mean - half_width, mean + half_width, math.sqrt(variance), math.sqrt(group_variance)
    )
