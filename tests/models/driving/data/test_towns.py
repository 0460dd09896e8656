import numpy as np

from orchestrator_models.driving.data.towns import Towns
from orchestrator_models.driving.graph.lanes import LaneGraph, as_complex
from orchestrator_models.driving.metrics import classify_slices
from tests.models.driving.support import generate_town_scenes


def test_lanes_are_connected_and_tracks_cover_every_manoeuvre():
    scenes = generate_town_scenes(100)
    for road_map in {scene.road_map for scene in scenes}:
        for lane in road_map.lanes:
            starts = [road_map.lanes[successor].centreline[0] for successor in lane.successors]
            assert starts and np.allclose(starts, lane.centreline[-1])
        assert all(LaneGraph(road_map).compute_walk_matrix(step).nnz for step in "LRO")
    focal_tracks = np.stack([scene.tracks[0] for scene in scenes])
    assert all(scene.road_map.drivable.contains(scene.tracks[0]).all() for scene in scenes)
    assert abs(np.diff(as_complex(focal_tracks))).max() < 1.6
    assert classify_slices(focal_tracks, 20).any(axis=0).all()

    def compute_max_centreline_distance(scene):
        lines = as_complex(np.stack([lane.centreline for lane in scene.road_map.lanes]))
        offsets, edges = as_complex(scene.tracks[0, ::5, None, None]) - lines[:, :-1], np.diff(lines)
        return abs(offsets - (offsets / edges).real.clip(0, 1) * edges).min(axis=(1, 2)).max()

    changes_lane = np.array([compute_max_centreline_distance(scene) for scene in scenes]) > 1
    assert 0.03 < changes_lane.mean() < 0.4


def test_scene_depends_only_on_name_and_seed():
    def read_focal_tracks(*names, **settings):
        return [scene.tracks[0] for scene in Towns(name="towns", **settings).read(names)]

    first, other_split, repeated = read_focal_tracks("train-3", "val-3", "train-3")
    assert np.array_equal(first, repeated) and np.array_equal(
        first, read_focal_tracks("train-3", train_scenes=4)[0]
    )
    assert not np.allclose(first, other_split) and not np.allclose(
        first, read_focal_tracks("train-3", seed=1)[0]
    )
