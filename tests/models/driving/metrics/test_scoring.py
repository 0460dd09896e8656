import math
from statistics import mean

import numpy as np
import pytest

from orchestrator_models.driving.data.drivable_area import Polygons
from orchestrator_models.driving.data.scene import RoadMap
from orchestrator_models.driving.metrics import (
    SLICES,
    DrivableAreas,
    compute_metrics,
    describe_metrics,
    pack_drivable_area,
)

ORIGIN, HEADING = np.array([2100.0, -830.0]), 2.2
HALF_WIDTH, ROAD_END = 4.1, 80.0


def make_straight_road():
    """Return a road that runs along x in the agent's frame, and ends outside the raster."""
    corners = np.array([-99 - HALF_WIDTH * 1j, ROAD_END - HALF_WIDTH * 1j])
    corners = np.r_[corners, corners[::-1].conj()] * np.exp(1j * HEADING) + complex(*ORIGIN)
    return RoadMap([], Polygons([np.stack([corners.real, corners.imag], axis=1)]))


def make_drivable_areas(maps, map_requests=None):
    def read_maps(scenes):
        if map_requests is not None:
            map_requests.extend(scenes)
        return [maps[scene] for scene in scenes]

    return DrivableAreas([pack_drivable_area(road_map, ORIGIN, HEADING) for road_map in maps], read_maps)


def make_random_split(scene_count=40, mode_count=12, step_count=8):
    generator = np.random.default_rng(0)
    futures = np.linspace(0, 1, step_count)[:, None] * generator.uniform(
        [2, -3], [90, 3], (scene_count, 1, 2)
    )
    forecasts = futures[:, None] + generator.normal(0, 0.9, (scene_count, mode_count, step_count, 2)).cumsum(
        axis=2
    )
    slices = generator.random((scene_count, len(SLICES))) < 0.5
    return forecasts, generator.dirichlet(np.ones(mode_count), scene_count), futures, slices


def score_lines(ends, convention="argoverse", maps=None, map_requests=None):
    """Score one straight mode per scene, from the origin to each of `ends`. The truth stays at the origin."""
    forecasts = np.linspace(0, 1, 5)[:, None] * np.array(ends, float)[:, None, None]
    cruising = np.tile([name == "cruising" for name in SLICES], (len(ends), 1))
    drivable_areas = make_drivable_areas(maps, map_requests) if maps else None
    return compute_metrics(
        forecasts, np.ones((len(ends), 1)), np.zeros((len(ends), 5, 2)), cruising, convention, drivable_areas
    ).scores


def compute_reference_scores(forecasts, probabilities, futures, convention, k):
    rows, occupancies = [], []
    for modes, mode_probabilities, future in zip(
        forecasts.tolist(), probabilities, futures.tolist(), strict=True
    ):
        top_modes = sorted(range(len(modes)), key=lambda mode: -mode_probabilities[mode])[:k]
        errors = {mode: list(map(math.dist, modes[mode], future, strict=True)) for mode in top_modes}
        best_mode = min(top_modes, key=lambda mode: errors[mode][-1])
        fde, is_argoverse = errors[best_mode][-1], convention == "argoverse"
        rows.append(
            {
                "min_ade": mean(errors[best_mode]) if is_argoverse else min(map(mean, errors.values())),
                "min_fde": fde,
                "miss_rate": fde > 2
                if is_argoverse
                else all(max(mode_errors) >= 2 for mode_errors in errors.values()),
                "brier_min_fde": fde
                + (1 - mode_probabilities[best_mode] / sum(mode_probabilities[top_modes])) ** 2,
                "dac": mean(
                    all(abs(y) < HALF_WIDTH and x < ROAD_END for x, y in modes[m]) for m in top_modes
                ),
                "rf": mean(mode_errors[-1] for mode_errors in errors.values()),
            }
        )
        pixels = {(math.floor(2 * x), math.floor(2 * y)) for mode in top_modes for x, y in modes[mode]}
        if all(-112 <= index < 112 for pixel in pixels for index in pixel):
            occupancies.append(1e4 * sum(-8 <= row < 8 for _, row in pixels) / (16 * 224))
    scores = {name: mean(float(row[name]) for row in rows) for name in rows[0]}
    scores |= {"rf": scores["rf"] / scores["min_fde"], "dao": mean(occupancies)}
    return {name: value for name, value in scores.items() if k > 1 or name not in ("rf", "brier_min_fde")}


@pytest.mark.parametrize(
    ("convention", "suffixes"), [("argoverse", {6: "", 1: "_1"}), ("nuscenes", {5: "", 1: "_1", 10: "_10"})]
)
def test_metrics_match_reference_and_have_descriptions(convention, suffixes, monkeypatch):
    monkeypatch.setattr("orchestrator_models.driving.metrics.scoring.SCENE_BATCH_SIZE", 16)
    *arrays, slices = make_random_split()
    expected = {}
    groups = {"": np.ones(40, bool)} | {f"{name}/": slices[:, i] for i, name in enumerate(SLICES)}
    for prefix, rows in groups.items():
        expected[f"{prefix}count"] = rows.sum()
        for k, suffix in suffixes.items():
            reference = compute_reference_scores(*(array[rows] for array in arrays), convention, k)
            expected |= {prefix + name + suffix: value for name, value in reference.items()}
    scores = compute_metrics(
        *arrays, slices, convention, make_drivable_areas([make_straight_road()] * 40)
    ).scores
    assert scores == pytest.approx(expected, rel=1e-12)
    assert 0 < scores["miss_rate"] < 1 and 0 < scores["dac"] < 1
    assert describe_metrics(convention).keys() == scores.keys()


def test_error_of_exactly_two_metres_is_miss_only_on_nuscenes():
    assert score_lines([[2, 0]], "argoverse")["miss_rate"] == 0
    assert score_lines([[2, 0]], "nuscenes")["miss_rate"] == 1


def test_one_mode_without_drivable_area_omits_area_metrics_and_empty_slices():
    overall = {"min_ade": 2.5, "min_fde": 5, "miss_rate": 1}
    overall |= {f"{name}_1": value for name, value in overall.items()} | {
        "brier_min_fde": 5,
        "rf": 1,
        "count": 1,
    }
    expected = (
        {f"{name}/count": 0 for name in SLICES}
        | overall
        | {f"cruising/{name}": value for name, value in overall.items()}
    )
    assert score_lines([[3, 4]]) == score_lines([[3, 4]], maps=[RoadMap([])]) == expected


@pytest.mark.parametrize(
    ("end", "dac", "needs_map"),
    [
        ([40, 0], 1, False),
        ([40, 9], 0, False),
        ([70, 30], 0, False),
        ([79, 0], 1, True),
        ([81, 0], 0, True),
        ([1e30, 0], 0, True),
        ([40, 4.05], 1, True),
        ([40, 4.15], 0, True),
    ],
)
def test_dac_reads_map_only_if_raster_is_ambiguous(end, dac, needs_map):
    map_requests = []
    scores = score_lines([[0, 50], end], maps=[RoadMap([]), make_straight_road()], map_requests=map_requests)
    assert (scores["dac"], map_requests) == (dac, [1] * needs_map)
    assert math.isnan(scores["dao"]) == (end[0] > 56)


@pytest.mark.parametrize(
    ("array_index", "value"), [(0, np.nan), (0, np.inf), (1, np.nan), (1, np.inf), (1, -1.0)]
)
def test_metrics_are_nan_if_least_probable_mode_is_invalid(array_index, value):
    *arrays, slices = make_random_split()
    drivable_areas = make_drivable_areas([make_straight_road()] * 40)
    slices[3] = [name == "left" for name in SLICES]
    before = compute_metrics(*arrays, slices, "argoverse", drivable_areas).scores
    arrays[array_index][3, arrays[1][3].argmin()] = value
    for name, after in compute_metrics(*arrays, slices, "argoverse", drivable_areas).scores.items():
        affected = name.rpartition("/")[0] in ("", "left") and not name.endswith("count")
        assert math.isnan(after) if affected else after == before[name]


def test_metrics_are_nan_if_all_forecasts_are_nan():
    scores = score_lines([[np.nan, 0]], maps=[make_straight_road()])
    assert all(math.isnan(scores[name]) for name in ("min_fde", "miss_rate", "rf", "dao", "dac"))


def test_computes_only_requested_metrics():
    split, map_requests = make_random_split(), []
    drivable_areas = make_drivable_areas([make_straight_road()] * 40, map_requests)
    subset = compute_metrics(*split, "argoverse", drivable_areas, metric_names=["rf", "left/dao"]).scores
    assert not map_requests
    all_scores = compute_metrics(*split, "argoverse", drivable_areas).scores
    assert subset == {name: all_scores[name] for name in ("rf", "left/dao")}


def test_rejects_broadcastable_shape_mismatch():
    forecasts, probabilities, futures, slices = make_random_split()
    with pytest.raises(ValueError, match="Expected shapes"):
        compute_metrics(forecasts, probabilities, futures[:, -1:], slices, "argoverse")
