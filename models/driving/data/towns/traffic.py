"""Simulated vehicles that follow random routes.

They change lanes, slow for curves and stop at some junctions. They do not interact.
"""

import numpy as np

from ...graph.lanes import as_complex, as_xy
from ..scene import Horizon, RoadMap
from .layout import CENTRELINE_POINT_COUNT

CRUISE_SPEED_RANGE = (7.0, 14.0)  # m/s
ACCELERATION_RANGE = (1.2, 2.5)  # m/s²; sampled separately for accelerating, braking and cornering
LANE_CHANGE_PROBABILITY = 0.3  # per lane that has an adjacent lane
STOP_PROBABILITY = 0.7  # at a junction with traffic control
WAIT_RANGE_SECONDS = (0.0, 3.0)
MAX_START_OFFSET_METRES = 40.0  # the scene starts at a random time within this distance along the route
SAMPLE_SPACING_METRES = 1.0
NOISE_STD_METRES = 0.03
NEIGHBOUR_COUNT_RANGE = (2, 7)
NEIGHBOUR_RADIUS_METRES = 50.0


class TrafficSimulator:
    def __init__(self, road_map: RoadMap, horizon: Horizon) -> None:
        self._lanes = road_map.lanes
        self._centrelines = as_complex(np.stack([lane.centreline for lane in road_map.lanes]))
        self._lengths = abs(np.diff(self._centrelines)).sum(axis=1)
        self._times = horizon.step_seconds * np.arange(horizon.observed + horizon.predicted)
        self._observed_steps = horizon.observed

    def sample_tracks(self, generator: np.random.Generator) -> np.ndarray:
        """Sample the tracks of one scene, in the format of `Scene.tracks`."""
        focal = self._simulate_vehicle(int(generator.integers(len(self._lanes))), generator)
        nearby_lanes = np.flatnonzero(
            abs(self._centrelines - focal[self._observed_steps - 1]).min(axis=1) < NEIGHBOUR_RADIUS_METRES
        )
        neighbours = [
            self._simulate_vehicle(lane, generator)
            for lane in generator.choice(nearby_lanes, generator.integers(*NEIGHBOUR_COUNT_RANGE))
        ]
        tracks = as_xy(np.stack([focal, *neighbours]))
        tracks += generator.normal(0, NOISE_STD_METRES, tracks.shape)
        for track in tracks[1:]:
            entry_step = generator.integers(-2 * self._observed_steps, self._observed_steps)
            track[: max(entry_step, 0)] = np.nan
        return tracks

    def _simulate_vehicle(self, lane_index: int, generator: np.random.Generator) -> np.ndarray:
        cruise_speed = generator.uniform(*CRUISE_SPEED_RANGE)
        acceleration, deceleration, lateral_acceleration = generator.uniform(*ACCELERATION_RANGE, 3)
        route, stops = self._sample_route(
            lane_index, MAX_START_OFFSET_METRES + cruise_speed * (self._times[-1] + 2), generator
        )
        arc_length = np.append(0, abs(np.diff(route)).cumsum())
        turn_angles = abs(np.angle(np.diff(route)[1:] / np.diff(route)[:-1]))
        curvature = turn_angles / ((arc_length[2:] - arc_length[:-2]) / 2)
        distances = np.arange(0, arc_length[-1], SAMPLE_SPACING_METRES)
        # Limits on the squared speed, which is linear in distance under constant acceleration.
        limits = lateral_acceleration / np.maximum(
            np.interp(distances, arc_length[1:-1], curvature), lateral_acceleration / cruise_speed**2
        )
        stop_indices = (arc_length[stops] / SAMPLE_SPACING_METRES).astype(int)
        limits[stop_indices] = 0
        max_gain, max_loss = 2 * acceleration * distances, 2 * deceleration * distances
        limits = np.minimum.accumulate(limits - max_gain) + max_gain
        limits = np.minimum.accumulate((limits + max_loss)[::-1])[::-1] - max_loss
        speeds = np.sqrt(limits.clip(min=0))
        durations = np.append(0, 2 * SAMPLE_SPACING_METRES / (speeds[1:] + speeds[:-1]))
        # Waiting is modelled as a slow first step after the stop line.
        durations[stop_indices + 1] += generator.uniform(*WAIT_RANGE_SECONDS, len(stop_indices))
        arrival_times = durations.cumsum()
        start_time = generator.uniform(0, np.interp(MAX_START_OFFSET_METRES, distances, arrival_times))
        return np.interp(np.interp(start_time + self._times, arrival_times, distances), arc_length, route)

    def _sample_route(
        self, lane_index: int, metres: float, generator: np.random.Generator
    ) -> tuple[np.ndarray, list[int]]:
        """Sample a route of at least `metres`. Return its points and the indices of those that are stops."""
        t = np.linspace(0, 1, CENTRELINE_POINT_COUNT)
        parts: list[np.ndarray] = []
        stops = []
        while metres > 0:
            line, lane = self._centrelines[lane_index], self._lanes[lane_index]
            # The inner lane's left neighbour is oncoming, and links back with `left` instead of `right`.
            inner_neighbour = (
                lane.left if lane.left is not None and self._lanes[lane.left].right == lane_index else None
            )
            adjacent = inner_neighbour if lane.right is None else lane.right
            if adjacent is not None and generator.random() < LANE_CHANGE_PROBABILITY:
                line, lane_index = line + t**2 * (3 - 2 * t) * (self._centrelines[adjacent] - line), adjacent
            if lane.traffic_control and generator.random() < STOP_PROBABILITY:
                stops.append(len(parts) * (CENTRELINE_POINT_COUNT - 1))
            parts.append(line[:-1])
            metres -= self._lengths[lane_index]
            successors = self._lanes[lane_index].successors
            lane_index = successors[int(generator.integers(len(successors)))]
        return np.concatenate([*parts, self._centrelines[lane_index, :1]]), stops
