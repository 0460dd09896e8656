"""Detection of ids and positions that stand for "unknown". They are valid numbers, so motion decides."""

from collections.abc import Iterator

import numpy as np

from .table import MissingPosition, RowLocations
from .tracks import Tracks, compute_median_speed

PLACEHOLDER_ID = -1
LARGE_SENTINELS = (999, 999.9, 999.99, 1e3, 9999, 9999.9, 9999.99, 1e4, 32767, 32768, 65535, 99999, 999999)
# The ratio of a jump to both the median displacement and the agent's adjacent one. The higher ratio applies
# to values that real data often contains, such as one coordinate at the border of an image.
MIN_JUMP_RATIO = 5
MIN_LONG_JUMP_RATIO = 25
MIN_REPEATED_JUMP_COUNT = 3
OPT_OUT_HINT = "If it is real, set data.detect_placeholders: false."


def match_position(positions: np.ndarray, position: MissingPosition) -> np.ndarray:
    """A pair must match both coordinates, and a single number either one."""
    is_x, is_y = (positions == position).T
    return is_x & is_y if isinstance(position, tuple) else is_x | is_y


def reject_placeholder_id(tracks: Tracks, locations: RowLocations) -> None:
    """`tracks` has the rows with id -1. They are an agent, like SportVU's ball, only if it moves smoothly."""
    order, has_next = tracks.argsort_by_agent()
    velocities, intervals = np.diff(tracks.positions[order], axis=0), np.diff(tracks.frames[order])
    speeds = np.hypot(*velocities.T)
    if not (has_next & (intervals == 0) & (speeds > 0)).any():
        velocities = velocities[has_next & (speeds > 0)]
        accelerations = np.hypot(*np.diff(velocities, axis=0).T)
        if len(accelerations) and np.median(accelerations) < np.median(np.hypot(*velocities.T)):
            return
    raise locations.make_error(
        0,
        f"id {PLACEHOLDER_ID} does not move like one agent, so it appears to mark rows without an identity. "
        f"To drop them, set data.missing_ids: [{PLACEHOLDER_ID}]. {OPT_OUT_HINT}",
    )


def reject_placeholder_positions(tracks: Tracks, has_next: np.ndarray, locations: RowLocations) -> None:
    """Raise `DataError` if agents jump to or from a suspicious position. `tracks` must be sorted by agent."""
    if not has_next.any():
        return
    intervals = np.diff(tracks.frames)
    # Per typical interval, so that reappearing after a gap is no jump.
    speeds = np.hypot(*np.diff(tracks.positions, axis=0).T) * has_next
    speeds /= np.maximum(intervals / np.median(intervals[has_next]), 1)
    for position, min_ratio in _iter_candidates(tracks.positions, speeds):
        is_match = match_position(tracks.positions, position)
        if not is_match.any():
            continue
        rows = _find_jump_rows(is_match, speeds, min_ratio)
        if not len(rows) and _is_padding(tracks, position, is_match, has_next):
            rows = np.flatnonzero(is_match)
        if len(rows):
            values = position if isinstance(position, tuple) else (position,)
            text = ", ".join(str(value).removesuffix(".0") for value in values)
            subject, setting = (
                (f"position ({text})", f"[{text}]") if len(values) > 1 else (f"coordinate {text}", text)
            )
            raise locations.make_error(
                rows[locations.numbers[rows].argmin()],
                f"the {subject} does not fit the agents' motion, so it appears to mark a missing detection. "
                f"To drop such rows, add {setting} to the list data.missing_positions. {OPT_OUT_HINT}",
            )


def _iter_candidates(positions: np.ndarray, speeds: np.ndarray) -> Iterator[tuple[MissingPosition, float]]:
    """Yield each possible placeholder, and the jump ratio that confirms it."""
    extremes = sorted({float(find(column)) for column in positions.T for find in (np.min, np.max)})
    for value in (0.0, -1.0):
        yield (value, value), MIN_JUMP_RATIO
    for value in extremes:
        yield (value, value), MIN_JUMP_RATIO if abs(value) in LARGE_SENTINELS else MIN_LONG_JUMP_RATIO
    for value in extremes:
        if value in (0, -1) or abs(value) in LARGE_SENTINELS or abs(value) >= 1e9:
            yield value, MIN_LONG_JUMP_RATIO
    # Any position can be one, such as the pixel (0, 0) after a homography, if many jumps end exactly there.
    targets = positions[1:][speeds > MIN_LONG_JUMP_RATIO * compute_median_speed(speeds)]
    unique_targets, counts = np.unique(targets, axis=0, return_counts=True)
    if counts.max(initial=0) >= MIN_REPEATED_JUMP_COUNT:
        yield tuple(unique_targets[counts.argmax()].tolist()), MIN_LONG_JUMP_RATIO


def _find_jump_rows(is_match: np.ndarray, speeds: np.ndarray, min_ratio: float) -> np.ndarray:
    """Return the matching rows that an agent enters or leaves by a jump."""
    other_speeds = np.where(is_match[:-1] | is_match[1:], 0, speeds)
    steps = np.flatnonzero(is_match[:-1] != is_match[1:])
    padded_speeds = np.pad(other_speeds, 1)
    adjacent_speeds = np.maximum(padded_speeds[steps], padded_speeds[steps + 2])
    is_jump = speeds[steps] > min_ratio * np.maximum(adjacent_speeds, compute_median_speed(other_speeds))
    return (steps + ~is_match[steps])[is_jump]


def _is_padding(
    tracks: Tracks, position: MissingPosition, is_match: np.ndarray, has_next: np.ndarray
) -> bool:
    """Return whether agents that never leave `position` are implausible. One may rest at the origin."""
    if not isinstance(position, tuple) or position[0] != position[1] or is_match.all():
        return False
    starts = np.flatnonzero(np.append(True, ~has_next))
    is_constant = np.logical_and.reduceat(is_match, starts)
    if position[0] == 0:
        rows = np.repeat(is_constant, np.diff(starts, append=len(tracks)))
        keys = np.stack([tracks.recordings[rows], tracks.frames[rows]], axis=1)
        return len(np.unique(keys, axis=0)) < len(keys)
    other_positions = tracks.positions[~is_match]
    if position[0] == -1:
        return bool(is_constant.any() and other_positions.min() >= 0)
    is_outlier = abs(position[0]) > 2 * np.abs(other_positions).max()
    return bool(is_constant.any() and abs(position[0]) in LARGE_SENTINELS and is_outlier)
