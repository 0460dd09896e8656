import dataclasses
import math

import numpy as np
import pytest

from orchestrator_models.driving.data.scene import Horizon, Lane, RoadMap, Scene
from orchestrator_models.driving.graph.coordinate_frame import FocalFrame
from orchestrator_models.driving.graph.lanes import LaneGraph, as_complex, as_xy
from orchestrator_models.driving.graph.scene_graph import SceneGraphBuilder
from orchestrator_models.driving.graph.settings import GraphSettings
from tests.models.driving.support import (
    generate_town_scenes,
    get_links,
    make_straight_lane,
    make_two_lane_map,
)

HORIZON = Horizon(observed=3, predicted=2, step_seconds=0.1)


def build_graph(scene, horizon=HORIZON, paths=(), **settings):
    builder = SceneGraphBuilder(scene.road_map, GraphSettings(**settings), paths)
    return builder.build_graph(scene, FocalFrame.from_scene(scene, horizon.observed), horizon)


def group_edges_by_relation(graph):
    parts = np.split(graph.edges, graph.relation_sizes.cumsum()[:-1])
    relations = GraphSettings().relations
    return {
        relation.name: set(map(tuple, part.tolist())) for relation, part in zip(relations, parts, strict=True)
    }


def make_moving_tracks(*last_positions):
    """Return tracks that move 1 m per step along +x, and are at `last_positions` when last observed."""
    return as_xy(np.array(last_positions, complex)[:, None] + np.arange(-2, 3))


def test_lanes_split_into_equal_segments_along_arc_length():
    curved_lane = Lane(
        np.array([[0.0, 0], [6, 0], [6, 0], [6, 3]]), successors=[1], turn="left", intersection=True
    )
    lanes = LaneGraph(
        RoadMap(
            [
                curved_lane,
                make_straight_lane((6, 3), (6, 4), successors=[2]),
                make_straight_lane((6, 4), (6, 4)),
            ]
        )
    )
    assert lanes.midpoints == pytest.approx([2.25, 5.25 + 1.5j, 6 + 3.5j, 6 + 4j])
    assert lanes.directions == pytest.approx([1, (1 + 2j) / math.sqrt(5), 1j, 0])
    assert lanes.flags.tolist()[1:3] == [[True, False, False, True], [False] * 4]
    assert (
        get_links(lanes.compute_walk_matrix("S"))
        == {(0, 1), (1, 2), (2, 3)}
        == get_links(lanes.compute_walk_matrix("P").T)
    )
    assert get_links(lanes.compute_walk_matrix("SS")) == {(0, 2), (1, 3)}


def test_lateral_steps_match_reference_implementation():
    road_map = generate_town_scenes(1)[0].road_map
    lanes, expected = LaneGraph(road_map), {"L": set(), "R": set(), "O": set()}
    for lane_index, lane in enumerate(road_map.lanes):
        for step, neighbour in (("L", lane.left), ("R", lane.right)):
            if neighbour is None:
                continue
            predecessors = [
                index for index, candidate in enumerate(road_map.lanes) if neighbour in candidate.successors
            ]
            candidates = np.flatnonzero(
                np.isin(lanes.lane_indices, [neighbour, *predecessors, *road_map.lanes[neighbour].successors])
            )
            for u in np.flatnonzero(lanes.lane_indices == lane_index):
                v = candidates[abs(lanes.midpoints[candidates] - lanes.midpoints[u]).argmin()]
                turn = abs(np.angle(lanes.directions[v] / lanes.directions[u], deg=True))
                if abs(lanes.midpoints[v] - lanes.midpoints[u]) < 6 and not 45 <= turn <= 135:
                    expected[step if turn < 45 else "O"].add((u, v))
    assert all(
        links and get_links(lanes.compute_walk_matrix(step)) == links for step, links in expected.items()
    )


def test_inferred_neighbours_ignore_crossing_lane():
    lanes = [*make_two_lane_map(False, names_neighbours=False).lanes, make_straight_lane((8, 0.5), (8, 4.5))]
    graph = LaneGraph(RoadMap(lanes, names_neighbours=False))
    assert (
        get_links(graph.compute_walk_matrix("L"))
        == {(index, index + 5) for index in range(5)}
        == get_links(graph.compute_walk_matrix("R").T)
    )


@pytest.mark.parametrize(
    ("past", "heading", "forward"),
    [
        ([0, 5, 5 + 1j], math.pi, 1j),
        ([0, 5, 5 + 0.05j], math.pi, -1),
        ([5 + 3j, 5.05, 5], None, -1j),
        ([np.nan, 5.05, 5], None, 1),
        ([5 - 3j, np.nan, 5], None, 1j),
    ],
)
def test_focal_frame_falls_back_from_last_step_to_heading_to_chord(past, heading, forward):
    scene = Scene("one", RoadMap([]), as_xy(np.array([past], complex)), heading)
    assert FocalFrame.from_scene(scene, 3).forward == pytest.approx(forward)


def test_agent_edges_follow_distance_limits_and_focal_agent_receives_all_lanes():
    tracks = make_moving_tracks(0, 16 + 9j, 8, 300)
    tracks[2, 2] = tracks[1, 0] = np.nan  # one exits, one enters late, and one is outside the crop
    graph = build_graph(Scene("one", make_two_lane_map(False), tracks))
    edges = group_edges_by_relation(graph)
    assert edges["agent to lane"] == {(0, 0), (0, 1), (0, 5), (0, 6), (1, 8), (1, 9)}
    assert edges["lane to agent"] == {(index, 0) for index in range(10)} | {
        (index, 1) for index in (3, 4, 7, 8, 9)
    }
    assert edges["agent to agent"] == {(0, 1), (1, 0)}
    assert edges["SSSS"] == {(0, 4), (5, 9)} and edges["O"] == set()
    assert graph.agents[1, 4:] == pytest.approx([0, 0, 0, 0, 0, 0, 1, 0, 1, 16 / 25, 9 / 25, 0])
    assert graph.future.tolist() == [[1, 0], [2, 0]]


def test_pair_pools_include_walks_that_leave_crop():
    outbound, inbound = (
        make_straight_lane((0, 0), (40, 0), successors=[1]),
        make_straight_lane((40, 3), (0, 3)),
    )
    graph = build_graph(
        Scene("one", RoadMap([outbound, inbound]), make_moving_tracks(0)), paths=["S" * 19], radius=5.0
    )
    assert len(graph.lanes) == 2 and graph.pool_sizes[0] == 1


def test_graph_is_invariant_to_rotation_and_translation():
    def apply_rigid_transform(points):
        return as_xy(as_complex(points) * np.exp(2j) + 4e6 - 3e6j)

    (scene,), horizon = generate_town_scenes(1), Horizon(20, 30, 0.1)
    lanes = [
        dataclasses.replace(lane, centreline=apply_rigid_transform(lane.centreline))
        for lane in scene.road_map.lanes
    ]
    original = build_graph(scene, horizon, ["SLSS"])
    transformed = build_graph(
        Scene("far", RoadMap(lanes), apply_rigid_transform(scene.tracks)), horizon, ["SLSS"]
    )
    for name, values in vars(original).items():
        np.testing.assert_allclose(getattr(transformed, name), values, atol=1e-5)
