"""Compute a split's metrics from its forecasts, overall and per slice."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..data.source import Convention
from .definitions import COUNT_METRIC, DRIVABLE_AREA_MEASURES, TOP_K, get_overall_metrics
from .displacement import compute_displacement_measures
from .drivable_area import DrivableAreas, RasterisedForecasts
from .slices import SLICES

SCENE_BATCH_SIZE = 512

Measure = tuple[str, int]  # the measure's name and its k


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float] = field(default_factory=dict)
    # A score is the mean of these, over the scenes that are not NaN, with the metric's weights if it has any.
    scene_scores: dict[str, np.ndarray] = field(default_factory=dict)
    scene_weights: dict[str, np.ndarray] = field(default_factory=dict)


def compute_metrics(
    forecasts: np.ndarray,
    probabilities: np.ndarray,
    futures: np.ndarray,
    slices: np.ndarray,
    convention: Convention,
    drivable_areas: DrivableAreas | None = None,
    metric_names: Collection[str] | None = None,
) -> Evaluation:
    """Compute every available metric, or only those in `metric_names`.

    `forecasts` is [scenes, modes, steps, 2] and `futures` is [scenes, steps, 2], in metres. `probabilities`
    is [scenes, modes], and `slices` is from `classify_slices`. With fewer than k modes, all are used. A
    non-finite forecast or probability makes every metric that includes its scene NaN.
    """
    _validate_inputs(forecasts, probabilities, futures, slices, drivable_areas)
    metrics = get_overall_metrics(convention)
    if metric_names is not None:
        requested = {name.rpartition("/")[2] for name in metric_names}
        metrics = {name: measure for name, measure in metrics.items() if name in requested}
    area_measures = {measure for measure in metrics.values() if measure[0] in DRIVABLE_AREA_MEASURES}
    scene_count = len(forecasts)
    has_area = drivable_areas.has_area() if drivable_areas and area_measures else np.zeros(scene_count, bool)
    is_valid = np.zeros(scene_count, bool)
    values: dict[Measure, np.ndarray] = defaultdict(lambda: np.full(scene_count, np.nan))  # NaN: excluded

    for rows, modes, mode_probabilities in _iter_top_modes(forecasts, probabilities, max(TOP_K[convention])):
        is_valid[rows] = True
        offsets = modes - futures[rows, None]
        distances = np.hypot(offsets[..., 0], offsets[..., 1])
        for k in TOP_K[convention]:
            measures = compute_displacement_measures(distances[:, :k], mode_probabilities[:, :k], convention)
            for measure, value in measures.items():
                values[measure, k][rows] = value
        if drivable_areas and (area_mask := has_area[rows]).any():
            rasterised = RasterisedForecasts(modes[area_mask], drivable_areas, rows[area_mask])
            for key, value in _compute_area_measures(rasterised, area_measures):
                values[key][rows[area_mask]] = value

    evaluation = Evaluation()
    groups = zip(["", *(f"{name}/" for name in SLICES)], [np.ones(scene_count, bool), *slices.T], strict=True)
    for prefix, flags in groups:
        members = flags.astype(bool)
        for name, key in metrics.items():
            rows = members & has_area if key in area_measures else members
            if rows.any() and (metric_names is None or prefix + name in metric_names):
                evaluation.scores[prefix + name] = (
                    _aggregate_measure(values, key, rows) if is_valid[members].all() else math.nan
                )
                _add_scene_scores(evaluation, prefix + name, values, key, rows)
        if metric_names is None or prefix + COUNT_METRIC in metric_names:
            evaluation.scores[prefix + COUNT_METRIC] = float(members.sum())
    return evaluation


def _validate_inputs(
    forecasts: np.ndarray,
    probabilities: np.ndarray,
    futures: np.ndarray,
    slices: np.ndarray,
    drivable_areas: DrivableAreas | None,
) -> None:
    """Reject mismatched inputs, which broadcasting would turn into plausible but wrong metrics."""
    scene_count, mode_count, step_count, _ = forecasts.shape
    shapes = [forecasts.shape, probabilities.shape, futures.shape, slices.shape]
    expected = [
        (scene_count, mode_count, step_count, 2),
        (scene_count, mode_count),
        (scene_count, step_count, 2),
        (scene_count, len(SLICES)),
    ]
    if shapes != expected:
        raise ValueError(
            f"Expected shapes {expected} for forecasts, probabilities, futures and slices, got {shapes}."
        )
    if drivable_areas and len(drivable_areas.packed) != scene_count:
        raise ValueError(
            f"Expected {scene_count} drivable area rasters, one per scene, got {len(drivable_areas.packed)}."
        )
    if not np.isfinite(futures).all():
        raise ValueError("Expected finite values in futures, got NaN or infinity.")


def _iter_top_modes(
    forecasts: np.ndarray, probabilities: np.ndarray, k: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield batches of the valid scenes: their indices, their top `k` modes and those probabilities."""
    for start in range(0, len(forecasts), SCENE_BATCH_SIZE):
        modes = np.asarray(forecasts[start : start + SCENE_BATCH_SIZE], np.float64)
        mode_probabilities = np.asarray(probabilities[start : start + SCENE_BATCH_SIZE], np.float64)
        is_valid = (np.isfinite(mode_probabilities) & (mode_probabilities >= 0)).all(axis=1)
        is_valid &= (mode_probabilities > 0).any(axis=1)
        rows = np.flatnonzero(is_valid & np.isfinite(modes).all(axis=(1, 2, 3)))
        top_k = rows[:, None], np.argsort(-mode_probabilities[rows], axis=1, kind="stable")[:, :k]
        yield start + rows, modes[top_k], mode_probabilities[top_k]


def _compute_area_measures(
    forecasts: RasterisedForecasts, requested: Collection[Measure]
) -> Iterator[tuple[Measure, np.ndarray]]:
    if dac_ks := [k for measure, k in requested if measure == "dac"]:
        is_compliant = forecasts.compute_compliance()
        for k in dac_ks:
            yield ("dac", k), is_compliant[:, :k].mean(axis=1)
    for k in [k for measure, k in requested if measure == "dao"]:
        occupancy, is_valid = forecasts.compute_occupancy(k)
        yield ("dao", k), np.where(is_valid, occupancy, np.nan)


def _add_scene_scores(
    evaluation: Evaluation, name: str, values: dict[Measure, np.ndarray], key: Measure, rows: np.ndarray
) -> None:
    measure, k = key
    if measure == "rf":  # a ratio of means is the mean of the ratios, weighted by their denominators
        evaluation.scene_weights[name] = weights = np.where(
            rows & (values["min_fde", k] > 0), values["min_fde", k], np.nan
        )
        evaluation.scene_scores[name] = values["mean_fde", k] / weights
    else:
        evaluation.scene_scores[name] = np.where(rows, values[key], np.nan)


def _aggregate_measure(values: dict[Measure, np.ndarray], key: Measure, rows: np.ndarray) -> float:
    measure, k = key
    if measure == "rf":
        min_fde = values["min_fde", k][rows].mean()
        return float(values["mean_fde", k][rows].mean() / min_fde) if min_fde else math.nan
    valid_values = values[key][rows & ~np.isnan(values[key])]
    return float(valid_values.mean()) if len(valid_values) else math.nan
