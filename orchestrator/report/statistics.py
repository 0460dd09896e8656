"""Means, confidence intervals and t-tests over training seeds. An undefined statistic is None."""

import math
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

SIGNIFICANCE_LEVEL = 0.05
ScoresBySeed = Mapping[int, float | None]
# Paired differences are treated as constant if their range is at most this fraction of the largest score.
RELATIVE_TOLERANCE = 4 * sys.float_info.epsilon


@dataclass
class Estimate:
    mean: float | None = None
    std: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    delta: float | None = None
    p: float | None = None


def _get_values_if_all_finite(values: Sequence[float | None]) -> list[float]:
    """Return `values`, or an empty list if any is None: a mean over only the finite seeds is biased."""
    finite_values = [value for value in values if value is not None]
    return finite_values if len(finite_values) == len(values) else []


def compute_strict_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of `values`, or None if any is None."""
    return statistics.mean(finite_values) if (finite_values := _get_values_if_all_finite(values)) else None


def compute_group_means(scores: ScoresBySeed, seed_groups: Iterable[Sequence[int]]) -> list[float]:
    """Return the mean of each group that has a score."""
    groups = ([value for seed in seeds if (value := scores.get(seed)) is not None] for seeds in seed_groups)
    return [values[0] if len(values) == 1 else statistics.mean(values) for values in groups if values]


def compute_estimate(scores: ScoresBySeed, seed_groups: Sequence[Sequence[int]] | None = None) -> Estimate:
    """With `seed_groups`, the interval is that of the groups' means."""
    values = _get_values_if_all_finite(list(scores.values()))
    if len(values) < 2:
        return Estimate(mean=values[0] if values else None)
    mean, std = statistics.mean(values), statistics.stdev(values)
    if seed_groups and len(group_means := compute_group_means(scores, seed_groups)) < len(values):
        return replace(compute_estimate(dict(enumerate(group_means))), mean=mean, std=std)
    if std == 0:
        return Estimate(mean, std)
    from scipy.special import stdtrit  # imported lazily, since it takes 0.3 s

    half_width = float(stdtrit(len(values) - 1, 0.975)) * std / math.sqrt(len(values))
    return Estimate(mean, std, mean - half_width, mean + half_width)


def run_t_test(values: Sequence[float]) -> float | None:
    """Return the two-sided p-value for a mean of 0, or None if `values` has no variance."""
    if len(set(values)) < 2:
        return None
    from scipy.special import stdtr

    standard_error = statistics.stdev(values) / math.sqrt(len(values))
    return 2 * float(stdtr(len(values) - 1, -abs(statistics.mean(values) / standard_error)))


def run_equivalence_test(values: Sequence[float], margin: float) -> float:
    """Return the larger p-value of two one-sided t-tests, for a mean between -`margin` and `margin`."""
    from scipy.special import stdtr

    standard_error = statistics.stdev(values) / math.sqrt(len(values))
    return float(stdtr(len(values) - 1, (abs(statistics.mean(values)) - margin) / standard_error))


def is_constant_difference(differences: Sequence[float], *scores: ScoresBySeed) -> bool:
    """Return whether `differences` vary by no more than the rounding errors of `scores`."""
    scale = max(abs(value or 0.0) for values in scores for value in values.values())
    return max(differences) - min(differences) <= RELATIVE_TOLERANCE * scale


def compute_paired_differences(arm: ScoresBySeed, baseline: ScoresBySeed) -> dict[int, float | None]:
    pairs = {seed: (arm[seed], baseline[seed]) for seed in arm if seed in baseline}
    return {
        seed: None if arm_value is None or baseline_value is None else arm_value - baseline_value
        for seed, (arm_value, baseline_value) in pairs.items()
    }


def count_tests(arm_count: int, *, is_reference_selected: bool) -> int:
    """A reference that was selected by its scores could have been any arm, so then all pairs count."""
    return arm_count * (arm_count + 1) // 2 if is_reference_selected else arm_count


def apply_holm_correction(p_values: Mapping[str, float], test_count: int | None = None) -> dict[str, float]:
    """`test_count` may include tests that were not run."""
    corrected_p_values, running_max = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        running_max = max(running_max, min(1.0, ((test_count or len(p_values)) - rank) * p_values[name]))
        corrected_p_values[name] = running_max
    return corrected_p_values
