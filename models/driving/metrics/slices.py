"""Classify each scene by the manoeuvre of its focal agent."""

import numpy as np

SLICES = {
    "left": "left turns",
    "right": "right turns",
    "blind": "turns that begin late after a straight approach",
    "stationary": "scenes of pulling away",
    "cruising": "scenes with no turn and no pulling away",
}
MIN_CHORD_METRES = 2.0  # the direction of a shorter chord is dominated by noise
TURN_RANGE_DEGREES = (20.0, 110.0)
MAX_STRAIGHT_DEGREES = 10.0
STATIONARY_SPEED_RATIO = 1.9  # future speed over observed speed; on Argoverse 1, a path 3 times as long
SCENE_BATCH_SIZE = 4096


def classify_slices(tracks: np.ndarray, observed_steps: int) -> np.ndarray:
    """Map focal `tracks` [..., observed + predicted steps, 2] to [..., slices] booleans, in `SLICES` order.

    The tracks may be in any coordinate frame, and may be NaN before the last observed step.
    """
    flat_tracks = tracks.reshape(-1, *tracks.shape[-2:])
    members = np.empty((len(flat_tracks), len(SLICES)), bool)
    for start in range(0, len(flat_tracks), SCENE_BATCH_SIZE):
        rows = slice(start, start + SCENE_BATCH_SIZE)
        members[rows] = _classify_batch(
            flat_tracks[rows, :, 0] + 1j * flat_tracks[rows, :, 1].astype(np.float64), observed_steps
        )
    return members.reshape(*tracks.shape[:-2], len(SLICES))


def _classify_batch(tracks: np.ndarray, observed_steps: int) -> np.ndarray:
    step_count = tracks.shape[1]
    current_step, predicted_steps = observed_steps - 1, step_count - observed_steps
    is_valid = np.isfinite(tracks)
    first_valid = is_valid.argmax(axis=1)
    # Forward-fill missing points, which adds no chord and no path length.
    fill_indices = np.maximum.accumulate(
        np.where(is_valid, np.arange(step_count), first_valid[:, None]), axis=1
    )
    tracks = np.take_along_axis(tracks, fill_indices, axis=1)

    initial_chord = _find_first_long_chord(tracks - tracks[:, :1])
    current_angle, midway_angle, final_angle = (
        _compute_turn_angle(
            initial_chord, _find_first_long_chord(tracks[:, step, None] - tracks[:, step::-1])
        )
        for step in (current_step, current_step + predicted_steps // 2, step_count - 1)
    )
    is_turn = (abs(final_angle) >= TURN_RANGE_DEGREES[0]) & (abs(final_angle) <= TURN_RANGE_DEGREES[1])
    is_blind = (
        is_turn & (abs(current_angle) < MAX_STRAIGHT_DEGREES) & (abs(midway_angle) < TURN_RANGE_DEGREES[0])
    )

    lengths = abs(np.diff(tracks, axis=1))
    past_length, future_length = lengths[:, :current_step].sum(axis=1), lengths[:, current_step:].sum(axis=1)
    is_stationary = ~is_turn & (
        future_length * (current_step - first_valid) > STATIONARY_SPEED_RATIO * predicted_steps * past_length
    )
    is_left, is_right = is_turn & (final_angle > 0), is_turn & (final_angle < 0)
    return np.stack([is_left, is_right, is_blind, is_stationary, ~is_turn & ~is_stationary], axis=1)


def _find_first_long_chord(chords: np.ndarray) -> np.ndarray:
    """Return each row's first chord of at least `MIN_CHORD_METRES`, or else its first chord, which is 0."""
    return chords[np.arange(len(chords)), (abs(chords) >= MIN_CHORD_METRES).argmax(axis=1)]


def _compute_turn_angle(start_chord: np.ndarray, end_chord: np.ndarray) -> np.ndarray:
    """Return the signed angle in degrees: positive to the left, and 0 if either chord is 0.

    It is rounded so that threshold comparisons give the same result in every coordinate frame.
    """
    rotation = end_chord * start_chord.conj()
    return np.where(rotation == 0, 0.0, np.angle(rotation, deg=True).round(9))
