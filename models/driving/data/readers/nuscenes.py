"""Reader for the nuScenes prediction challenge (Caesar et al., 2020), in its original format."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from ....common.splits import DataSplit
from ..scene import Horizon, Scene
from ..source import Convention
from .errors import wrap_read_errors
from .file_io import cache_by_file_version, read_json
from .nuscenes_map import read_location
from .nuscenes_splits import MINI_VERSION, RECORDINGS, TRAINVAL_VERSION
from .nuscenes_tables import HORIZON, get_table_files, read_annotations
from .recorded_source import OfficialSplit, RecordedSource


class NuScenesSource(RecordedSource):
    """Scenes are named `recording/instance_sample`. The nuScenes term for a recording is `scene`."""

    convention: ClassVar[Convention] = "nuscenes"

    @property
    def horizon(self) -> Horizon:
        return HORIZON

    def list_recordings(self, split: DataSplit) -> list[str]:
        return list(map(self._get_recording, self.scene_names(split)))

    def _get_recording(self, name: str) -> str:
        return name.partition("/")[0]


class NuScenes(NuScenesSource):
    version: Literal["v1.0-trainval", "v1.0-mini"] | None = None

    def files(self) -> list[Path]:
        return [*get_table_files(self._root / self._version), self._targets_file, self._map_directory]

    def read(self, names: Sequence[str]) -> Iterator[Scene]:
        annotations = read_annotations(*get_table_files(self._root / self._version))
        for name in names:
            recording, _, target = name.partition("/")
            instance, _, sample = target.partition("_")
            with wrap_read_errors(f"{self.path}, scene {name}"):
                tracks, heading = annotations.extract_tracks(recording, instance, sample)
                road_map = read_location(self._map_directory / f"{annotations.locations[recording]}.json")
            yield Scene(name, road_map, tracks, heading)

    def _list_official_scenes(self, split: OfficialSplit) -> list[str]:
        names = _read_targets(self._targets_file)
        return [name for recording in RECORDINGS[self._version][split] for name in names.get(recording, ())]

    @property
    def _version(self) -> str:
        has_only_mini = (self._root / MINI_VERSION).is_dir() and not (self._root / TRAINVAL_VERSION).is_dir()
        return self.version or (MINI_VERSION if has_only_mini else TRAINVAL_VERSION)

    @property
    def _targets_file(self) -> Path:
        return self._root / "maps" / "prediction" / "prediction_scenes.json"

    @property
    def _map_directory(self) -> Path:
        return self._root / "maps" / "expansion"


@cache_by_file_version
def _read_targets(file: Path) -> dict[str, list[str]]:
    """Return the scene names of each recording."""
    with wrap_read_errors(file):
        return {
            recording: [f"{recording}/{target}" for target in dict.fromkeys(targets)]
            for recording, targets in read_json(file).items()
        }
