import math

import numpy as np
import pytest

from orchestrator_models.driving.metrics import SLICES, classify_slices


def make_track(degrees, speeds=1.0):
    """Return a track whose steps have the headings `degrees` and the lengths `speeds`."""
    steps = speeds * np.exp(1j * np.radians(degrees))
    points = np.concatenate([[0], steps.cumsum()]) * np.exp(2.5j) + 300 - 700j
    return np.stack([points.real, points.imag], axis=-1)


def make_turn(degrees, turn_step):
    return make_track(np.where(np.arange(49) >= turn_step, degrees, 0.0))


def get_slice_names(track, observed=20):
    return {name for name, member in zip(SLICES, classify_slices(track, observed), strict=True) if member}


def classify_reference(track, observed):
    valid_steps = [step for step in range(len(track)) if not np.isnan(track[step, 0])]
    predicted = len(track) - observed

    def compute_heading(start, end):
        return math.degrees(math.atan2(*(track[end] - track[start])[::-1]))

    def compute_turn_angle(step):
        initial_ends = [
            candidate for candidate in valid_steps if math.dist(track[candidate], track[valid_steps[0]]) >= 2
        ]
        chord_starts = [
            candidate
            for candidate in valid_steps
            if candidate < step and math.dist(track[candidate], track[step]) >= 2
        ]
        if not initial_ends or not chord_starts:
            return 0
        return (
            compute_heading(chord_starts[-1], step) - compute_heading(valid_steps[0], initial_ends[0]) + 180
        ) % 360 - 180

    def compute_path_length(steps):
        return sum(math.dist(track[steps[i]], track[steps[i + 1]]) for i in range(len(steps) - 1))

    final_angle = compute_turn_angle(len(track) - 1)
    if 20 <= abs(final_angle) <= 110:
        is_late = (
            abs(compute_turn_angle(observed - 1)) < 10
            and abs(compute_turn_angle(observed - 1 + predicted // 2)) < 20
        )
        return {"left" if final_angle > 0 else "right"} | ({"blind"} if is_late else set())
    past, future = [step for step in valid_steps if step < observed], range(observed - 1, len(track))
    if len(past) > 1 and compute_path_length(future) > 1.9 * predicted / (
        past[-1] - past[0]
    ) * compute_path_length(past):
        return {"stationary"}
    return {"cruising"}


@pytest.mark.parametrize(
    ("track", "expected"),
    [
        (make_turn(0, 0), {"cruising"}),
        (make_turn(90, 10), {"left"}),
        (make_turn(-90, 25), {"right"}),
        (make_turn(90, 40), {"left", "blind"}),
        (make_turn(20, 10), {"left"}),
        (make_turn(-110, 10), {"right"}),
        (make_turn(19.9, 10), {"cruising"}),
        (make_turn(110.1, 10), {"cruising"}),
        (make_track(np.zeros(49), np.r_[np.full(19, 1 / 19), np.full(30, 3.01 / 30)]), {"stationary"}),
        (make_track(np.zeros(49), np.r_[np.full(19, 1 / 19), np.full(30, 2.99 / 30)]), {"cruising"}),
        (make_track(np.r_[np.zeros(25), np.full(24, 60)], np.r_[np.zeros(19), np.ones(30)]), {"left"}),
        (np.zeros((50, 2)), {"cruising"}),
    ],
)
def test_classify_slices_identifies_manoeuvre(track, expected):
    assert get_slice_names(track) == expected


@pytest.mark.parametrize("missing_count", range(5))
def test_constant_speed_with_short_history_is_cruising(missing_count):
    track = make_track(np.zeros(16), 4.0)
    track[:missing_count] = np.nan
    assert get_slice_names(track, observed=5) == {"cruising"}


@pytest.mark.parametrize(("observed", "predicted"), [(20, 30), (5, 12)])
def test_classify_slices_matches_reference(observed, predicted, monkeypatch):
    monkeypatch.setattr("orchestrator_models.driving.metrics.slices.SCENE_BATCH_SIZE", 64)
    generator, steps = np.random.default_rng(0), observed + predicted - 1
    tracks = []
    for _ in range(200):
        headings = (
            generator.normal(0, 150 / steps) * (np.arange(steps) > generator.integers(steps))
        ).cumsum()
        track = make_track(headings, np.linspace(*generator.uniform(0, 1.3, 2) ** 3, steps))
        track[: observed - 1][generator.random(observed - 1) < 0.3] = np.nan
        tracks.append(track)
    members = classify_slices(np.array(tracks), observed)
    assert members.any(axis=0).all()
    assert [set(np.array(list(SLICES))[row]) for row in members] == [
        classify_reference(track, observed) for track in tracks
    ]
