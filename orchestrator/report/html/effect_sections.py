"""The page's section on the keys of `vary`: a chart, and a sentence for each effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice

from orchestrator.base.config_values import format_value
from orchestrator.base.formatting import format_count, join_items
from orchestrator.report.effects import Change, Effect, EffectsByGroup
from orchestrator.report.html.effect_chart import plot_effects
from orchestrator.report.html.images import Image, ImageEmbedder
from orchestrator.report.layout import get_metric_direction
from orchestrator.report.number_format import select_number_format
from orchestrator.report.statistics import SIGNIFICANCE_LEVEL, Estimate
from orchestrator.study.model import Study

MAX_EFFECTS = 30  # for each metric, but every term has at least one
MAX_CHART_METRICS = 4


@dataclass(frozen=True)
class EffectSentence:
    term: str
    text: str
    is_significant: bool


@dataclass(frozen=True)
class EffectSection:
    heading: str
    images: list[Image]
    sentences: dict[str, list[EffectSentence]]  # keyed by metric
    covers_arms: bool
    note: str


def build_effect_sections(
    study: Study, effects: EffectsByGroup, metrics: Sequence[str], embedder: ImageEmbedder, chart_count: int
) -> list[EffectSection]:
    """Return a section for each dataset. The first `chart_count` have a chart."""
    return [
        _build_section(
            study,
            group,
            {metric: effects_by_metric[metric] for metric in metrics},
            embedder if index < chart_count else None,
        )
        for index, (group, effects_by_metric) in enumerate(effects.items())
        if metrics
    ]


def _build_section(
    study: Study, group: str, all_effects: Mapping[str, Sequence[Effect]], embedder: ImageEmbedder | None
) -> EffectSection:
    first_metric, first_effects = next(iter(all_effects.items()))
    indices, design = _select_largest_effects(first_effects), first_effects[0].design
    shown_effects = {metric: [effects[index] for index in indices] for metric, effects in all_effects.items()}
    caption = f"Dots are {design.unit_name}s, diamonds the mean, and bars its 95% interval."
    if design.covers_arms:
        caption += f" A filled diamond has a Holm-corrected p below {SIGNIFICANCE_LEVEL}."
    plot_chart = partial(plot_effects, dict(islice(shown_effects.items(), MAX_CHART_METRICS)))
    images = embedder.embed_chart("Effects", caption, group, plot_chart) if embedder else []
    notes = []
    if len(indices) < len(first_effects):
        notes.append(
            f"These are {len(indices)} of the {len(first_effects):,} effects: each term's largest on "
            f"{first_metric}. effects.csv has all of them."
        )
    if images and len(all_effects) > MAX_CHART_METRICS:
        notes.append(f"The chart shows the first {MAX_CHART_METRICS} metrics.")
    sentences = {
        metric: [
            EffectSentence(
                " × ".join(change.key for change in item.contrast.changes),
                describe_effect(study, item, metric),
                item.is_significant,
            )
            for item in effects
        ]
        for metric, effects in shown_effects.items()
    }
    return EffectSection(group, images, sentences, design.covers_arms, " ".join(notes))


def _select_largest_effects(effects: Sequence[Effect]) -> list[int]:
    """Return indices, in order. Each term's largest effect comes before the second largest of any term."""
    sizes = [abs(effect.estimate.mean or 0.0) for effect in effects]
    ranks = {
        index: rank
        for _, indices in groupby(range(len(effects)), key=lambda index: effects[index].contrast.term)
        for rank, index in enumerate(sorted(indices, key=lambda index: -sizes[index]))
    }
    term_count = list(ranks.values()).count(0)
    return sorted(sorted(ranks, key=ranks.__getitem__)[: max(MAX_EFFECTS, term_count)])


def describe_effect(study: Study, effect: Effect, metric: str) -> str:
    mean, (*inner_changes, change) = effect.estimate.mean, effect.contrast.changes
    subject = f"The mean {metric}"
    for inner_change in inner_changes:
        subject = f"The effect on {metric} of changing {_describe_change(inner_change)}"
    if mean is None:
        arms = join_items([f"“{arm}”" for arm in effect.missing_arms])
        reason = f"There is no mean {metric} for {arms}" if arms else "No seed gives a finite value"
        noun = "interaction" if inner_changes else "effect"
        changes = " and ".join(map(_describe_change, effect.contrast.changes))
        return f"{reason}, so the {noun} of changing {changes} is unknown."
    value, reference = _quote_value(change.value), _quote_value(change.reference)
    relation = f"{_format_number(abs(mean), effect.estimate)} {'lower' if mean < 0 else 'higher'}"
    statement = (
        f"{subject} is {relation if mean else 'the same'} when {change.key} is {value} "
        f"{'than' if mean else 'as'} when it is {reference}."
    )
    sentences = [statement, _describe_evidence(effect, get_metric_direction(study, metric))]
    if effect.seed_count < study.final.seeds:
        sentences.append(f"Its arms share only {effect.seed_count} of the {study.final.seeds} final seeds.")
    return " ".join(sentences)


def _describe_evidence(effect: Effect, direction: str | None) -> str:
    estimate, unit_name = effect.estimate, effect.design.unit_name
    if len(effect.unit_values) == 1:
        return f"One {unit_name} gives no interval."
    if effect.ignores_seed:
        return "This is not tested, since the seed had no effect on at least one arm."
    if estimate.p is None or estimate.ci_low is None or estimate.ci_high is None:
        return f"Every {unit_name} gives this value, so it cannot be tested."
    low, high = (_format_number(limit, estimate) for limit in (estimate.ci_low, estimate.ci_high))
    if not effect.design.covers_arms:
        return f"For the selected configurations only, the 95% interval is {low} to {high}."
    p_value = "p < 0.001" if estimate.p < 0.001 else f"p = {estimate.p:.3f}"
    statistics = f"(95% interval {low} to {high}, {p_value})"
    if not effect.is_significant:
        correction = " after correction for multiple comparisons" * (estimate.ci_low * estimate.ci_high > 0)
        units = format_count(len(effect.unit_values), unit_name)
        return f"{units} cannot distinguish this from zero{correction} {statistics}."
    if len(effect.contrast.changes) > 1:
        return f"The two keys interact {statistics}."
    if direction is None:
        return f"The difference is significant {statistics}."
    value = _quote_value(effect.contrast.changes[0].value)
    is_better = (estimate.ci_high < 0) == (direction == "min")
    return f"{value} is {'better' if is_better else 'worse'} on average {statistics}."


def _describe_change(change: Change) -> str:
    return f"{change.key} from {_quote_value(change.reference)} to {_quote_value(change.value)}"


def _quote_value(value: object) -> str:
    return f"“{format_value(value)}”"


def _format_number(number: float, estimate: Estimate) -> str:
    """Use enough digits for both the mean of `estimate` and the width of its interval."""
    half_width = (estimate.ci_high or 0.0) / 2 - (estimate.ci_low or 0.0) / 2
    number_format = select_number_format([Estimate(max(abs(estimate.mean or 0.0), half_width), half_width)])
    if not float(text := number_format.format(number)):  # rounding to 0 would hide the sign
        return f"{number:.1g}"
    return f"{text}e{number_format.exponent}" if number_format.exponent else text
