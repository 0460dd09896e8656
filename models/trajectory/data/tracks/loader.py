"""Load a set of track files onto one timeline, and summarise their contents."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....common.cache import get_file_version
from ....common.errors import DataError
from ..timeline import MAX_STEP_RATIO, Timeline, build_timeline, concatenate_timelines
from ..track_file import ReadOptions, TrackFile, Tracks, compute_median_speed, read_track_file
from .joining import FileGroup, join_track_files


@dataclass(frozen=True)
class FileSummary:
    """The summary of one file, or of a group of joined files."""

    path: Path  # of the first file
    layout_description: str  # the file format, the frame step and the columns
    recording_count: int
    first_recording: int  # the lowest index in `LoadedTracks.tracks.recordings`
    agent_count: int
    frame_step: float
    is_resampled: bool
    has_fractional_times: bool
    has_image_units: bool
    has_boxes: bool
    median_speed: float  # distance per frame, over the agents that move
    digest: bytes


class LoadedTracks(NamedTuple):
    tracks: Tracks
    summaries: list[FileSummary]  # of the files that have rows left
    drop_counts: Counter[str]  # by reason


def load_files(groups: tuple[FileGroup, ...], options: ReadOptions, frame_step: float | None) -> LoadedTracks:
    file_versions = tuple(get_file_version(path) for group in groups for path in group)
    return _load_files_cached(groups, options, frame_step, file_versions)


@lru_cache(maxsize=3)
def _load_files_cached(
    groups: tuple[FileGroup, ...], options: ReadOptions, frame_step: float | None, file_versions: object
) -> LoadedTracks:
    timelines, summaries, drop_counts = [], [], Counter[str]()
    for group in groups:
        file = join_track_files([read_track_file(path, options) for path in group], frame_step)
        drop_counts += file.drop_counts
        # A filter may leave no track in one file of many, such as a sequence without pedestrians.
        if options.has_filter and len(np.unique(file.tracks.agents)) == len(file.tracks):
            drop_counts["rows of agents with one row"] += len(file.tracks)
            continue
        timeline = build_timeline(file, frame_step)
        drop_counts += timeline.drop_counts
        timelines.append(timeline.tracks)
        summaries.append(_summarise_file(file, timeline))
    if not summaries:
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in drop_counts.items() if count)
        raise DataError(f"{groups[0][0]}: no track is left in this file or its split. Dropped: {reasons}.")
    validate_compatibility(summaries)
    tracks = concatenate_timelines(timelines)
    start = 0
    for index, timeline_tracks in enumerate(timelines):
        first_recording = int(tracks.recordings[start : start + 1].sum())
        summaries[index] = replace(summaries[index], first_recording=first_recording)
        start += len(timeline_tracks)
    return LoadedTracks(tracks, summaries, drop_counts)


def _summarise_file(file: TrackFile, timeline: Timeline) -> FileSummary:
    tracks = timeline.tracks  # sorted by recording and agent
    is_same_agent = (np.diff(tracks.agents) == 0) & (np.diff(tracks.recordings) == 0)
    speeds = np.hypot(*np.diff(tracks.positions, axis=0).T)[is_same_agent & (np.diff(tracks.frames) == 1)]
    return FileSummary(
        path=file.locations.path,
        layout_description=f"{file.format}; {timeline.description}; {file.column_description}",
        recording_count=len(np.unique(tracks.recordings)),
        first_recording=0,
        agent_count=len(tracks) - int(is_same_agent.sum()),
        frame_step=timeline.step,
        is_resampled=timeline.is_resampled,
        has_fractional_times=file.start_time is not None or bool((file.tracks.frames % 1 != 0).any()),
        has_image_units=file.has_image_units,
        has_boxes=file.has_boxes,
        median_speed=compute_median_speed(speeds),
        digest=hashlib.sha256(np.ascontiguousarray(tracks.positions).data).digest(),
    )


def validate_compatibility(summaries: list[FileSummary], allow_mixed_steps: bool = True) -> None:
    """Reject files whose units or frame rates differ, since the metrics average over them.

    Integer frame numbers do not specify a rate, so `allow_mixed_steps` exempts them.
    """
    path_by_unit = {summary.has_image_units: summary.path for summary in summaries}
    if len(path_by_unit) > 1:
        raise DataError(
            f"{path_by_unit[True]}: a pixel_pos file has normalised image coordinates, which cannot be "
            f"combined with the positions in {path_by_unit[False]}. Set data.pattern to select one type."
        )
    steps = sorted(
        (summary.frame_step, summary.path, summary.has_fractional_times)
        for summary in summaries
        if summary.has_fractional_times or not allow_mixed_steps
    )
    if steps and steps[-1][0] > steps[0][0] * MAX_STEP_RATIO:
        (min_step, min_path, _), (max_step, max_path, _) = steps[0], steps[-1]
        hint = (
            ""
            if steps[0][2] and steps[-1][2]
            else ", or data.allow_mixed_steps: true if both steps are the same duration"
        )
        raise DataError(
            f"{min_path}: the time step is {min_step:g}, but that of {max_path} is {max_step:g}. "
            f"Set data.frame_step to resample them to a common rate{hint}."
        )
