"""Detection of a recording that is in two splits, whatever its format, ids, frame numbers or precision.

Two splits overlap if they share segments: runs of consecutive positions of one moving agent. On a coarse
grid, or in a simulator, single segments also coincide by chance, so a match needs further evidence.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...common.splits import DataSplit
from .track_file import Tracks, compute_median_speed

SEGMENT_LENGTH = 8  # frames
MIN_UNIQUE_SEGMENT_COUNT = 5
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Overlap:
    splits: tuple[DataSplit, DataSplit]
    recordings: tuple[int, int]  # values of `Tracks.recordings`, one for each split
    position: tuple[float, float]  # where one shared segment starts

    def format_message(self, first_name: object, second_name: object) -> str:
        return (
            f"{second_name} ({self.splits[1]} split) repeats tracks of {first_name} ({self.splits[0]} "
            f"split), for example from the position ({self.position[0]:.8g}, {self.position[1]:.8g})."
        )


def find_overlap(tracks_by_split: Mapping[DataSplit, Tracks]) -> Overlap | None:
    """Compare uniformly sampled tracks. A recording must have the same index in every split that has it.

    A recording is not compared with itself, since the motion of a recording that is split by time may repeat.
    """
    sorted_tracks = {
        split: tracks.select_rows(tracks.argsort_by_agent()[0]) for split, tracks in tracks_by_split.items()
    }
    resolution = max(map(_choose_resolution, sorted_tracks.values()))
    segments = {split: _Segments.from_tracks(tracks, resolution) for split, tracks in sorted_tracks.items()}
    for first_split, second_split in combinations(segments, 2):
        first, second = segments[first_split], segments[second_split]
        if (match := _find_match(first, second)) is not None:
            x, y = second.starts.positions[match[1]].tolist()
            recordings = int(first.starts.recordings[match[0]]), int(second.starts.recordings[match[1]])
            return Overlap((first_split, second_split), recordings, (x, y))
    return None


def _choose_resolution(tracks: Tracks) -> float:
    """Return a power of ten well below a typical displacement, or the data's precision if that is coarser."""
    speed = compute_median_speed(
        np.hypot(*np.diff(tracks.positions, axis=0).T) * (np.diff(tracks.frames) == 1)
    )
    if not speed:
        return 1e-9
    resolution = max(10 ** np.floor(np.log10(speed / 10)), 1e-9)
    while resolution < 0.5 and np.allclose(
        scaled := tracks.positions / (10 * resolution), scaled.round(), rtol=0, atol=1e-3
    ):
        resolution *= 10
    return float(resolution)


@dataclass(frozen=True)
class _Segments:
    starts: Tracks  # the first row of each segment
    shapes: np.ndarray  # a hash of the displacements
    keys: np.ndarray  # a hash of the displacements and the first position

    @classmethod
    def from_tracks(cls, tracks: Tracks, resolution: float) -> _Segments:
        """`tracks` must be sorted by agent. Skip the segments in which the agent mostly rests."""
        # The offset keeps decimal numbers away from rounding ties, and turns -0.0 into 0.0.
        cells = np.floor(tracks.positions.astype(np.float64) / resolution + 0.5001)
        steps = np.diff(cells, axis=0)
        is_contiguous = (np.diff(tracks.agents) == 0) & (np.diff(tracks.frames) == 1)
        step_count = SEGMENT_LENGTH - 1
        contiguous_counts, moving_counts = (
            (totals := np.append(0, flags.cumsum()))[step_count:] - totals[:-step_count]
            for flags in (is_contiguous, (steps[:, 0] != 0) | (steps[:, 1] != 0))
        )
        rows = np.flatnonzero((contiguous_counts == step_count) & (moving_counts > step_count / 2))
        step_hashes, shapes = _hash_points(steps), np.zeros(len(rows), np.uint64)
        for offset in range(step_count):
            shapes = shapes * HASH_MULTIPLIER + step_hashes[rows + offset]
        return cls(tracks.select_rows(rows), shapes, shapes * HASH_MULTIPLIER + _hash_points(cells[rows]))


def _hash_points(points: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(points), np.uint64)
    for column in points.view(np.uint64).T:
        hashes ^= column
        for _ in range(2):
            hashes = (hashes ^ (hashes >> 32)) * HASH_MULTIPLIER
    return hashes


def _find_match(first: _Segments, second: _Segments) -> tuple[int, int] | None:
    """Return the indices of a shared segment that is no coincidence, if there is one."""
    matches = np.stack(np.intersect1d(first.keys, second.keys, return_indices=True)[1:])
    matches = matches[:, first.starts.recordings[matches[0]] != second.starts.recordings[matches[1]]]
    if not matches.size:
        return None

    # Several agents match at the same time, and they are most of the moving agents.
    frames = np.stack([first.starts.frames[matches[0]], second.starts.frames[matches[1]]])
    agent_counts = np.minimum(
        np.bincount(first.starts.frames)[frames[0]], np.bincount(second.starts.frames)[frames[1]]
    )
    is_evidence = _count_equal_columns(frames) > np.maximum(agent_counts / 2, 1)

    # Or two recordings share several segments whose shape occurs at no other position.
    unique_rows = np.unique(np.concatenate([first.keys, second.keys]), return_index=True)[1]
    shapes, position_counts = np.unique(
        np.concatenate([first.shapes, second.shapes])[unique_rows], return_counts=True
    )
    is_unique = position_counts[np.searchsorted(shapes, first.shapes[matches[0]])] == 1
    recordings = np.stack([first.starts.recordings[matches[0]], second.starts.recordings[matches[1]]])
    is_evidence[is_unique] |= _count_equal_columns(recordings[:, is_unique]) >= MIN_UNIQUE_SEGMENT_COUNT
    if not is_evidence.any():
        return None
    first_index, second_index = min(matches[:, is_evidence].T.tolist())
    return first_index, second_index


def _count_equal_columns(pairs: np.ndarray) -> np.ndarray:
    """Return, for each column of the non-negative integers `pairs`, how many columns equal it."""
    keys = pairs[0] * (pairs[1].max(initial=0) + 1) + pairs[1]
    _, indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[indices]
