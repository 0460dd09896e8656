"""Tests each arm against a reference arm, on one metric and one dataset."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from orchestrator.report.power import count_required_units
from orchestrator.report.statistics import (
    SIGNIFICANCE_LEVEL,
    ScoresBySeed,
    apply_holm_correction,
    compute_group_means,
    compute_paired_differences,
    count_tests,
    is_constant_difference,
    run_equivalence_test,
    run_t_test,
)

Conclusion = Literal["better", "worse", "equivalent", "inconclusive"]


@dataclass(frozen=True)
class Design:
    """The independent units of a statistic over some cells."""

    seed_groups: Sequence[Sequence[int]]
    variance_source: Literal["search", "seeds"]
    # False if every seed shares one search's luck, so that only the selected configurations are compared.
    covers_arms: bool

    @property
    def unit_name(self) -> str:
        return "replicate" if self.variance_source == "search" else "seed"


@dataclass(frozen=True)
class ArmTest:
    design: Design
    delta: float | None = None  # the mean difference over the shared seeds
    differences: list[float] = field(default_factory=list)  # one for each unit
    margin: float | None = None
    test_count: int = 0  # what the p-values are corrected for; 0 if the arm is not in the family
    p: float | None = None
    equivalence_p: float | None = None

    @property
    def is_equivalent(self) -> bool:
        return self.equivalence_p is not None and self.equivalence_p < SIGNIFICANCE_LEVEL

    @property
    def is_different(self) -> bool:
        """A difference within the margin does not count, however certain it is."""
        return self.p is not None and self.p < SIGNIFICANCE_LEVEL and not self.is_equivalent

    @property
    def is_inconclusive(self) -> bool:
        return bool(self.test_count) and not (self.is_different or self.is_equivalent)

    @property
    def has_star(self) -> bool:
        return self.is_different and self.design.covers_arms

    def get_conclusion(self, direction: str | None) -> Conclusion | None:
        """None if the arm is not tested, or if it differs in a metric whose direction is unknown."""
        if self.is_inconclusive:
            return "inconclusive"
        if self.is_equivalent:
            return "equivalent"
        if self.is_different and direction:
            return "better" if (statistics.mean(self.differences) < 0) == (direction == "min") else "worse"
        return None

    def count_additional_units(self) -> int | None:
        """Return None if the power cannot be estimated, or if more than MAX_UNITS would be needed."""
        if self.p is None:
            return None
        mean, std = statistics.mean(self.differences), statistics.stdev(self.differences)
        count = count_required_units(mean, std, SIGNIFICANCE_LEVEL / self.test_count, self.margin)
        return count and max(count - len(self.differences), 1)


def measure_difference(scores: ScoresBySeed, reference_scores: ScoresBySeed, design: Design) -> ArmTest:
    """There is no difference if any score is missing, since a mean over the others would be biased."""
    differences = compute_paired_differences(scores, reference_scores)
    if not differences or None in (*scores.values(), *reference_scores.values()):
        return ArmTest(design)
    means = [
        statistics.mean(values[seed] or 0.0 for seed in differences) for values in (scores, reference_scores)
    ]
    return ArmTest(design, means[0] - means[1], compute_group_means(differences, design.seed_groups))


def run_arm_tests(
    scores_by_arm: Mapping[str, ScoresBySeed],
    reference: str,
    designs: Mapping[str, Design],
    *,
    family: Sequence[str],
    untestable_arms: Collection[str] = (),
    margin: float | None = None,
    is_reference_selected: bool = False,
) -> dict[str, ArmTest]:
    """Test the arms of `family`, and give the others only their differences."""
    reference_scores = scores_by_arm[reference]
    tests = {
        arm: measure_difference(scores, reference_scores, designs[arm])
        for arm, scores in scores_by_arm.items()
    }
    tested_arms = [arm for arm in family if arm != reference and tests[arm].differences]
    samples = {
        arm: tests[arm].differences
        for arm in tested_arms
        if arm not in untestable_arms
        and reference not in untestable_arms
        and not is_constant_difference(tests[arm].differences, scores_by_arm[arm], reference_scores)
    }
    test_count = count_tests(len(samples), is_reference_selected=is_reference_selected)
    p_values = apply_holm_correction(
        {arm: run_t_test(values) or 0.0 for arm, values in samples.items()}, test_count
    )
    equivalence_p_values = apply_holm_correction(
        {arm: run_equivalence_test(values, margin) for arm, values in samples.items() if margin}, test_count
    )
    return tests | {
        arm: replace(
            tests[arm],
            margin=margin,
            test_count=max(test_count, 1),
            p=p_values.get(arm),
            equivalence_p=equivalence_p_values.get(arm),
        )
        for arm in tested_arms
    }
