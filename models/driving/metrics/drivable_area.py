"""Drivable area occupancy (DAO) and drivable area compliance (DAC)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.scene import RoadMap

RASTER_SIZE = 224
PIXEL_METRES = 0.5
_PACKED_DTYPE = np.dtype(
    [("origin", "<c16"), ("heading", "<f8"), ("bits", "u1", (RASTER_SIZE, RASTER_SIZE // 8))]
)


def pack_drivable_area(road_map: RoadMap, origin: np.ndarray, heading: float) -> np.ndarray:
    """Pack the raster around a focal agent, with its pose on the map, into a uint8 array.

    The agent's frame is centred on `origin`, with +x along `heading`. The array is empty if `road_map` has
    no drivable area.
    """
    if road_map.drivable is None:
        return np.empty(0, np.uint8)
    bits = np.packbits(road_map.drivable.rasterise(origin, heading, RASTER_SIZE, PIXEL_METRES), axis=1)
    return np.array([(complex(*origin), heading, bits)], _PACKED_DTYPE).view(np.uint8)


@dataclass(frozen=True)
class DrivableAreas:
    """The drivable areas of the evaluated scenes.

    `read_maps` takes ascending scene indices and returns their maps. It is called only if a raster cannot
    determine DAC: for a mode that leaves the raster, or comes within one pixel of the road boundary.
    """

    packed: Sequence[np.ndarray] | np.ndarray  # one result of `pack_drivable_area` per scene
    read_maps: Callable[[list[int]], Iterable[RoadMap]]

    def has_area(self) -> np.ndarray:
        return np.array([len(self.packed[scene]) > 0 for scene in range(len(self.packed))], bool)


class RasterisedForecasts:
    """Finite `forecasts` [scenes, modes, steps, 2] on the rasters of `scenes`, which must all have one."""

    def __init__(self, forecasts: np.ndarray, drivable_areas: DrivableAreas, scenes: np.ndarray) -> None:
        self._forecasts, self._drivable_areas, self._scenes = forecasts, drivable_areas, scenes
        packed = np.stack([drivable_areas.packed[scene] for scene in scenes.tolist()])
        self._packed = packed.view(_PACKED_DTYPE)[:, 0]
        self._rasters = np.unpackbits(self._packed["bits"], axis=2).view(bool)
        pixel = np.floor(forecasts / PIXEL_METRES + RASTER_SIZE / 2).clip(-1, RASTER_SIZE).astype(np.intp)
        self._column, self._row = pixel[..., 0], pixel[..., 1]
        self._margin = np.minimum(pixel, RASTER_SIZE - 1 - pixel).min(axis=-1)  # in pixels; negative outside

    def compute_occupancy(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the DAO of each scene's first `k` modes, and whether it is valid.

        It is valid if those modes are inside the raster, and the raster has a drivable pixel.
        """
        pixel = np.where(self._is_drivable(), self._row * RASTER_SIZE + self._column, -1)[:, :k]
        sorted_pixels = np.sort(pixel.reshape(len(pixel), -1), axis=1)
        occupied_count = np.count_nonzero(np.diff(sorted_pixels, axis=1, prepend=-1), axis=1)
        drivable_count = np.bitwise_count(self._packed["bits"]).sum(axis=(1, 2))
        is_valid = (self._margin[:, :k] >= 0).all(axis=(1, 2)) & (drivable_count > 0)
        return 1e4 * occupied_count / np.maximum(drivable_count, 1), is_valid

    def compute_compliance(self) -> np.ndarray:
        """Return [scenes, modes] booleans: whether every point of the mode is drivable."""
        neighbourhood = np.array([self._is_drivable(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)])
        is_interior = self._margin >= 1
        is_compliant = (is_interior & neighbourhood.all(axis=0)).all(axis=2)
        is_off_road = (is_interior & ~neighbourhood.any(axis=0)).any(axis=2)
        ambiguous_scenes = np.flatnonzero((~is_compliant & ~is_off_road).any(axis=1))
        requested_scenes = self._scenes[ambiguous_scenes].tolist()
        maps = self._drivable_areas.read_maps(requested_scenes) if requested_scenes else ()
        for scene, road_map in zip(ambiguous_scenes, maps, strict=True):
            assert road_map.drivable is not None
            pose = self._packed[scene]
            points = pose["origin"] + np.exp(1j * pose["heading"]) * (self._forecasts[scene] @ [1, 1j])
            is_drivable = road_map.drivable.contains(np.stack([points.real, points.imag], -1))
            is_compliant[scene] = is_drivable.all(axis=1)
        return is_compliant

    def _is_drivable(self, column_offset: int = 0, row_offset: int = 0) -> np.ndarray:
        """Look up each point's pixel, shifted by the offsets. The result is undefined outside the raster."""
        row = (self._row + row_offset).clip(0, RASTER_SIZE - 1)
        column = (self._column + column_offset).clip(0, RASTER_SIZE - 1)
        return self._rasters[np.arange(len(row))[:, None, None], row, column]
