"""Reader for Argoverse 1 motion forecasting (Chang et al., 2019), in its original format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from orchestrator import ConfigError

from ..scene import Horizon, Scene
from .argoverse1_map import CITIES, get_city_files, parse_choice, read_city
from .assembly import extract_positions, gather_tracks
from .errors import wrap_read_errors
from .file_io import list_visible_entries
from .recorded_source import LAYOUT_HINT, OFFICIAL_SPLITS, OfficialSplit, RecordedSource

HORIZON = Horizon(observed=20, predicted=30, step_seconds=0.1)
COLUMN_TYPES = {
    "TIMESTAMP": pa.float64(),
    "TRACK_ID": pa.string(),
    "OBJECT_TYPE": pa.string(),
    "X": pa.float64(),
    "Y": pa.float64(),
    "CITY_NAME": pa.string(),
}


class Argoverse1(RecordedSource):
    map_path: str | None = None  # defaults to `map_files` in `path`

    def check_constraints(self) -> None:
        super().check_constraints()
        if not any(get_city_files(self._map_directory, city)[0].is_file() for city in CITIES):
            raise ConfigError(
                "path" if self.map_path is None else "map_path",
                f"no vector map found in {self._map_directory}. It is a separate download. {LAYOUT_HINT}",
            )

    @property
    def horizon(self) -> Horizon:
        return HORIZON

    def files(self) -> list[Path]:
        map_files = [
            file for city in CITIES for file in get_city_files(self._map_directory, city) if file.exists()
        ]
        return [*map(self._get_split_directory, OFFICIAL_SPLITS), *map_files]

    def read(self, names: Sequence[str]) -> Iterator[Scene]:
        map_files = {city: get_city_files(self._map_directory, city) for city in CITIES}
        for name in names:
            split, _, sequence = name.partition("/")
            file = self._get_split_directory(split) / f"{sequence}.csv"
            with wrap_read_errors(file):
                tracks, city = _read_sequence(file)
                road_map = read_city(*parse_choice(map_files, "CITY_NAME", city))
            yield Scene(name, road_map, tracks)

    def _list_official_scenes(self, split: OfficialSplit) -> list[str]:
        files = list_visible_entries(self._get_split_directory(split))
        return [f"{split}/{file.removesuffix('.csv')}" for file in files if file.endswith(".csv")]

    @property
    def _map_directory(self) -> Path:
        return self._root / "map_files" if self.map_path is None else Path(self.map_path).expanduser()

    def _get_split_directory(self, split: str) -> Path:
        data_directory = self._root / split / "data"
        return data_directory if data_directory.is_dir() else data_directory.parent


def _read_sequence(file: Path) -> tuple[np.ndarray, str]:
    """Return the tracks and the city name of one CSV file."""
    table = csv.read_csv(
        file,
        csv.ReadOptions(use_threads=False),
        convert_options=csv.ConvertOptions(column_types=COLUMN_TYPES),
    )
    if missing := [column for column in COLUMN_TYPES if table.column_names.count(column) != 1]:
        raise ValueError(
            f"expected the columns {','.join(COLUMN_TYPES)}, but {missing[0]} is missing or duplicated."
        )
    times, track_ids = table["TIMESTAMP"].to_numpy(), table["TRACK_ID"].to_numpy().astype(str)
    for column, is_missing in (("TIMESTAMP", ~np.isfinite(times)), ("TRACK_ID", track_ids == "")):
        if is_missing.any():
            raise ValueError(f"row {is_missing.argmax() + 1} after the header has no {column}.")
    focal_ids = np.unique(track_ids[table["OBJECT_TYPE"].to_numpy() == "AGENT"])
    if len(focal_ids) != 1:
        raise ValueError(f"expected 1 track with OBJECT_TYPE AGENT, got {len(focal_ids)}.")
    cities = table["CITY_NAME"].unique().to_pylist()
    if len(cities) != 1:
        raise ValueError(f"expected the same CITY_NAME in every row, got {cities}.")
    timestamps, steps = np.unique(times, return_inverse=True)
    expected_count = HORIZON.observed + HORIZON.predicted
    if len(timestamps) not in (expected_count, HORIZON.observed):  # `gather_tracks` rejects the latter
        raise ValueError(f"expected {expected_count} distinct timestamps, got {len(timestamps)}.")
    tracks = gather_tracks(track_ids, steps, extract_positions(table, "X", "Y"), focal_ids[0], HORIZON)
    return tracks, cities[0]
