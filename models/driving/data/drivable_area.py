"""Polygon and raster representations of a map's drivable area."""

from collections.abc import Iterable, Sequence

import numpy as np

from .scene import DrivableArea

POINT_BATCH_SIZE = 8192


class Polygons(DrivableArea):
    """The union of polygons, which may overlap or touch, each minus its holes.

    A ring is [points, 2], in either orientation, closed or not. `holes` has one list of rings per outline.
    """

    def __init__(
        self, outlines: Sequence[np.ndarray], holes: Sequence[Iterable[np.ndarray]] | None = None
    ) -> None:
        rings = [_orient_ring(outline, anticlockwise=True) for outline in outlines]
        rings += [
            _orient_ring(hole, anticlockwise=False) for outline_holes in holes or () for hole in outline_holes
        ]
        empty = np.empty(0, complex)
        # With these orientations, a point's winding number is the number of polygons that cover it.
        self._starts = np.concatenate([empty, *rings])
        self._ends = np.concatenate([empty, *(np.roll(ring, -1) for ring in rings)])

    def contains(self, points: np.ndarray) -> np.ndarray:
        x, y = np.reshape(points, (-1, 2)).T
        inside = np.zeros(len(x), bool)
        finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        sorted_by_y = finite[np.argsort(y[finite])]
        for start in range(0, len(sorted_by_y), POINT_BATCH_SIZE):
            batch = sorted_by_y[start : start + POINT_BATCH_SIZE]
            scanline, crossing_x, winding = _intersect_scanlines(self._starts, self._ends, y[batch])
            inside[batch] = (
                np.bincount(scanline, winding * (crossing_x <= x[batch][scanline]), len(batch)) > 0
            )
        return inside.reshape(np.shape(points)[:-1])

    def rasterise(
        self, origin: np.ndarray, heading: float, pixel_count: int, pixel_metres: float
    ) -> np.ndarray:
        """Rasterise by scanline fill, whose cost is proportional to the edges, not to pixels × edges."""
        centre, to_pixels = complex(*origin), np.exp(-1j * heading) / pixel_metres
        centre_pixel = (pixel_count - 1) / 2
        row, crossing_x, winding = _intersect_scanlines(
            (self._starts - centre) * to_pixels,
            (self._ends - centre) * to_pixels,
            np.arange(pixel_count) - centre_pixel,
        )
        column = np.ceil(crossing_x + centre_pixel).clip(0, pixel_count).astype(np.intp)
        winding_deltas = np.zeros((pixel_count, pixel_count + 1), np.int16)
        np.add.at(winding_deltas, (row, column), winding)
        return winding_deltas[:, :pixel_count].cumsum(axis=1, dtype=np.int16) > 0


class Raster(DrivableArea):
    """A grid of one-metre cells, as in Argoverse 1.

    A point is rounded to integer metres, then mapped to (column, row) by the affine matrix `to_cell`.
    """

    def __init__(self, cells: np.ndarray, to_cell: np.ndarray) -> None:
        self._cells = np.pad(np.asarray(cells, bool), 1)  # points outside the map clamp to this border
        self._to_cell = np.asarray(to_cell, np.float64)[:2]

    def contains(self, points: np.ndarray) -> np.ndarray:
        x, y = np.rint(points[..., 0]), np.rint(points[..., 1])
        rows, columns = self._cells.shape
        with np.errstate(invalid="ignore"):
            column, row = (
                # Unlike `clip`, `fmax` also maps NaN to the border.
                np.fmin(np.fmax(a * x + b * y + offset + 1, 0), size - 1).astype(np.intp)
                for (a, b, offset), size in zip(self._to_cell, (columns, rows), strict=True)
            )
        return self._cells.take(row * columns + column)


def _orient_ring(ring: np.ndarray, anticlockwise: bool) -> np.ndarray:
    """Return the vertices of `ring` as complex numbers, in the requested orientation."""
    points = np.asarray(ring, np.float64).reshape(-1, 2) @ np.array([1, 1j])
    offsets = points - points[:1]
    twice_area = (offsets[:-1].conj() * offsets[1:]).imag.sum()
    return points if (twice_area > 0) == anticlockwise else points[::-1]


def _intersect_scanlines(
    starts: np.ndarray, ends: np.ndarray, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Intersect the edges with horizontal scanlines at the sorted `heights`.

    Return the scanline index, the x coordinate and the change in winding number of each intersection.
    """
    in_range = ((starts.imag > heights[0]) | (ends.imag > heights[0])) & (
        (starts.imag <= heights[-1]) | (ends.imag <= heights[-1])
    )
    starts, ends = starts[in_range], ends[in_range]
    # Always interpolate from the lower endpoint, so that an edge shared by two polygons leaves no gap.
    is_descending = starts.imag > ends.imag
    low, high = np.where(is_descending, ends, starts), np.where(is_descending, starts, ends)
    first_scanline = np.searchsorted(heights, low.imag)
    scanline_counts = np.searchsorted(heights, high.imag) - first_scanline
    edge_index = np.repeat(np.arange(len(low)), scanline_counts)
    scanline = (
        np.arange(len(edge_index)) + (first_scanline + scanline_counts - scanline_counts.cumsum())[edge_index]
    )
    edge_start, edge_vector = low[edge_index], (high - low)[edge_index]
    crossing_x = edge_start.real + (heights[scanline] - edge_start.imag) * edge_vector.real / edge_vector.imag
    return scanline, crossing_x, np.where(is_descending[edge_index], np.int16(1), np.int16(-1))
