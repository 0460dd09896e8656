"""Convert a dataset's rows and IDs to the arrays and indices of a `Scene`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from ..scene import Horizon, Lane


@dataclass(frozen=True)
class UnlinkedLane:
    """A `Lane` whose links are dataset IDs that have not been resolved to indices."""

    centreline: np.ndarray
    successors: Sequence[Hashable] = ()
    left: Hashable = None
    right: Hashable = None
    turn: Literal["left", "right"] | None = None
    traffic_control: bool = False
    intersection: bool = False

    def __post_init__(self) -> None:
        if len(self.centreline) < 2 or not np.isfinite(self.centreline).all():
            raise ValueError("expected a centreline with at least 2 points and only finite coordinates.")


def link_lanes(lanes: Mapping[Hashable, UnlinkedLane]) -> list[Lane]:
    """Resolve lane IDs to indices. Links to IDs that are not in `lanes` are dropped."""
    indices = {lane_id: index for index, lane_id in enumerate(lanes)}
    return [
        Lane(
            lane.centreline,
            tuple(indices[lane_id] for lane_id in dict.fromkeys(lane.successors) if lane_id in indices),
            indices.get(lane.left),
            indices.get(lane.right),
            lane.turn,
            lane.traffic_control,
            lane.intersection,
        )
        for lane in lanes.values()
    ]


def parse_ring(points: Sequence[Mapping[str, float]]) -> np.ndarray:
    """Convert JSON objects with `x` and `y` to a polygon ring [points, 2]."""
    vertices = np.array([(point["x"], point["y"]) for point in points], np.float64).reshape(-1, 2)
    if not np.isfinite(vertices).all():
        raise ValueError("expected finite polygon vertices, got NaN or infinity.")
    return vertices


def extract_positions(table: pa.Table, x_column: str = "x", y_column: str = "y") -> np.ndarray:
    return np.stack([table[x_column].to_numpy(), table[y_column].to_numpy()], axis=1, dtype=np.float64)


def gather_tracks(
    track_ids: np.ndarray, steps: np.ndarray, positions: np.ndarray, focal_id: object, horizon: Horizon
) -> np.ndarray:
    """Build `Scene.tracks` from one row per track and step, in any order.

    The track `focal_id` comes first, and the other tracks are sorted by ID.
    """
    step_count = horizon.observed + horizon.predicted

    def reject_rows(is_invalid: np.ndarray, message: str) -> None:
        if is_invalid.any():
            row = is_invalid.argmax()
            raise ValueError(f"track {track_ids[row]} at step {steps[row]} {message}.")

    reject_rows(~((steps >= 0) & (steps < step_count)), f"is outside the step range 0 to {step_count - 1}")
    reject_rows(~np.isfinite(positions).all(axis=1), "has a missing or non-finite position")
    is_focal = track_ids == focal_id
    if not is_focal.any():
        raise ValueError(f"the focal track {focal_id} has no rows.")
    other_ids, rank = np.unique(track_ids[~is_focal], return_inverse=True)
    track_indices = np.zeros(len(track_ids), np.intp)
    track_indices[~is_focal] = rank + 1
    tracks = np.full((len(other_ids) + 1, step_count, 2), np.nan)
    tracks[track_indices, steps] = positions
    reject_rows((tracks[track_indices, steps] != positions).any(axis=1), "has conflicting positions")

    is_missing = np.isnan(tracks[0, horizon.observed - 1 :, 0])
    if is_missing[1:].all():
        raise ValueError(
            "the focal agent has no future steps, as in the official test split, so it cannot be scored."
        )
    if is_missing.any():
        raise ValueError(
            f"the focal agent is missing at step {horizon.observed - 1 + is_missing.argmax()}. "
            f"Expected a position at every step from {horizon.observed - 1} to {step_count - 1}."
        )
    return tracks


def get_heading(headings: np.ndarray, row_mask: np.ndarray) -> float | None:
    """Return the heading of the row that `row_mask` selects, or None if it is not finite."""
    heading = float(headings[row_mask][0])
    return heading if np.isfinite(heading) else None
