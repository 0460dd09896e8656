"""The sentences that describe a `tracks` dataset in captions. They contain no paths, only file names."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ....common.splits import DataSplit
from ..track_file import Tracks
from .file_listing import FileListing
from .loader import FileSummary

MAX_LISTED_NAMES = 3
MAX_SPEED_RATIO = 10  # between the median speeds of two files; a higher ratio suggests different units


def describe_contents(listing: FileListing, summaries: list[FileSummary]) -> str:
    agents = _format_count(sum(summary.agent_count for summary in summaries), "agent")
    recordings = _format_count(sum(summary.recording_count for summary in summaries), "recording")
    steps = [f"{step:.4g}" for step in sorted(summary.frame_step for summary in summaries)]
    step_text = (
        f"a frame step of {steps[0]}"
        if steps[0] == steps[-1]
        else f"frame steps of {steps[0]} to {steps[-1]}, treated as equal durations"
    )
    resampling = ", resampled by extrapolation" if any(summary.is_resampled for summary in summaries) else ""
    files = _format_count(len(listing.files), "file")
    return f"{agents} in {recordings} from {files}, at {step_text}{resampling}."


def describe_split_method(listing: FileListing, tracks_by_split: Mapping[DataSplit, Tracks]) -> str:
    """Give the actual fractions, which differ from the settings if recordings are short."""
    if "val" in listing.files_by_split:
        return "The splits are the given train, val and test files."
    cut_tracks = {
        split: tracks
        for split, tracks in tracks_by_split.items()
        if split != "test" or not listing.files_by_split
    }
    counts = {split: len(np.unique(tracks.frames)) for split, tracks in cut_tracks.items()}
    fractions = {split: f"{count / sum(counts.values()):.0%}" for split, count in counts.items()}
    recordings = np.concatenate([np.unique(tracks.recordings) for tracks in cut_tracks.values()])
    uncut_count = int((np.unique(recordings, return_counts=True)[1] == 1).sum())
    exception = (
        f", with {_format_count(uncut_count, 'short recording')} assigned whole" if uncut_count else ""
    )
    if listing.files_by_split:
        return (
            f"The test split is the given test files; validation is {fractions['val']} of the frames of the "
            f"training files, cut from the end of each recording{exception}."
        )
    return (
        f"Each recording is split by time{exception}: {fractions['train']} of the frames for training, "
        f"then {fractions['val']} for validation and {fractions['test']} for the test."
    )


def describe_layouts(summaries: list[FileSummary]) -> list[str]:
    paths_by_layout = defaultdict(list)
    for summary in summaries:
        paths_by_layout[summary.layout_description].append(summary.path)
    return [f"  {_format_file_names(paths)}: {layout}" for layout, paths in paths_by_layout.items()]


def describe_drops(drop_counts: Counter[str]) -> str:
    drops = "; ".join(f"{reason} ({count:,})" for reason, count in drop_counts.items() if count)
    return f"Dropped: {drops}." if drops else "Nothing was dropped."


def iter_notes(listing: FileListing, summaries: list[FileSummary]) -> Iterator[str]:
    """Yield a sentence for each property that may be intended, but that a reader of the results must know."""
    if listing.ignored_files:
        yield f"Files not read: {_format_file_names(listing.ignored_files)}."
    if not listing.files_by_split and len(listing.files) > 1 and listing.has_split_names:
        yield "The names train and val are ignored, since no file is named for the test."
    if any(summary.has_boxes for summary in summaries):
        yield "Positions are the centres of bounding boxes."
    if summaries[0].has_image_units:
        yield "Positions are normalised image coordinates, not metres."
    speeds = sorted(
        (summary.median_speed, summary.path.name) for summary in summaries if summary.median_speed
    )
    if speeds and speeds[-1][0] > MAX_SPEED_RATIO * speeds[0][0]:
        (min_speed, min_name), (max_speed, max_name) = speeds[0], speeds[-1]
        yield (
            f"The median distance per frame is {min_speed:.3g} in {min_name} but {max_speed:.3g} in "
            f"{max_name}, so their units may differ."
        )
    if duplicate_count := len(summaries) - len({summary.digest for summary in summaries}):
        yield f"Files that repeat another file's positions are used: {duplicate_count:,}."


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_file_names(paths: list[Path]) -> str:
    names = list(dict.fromkeys(path.name for path in paths))[:MAX_LISTED_NAMES]
    return ", ".join(names) + (f" and {len(paths) - len(names):,} more" if len(paths) > len(names) else "")
