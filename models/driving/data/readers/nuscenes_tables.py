"""The nuScenes annotations, stored as arrays because the parsed JSON objects would take gigabytes."""

import math
from array import array
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..scene import Horizon
from .assembly import gather_tracks, get_heading
from .errors import wrap_read_errors
from .file_io import cache_by_file_version, read_json

HORIZON = Horizon(observed=5, predicted=12, step_seconds=0.5)
TABLES = ("log", "scene", "sample", "category", "instance", "sample_annotation")
IGNORED_CATEGORIES = ("movable_object", "static_object")  # category name prefixes


class Annotations:
    """Samples are indexed by recording and then by time, so the rows of a scene are contiguous."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        def index_by_token[T](table: str, extract: Callable[[dict[str, Any]], T]) -> dict[str, T]:
            with wrap_read_errors(files[table]):
                return {record["token"]: extract(record) for record in read_json(files[table])}

        locations = index_by_token("log", lambda log: log["location"])
        recordings = index_by_token("scene", lambda scene: (scene["name"], locations[scene["log_token"]]))
        self.locations: dict[str, str] = dict(recordings.values())
        times = index_by_token(
            "sample", lambda row: (recordings[row["scene_token"]][0], int(row["timestamp"]))
        )
        sample_tokens = sorted(times, key=times.__getitem__)
        self._sample_indices = {token: index for index, token in enumerate(sample_tokens)}
        self._recordings = [times[token][0] for token in sample_tokens]
        is_road_user = index_by_token(
            "category", lambda category: not category["name"].startswith(IGNORED_CATEGORIES)
        )
        instances = index_by_token("instance", lambda instance: is_road_user[instance["category_token"]])
        self._instance_tokens = np.array(
            sorted(token for token, is_included in instances.items() if is_included), str
        )
        instance_indices = dict.fromkeys(instances, -1) | {
            token: index for index, token in enumerate(self._instance_tokens.tolist())
        }

        values = array("d")

        def append_annotation(record: dict[str, Any]) -> None:
            if (instance_index := instance_indices[record["instance_token"]]) >= 0:
                w, i, j, k = record["rotation"]
                yaw = math.atan2(2 * (w * k + i * j), w * w + i * i - j * j - k * k)
                x, y, _ = record["translation"]
                values.extend((self._sample_indices[record["sample_token"]], instance_index, x, y, yaw))

        with wrap_read_errors(files["sample_annotation"]):
            read_json(files["sample_annotation"], object_hook=append_annotation)
        rows = np.frombuffer(values).reshape(-1, 5)
        self._rows = rows[np.argsort(rows[:, 0], kind="stable")]
        self._row_offsets = np.searchsorted(self._rows[:, 0], np.arange(len(sample_tokens) + 1))

    def extract_tracks(self, recording: str, instance: str, sample: str) -> tuple[np.ndarray, float | None]:
        """Return the tracks around `sample`, the last observed step, and the heading of `instance` there."""
        current_index = self._sample_indices.get(sample)
        if current_index is None or self._recordings[current_index] != recording:
            raise ValueError(f"sample.json has no sample {sample} in {recording}.")
        start = current_index - HORIZON.observed + 1
        end = min(current_index + HORIZON.predicted + 1, len(self._recordings))
        window = [index for index in range(max(start, 0), end) if self._recordings[index] == recording]
        rows = self._rows[self._row_offsets[window[0]] : self._row_offsets[window[-1] + 1]]
        steps = rows[:, 0].astype(np.intp) - start
        track_ids = self._instance_tokens[rows[:, 1].astype(np.intp)]
        tracks = gather_tracks(track_ids, steps, rows[:, 2:4], instance, HORIZON)
        return tracks, get_heading(rows[:, 4], (track_ids == instance) & (steps == HORIZON.observed - 1))


def get_table_files(directory: Path) -> list[Path]:
    return [directory / f"{table}.json" for table in TABLES]


@cache_by_file_version
def read_annotations(*files: Path) -> Annotations:
    """Read the annotations from the result of `get_table_files`."""
    return Annotations(dict(zip(TABLES, files, strict=True)))
