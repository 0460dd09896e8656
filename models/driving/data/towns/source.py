"""The data source for `data.name: towns`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from ....common.splits import SPLITS, DataSplit
from ..scene import Horizon, RoadMap, Scene
from ..source import DrivingSource
from .layout import build_town
from .traffic import TrafficSimulator

HORIZON = Horizon(observed=20, predicted=30, step_seconds=0.1)  # as in Argoverse 1
SCENES_PER_TOWN = 50
TOWN_STREAM, SCENE_STREAM = range(2)  # identifiers of the random number streams


class Towns(DrivingSource):
    """Splits share no town, and a larger split begins with the scenes of a smaller one."""

    train_scenes: PositiveInt = 2000
    val_scenes: PositiveInt = 300
    test_scenes: PositiveInt = 1000
    seed: NonNegativeInt = 0

    @property
    def horizon(self) -> Horizon:
        return HORIZON

    def files(self) -> list[Path]:
        return []

    def scene_names(self, split: DataSplit) -> list[str]:
        return [f"{split}-{index}" for index in range(getattr(self, f"{split}_scenes"))]

    def _describe_splits(self) -> str:
        return f"They are generated with seed {self.seed}, and the splits share no town."

    def read(self, names: Sequence[str]) -> Iterator[Scene]:
        for name in names:
            split, _, scene_index = name.partition("-")
            split_index = SPLITS.index(split)
            road_map, traffic = _generate_town(self.seed, split_index, int(scene_index) // SCENES_PER_TOWN)
            generator = np.random.default_rng([self.seed, split_index, SCENE_STREAM, int(scene_index)])
            yield Scene(name, road_map, traffic.sample_tracks(generator))


@lru_cache(maxsize=1)
def _generate_town(seed: int, split_index: int, town_index: int) -> tuple[RoadMap, TrafficSimulator]:
    road_map = build_town(np.random.default_rng([seed, split_index, TOWN_STREAM, town_index]))
    return road_map, TrafficSimulator(road_map, HORIZON)
