"""Reader for nuScenes prediction samples that ScenarioNet has converted, stored as Parquet tables."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ....common.errors import DataError
from ..scene import RoadMap, Scene
from .assembly import UnlinkedLane, extract_positions, gather_tracks, get_heading, link_lanes
from .errors import wrap_read_errors
from .file_io import read_index, read_scene_rows
from .nuscenes import NuScenesSource
from .nuscenes_splits import MINI_VERSION, RECORDINGS, TRAINVAL_VERSION
from .nuscenes_tables import HORIZON, IGNORED_CATEGORIES
from .recorded_source import OfficialSplit

SCENE_BATCH_SIZE = 256
STEPS_PER_ANNOTATION = 5  # intermediate steps are interpolated from the next annotation: future leakage
SCENE_COLUMNS = ("name", "focal_track", "sample_token", "current_step", "origin_x", "origin_y")
TRACK_COLUMNS = ["track", "category", "step", "x", "y", "heading"]  # vx and vy also leak the future
MAP_COLUMNS = ["feature", "type", "x", "y", "exit_lanes"]
CONNECTOR_TYPE = "LANE_SURFACE_UNSTRUCTURE"


class NuScenesParquet(NuScenesSource):
    test_recordings: list[str] | None = None  # defaults to the official validation recordings

    def files(self) -> list[Path]:
        return [self._root / f"{name}.parquet" for name in ("scenes", "tracks", "map_features")]

    def read(self, names: Sequence[str]) -> Iterator[Scene]:
        index_file, tracks_file, map_file = self.files()
        index = self._index
        for start in range(0, len(names), SCENE_BATCH_SIZE):
            with wrap_read_errors(index_file):
                entries = [(name, index[name]) for name in names[start : start + SCENE_BATCH_SIZE]]
            scene_ids = [entry["scene"] for _, entry in entries]
            with wrap_read_errors(tracks_file):
                rows_by_scene = dict(read_scene_rows(tracks_file, TRACK_COLUMNS, scene_ids))
            with wrap_read_errors(map_file):
                features_by_scene = dict(read_scene_rows(map_file, MAP_COLUMNS, scene_ids))
            for name, entry in entries:
                with wrap_read_errors(f"{self.path}, scene {entry['scene']} ({name})"):
                    for file, tables in ((tracks_file, rows_by_scene), (map_file, features_by_scene)):
                        if entry["scene"] not in tables:
                            raise ValueError(f"no rows found in {file.name}.")
                    origin = np.array([entry["origin_x"], entry["origin_y"]], np.float64)
                    tracks, heading = _read_tracks(rows_by_scene[entry["scene"]], entry, origin)
                    road_map = _read_map(features_by_scene[entry["scene"]], origin)
                yield Scene(name, road_map, tracks, heading)

    def _list_official_scenes(self, split: OfficialSplit) -> list[str]:
        index = self._index
        recordings = {entry["name"] for entry in index.values()}
        if self.test_recordings is None:
            # Two training recordings of v1.0-mini are in the validation split of v1.0-trainval.
            is_mini = recordings <= {*RECORDINGS[MINI_VERSION]["train"], *RECORDINGS[MINI_VERSION]["val"]}
            held_out = set(RECORDINGS[MINI_VERSION if is_mini else TRAINVAL_VERSION]["val"])
        else:
            held_out = set(self.test_recordings)
            if not held_out or held_out - recordings:
                raise DataError(
                    f"expected test_recordings to be a non-empty subset of {', '.join(sorted(recordings))}, "
                    f"got {self.test_recordings}."
                )
        return [name for name, entry in index.items() if (entry["name"] in held_out) == (split == "val")]

    def _describe_test_split(self) -> str:
        return ", ".join(sorted(self.test_recordings or ())) or super()._describe_test_split()

    @property
    def _index(self) -> dict[str, dict[str, Any]]:
        return read_index(self._root / "scenes.parquet", SCENE_COLUMNS, "{name}/{focal_track}_{sample_token}")


def _read_tracks(
    table: pa.Table, entry: Mapping[str, Any], origin: np.ndarray
) -> tuple[np.ndarray, float | None]:
    if entry["current_step"] % STEPS_PER_ANNOTATION:
        raise ValueError(
            f"expected current_step to be an annotated step (a multiple of {STEPS_PER_ANNOTATION}), "
            f"got {entry['current_step']}."
        )
    offsets, remainders = np.divmod(table["step"].to_numpy() - entry["current_step"], STEPS_PER_ANNOTATION)
    is_annotated = (remainders == 0) & (offsets > -HORIZON.observed) & (offsets <= HORIZON.predicted)
    table, offsets = table.filter(is_annotated), offsets[is_annotated]
    track_ids, categories = (table[column].to_numpy().astype(str) for column in ("track", "category"))
    # Exclude the ego vehicle, as the original annotations do.
    mask = (track_ids != "ego") & ~np.any(
        [np.char.startswith(categories, prefix) for prefix in IGNORED_CATEGORIES], axis=0
    )
    focal_id, steps = entry["focal_track"], offsets + HORIZON.observed - 1
    tracks = gather_tracks(
        track_ids[mask], steps[mask], extract_positions(table)[mask] + origin, focal_id, HORIZON
    )
    return tracks, get_heading(table["heading"].to_numpy(), (track_ids == focal_id) & (offsets == 0))


def _read_map(features: pa.Table, origin: np.ndarray) -> RoadMap:
    lanes: dict[Hashable, UnlinkedLane] = {}
    for row in features.to_pylist():
        if row["type"].startswith("LANE_"):
            with wrap_read_errors(f"lane {row['feature']}"):
                lanes[row["feature"]] = UnlinkedLane(
                    np.stack([row["x"], row["y"]], axis=1) + origin,
                    row["exit_lanes"] or (),
                    intersection=row["type"] == CONNECTOR_TYPE,
                )
    return RoadMap(link_lanes(lanes), names_neighbours=False)
