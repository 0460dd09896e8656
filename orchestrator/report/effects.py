"""The main effects and the pairwise interactions of the keys of `vary`, on the test scores."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

from orchestrator.base.config_values import format_value
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.arm_tests import Design
from orchestrator.report.csv_tables import CsvTable
from orchestrator.report.designs import build_design
from orchestrator.report.statistics import (
    SIGNIFICANCE_LEVEL,
    Estimate,
    ScoresBySeed,
    apply_holm_correction,
    compute_estimate,
    compute_group_means,
    run_t_test,
)
from orchestrator.study.grid import Vary, get_varied_values, iter_grid

# A contrast sums the rounding errors of many scores. Below this fraction of the largest score, it is 0.
ROUNDING_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Change:
    key: str
    reference: Any
    value: Any


@dataclass(frozen=True)
class Contrast:
    """One change is a difference, and two are a difference of differences. Other keys are averaged over."""

    changes: tuple[Change, ...]
    signs: dict[str, int]  # +1 or -1, for each arm that it depends on

    @property
    def term(self) -> str:
        return ":".join(change.key for change in self.changes)


@dataclass(frozen=True)
class Effect:
    contrast: Contrast
    design: Design
    estimate: Estimate  # `p` is Holm-corrected
    unit_values: list[float]  # the contrast within each independent unit
    seed_count: int = 0
    missing_arms: tuple[str, ...] = ()  # those without a finite mean
    ignores_seed: bool = False

    @property
    def is_significant(self) -> bool:
        p_value = self.estimate.p
        return self.design.covers_arms and p_value is not None and p_value < SIGNIFICANCE_LEVEL


type EffectsByGroup = dict[str, dict[str, list[Effect]]]  # keyed by dataset or average, then by metric


def compute_effects(analysis: RunAnalysis) -> EffectsByGroup:
    study = analysis.study
    vary = get_varied_values(study)
    contrasts, arms = list(_iter_contrasts(vary, study.report.baseline)), [arm for arm, _ in iter_grid(vary)]
    effects: EffectsByGroup = {}
    for group in study.groups if contrasts else ():
        design, effects[group] = build_design(study, arms, group), {}
        for metric in analysis.test_metrics:
            scores = {arm: analysis.get_scores_by_seed(arm, group, metric) for arm in arms}
            untestable_arms = {arm for arm in arms if analysis.ignores_seed(arm, group, metric)}
            effects[group][metric] = _correct_p_values(
                [_estimate_effect(contrast, scores, design, untestable_arms) for contrast in contrasts]
            )
    return effects


def _iter_contrasts(vary: Vary, baseline: str | None) -> Iterator[Contrast]:
    """The reference of each key is its value in `baseline` if `vary` generates that arm, else its first."""
    grid = dict(iter_grid(vary))
    references = grid.get(baseline or "", {key: values[0] for key, values in vary.items()})
    # Values are compared by identity, since 1 == True, and since a list is not hashable.
    changes_by_key = {
        key: [Change(key, references[key], value) for value in values if value is not references[key]]
        for key, values in vary.items()
        if len(values) > 1
    }
    for keys in [*combinations(changes_by_key, 1), *combinations(changes_by_key, 2)]:
        arms_by_values = defaultdict(list)
        for arm, values in grid.items():
            arms_by_values[tuple(id(values[key]) for key in keys)].append(arm)
        for changes in product(*(changes_by_key[key] for key in keys)):
            corners = product(
                *({id(change.reference): -1, id(change.value): 1}.items() for change in changes)
            )
            signs: dict[str, int] = {}
            for corner in corners:
                value_ids, factors = zip(*corner, strict=True)
                signs |= dict.fromkeys(arms_by_values[value_ids], math.prod(factors))
            yield Contrast(changes, signs)


def _estimate_effect(
    contrast: Contrast,
    scores_by_arm: Mapping[str, ScoresBySeed],
    design: Design,
    untestable_arms: Collection[str],
) -> Effect:
    """Use the seeds that every arm of `contrast` has. A score that is not finite leaves it undefined."""
    arm_scores = {arm: scores_by_arm[arm] for arm in contrast.signs}
    missing_arms = tuple(arm for arm, scores in arm_scores.items() if not scores or None in scores.values())
    if missing_arms:
        return Effect(contrast, design, Estimate(), [], missing_arms=missing_arms)
    summands = {
        seed: [contrast.signs[arm] * (scores[seed] or 0.0) for arm, scores in arm_scores.items()]
        for seed in sorted(set.intersection(*map(set, arm_scores.values())))
    }
    combination_count = len(arm_scores) / 2 ** len(contrast.changes)  # of the keys that are averaged over
    seed_values = {seed: sum(values) / combination_count for seed, values in summands.items()}
    if not seed_values or not all(map(math.isfinite, seed_values.values())):
        return Effect(contrast, design, Estimate(), [], len(seed_values))
    tolerance = ROUNDING_TOLERANCE * max(abs(value) for values in summands.values() for value in values)
    unit_values = compute_group_means(seed_values, design.seed_groups)
    estimate = compute_estimate(seed_values, design.seed_groups)
    ignores_seed = any(arm in untestable_arms for arm in arm_scores)
    if ignores_seed or max(unit_values) - min(unit_values) <= tolerance:
        estimate = Estimate(estimate.mean)
    else:
        estimate.p = run_t_test(unit_values)
    if abs(estimate.mean or 0.0) <= tolerance:
        estimate.mean = 0.0
    return Effect(contrast, design, estimate, unit_values, len(seed_values), ignores_seed=ignores_seed)


def _correct_p_values(effects: list[Effect]) -> list[Effect]:
    p_values = apply_holm_correction(
        {str(index): item.estimate.p for index, item in enumerate(effects) if item.estimate.p is not None}
    )
    return [
        replace(effect, estimate=replace(effect.estimate, p=p_values.get(str(index))))
        for index, effect in enumerate(effects)
    ]


def build_effects_table(effects_by_group: EffectsByGroup) -> CsvTable:
    columns = [
        *("dataset", "metric", "term", "effect", "ci_low", "ci_high", "p_value"),
        *("value", "reference", "second_value", "second_reference"),
        *("variance_source", "seeds", "sample_size", "significant"),
    ]
    rows = [
        [group, metric, *_build_csv_fields(effect)]
        for group, effects_by_metric in effects_by_group.items()
        for metric, effects in effects_by_metric.items()
        for effect in effects
    ]
    return CsvTable(columns, rows)


def _build_csv_fields(effect: Effect) -> list[Any]:
    estimate = effect.estimate
    # A number stays one, since the string "-1" would be escaped as a spreadsheet formula.
    values = [
        value if type(value) in (int, float) else format_value(value)
        for change in effect.contrast.changes
        for value in (change.value, change.reference)
    ]
    return [
        *(effect.contrast.term, estimate.mean, estimate.ci_low, estimate.ci_high, estimate.p),
        *[*values, None, None][:4],
        *(effect.design.variance_source, effect.seed_count, len(effect.unit_values), effect.is_significant),
    ]
