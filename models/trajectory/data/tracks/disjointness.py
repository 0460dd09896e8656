"""Validation that no recording of a `tracks` dataset is in two splits."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ....common.errors import DataError
from ....common.splits import DataSplit
from ..overlap import find_overlap
from ..track_file import Tracks
from .loader import LoadedTracks

# A set of files that is loaded together, and the rows of each split that it contains.
Partition = tuple[LoadedTracks, Mapping[DataSplit, Tracks]]


def reject_identical_files(partitions: list[Partition]) -> None:
    path_by_digest: dict[bytes, Path] = {}
    for loaded, _ in partitions:
        for summary in loaded.summaries:
            if summary.digest in path_by_digest:
                raise DataError(
                    f"{summary.path} contains the same positions as {path_by_digest[summary.digest]}, which "
                    "is in another split. Remove one of them, or set data.pattern."
                )
        path_by_digest |= {summary.digest: summary.path for summary in loaded.summaries}


def reject_overlapping_splits(partitions: list[Partition]) -> None:
    all_tracks: dict[DataSplit, Tracks] = {}
    path_by_first_recording: dict[int, Path] = {}
    offset = 0
    for loaded, tracks_by_split in partitions:
        for split, tracks in tracks_by_split.items():
            all_tracks[split] = replace(tracks, recordings=tracks.recordings + offset)
        path_by_first_recording |= {item.first_recording + offset: item.path for item in loaded.summaries}
        offset += int(loaded.tracks.recordings.max(initial=0)) + 1
    if overlap := find_overlap(all_tracks):
        paths = [
            path_by_first_recording[max(index for index in path_by_first_recording if index <= recording)]
            for recording in overlap.recordings
        ]
        raise DataError(
            f"{overlap.format_message(*paths)} Remove the shared rows from one split, or set data.pattern. "
            "If a simulator repeats tracks by design, set data.allow_repeated_tracks: true."
        )
