"""A town's map: a jittered grid of two-way streets and junctions, with one or two lanes per direction."""

import cmath
import itertools
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...graph.lanes import as_xy
from ..drivable_area import Polygons
from ..scene import Lane, RoadMap

GRID_SIZE = 4
BLOCK_LENGTH_RANGE_METRES = (60.0, 110.0)
JUNCTION_RADIUS_METRES = 12.0  # from a junction's centre to the ends of its streets
LANE_WIDTH_METRES = 3.5
SHOULDER_WIDTH_METRES = 0.5
SECTION_LENGTH_METRES = 28.0
CENTRELINE_POINT_COUNT = 10
MIN_TURN_RADIANS = math.radians(40)

Junction = tuple[int, int]


@dataclass
class _MutableLane:
    points: np.ndarray
    successors: list[int] = field(default_factory=list)
    left: int | None = None
    right: int | None = None
    turn: Literal["left", "right"] | None = None
    traffic_control: bool = False
    intersection: bool = False


def build_town(generator: np.random.Generator) -> RoadMap:
    grid_lines = generator.uniform(*BLOCK_LENGTH_RANGE_METRES, (2, GRID_SIZE)).cumsum(axis=1)
    jitter = generator.uniform(-8, 8, (GRID_SIZE, GRID_SIZE, 2)) @ [1, 1j]
    rotation = cmath.exp(2j * math.pi * generator.random())
    centres = (grid_lines[0][:, None] + 1j * grid_lines[1] + jitter) * rotation

    lanes: list[_MutableLane] = []
    # The lane indices of each street direction, as [lane from the median outwards, section].
    carriageways: dict[tuple[Junction, Junction], np.ndarray] = {}
    circle = np.exp(2j * math.pi * np.arange(16) / 16)
    outlines = [centre + (JUNCTION_RADIUS_METRES + LANE_WIDTH_METRES) * circle for centre in centres.ravel()]
    for start, end in _sample_streets(generator):
        median = _sample_median(centres[start], centres[end], generator)
        lane_count = int(generator.integers(1, 3))
        forward, backward = carriageways[start, end], carriageways[end, start] = [
            _add_carriageway(lanes, line, lane_count) for line in (median, median[::-1])
        ]
        for forward_lane, backward_lane in zip(forward[0].tolist(), backward[0, ::-1].tolist(), strict=True):
            lanes[forward_lane].left, lanes[backward_lane].left = backward_lane, forward_lane
        half_width = lane_count * LANE_WIDTH_METRES + SHOULDER_WIDTH_METRES
        outlines.append(np.concatenate([_offset_right(line, half_width) for line in (median, median[::-1])]))

    is_controlled = generator.random(centres.shape) < 0.5
    for (start, junction), carriageway in carriageways.items():
        exits = [
            outgoing
            for (origin, end), outgoing in carriageways.items()
            if origin == junction and end != start
        ]
        _add_connectors(
            lanes, carriageway[:, -1], [outgoing[:, 0] for outgoing in exits], bool(is_controlled[junction])
        )
    frozen_lanes = [Lane(as_xy(vars(lane).pop("points")), **vars(lane)) for lane in lanes]
    return RoadMap(frozen_lanes, Polygons([as_xy(outline) for outline in outlines]))


def _sample_streets(generator: np.random.Generator) -> list[tuple[Junction, Junction]]:
    """Return the grid's edges, with some removed at random but without creating a dead end."""
    junctions = [(x, y) for x in range(GRID_SIZE) for y in range(GRID_SIZE)]
    streets = [(a, b) for a, b in itertools.combinations(junctions, 2) if math.dist(a, b) == 1]
    for street in list(streets):
        if generator.random() < 0.15 and all(
            sum(end in candidate for candidate in streets) > 2 for end in street
        ):
            streets.remove(street)
    return streets


def _sample_median(start: complex, end: complex, generator: np.random.Generator) -> np.ndarray:
    chord = (end - start) / abs(end - start)
    start_direction, end_direction = chord * np.exp(1j * generator.uniform(-0.2, 0.2, 2))
    start += JUNCTION_RADIUS_METRES * start_direction
    end -= JUNCTION_RADIUS_METRES * end_direction
    section_count = max(round(abs(end - start) / SECTION_LENGTH_METRES), 1)
    point_count = section_count * (CENTRELINE_POINT_COUNT - 1) + 1
    return _compute_bezier_curve(start, start_direction, end, end_direction, point_count)


def _compute_bezier_curve(
    start: complex, start_direction: complex, end: complex, end_direction: complex, point_count: int
) -> np.ndarray:
    """Sample a cubic Bézier curve between two poses."""
    t, handle_length = np.linspace(0, 1, point_count), 0.37 * abs(end - start)
    start_control, end_control = start + handle_length * start_direction, end - handle_length * end_direction
    control_blend = (1 - t) * start_control + t * end_control
    return (1 - t) ** 3 * start + 3 * t * (1 - t) * control_blend + t**3 * end


def _offset_right(line: np.ndarray, metres: float) -> np.ndarray:
    tangents = np.gradient(line)
    return line - 1j * metres * tangents / abs(tangents)


def _add_carriageway(lanes: list[_MutableLane], median: np.ndarray, lane_count: int) -> np.ndarray:
    """Append the lanes of one direction of a street to `lanes`, and return their indices."""
    section_count = (len(median) - 1) // (CENTRELINE_POINT_COUNT - 1)
    indices = len(lanes) + np.arange(lane_count * section_count).reshape(lane_count, section_count)
    for lateral_index in range(lane_count):
        line = _offset_right(median, (lateral_index + 0.5) * LANE_WIDTH_METRES)
        for section, index in enumerate(indices[lateral_index].tolist()):
            lanes.append(
                _MutableLane(
                    line[section * (CENTRELINE_POINT_COUNT - 1) :][:CENTRELINE_POINT_COUNT],
                    successors=[index + 1] if section + 1 < section_count else [],
                    left=index - section_count if lateral_index else None,
                    right=index + section_count if lateral_index + 1 < lane_count else None,
                )
            )
    return indices


def _add_connectors(
    lanes: list[_MutableLane], entries: np.ndarray, exits: list[np.ndarray], is_controlled: bool
) -> None:
    """Append the lanes that connect `entries` to `exits` across a junction.

    The inner lane turns left and the outer lane turns right. Every lane continues straight, or into the
    exit if there is only one.
    """
    for lateral_index, entry in enumerate(entries.tolist()):
        previous_point, start = lanes[entry].points[-2:]
        start_direction = (start - previous_point) / abs(start - previous_point)
        for exit_lanes in exits:
            turn_angle = cmath.phase(np.diff(lanes[exit_lanes[0]].points[:2])[0] / start_direction)
            side: Literal["left", "right"] | None = None
            if abs(turn_angle) > MIN_TURN_RADIANS:
                side = "left" if turn_angle > 0 else "right"
            if side and len(exits) > 1 and lateral_index != (0 if side == "left" else len(entries) - 1):
                continue
            turns_right = side == "right" and len(exits) > 1
            target = int(exit_lanes[-1 if turns_right else min(lateral_index, len(exit_lanes) - 1)])
            end, next_point = lanes[target].points[:2]
            lanes[entry].successors.append(len(lanes))
            end_direction = (next_point - end) / abs(next_point - end)
            curve = _compute_bezier_curve(start, start_direction, end, end_direction, CENTRELINE_POINT_COUNT)
            lanes.append(
                _MutableLane(curve, [target], turn=side, traffic_control=is_controlled, intersection=True)
            )
