"""The precision of a table column: equal in every row, and high enough to show the standard deviations."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.report.statistics import Estimate

MIN_SIGNIFICANT_DIGITS, MAX_SIGNIFICANT_DIGITS = 3, 6
MAX_FIXED_POINT_WIDTH = 14


@dataclass(frozen=True)
class NumberFormat:
    decimal_places: int
    exponent: int = 0  # values are displayed in units of 10**exponent

    def format(self, value: float) -> str:
        scaled_value = value / 10.0**self.exponent
        text = f"{scaled_value:.{self.decimal_places}f}"
        if len(text) > MAX_FIXED_POINT_WIDTH:  # an outlier, orders of magnitude above the other rows
            return f"{scaled_value:.2e}"
        return text.removeprefix("-") if float(text) == 0 else text

    def format_signed(self, value: float) -> str:
        text = self.format(value)
        return f"+{text}" if float(text) > 0 else text


def _compute_exponent(value: float) -> int:
    return max(math.floor(math.log10(abs(value))), -300)


def select_number_format(estimates: Sequence[Estimate]) -> NumberFormat:
    means = [estimate.mean for estimate in estimates if estimate.mean]
    stds = [estimate.std for estimate in estimates if estimate.std]
    if not means and not stds:
        return NumberFormat(0)
    exponents = list(map(_compute_exponent, means or stds))
    min_exponent, max_exponent = min(exponents), max(exponents)
    if not stds and min_exponent < 15 and all(mean == round(mean) for mean in means):
        return NumberFormat(0)
    last_digit_exponent = min_exponent - MIN_SIGNIFICANT_DIGITS + 1
    if stds:
        # Omit digits far below the smallest standard deviation, but keep the median one visible.
        last_digit_exponent = min(
            max(last_digit_exponent, _compute_exponent(min(stds)) - 1),
            max_exponent - MIN_SIGNIFICANT_DIGITS + 1,
            _compute_exponent(statistics.median_low(stds)),
        )
    # Add digits, up to a limit, until distinct means round to distinct values.
    while last_digit_exponent > min_exponent - MAX_SIGNIFICANT_DIGITS + 2:
        if len({round(mean, -last_digit_exponent) for mean in means}) >= len(set(means)):
            break
        last_digit_exponent -= 1
    last_digit_exponent = max(last_digit_exponent, min_exponent - MAX_SIGNIFICANT_DIGITS + 1)
    exponent = max_exponent if max_exponent <= -4 else min_exponent if min_exponent >= 6 else 0
    return NumberFormat(max(exponent - last_digit_exponent, 0), exponent)
