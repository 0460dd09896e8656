"""Reader for Argoverse 2 motion forecasting (Wilson et al., 2021), in its original format."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..drivable_area import Polygons
from ..scene import Horizon, RoadMap, Scene
from .assembly import UnlinkedLane, extract_positions, gather_tracks, get_heading, link_lanes, parse_ring
from .errors import wrap_read_errors
from .file_io import list_visible_entries, read_json, read_parquet
from .recorded_source import OFFICIAL_SPLITS, OfficialSplit, RecordedSource

HORIZON = Horizon(observed=50, predicted=60, step_seconds=0.1)
COLUMNS = ["track_id", "object_type", "timestep", "position_x", "position_y", "heading", "focal_track_id"]
IGNORED_CATEGORIES = ["static", "background", "construction", "riderless_bicycle"]
CENTRELINE_FRACTIONS = np.linspace(0, 1, 10)  # of each boundary's length, as in the devkit


class Argoverse2(RecordedSource):
    @property
    def horizon(self) -> Horizon:
        return HORIZON

    def files(self) -> list[Path]:
        return [self._root / split for split in OFFICIAL_SPLITS]

    def read(self, names: Sequence[str]) -> Iterator[Scene]:
        for name in names:
            directory = self._root / name
            with wrap_read_errors(file := directory / f"scenario_{directory.name}.parquet"):
                tracks, heading = _read_scenario(file)
            with wrap_read_errors(file := directory / f"log_map_archive_{directory.name}.json"):
                road_map = _read_map(read_json(file))
            yield Scene(name, road_map, tracks, heading)

    def _list_official_scenes(self, split: OfficialSplit) -> list[str]:
        # Scenario IDs contain no dot. Filter by name, because a `stat` call on 200,000 entries is slow.
        return [f"{split}/{entry}" for entry in list_visible_entries(self._root / split) if "." not in entry]


def _read_scenario(file: Path) -> tuple[np.ndarray, float | None]:
    table = read_parquet(file, COLUMNS)
    focal_ids = table["focal_track_id"].unique().to_pylist()
    if len(focal_ids) != 1:
        raise ValueError(f"expected 1 distinct focal_track_id, got {len(focal_ids)}.")
    track_ids, steps = table["track_id"].to_numpy().astype(str), table["timestep"].to_numpy()
    is_focal = track_ids == str(focal_ids[0])
    mask = is_focal | ~np.isin(table["object_type"].to_numpy(), IGNORED_CATEGORIES)
    positions = extract_positions(table, "position_x", "position_y")
    tracks = gather_tracks(track_ids[mask], steps[mask], positions[mask], str(focal_ids[0]), HORIZON)
    return tracks, get_heading(table["heading"].to_numpy(), is_focal & (steps == HORIZON.observed - 1))


def _read_map(archive: Mapping[str, Any]) -> RoadMap:
    lanes: dict[Hashable, UnlinkedLane] = {}
    for key, lane in archive["lane_segments"].items():
        with wrap_read_errors(f"lane {key}"):
            left, right = lane["left_neighbor_id"], lane["right_neighbor_id"]
            if lane["is_intersection"] not in (True, False):
                raise ValueError(
                    f"expected is_intersection to be true or false, got {lane['is_intersection']!r}."
                )
            lanes[int(lane["id"])] = UnlinkedLane(
                (
                    _resample_boundary(lane["left_lane_boundary"])
                    + _resample_boundary(lane["right_lane_boundary"])
                )
                / 2,
                [int(successor) for successor in lane["successors"]],
                None if left is None else int(left),
                None if right is None else int(right),
                intersection=bool(lane["is_intersection"]),
            )
    outlines = []
    for key, area in archive["drivable_areas"].items():
        with wrap_read_errors(f"drivable area {key}"):
            outlines.append(parse_ring(area["area_boundary"]))
    return RoadMap(link_lanes(lanes), Polygons(outlines) if outlines else None)


def _resample_boundary(boundary: Sequence[Mapping[str, float]]) -> np.ndarray:
    """Resample `boundary` uniformly by its 3-D arc length, and return the x and y coordinates."""
    points = np.array([(point["x"], point["y"], point["z"]) for point in boundary], np.float64)
    if not len(points) or not np.isfinite(points).all():
        raise ValueError("expected a lane boundary with at least 1 point and only finite coordinates.")
    arc_length = np.zeros(len(points))
    arc_length[1:] = np.sqrt(((points[1:] - points[:-1]) ** 2).sum(axis=1)).cumsum()
    resampled = np.interp(CENTRELINE_FRACTIONS * arc_length[-1], arc_length, points[:, 0] + 1j * points[:, 1])
    return resampled.view(np.float64).reshape(-1, 2)
