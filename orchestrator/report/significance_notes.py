"""The sentences under a table that say what its significance tests cover, and what they leave open."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.base.formatting import format_count, join_items, nearest_hint
from orchestrator.planning.replicates import count_searches
from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.arm_tests import ArmTest
from orchestrator.report.power import MAX_UNITS, TARGET_POWER
from orchestrator.report.statistics import SIGNIFICANCE_LEVEL
from orchestrator.study.model import format_cell_id, format_cell_label

type Source = tuple[str, str]  # a column's dataset and metric


def describe_tests(analysis: RunAnalysis, sources: Sequence[Source]) -> list[str]:
    tests = list(_iter_tests(analysis, sources))
    sentences = []
    if units := sorted({test.design.unit_name for *_, test in tests if test.has_star}):
        sentences.append(
            f"*: differs from {describe_reference(analysis)} (paired t-test over "
            f"{' or '.join(f'{unit}s' for unit in units)}, {describe_criterion(analysis)})."
        )
    if analysis.study.report.comparison_family and tests:
        sentences.append(f"The tests cover only {', '.join(analysis.study.report.comparison_family)}.")
    return [
        *sentences,
        *_describe_equivalence(analysis, tests),
        *_describe_single_search(analysis, tests),
        *_describe_power(analysis, tests),
    ]


def describe_reference(analysis: RunAnalysis) -> str:
    study = analysis.study
    if study.report.baseline is not None:
        return study.report.baseline
    references = {group: arm for group, arm in analysis.reference_arms.items() if arm}
    is_constant = len(set(references.values())) == 1
    labels = [arm if is_constant else format_cell_label(arm, group) for group, arm in references.items()]
    return f"{join_items(list(dict.fromkeys(labels)))} (chosen on validation)"


def describe_correction(analysis: RunAnalysis) -> str:
    return "Holm-corrected" + " over all pairs of arms" * (analysis.study.report.baseline is None)


def describe_criterion(analysis: RunAnalysis) -> str:
    return f"p < {SIGNIFICANCE_LEVEL}, {describe_correction(analysis)}"


def describe_additional_units(test: ArmTest) -> str:
    count, unit = test.count_additional_units(), test.design.unit_name
    return f"about {format_count(count, f'more {unit}')}" if count else f"over {MAX_UNITS:,} {unit}s"


def describe_test_limits(analysis: RunAnalysis) -> list[str]:
    """Return the notes that limit the validity of the p-values."""
    metrics = analysis.test_metrics + [name.rpartition("/")[2] for name in analysis.test_metrics]
    sentences = [
        f"No run reported {metric}, so its equivalence_margin is unused. {nearest_hint(metric, metrics)}"
        for metric in analysis.study.report.equivalence_margin
        if metrics and metric not in metrics
    ]
    first, *later = analysis.tested_sample_sizes or [(0, 0)]
    for index, noun in enumerate(("Seeds", "Searches")):
        counts = list(dict.fromkeys(size[index] for size in (first, *later)))
        if len(counts) > 1 and counts[0]:
            history = ", then ".join(map(str, counts))
            verb = "added" if counts == sorted(counts) else "added or removed"
            sentences.append(
                f"{noun} were {verb} after the test split had been seen ({history}), "
                "which makes p-values too small if the results decided that."
            )
        elif noun == "Searches" and analysis.has_added_searches:
            sentences.append(
                "Searches were added to an arm after the test split had been seen, which makes p-values too "
                "small if the results decided that."
            )
    study = analysis.study
    search_counts = {count_searches(study, cell) for cell in study.cells} - {0}
    if any(study.final.seeds % count for count in search_counts) and analysis.test_metrics:
        sentences.append(
            "The searches have unequal numbers of seeds. A mean weights each seed equally, but an interval "
            "or a test each search."
        )
    return sentences


def _iter_tests(analysis: RunAnalysis, sources: Sequence[Source]) -> Iterator[tuple[str, str, ArmTest]]:
    """Yield the label of each tested cell, the metric and the test."""
    for group, metric in sources:
        for arm in analysis.study.arms:
            if (test := analysis.arm_tests[format_cell_id(arm, group)].get(metric)) and test.p is not None:
                yield format_cell_label(arm, group if len(analysis.study.groups) > 1 else ""), metric, test


def _describe_equivalence(analysis: RunAnalysis, tests: list[tuple[str, str, ArmTest]]) -> list[str]:
    labels_by_claim = defaultdict(list)
    for label, metric, test in tests:
        if test.is_equivalent:
            labels_by_claim[f"{test.margin:g} in {metric}", test.design.covers_arms].append(label)
    return [
        f"Equivalent to {describe_reference(analysis)}, within ±{margin} (two one-sided tests): "
        f"{'' if covers_arms else 'the selected configuration of '}{join_items(labels)}."
        for (margin, covers_arms), labels in labels_by_claim.items()
    ]


def _describe_single_search(analysis: RunAnalysis, tests: list[tuple[str, str, ArmTest]]) -> list[str]:
    limited_tests = [entry for entry in tests if not entry[2].design.covers_arms]
    if not limited_tests:
        return []
    labels_by_metric = defaultdict(list)
    for label, metric, test in limited_tests:
        if test.is_different:
            labels_by_metric[metric].append(label)
    differences = join_items(
        [f"{metric} ({join_items(labels)})" for metric, labels in labels_by_metric.items()]
    )
    return [
        "A comparison without independent pairs of searches has no star, since the luck of a search can "
        "explain a difference.",
        *[
            f"The selected configurations differ from that of {describe_reference(analysis)} in "
            f"{differences}, by a paired t-test over seeds ({describe_criterion(analysis)})."
        ]
        * bool(differences),
        f"To test the arms, set search.replicates to {analysis.study.final.seeds} in every arm.",
    ]


def _describe_power(analysis: RunAnalysis, tests: list[tuple[str, str, ArmTest]]) -> list[str]:
    """Cover the first metric only. The page has the others."""
    open_tests = [
        (label, test)
        for label, metric, test in tests
        if metric == tests[0][1] and test.is_inconclusive and test.design.covers_arms
    ]
    if not open_tests:
        return []
    needs = join_items([f"{describe_additional_units(test)} for {label}" for label, test in open_tests])
    return [
        f"Inconclusive in {tests[0][1]}, where {TARGET_POWER:.0%} power at the observed difference would "
        f"take {needs}."
    ]
