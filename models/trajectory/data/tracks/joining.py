"""Joining of the files that hold different agents of the same recording."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....common.errors import DataError
from ..timeline import MAX_STEP_RATIO, estimate_step
from ..track_file import TrackFile, Tracks
from ..track_file.cells import make_natural_sort_key
from ..track_file.table import RowLocations

FileGroup = tuple[Path, ...]


def group_files(paths: list[Path], root: Path, join_files: bool | str) -> tuple[FileGroup, ...]:
    """Group `paths` by directory, or by what the regular expression `join_files` captures in each."""
    groups: dict[object, list[Path]] = {}
    for path in paths:
        key: object = path.parent if join_files else path
        if isinstance(join_files, str):
            name = path.name if path == root else path.relative_to(root).as_posix()
            if not (match := re.search(join_files, name)):
                raise DataError(f"{path}: data.join_files is '{join_files}', which does not match '{name}'.")
            key = match.groups() or match[0]
        groups.setdefault(key, []).append(path)
    return tuple(map(tuple, groups.values()))


def join_track_files(files: list[TrackFile], frame_step: float | None) -> TrackFile:
    """Put `files` on one clock. Scene ids are shared between them, but agent ids are local to each."""
    if len(files) == 1:
        return files[0]
    drop_counts = sum((file.drop_counts for file in files), Counter[str]())
    files = [file for file in files if len(file.tracks)] or files[:1]
    _validate_joined_files(files, frame_step)
    scene_ids = sorted(
        {scene_id for file in files for scene_id in file.scene_ids},
        key=lambda parts: list(map(make_natural_sort_key, parts)),
    )
    recording_by_id = {scene_id: index for index, scene_id in enumerate(scene_ids)}
    start_time = min(file.start_time or 0 for file in files)
    recordings, frames, agents, agent_count = [], [], [], 0
    for file in files:
        indices = np.array([recording_by_id[scene_id] for scene_id in file.scene_ids], dtype=np.int64)
        recordings.append(indices[file.tracks.recordings])
        frames.append(file.tracks.frames + ((file.start_time or 0) - start_time) / 1e6)
        unique_ids, ranks = np.unique(file.tracks.agents, return_inverse=True)
        agents.append(ranks + agent_count)
        agent_count += len(unique_ids)
    positions = np.concatenate([file.tracks.positions for file in files])
    return replace(
        files[0],
        tracks=Tracks(np.concatenate(recordings), np.concatenate(frames), np.concatenate(agents), positions),
        locations=RowLocations.concatenate([file.locations for file in files]),
        drop_counts=drop_counts,
    )


def _validate_joined_files(files: list[TrackFile], frame_step: float | None) -> None:
    first = files[0]
    path_by_content: dict[bytes, Path] = {}
    steps = []
    for file in files:
        path, tracks = file.locations.path, file.tracks
        for feature, is_different in {
            "a scene column": any(file.scene_ids) != any(first.scene_ids),
            "dates or times of day": (file.start_time is None) != (first.start_time is None),
            "normalised image coordinates": file.has_image_units != first.has_image_units,
        }.items():
            if is_different:
                raise DataError(
                    f"{path}: cannot be joined with {first.locations.path}: only one has {feature}."
                )
        order, has_next = tracks.argsort_by_agent()
        content = repr((file.start_time, file.scene_ids)).encode() + tracks.frames[order].tobytes()
        if (
            original := path_by_content.setdefault(content + tracks.positions[order].tobytes(), path)
        ) != path:
            raise DataError(f"{path} has the same rows as {original}, so joining would duplicate its agents.")
        if has_next.sum() > 1:
            steps.append((estimate_step(np.diff(tracks.frames[order])[has_next]), path))
    if steps and frame_step is None and max(steps)[0] > MAX_STEP_RATIO * min(steps)[0]:
        (min_step, min_path), (max_step, max_path) = min(steps), max(steps)
        raise DataError(
            f"{min_path}: the frame step is {min_step:g}, but that of {max_path}, which is joined with it, "
            f"is {max_step:g}. Set data.frame_step to resample them to a common rate."
        )
