"""A whole map split into lane segments, with the five step types that connect them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ...common.ranges import concatenate_ranges
from ..data.scene import Lane, RoadMap

SEGMENT_LENGTH_METRES = 4.0
MAX_NEIGHBOUR_DISTANCE_METRES = 6.0
MIN_PARALLEL_COSINE = math.cos(math.radians(45))
# Bounds on a neighbour's offset, for maps without neighbour links.
LATERAL_RANGE_METRES = (2.0, 5.0)
MAX_LONGITUDINAL_METRES = 3.0


def as_complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]


def as_xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def build_adjacency(
    sources: Sequence[int] | np.ndarray, targets: Sequence[int] | np.ndarray, size: int
) -> csr_array:
    coordinates = np.asarray(sources, np.intp), np.asarray(targets, np.intp)
    return csr_array((np.ones(len(sources), bool), coordinates), shape=(size, size))


class LaneGraph:
    def __init__(self, road_map: RoadMap) -> None:
        lanes = road_map.lanes
        self.lane_indices, starts, ends = _split_lanes(lanes)
        self.midpoints, self.lengths = (starts + ends) / 2, abs(ends - starts)
        self.directions = (ends - starts) / np.where(self.lengths > 0, self.lengths, 1)
        flags = [
            (lane.turn == "left", lane.turn == "right", lane.traffic_control, lane.intersection)
            for lane in lanes
        ]
        self.flags = np.array(flags, bool).reshape(-1, 4)[self.lane_indices]
        self._tree = KDTree(as_xy(self.midpoints))

        sources = [index for index, lane in enumerate(lanes) for _ in lane.successors]
        targets = [successor for lane in lanes for successor in lane.successors]
        lane_successors = build_adjacency(sources, targets, len(lanes))
        successors = self._build_successor_steps(lane_successors)
        self._walks = {
            "S": successors,
            "P": successors.T.tocsr(),
            **self._build_lateral_steps(road_map, lane_successors),
        }

    def __len__(self) -> int:
        return len(self.lane_indices)

    def compute_walk_matrix(self, steps: str) -> csr_array:
        """Return a matrix that is true at [u, v] if `steps`, such as "SLSS", lead from segment u to v."""
        if steps not in self._walks:
            self._walks[steps] = self.compute_walk_matrix(steps[:-1]) @ self._walks[steps[-1]]
        return self._walks[steps]

    def query_radius(self, centre: complex, radius: float) -> np.ndarray:
        indices = self._tree.query_ball_point([centre.real, centre.imag], radius, return_sorted=True)
        return np.array(indices, np.intp)

    def _build_successor_steps(self, lane_successors: csr_array) -> csr_array:
        interior = np.flatnonzero(np.diff(self.lane_indices) == 0)
        source_lanes, target_lanes = lane_successors.nonzero()
        last_segments = np.searchsorted(self.lane_indices, source_lanes, "right") - 1
        first_segments = np.searchsorted(self.lane_indices, target_lanes)
        return build_adjacency(
            np.concatenate([interior, last_segments]),
            np.concatenate([interior + 1, first_segments]),
            len(self),
        )

    def _build_lateral_steps(self, road_map: RoadMap, lane_successors: csr_array) -> dict[str, csr_array]:
        pairs = self._tree.query_pairs(MAX_NEIGHBOUR_DISTANCE_METRES, output_type="ndarray")
        pairs = pairs[self.lane_indices[pairs[:, 0]] != self.lane_indices[pairs[:, 1]]]
        u, v = np.concatenate([pairs, pairs[:, ::-1]]).T
        offset = (self.midpoints[v] - self.midpoints[u]) * self.directions[u].conj()  # +y is left of u
        distance = abs(self.midpoints[v] - self.midpoints[u])
        alignment = (self.directions[v] * self.directions[u].conj()).real

        steps, oncoming = {}, []
        for step, sign, neighbours in (
            ("L", 1, [lane.left for lane in road_map.lanes]),
            ("R", -1, [lane.right for lane in road_map.lanes]),
        ):
            if road_map.names_neighbours:
                adjacency = _expand_neighbours(neighbours, lane_successors)
                is_adjacent = _has_edges(adjacency, self.lane_indices[u], self.lane_indices[v])
            else:
                lateral_offset = sign * offset.imag
                min_offset, max_offset = LATERAL_RANGE_METRES
                is_adjacent = (lateral_offset >= min_offset) & (lateral_offset <= max_offset)
                is_adjacent &= abs(offset.real) <= MAX_LONGITUDINAL_METRES
                # Exclude crossing lanes, which could otherwise be nearer than a parallel lane.
                is_adjacent &= abs(alignment) > MIN_PARALLEL_COSINE
            candidates = np.flatnonzero(is_adjacent & (distance < MAX_NEIGHBOUR_DISTANCE_METRES))
            candidates = candidates[np.lexsort((v[candidates], distance[candidates], u[candidates]))]
            nearest = candidates[np.diff(u[candidates], prepend=-1) > 0]
            parallel = nearest[alignment[nearest] > MIN_PARALLEL_COSINE]
            steps[step] = build_adjacency(u[parallel], v[parallel], len(self))
            oncoming.append(nearest[alignment[nearest] < -MIN_PARALLEL_COSINE])
        opposite = np.concatenate(oncoming)
        return {**steps, "O": build_adjacency(u[opposite], v[opposite], len(self))}


def _split_lanes(lanes: Sequence[Lane]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split `lanes` into segments. Return each segment's lane index, start point and end point."""
    if not lanes:
        return np.empty(0, np.intp), np.empty(0, complex), np.empty(0, complex)
    points = as_complex(np.concatenate([lane.centreline for lane in lanes]))
    point_counts = np.array([len(lane.centreline) for lane in lanes])
    last = point_counts.cumsum() - 1
    first = last + 1 - point_counts
    # Concatenate the centrelines on one arc-length axis, 1 m apart, so that one interpolation covers all.
    spacings = abs(np.diff(points, prepend=points[0]))
    spacings[first] = 1
    arc_length = spacings.cumsum()
    lengths = arc_length[last] - arc_length[first]
    segment_counts = np.maximum(np.rint(lengths / SEGMENT_LENGTH_METRES), 1).astype(np.intp)
    lane_indices = np.repeat(np.arange(len(lanes)), segment_counts)
    segment_lengths = (lengths / segment_counts)[lane_indices]
    index_in_lane = concatenate_ranges(np.zeros_like(segment_counts), segment_counts)
    start = arc_length[first][lane_indices] + segment_lengths * index_in_lane
    end = np.minimum(start + segment_lengths, arc_length[last][lane_indices])
    return lane_indices, np.interp(start, arc_length, points), np.interp(end, arc_length, points)


def _expand_neighbours(neighbours: Sequence[int | None], lane_successors: csr_array) -> csr_array:
    """Return the adjacency from each lane to its neighbour and that lane's predecessors and successors."""
    lanes = [index for index, neighbour in enumerate(neighbours) if neighbour is not None]
    adjacency = build_adjacency(
        lanes, [neighbour for neighbour in neighbours if neighbour is not None], len(neighbours)
    )
    return adjacency + adjacency @ (lane_successors + lane_successors.T)


def _has_edges(adjacency: csr_array, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return adjacency[sources, targets] if len(sources) else np.empty(0, bool)
