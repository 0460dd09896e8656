"""Estimates each cell's mean and its difference from the reference arm, over test sets and training runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from orchestrator.report.analysis import RunAnalysis
from orchestrator.report.arm_tests import Design
from orchestrator.report.designs import build_design
from orchestrator.report.example_runs import (
    CellExamples,
    NoIntervalError,
    find_example_file,
    load_cell_examples,
)
from orchestrator.report.sampling_statistics import CrossedSample, SamplingInterval, compute_sampling_interval
from orchestrator.store.run_directory import RunDirectory
from orchestrator.study.model import format_cell_id


@dataclass(frozen=True)
class SampledValue:
    value: float | None = None
    interval: SamplingInterval = field(default_factory=SamplingInterval)
    design: Design | None = None


@dataclass(frozen=True)
class SamplingEstimate:
    arm: str
    dataset: str
    metric: str
    reference: str | None
    example_count: int | None = None
    group_count: int | None = None
    mean: SampledValue = SampledValue()
    delta: SampledValue = SampledValue()
    cause: str | None = None  # why an interval is missing


def estimate_sampling(run_directory: RunDirectory, analysis: RunAnalysis) -> list[SamplingEstimate]:
    return [
        estimate
        for dataset in analysis.study.datasets
        if has_example_scores(run_directory, analysis, dataset)
        for estimate in _iter_estimates(run_directory, analysis, dataset)
    ]


def has_example_scores(run_directory: RunDirectory, analysis: RunAnalysis, dataset: str) -> bool:
    cell_ids = [format_cell_id(arm, dataset) for arm in analysis.study.arms]
    return any(
        find_example_file(run_directory, run) for name in cell_ids for run in analysis.tested_runs[name]
    )


def _iter_estimates(
    run_directory: RunDirectory, analysis: RunAnalysis, dataset: str
) -> Iterator[SamplingEstimate]:
    """At most two cells' examples are in memory at a time."""
    reference = analysis.reference_arms[dataset]
    reference_examples = _load_cell(run_directory, analysis, reference, dataset) if reference else ""
    estimates, causes = {}, {}
    for arm in analysis.study.arms:
        examples = (
            reference_examples if arm == reference else _load_cell(run_directory, analysis, arm, dataset)
        )
        if isinstance(examples, str):
            causes[arm] = examples
            continue
        for metric in (*examples.samples, *examples.causes):
            estimate = _estimate_mean(analysis, SamplingEstimate(arm, dataset, metric, reference), examples)
            if reference not in (None, arm) and estimate.mean.design:
                estimate = _estimate_delta(analysis, estimate, examples, reference_examples)
            estimates[arm, metric] = estimate
    saved_metrics = {metric for _, metric in estimates} or set(analysis.test_metrics)
    for arm in analysis.study.arms:
        for metric in filter(saved_metrics.__contains__, analysis.test_metrics):
            if (arm, metric) in estimates:
                yield estimates[arm, metric]
            elif analysis.test_estimates[format_cell_id(arm, dataset)][metric].mean is not None:
                cause = causes.get(arm, "no example scores of this metric were saved")
                yield SamplingEstimate(arm, dataset, metric, reference, cause=cause)


def _load_cell(
    run_directory: RunDirectory, analysis: RunAnalysis, arm: str, dataset: str
) -> CellExamples | str:
    """Return the examples, or the cause why no metric has an interval."""
    cell_id = format_cell_id(arm, dataset)
    if analysis.is_partial(cell_id, test=True):
        return "some seeds are missing"
    try:
        examples = load_cell_examples(run_directory, analysis.tested_runs[cell_id])
    except NoIntervalError as error:
        return str(error)
    for metric in list(examples.samples):
        if analysis.ignores_seed(arm, dataset, metric):
            examples.causes[metric] = "the seed had no effect, so the variation between seeds is unknown"
        elif analysis.test_estimates[cell_id][metric].mean is None:
            examples.causes[metric] = "some seeds were not evaluated again"
        else:
            continue
        del examples.samples[metric]
    return examples


def _estimate_mean(
    analysis: RunAnalysis, estimate: SamplingEstimate, examples: CellExamples
) -> SamplingEstimate:
    if not (sample := examples.samples.get(estimate.metric)):
        return replace(estimate, cause=examples.causes[estimate.metric])
    cell_id = format_cell_id(estimate.arm, estimate.dataset)
    mean = _estimate_value(analysis, sample.by_seed, [estimate.arm], estimate.dataset, sample.by_seed.scores)
    return replace(
        estimate,
        example_count=sample.example_count,
        group_count=int(np.count_nonzero(sample.by_seed.fractions)),
        mean=replace(mean, value=analysis.test_estimates[cell_id][estimate.metric].mean),
        cause=None if mean.interval.se else "the score does not vary",
    )


def _estimate_delta(
    analysis: RunAnalysis, estimate: SamplingEstimate, examples: CellExamples, reference: CellExamples | str
) -> SamplingEstimate:
    assert estimate.reference is not None
    reference_estimates = analysis.test_estimates[format_cell_id(estimate.reference, estimate.dataset)]
    if reference_estimates[estimate.metric].mean is None:  # the main table has no difference either
        return estimate
    if isinstance(reference, str) or estimate.metric not in reference.samples:
        return replace(estimate, cause=f"the reference arm, {estimate.reference}, has no interval")
    if not examples.grouping.has_same_examples(reference.grouping):
        return replace(
            estimate, cause=f"the test examples or groups differ from those of {estimate.reference}"
        )
    first, second = (cell.samples[estimate.metric].by_seed for cell in (examples, reference))
    differences = CrossedSample(
        first.scores - second.scores,
        first.influences - second.influences,
        (first.fractions + second.fractions) / 2,
    )
    arms = [estimate.arm, estimate.reference]
    delta = _estimate_value(analysis, differences, arms, estimate.dataset, first.scores)
    cause = None if delta.interval.se else f"the difference from {estimate.reference} does not vary"
    return replace(estimate, delta=delta, cause=estimate.cause or cause)


def _estimate_value(
    analysis: RunAnalysis, by_seed: CrossedSample, arms: Sequence[str], dataset: str, raw_scores: np.ndarray
) -> SampledValue:
    design = build_design(analysis.study, arms, dataset)
    runs = analysis.tested_runs[format_cell_id(arms[0], dataset)]
    indices = {run.trial.seed: index for index, run in enumerate(runs)}
    scores, influences = (
        np.stack([values[[indices[seed] for seed in seeds]].mean(axis=0) for seeds in design.seed_groups])
        for values in (by_seed.scores, by_seed.influences)
    )
    by_unit = CrossedSample(scores, influences, by_seed.fractions)
    interval = compute_sampling_interval(by_unit, scale=float(np.abs(raw_scores).max()))
    return SampledValue(float(by_seed.scores.mean()), interval, design)
