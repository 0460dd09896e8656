"""Loads the example scores of a cell's final runs, and checks them against the records and each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from orchestrator.base.example_scores import FILE_NAME
from orchestrator.base.formatting import to_single_line
from orchestrator.planning.jobs import Record
from orchestrator.report.sampling_statistics import CrossedSample, are_uncorrelated, compute_influences
from orchestrator.store.run_directory import SCRIPT_DIRECTORY, RunDirectory

if TYPE_CHECKING:
    from orchestrator.report.example_reader import Grouping, GroupSums

MEAN_TOLERANCE = 1e-4  # allows for a float32 sum
MAX_ROUNDING_FRACTION = 0.01  # of a score that a script prints with few digits


class NoIntervalError(Exception):
    pass


@dataclass(frozen=True)
class MetricSample:
    by_seed: CrossedSample  # with a unit for each final run
    example_count: int


@dataclass(frozen=True)
class CellExamples:
    grouping: Grouping
    samples: dict[str, MetricSample]  # by metric
    causes: dict[str, str]  # why a metric has no sample


def find_example_file(run_directory: RunDirectory, run: Record) -> Path | None:
    directory = run_directory.get_trial_directory(run.trial)
    return next(filter(Path.is_file, [directory / FILE_NAME, directory / SCRIPT_DIRECTORY / FILE_NAME]), None)


def load_cell_examples(run_directory: RunDirectory, runs: Sequence[Record]) -> CellExamples:
    """Raise NoIntervalError for a fault that affects every metric."""
    grouping, first_sums = _read_run(run_directory, runs[0])
    sums_by_run = [first_sums]
    for run in runs[1:]:
        run_grouping, sums = _read_run(run_directory, run)
        if not run_grouping.has_same_examples(grouping):
            seeds = f"{runs[0].trial.seed} and {run.trial.seed}"
            raise NoIntervalError(f"the seeds {seeds} differ in their test examples or groups")
        sums_by_run.append(sums)
    samples, causes = {}, {}
    for metric in dict.fromkeys(name for sums in sums_by_run for name in sums):
        try:
            samples[metric] = _build_sample(runs, [sums.pop(metric, None) for sums in sums_by_run], metric)
        except NoIntervalError as error:
            causes[metric] = str(error)
    influences = [sample.by_seed.influences for sample in samples.values() if sample.by_seed.influences.any()]
    if grouping.labels is None and influences and all(map(are_uncorrelated, influences)):
        raise NoIntervalError(
            "the seeds' example scores are uncorrelated, as if the examples or their order differed. Pass "
            "an ID for each example as groups"
        )
    return CellExamples(grouping, samples, causes)


def _read_run(run_directory: RunDirectory, run: Record) -> tuple[Grouping, dict[str, GroupSums]]:
    # Imported lazily, so that a task without example scores does not wait for PyArrow.
    from orchestrator.report.example_reader import MalformedFileError, read_example_scores

    if not (path := find_example_file(run_directory, run)):
        raise NoIntervalError(f"seed {run.trial.seed} has no {FILE_NAME}")
    try:
        return read_example_scores(path, run.test or {})
    except MalformedFileError as error:
        raise NoIntervalError(to_single_line(f"{path.relative_to(run_directory.path)}:{error}")) from None


def _build_sample(runs: Sequence[Record], all_sums: Sequence[GroupSums | None], metric: str) -> MetricSample:
    scores, influences, fractions, example_counts = [], [], [], []
    for run, sums in zip(runs, all_sums, strict=True):
        seed, score = run.trial.seed, (run.test or {}).get(metric)
        if sums is None or not sums.example_count:
            raise NoIntervalError(f"seed {seed} saved no example scores of this metric")
        if score is None:
            raise NoIntervalError(f"the score of seed {seed} is not finite")
        total_weight = sums.weights.sum()
        mean = float(sums.totals.sum() / total_weight) if np.isfinite(sums.totals).all() else math.nan
        if not _is_reproduced(score, mean, scale=float(np.abs(sums.totals).sum() / total_weight)):
            raise NoIntervalError(
                f"the example scores of seed {seed} have the mean {mean:.6g}, but it reported {score:.6g}"
            )
        if sums.weights.max() >= total_weight:
            raise NoIntervalError("all test examples are in one group")
        scores.append(score)
        influences.append(compute_influences(sums.totals, sums.weights))
        fractions.append(sums.weights / total_weight)
        example_counts.append(sums.example_count)
    sample = CrossedSample(np.array(scores), np.stack(influences), np.mean(fractions, axis=0))
    return MetricSample(sample, max(example_counts))


def _is_reproduced(score: float, mean: float, scale: float) -> bool:
    rounding_error = 0.5 * 10.0 ** int(Decimal(repr(score)).normalize().as_tuple().exponent)
    tolerance = MEAN_TOLERANCE * scale + min(rounding_error, MAX_ROUNDING_FRACTION * abs(score))
    return abs(mean - score) <= tolerance
