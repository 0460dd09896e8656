"""A driving scene, as every reader and the generator produce it: in map coordinates, in metres."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Lane:
    """`successors`, `left` and `right` are indices into `RoadMap.lanes`. A neighbour may be oncoming."""

    centreline: np.ndarray  # [points, 2], float64, in driving direction
    successors: Sequence[int] = ()
    left: int | None = None
    right: int | None = None
    turn: Literal["left", "right"] | None = None
    traffic_control: bool = False
    intersection: bool = False


class DrivableArea(ABC):
    @abstractmethod
    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return [...] booleans: whether each of `points` [..., 2], in map coordinates, is drivable."""

    def rasterise(
        self, origin: np.ndarray, heading: float, pixel_count: int, pixel_metres: float
    ) -> np.ndarray:
        """Return a [y, x] mask of drivable pixel centres, centred on `origin` with +x along `heading`."""
        offsets = (np.arange(pixel_count) - (pixel_count - 1) / 2) * pixel_metres
        forward = np.exp(1j * heading)
        centres = (complex(*origin) + forward * offsets) + (1j * forward * offsets)[:, None]
        return self.contains(centres.view(np.float64).reshape(pixel_count, pixel_count, 2))


@dataclass(frozen=True, eq=False)
class RoadMap:
    """Scenes of one city share one instance, so that data derived from the map is computed once."""

    lanes: Sequence[Lane]
    drivable: DrivableArea | None = None
    names_neighbours: bool = True  # if False, `left` and `right` are unset and inferred from geometry


@dataclass(frozen=True, eq=False)
class Scene:
    name: str
    road_map: RoadMap
    tracks: np.ndarray  # [agents, observed + predicted steps, 2], float64, NaN if missing; 0 is focal
    heading: float | None = None  # of the focal agent at the last observed step, if the dataset records it


@dataclass(frozen=True)
class Horizon:
    observed: int
    predicted: int
    step_seconds: float
