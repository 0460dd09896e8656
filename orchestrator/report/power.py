"""The number of independent units with which a paired comparison would be conclusive."""

import math
from bisect import bisect_left

TARGET_POWER = 0.8
MAX_UNITS = 1_000


def count_required_units(mean: float, std: float, level: float, margin: float | None = None) -> int | None:
    """Return None above MAX_UNITS. With `margin`, showing equivalence is conclusive too."""

    def has_power(count: int) -> bool:
        powers = [compute_difference_power(mean / std, count, level)]
        powers += [compute_equivalence_power(mean / std, margin / std, count, level)] if margin else []
        return max(powers) >= TARGET_POWER

    count = bisect_left(range(MAX_UNITS + 1), True, lo=2, key=has_power)
    return count if count <= MAX_UNITS else None


def compute_difference_power(effect_size: float, count: int, level: float) -> float:
    """Return the probability that a two-sided t-test is significant in the right direction."""
    return _compute_rejection_probability(abs(effect_size), count, level / 2)


def compute_equivalence_power(effect_size: float, margin_size: float, count: int, level: float) -> float:
    """Return a lower bound, which is close to the exact power where that is high."""
    distances = (margin_size - effect_size, margin_size + effect_size)
    return sum(_compute_rejection_probability(distance, count, level) for distance in distances) - 1


def _compute_rejection_probability(effect_size: float, count: int, one_sided_level: float) -> float:
    from scipy.special import nctdtr, stdtrit

    critical_value = stdtrit(count - 1, 1 - one_sided_level)
    probability = 1 - float(nctdtr(count - 1, effect_size * math.sqrt(count), critical_value))
    return float(effect_size > 0) if math.isnan(probability) else probability  # SciPy's far tails are NaN
