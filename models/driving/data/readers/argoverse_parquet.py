"""Reader for Argoverse 1 scenes and lanes that have been converted to Parquet tables."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..scene import Horizon, RoadMap, Scene
from .argoverse1 import HORIZON
from .argoverse1_map import TURNS, parse_choice
from .assembly import UnlinkedLane, extract_positions, gather_tracks, link_lanes
from .errors import wrap_read_errors
from .file_io import cache_by_file_version, read_index, read_parquet, read_scene_rows
from .recorded_source import OfficialSplit, RecordedSource

SCENE_BATCH_SIZE = 1024
FOCAL_TRACK_ID = 0


class ArgoverseParquet(RecordedSource):
    @property
    def horizon(self) -> Horizon:
        return HORIZON

    def files(self) -> list[Path]:
        tables = [self._root / f"{name}.parquet" for name in ("scenes", "lanes", "links")]
        return [*tables, *self._list_track_files("train"), *self._list_track_files("val")]

    def read(self, names: Sequence[str]) -> Iterator[Scene]:
        cities = _read_cities(self._root / "lanes.parquet", self._root / "links.parquet")
        index = self._index
        for start in range(0, len(names), SCENE_BATCH_SIZE):
            with wrap_read_errors(self._root / "scenes.parquet"):
                entries = [(name, index[name]) for name in names[start : start + SCENE_BATCH_SIZE]]
            rows_by_scene: dict[int, pa.Table] = {}
            for split in {entry["split"] for _, entry in entries}:
                scene_ids = [entry["scene"] for _, entry in entries if entry["split"] == split]
                for file in self._list_track_files(split):
                    with wrap_read_errors(file):
                        rows_by_scene.update(read_scene_rows(file, ["track", "step", "x", "y"], scene_ids))
            for name, entry in entries:
                with wrap_read_errors(f"{self.path}, scene {entry['scene']} ({name})"):
                    if (table := rows_by_scene.get(entry["scene"])) is None:
                        raise ValueError(f"no rows found in tracks_{entry['split']}*.parquet.")
                    track_ids, steps = table["track"].to_numpy(), table["step"].to_numpy()
                    tracks = gather_tracks(
                        track_ids, steps, extract_positions(table), FOCAL_TRACK_ID, HORIZON
                    )
                    road_map = parse_choice(cities, "city", entry["city"])
                yield Scene(name, road_map, tracks)

    def _list_official_scenes(self, split: OfficialSplit) -> list[str]:
        return [name for name, entry in self._index.items() if entry["split"] == split]

    @property
    def _index(self) -> dict[str, dict[str, Any]]:
        return read_index(self._root / "scenes.parquet", ("split", "sequence", "city"), "{split}/{sequence}")

    def _list_track_files(self, split: str) -> list[Path]:
        return sorted(self._root.glob(f"tracks_{split}*.parquet")) or [self._root / f"tracks_{split}.parquet"]


@cache_by_file_version
def _read_cities(lanes_file: Path, links_file: Path) -> dict[str, RoadMap]:
    links = defaultdict(list)
    with wrap_read_errors(links_file):
        table = read_parquet(links_file, ["city", "lane", "kind", "other"])
    for city, lane, link_type, target_lane in zip(*table.to_pydict().values(), strict=True):
        links[city, lane, link_type].append(target_lane)

    cities: dict[str, dict[Hashable, UnlinkedLane]] = defaultdict(dict)
    with wrap_read_errors(lanes_file):
        columns = ["city", "lane", "turn", "traffic_control", "intersection", "x", "y"]
        for row in read_parquet(lanes_file, columns).to_pylist():
            city, lane = row["city"], row["lane"]
            with wrap_read_errors(f"lane {lane}"):
                cities[city][lane] = UnlinkedLane(
                    np.array([row["x"], row["y"]], np.float64).T.copy(),
                    links[city, lane, "successor"],
                    next(iter(links[city, lane, "left"]), None),
                    next(iter(links[city, lane, "right"]), None),
                    parse_choice(TURNS, "turn", row["turn"]),
                    bool(row["traffic_control"]),
                    bool(row["intersection"]),
                )
    return {city: RoadMap(link_lanes(lanes)) for city, lanes in cities.items()}
