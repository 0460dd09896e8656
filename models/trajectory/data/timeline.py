"""Map a file's rows to a uniform time grid, on which a frame that is missing for all agents is a gap."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import DataError
from ...common.ranges import concatenate_ranges
from .track_file import TrackFile, Tracks

# In steps. Times within this tolerance are one frame, and an interval within it of 1 is one step.
JITTER_TOLERANCE = 0.25
MAX_CONTIGUOUS_INTERVAL = 2 - JITTER_TOLERANCE  # in steps; a longer interval contains a missing frame
MAX_IRREGULAR_FRACTION = 0.05  # of the intervals; up to this they become gaps, above it they need resampling
RATE_TOLERANCE = 0.01
MAX_STEP_RATIO = 1.05  # between two files with the same rate
MAX_STRIDE = 1e9  # keeps the step indices within int64
MAX_EXTRAPOLATION_RATIO = 4  # relative to the interval over which the velocity was estimated


@dataclass(frozen=True)
class Timeline:
    tracks: Tracks  # `frames` are step indices; the recordings are concatenated with a gap between them
    step: float  # in the unit of the file's frame column
    description: str
    drop_counts: Counter[str]  # by reason
    is_resampled: bool = False


def build_timeline(file: TrackFile, frame_step: float | None = None) -> Timeline:
    """Build a timeline with `frame_step` between frames, or with the file's native step if it is None."""
    order, has_next = file.tracks.argsort_by_agent()
    tracks, locations = file.tracks.select_rows(order), file.locations.select_rows(order)
    intervals = np.diff(tracks.frames)
    if not has_next.any():
        raise locations.make_error(
            order.argmin(), f"no agent has more than one row. Columns: {file.column_description}."
        )
    native_step = estimate_step(intervals[has_next])
    step_ratio = 1.0 if frame_step is None else frame_step / native_step
    if step_ratio > MAX_STRIDE:
        raise DataError(
            f"{locations.path}: data.frame_step must be at most {MAX_STRIDE:g} times {native_step:g}, the "
            f"interval between an agent's rows, got {frame_step:g}."
        )
    # If most rows are missing, the estimated step is a multiple of the true step.
    if frame_step and step_ratio < 1 - RATE_TOLERANCE:
        if np.mean(intervals[has_next] <= frame_step * (1 + JITTER_TOLERANCE)) <= MAX_IRREGULAR_FRACTION:
            raise DataError(
                f"{locations.path}: data.frame_step must be at least {native_step:g}, the interval between "
                f"an agent's rows, got {frame_step:g}. Upsampling is not supported."
            )
        native_step, step_ratio = frame_step, 1.0

    frame_index = _FrameIndex.from_tracks(tracks, native_step)
    irregular_row = frame_index.find_irregular_row(has_next)
    stride = round(step_ratio)
    if irregular_row is None and abs(step_ratio - stride) <= RATE_TOLERANCE * stride:
        steps, drop_counts = frame_index.compute_step_indices(stride)
        uniform_tracks = replace(tracks, frames=steps).select_rows(steps >= 0)
        description = f"frame step {native_step:g}" + (f", downsampled by {stride}" if stride > 1 else "")
        return Timeline(
            _concatenate_recordings(uniform_tracks), native_step * stride, description, drop_counts
        )
    if frame_step is None:
        assert irregular_row is not None
        raise locations.make_error(
            irregular_row,
            f"expected an interval of {native_step:g} between an agent's rows, but this row and others have "
            "an irregular frame or time. Set data.frame_step to resample the tracks to a uniform rate. "
            f"Columns: {file.column_description}.",
        )
    max_interval = max(frame_step, MAX_CONTIGUOUS_INTERVAL * native_step)
    resampled = _resample_by_extrapolation(tracks, has_next, frame_step, max_interval)
    description = f"frame step about {native_step:g}, resampled to {frame_step:g} from earlier rows only"
    return Timeline(_concatenate_recordings(resampled), frame_step, description, Counter(), is_resampled=True)


def estimate_step(intervals: np.ndarray) -> float:
    """Average the `intervals` near the median, so that values rounded to 0.033 and 0.034 give 1/30."""
    median = np.quantile(intervals, 0.5, method="lower")
    return float(intervals[np.abs(intervals / median - 1) <= JITTER_TOLERANCE].mean())


@dataclass(frozen=True)
class _FrameIndex:
    """The rows grouped into frames, sorted by recording and time."""

    frame_by_row: np.ndarray
    first_rows: np.ndarray
    intervals: np.ndarray  # since the previous frame, in steps; infinite at the start of a recording
    time_ranges: np.ndarray  # latest minus earliest time within the frame, in steps

    @classmethod
    def from_tracks(cls, tracks: Tracks, step: float) -> _FrameIndex:
        order = np.lexsort((tracks.frames, tracks.recordings))
        times = tracks.frames[order]
        is_new_recording = np.diff(tracks.recordings[order], prepend=-1) != 0
        is_new_frame = is_new_recording | (np.diff(times, prepend=times[0]) > JITTER_TOLERANCE * step)
        frame_by_row = np.empty(len(order), dtype=np.int64)
        frame_by_row[order] = is_new_frame.cumsum() - 1
        starts = np.flatnonzero(is_new_frame)
        intervals = np.where(is_new_recording[starts], np.inf, np.diff(times[starts], prepend=0) / step)
        time_ranges = (np.maximum.reduceat(times, starts) - times[starts]) / step
        return cls(frame_by_row, order[starts], intervals, time_ranges)

    def find_irregular_row(self, has_next: np.ndarray) -> int | None:
        """Return a row index for the error message, or None if all agents share a uniform time grid."""
        is_in_same_frame = has_next & (np.diff(self.frame_by_row) == 0)
        if is_in_same_frame.any():
            return int(is_in_same_frame.argmax()) + 1
        is_too_wide = self.time_ranges > 2 * JITTER_TOLERANCE
        is_irregular = is_too_wide | (
            (np.abs(self.intervals - 1) > JITTER_TOLERANCE) & (self.intervals < MAX_CONTIGUOUS_INTERVAL)
        )
        if is_too_wide.any() or is_irregular.mean() > MAX_IRREGULAR_FRACTION:
            return int(self.first_rows[is_irregular.argmax()])
        return None

    def compute_step_indices(self, stride: int) -> tuple[np.ndarray, Counter[str]]:
        """Return each row's frame index in units of `stride` steps (-1 if dropped), and the drop counts."""
        intervals, next_intervals = self.intervals.copy(), np.append(self.intervals[1:], np.inf)
        # A single row between two frames must not break the tracks of the other agents.
        is_outlier = (np.maximum(intervals, next_intervals) < 1 - JITTER_TOLERANCE) & (
            np.abs(intervals + next_intervals - 1) <= JITTER_TOLERANCE
        )
        is_outlier[1:] &= ~is_outlier[:-1]
        intervals[np.flatnonzero(is_outlier) + 1] = 1
        is_start = np.isinf(intervals)
        intervals[is_start | is_outlier] = 0
        rounded = intervals.round()
        is_on_grid = (
            is_start | is_outlier | ((rounded > 0) & (np.abs(intervals - rounded) <= JITTER_TOLERANCE))
        )
        # A long gap matters only modulo `stride`. An off-grid interval becomes a gap for any `stride`.
        increments = np.where(rounded > 2 * stride, rounded % stride + 2 * stride, rounded)
        steps = np.where(is_on_grid, increments, 2 * stride).astype(np.int64).cumsum()
        steps -= np.maximum.accumulate(np.where(is_start, steps, 0))
        is_skipped = ~is_outlier & (steps % stride != 0)
        drop_masks = {"rows between frames": is_outlier, "rows skipped by downsampling": is_skipped}
        drop_counts = Counter(
            {reason: int(mask[self.frame_by_row].sum()) for reason, mask in drop_masks.items()}
        )
        return np.where(is_outlier | is_skipped, -1, steps // stride)[self.frame_by_row], +drop_counts


def _resample_by_extrapolation(
    tracks: Tracks, has_next: np.ndarray, step: float, max_interval: float
) -> Tracks:
    """Extrapolate each frame from the agent's two preceding rows. Interpolation would leak future positions.

    `tracks` must be sorted by agent. An interval longer than `max_interval` is a gap.
    """
    start_times = np.full(tracks.recordings.max() + 1, np.inf)
    np.minimum.at(start_times, tracks.recordings, tracks.frames)
    times = (tracks.frames - start_times[tracks.recordings]) / step
    # Floating-point error in a timestamp must not move a row off its grid point.
    tolerance = 1e-9 + 4 * np.spacing(np.abs(tracks.frames).max()) / step
    times = np.where(np.abs(times - times.round()) <= tolerance, times.round(), times)
    is_contiguous = has_next & (np.diff(times) <= max_interval / step + tolerance)

    first_frames = np.ceil(times).astype(np.int64)
    counts = np.where(np.append(is_contiguous, False), np.diff(first_frames, append=0), first_frames == times)
    rows, frames = np.repeat(np.arange(len(times)), counts), concatenate_ranges(first_frames, counts)
    elapsed = frames - times[rows]
    previous_rows = np.where(np.append(False, is_contiguous)[rows], rows - 1, rows)
    intervals = times[rows] - times[previous_rows]
    ratios = np.divide(elapsed, intervals, out=np.zeros_like(elapsed), where=intervals > 0)[:, None]
    positions = tracks.positions[rows] + ratios * (tracks.positions[rows] - tracks.positions[previous_rows])
    resampled = Tracks(tracks.recordings[rows], frames, tracks.agents[rows], positions)
    return resampled.select_rows(elapsed <= MAX_EXTRAPOLATION_RATIO * intervals)


def _concatenate_recordings(tracks: Tracks) -> Tracks:
    lengths = np.zeros(tracks.recordings.max(initial=0) + 1, dtype=np.int64)
    np.maximum.at(lengths, tracks.recordings, tracks.frames + 2)
    return replace(tracks, frames=tracks.frames + (lengths.cumsum() - lengths)[tracks.recordings])


def concatenate_timelines(timelines: list[Tracks]) -> Tracks:
    """Concatenate uniformly sampled tracks, offsetting the frame and recording indices of each file."""
    return Tracks(
        _concatenate_with_offsets([tracks.recordings for tracks in timelines]),
        _concatenate_with_offsets([tracks.frames for tracks in timelines]),
        np.concatenate([tracks.agents for tracks in timelines]),
        np.concatenate([tracks.positions for tracks in timelines]),
    )


def _concatenate_with_offsets(arrays: list[np.ndarray]) -> np.ndarray:
    """Offset each array of indices past the previous one, with one unused index between them."""
    lengths = np.array([array.max(initial=0) + 2 for array in arrays])
    return np.concatenate(arrays) + np.repeat(lengths.cumsum() - lengths, [len(array) for array in arrays])
