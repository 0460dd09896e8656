"""The comparison of each arm with the reference arm, as statistics and as a summary sentence."""

import math
from dataclasses import dataclass

from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.arm_tests import ArmTest
from orchestrator.report.layout import get_metric_direction
from orchestrator.report.power import TARGET_POWER
from orchestrator.report.significance_notes import describe_additional_units
from orchestrator.report.statistics import Estimate, compute_estimate
from orchestrator.study.model import format_cell_id


@dataclass(frozen=True)
class BaselineComparison:
    arm: str
    seed_values: list[float]  # the difference of each seed or replicate, or raw scores without a reference
    estimate: Estimate
    is_significant: bool = False
    summary: str = ""


def build_baseline_comparisons(analysis: RunAnalysis, group: str, metric: str) -> list[BaselineComparison]:
    reference, comparisons = analysis.reference_arms[group], []
    direction = get_metric_direction(analysis.study, metric)
    for arm in analysis.study.arms:
        cell_id = format_cell_id(arm, group)
        if reference is None:
            if (estimate := analysis.test_estimates[cell_id][metric]).mean is not None:
                scores = analysis.get_scores_by_seed(arm, group, metric).values()
                comparisons.append(BaselineComparison(arm, [score or 0.0 for score in scores], estimate))
        elif arm != reference and (test := analysis.arm_tests[cell_id][metric]).differences:
            estimate = compute_estimate(dict(enumerate(test.differences)))
            summary = _summarize_comparison(f"“{arm}”", f"“{reference}”", metric, direction, estimate, test)
            comparisons.append(BaselineComparison(arm, test.differences, estimate, test.has_star, summary))
    return comparisons


def _summarize_comparison(
    arm: str, baseline: str, metric: str, direction: str | None, estimate: Estimate, test: ArmTest
) -> str:
    unit, count, p_value = test.design.unit_name, len(test.differences), test.p
    mean, ci_low, ci_high = estimate.mean or 0.0, estimate.ci_low, estimate.ci_high
    mean *= abs(mean) > 1e-9 * (estimate.std or 0)  # a smaller mean is rounding error
    # Show at least two significant digits of both the mean and the interval's half-width.
    scale = min(filter(None, [abs(mean), mean - (mean if ci_low is None else ci_low)]), default=1.0)
    format_spec = f".{max(0, 1 - math.floor(math.log10(scale)))}f" if 1e-5 < scale < 1e6 else ".2g"
    difference = f"{abs(mean):{format_spec}} {'lower' if mean < 0 else 'higher'}" if mean else "the same"
    if count == 1:
        return f"One shared {unit} cannot distinguish {arm} from {baseline}. On it, {metric} is {difference}."
    if p_value is None or ci_low is None or ci_high is None:
        if not mean and not estimate.std:
            return f"{arm} and {baseline} have the same {metric} on all {count} {unit}s."
        if estimate.std and estimate.std > 1e-9 * abs(mean):
            cause = (
                "the seed had no effect on one of them"
                if test.test_count
                else "it is not in comparison_family"
            )
            return (
                f"{arm} has a mean {metric} {difference} than {baseline}. "
                f"The difference is not tested, since {cause}."
            )
        return (
            f"On all {count} {unit}s, {arm} has {metric} {difference} than {baseline}, so the differences "
            "have no variance and cannot be tested."
        )
    statistics = (
        f"95% interval {ci_low:+{format_spec}} to {ci_high:+{format_spec}}, "
        f"{'p < 0.001' if p_value < 0.001 else f'p = {p_value:.3f}'}"
    )
    suffix = ""
    if not test.design.covers_arms:
        arm, baseline = f"the selected configuration of {arm}", f"that of {baseline}"
        suffix = " To test the arms, give them the same search.replicates, of at least 2."
    elif test.is_inconclusive:
        suffix = f" {TARGET_POWER:.0%} power at this difference would take {describe_additional_units(test)}."
    if not math.isclose(estimate.mean or 0.0, test.delta or 0.0, abs_tol=1e-6 * (estimate.std or 0)):
        suffix += " Each replicate counts equally here, whereas each seed does in the table."
    if test.is_inconclusive:
        correction_note = " after correction for multiple comparisons" if ci_low * ci_high > 0 else ""
        claim = f"{count} {unit}s cannot distinguish {arm} from {baseline}{correction_note}: its mean"
    elif test.is_equivalent:
        claim = f"{arm} is equivalent to {baseline} within ±{test.margin:g}: its mean"
    else:
        conclusion = test.get_conclusion(direction)
        claim = f"{arm} {f'is {conclusion} than' if conclusion else 'differs from'} {baseline}: its"
    return f"{claim[0].upper()}{claim[1:]} {metric} is {difference} ({statistics}).{suffix}"
