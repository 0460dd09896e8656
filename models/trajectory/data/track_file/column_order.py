"""Validation of the default column order (frame, agent, x, y) for a table without a header."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from .columns import COLUMN_KEYS, ColumnMapping
from .table import ROLES, Table
from .tracks import Tracks

MIN_LONG_TRACK_ROWS = 20


def validate_column_order(tracks: Tracks, table: Table, mapping: ColumnMapping) -> None:
    """Raise `DataError` if another column order gives smoother or more regularly sampled tracks."""
    _reject_swapped_frame_and_agent(tracks, table, mapping)
    _reject_coordinates_as_keys(tracks, table)


def _reject_coordinates_as_keys(tracks: Tracks, table: Table) -> None:
    """Integer pixel coordinates parse as frames and ids, but only the true keys give regular intervals."""
    default_fraction = _compute_regular_fraction(tracks)
    if default_fraction > 0.5:
        return
    values = dict(zip(ROLES, [tracks.frames, tracks.agents, *tracks.positions.T], strict=True))
    for frame_role, agent_role in permutations(ROLES, 2):
        permuted = replace(tracks, frames=values[frame_role], agents=values[agent_role])
        if _compute_regular_fraction(permuted) > max(2 * default_fraction, 0.5):
            raise table.locations.make_error(
                0,
                "the table has no header, and the default column order (frame, agent, x, y) gives no "
                f"regularly sampled tracks. Set {COLUMN_KEYS} to 1-based column numbers.",
            )


def _compute_regular_fraction(tracks: Tracks) -> float:
    """Return the fraction of rows whose agent has its next row one median interval later."""
    order, has_next = tracks.argsort_by_agent()
    intervals = np.diff(tracks.frames[order])[has_next]
    median = np.quantile(intervals, 0.5, method="lower") if len(intervals) else 0
    return float((np.abs(intervals - median) < 0.02 * median).sum() / len(tracks))


def _reject_swapped_frame_and_agent(tracks: Tracks, table: Table, mapping: ColumnMapping) -> None:
    """`agent frame x y` is also common and parses without error, but only the true order is smooth."""
    default = _MotionStatistics.from_tracks(tracks)
    swapped = _MotionStatistics.from_tracks(replace(tracks, frames=tracks.agents, agents=tracks.frames))
    has_long_tracks = swapped.mean_track_rows >= min(default.mean_track_rows, MIN_LONG_TRACK_ROWS)
    if has_long_tracks and swapped.is_more_plausible_than(default):
        frame_number, agent_number = (mapping.index_by_role[role] + 1 for role in ("frame", "agent"))
        raise table.locations.make_error(
            0,
            f"the table has no header, and the positions suggest that column {frame_number} is the agent "
            f"and column {agent_number} is the frame. If so, set data.agent_column: {frame_number} and "
            f"data.frame_column: {agent_number}; otherwise set data.frame_column: {frame_number}.",
        )


@dataclass(frozen=True)
class _MotionStatistics:
    median_acceleration: float  # norm of the second difference of the positions
    median_speed: float  # norm of the first difference
    mean_track_rows: float

    @classmethod
    def from_tracks(cls, tracks: Tracks) -> _MotionStatistics:
        order, has_next = tracks.argsort_by_agent()
        velocities = np.diff(tracks.positions[order], axis=0)
        accelerations = np.diff(velocities, axis=0)[has_next[1:] & has_next[:-1]]
        acceleration, speed = (
            np.median(np.hypot(*vectors.T)) if len(vectors) else np.inf
            for vectors in (accelerations, velocities[has_next])
        )
        return cls(float(acceleration), float(speed), len(tracks) / (len(tracks) - has_next.sum()))

    def is_more_plausible_than(self, baseline: _MotionStatistics) -> bool:
        rounding_tolerance = 0.02 * min(self.median_speed, baseline.median_speed)
        for value, baseline_value in [
            (
                self.median_acceleration + rounding_tolerance,
                baseline.median_acceleration + rounding_tolerance,
            ),
            (self.median_speed, baseline.median_speed),
        ]:
            if 2 * min(value, baseline_value) < max(value, baseline_value):
                return value < baseline_value
        return self.mean_track_rows > baseline.mean_track_rows
