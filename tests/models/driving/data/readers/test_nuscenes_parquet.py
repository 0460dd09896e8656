import numpy as np
import pandas as pd
import pytest

from orchestrator import ConfigError
from orchestrator_models.common.errors import DataError
from tests.models.driving.data.readers.support import (
    DRIVING_DIRECTORY,
    assert_allclose,
    get_lane_links,
    make_unvalidated_source,
    parse_source,
    requires_real_data,
)

RECORDING_NAMES = ["scene-0103", "scene-0061", "scene-0061", "scene-0553"]
TRACKS = {
    "ego": "vehicle.car",
    "cone": "movable_object.trafficcone",
    "focal": "vehicle.car",
    "bus": "vehicle.bus",
}
FEATURES = [
    ("a", "LANE_SURFACE_STREET", ["b", "outside"]),
    ("line", "ROAD_LINE_SOLID_SINGLE_YELLOW", None),
    ("b", "LANE_SURFACE_UNSTRUCTURE", []),
]


def write_scenes(root, current_step=10):
    tables = {
        "scenes": [
            {"scene": scene, "name": name, "focal_track": "focal", "sample_token": f"s{scene}"}
            | {"current_step": current_step, "origin_x": 600.0, "origin_y": 1600.0}
            for scene, name in enumerate(RECORDING_NAMES)
        ],
        "tracks": [
            {"scene": 0, "track": track, "category": category, "step": step, "x": step, "y": y}
            | {"heading": y + step / 100}
            for y, (track, category) in enumerate(TRACKS.items())
            for step in range(71)
        ],
        "map_features": [
            {
                "scene": 0,
                "feature": token,
                "type": feature_type,
                "x": [0.0, 1.0],
                "y": [2.0, 3.0],
                "exit_lanes": exits,
            }
            for token, feature_type, exits in FEATURES
        ],
    }
    for name, rows in tables.items():
        pd.DataFrame(rows).to_parquet(root / f"{name}.parquet")
    return root


def test_reads_only_annotated_steps_in_map_coordinates(tmp_path):
    source = parse_source("nuscenes_parquet", write_scenes(tmp_path))
    (scene,) = source.read(source.scene_names("test"))
    missing_steps = [[np.nan, np.nan]] * 2
    assert_allclose(
        scene.tracks, [missing_steps + [[600 + x, y] for x in range(0, 71, 5)] for y in (1602, 1603)]
    )
    assert scene.heading == pytest.approx(2.1)
    assert get_lane_links(scene.road_map) == [((1,), None, None), ((), None, None)]
    assert [lane.intersection for lane in scene.road_map.lanes] == [False, True]
    assert_allclose(scene.road_map.lanes[0].centreline, [[600, 1602], [601, 1603]])
    assert not scene.road_map.names_neighbours


def test_test_recordings_option_selects_test_split(tmp_path):
    source = parse_source("nuscenes_parquet", write_scenes(tmp_path), test_recordings=["scene-0061"])
    assert source.scene_names("test") == ["scene-0061/focal_s1", "scene-0061/focal_s2"]
    assert source.list_recordings("test") == ["scene-0061"] * 2
    trainval_names = source.scene_names("train") + source.scene_names("val")
    assert sorted(trainval_names) == ["scene-0103/focal_s0", "scene-0553/focal_s3"]
    with pytest.raises(ConfigError, match="test_recordings to be a non-empty subset of scene-0061, "):
        parse_source("nuscenes_parquet", tmp_path, test_recordings=["scene-61"])
    with pytest.raises(ConfigError, match="splits cannot share a recording"):
        parse_source("nuscenes_parquet", tmp_path, test_recordings=["scene-0103", "scene-0553"])


def test_error_names_scene_and_cause_if_scene_is_invalid(tmp_path):
    source = parse_source("nuscenes_parquet", write_scenes(tmp_path, current_step=9))
    with pytest.raises(DataError, match=r"\(scene-0103/focal_s0\): expected current_step .* got 9"):
        list(source.read(["scene-0103/focal_s0"]))
    with pytest.raises(DataError, match=r"\(scene-0553/focal_s3\): no rows found in tracks\.parquet"):
        list(source.read(["scene-0553/focal_s3"]))


@requires_real_data
def test_real_scenes_are_readable_but_rejected_for_too_few_recordings():
    directory = DRIVING_DIRECTORY / "nuscenes" / "prediction"
    with pytest.raises(ConfigError, match="0 training recordings"):
        parse_source("nuscenes_parquet", directory)
    source = make_unvalidated_source("nuscenes_parquet", directory)
    scenes = list(source.read(source.scene_names("test")))
    assert len(scenes) == 61
    offsets = []
    for scene in scenes:
        centres = np.concatenate([lane.centreline for lane in scene.road_map.lanes])
        offsets.append(np.linalg.norm(centres - scene.tracks[0, 4], axis=1).min())
    assert np.median(offsets) < 1
    # Scenes 1, 2 and 0 track one vehicle at increasing times, and scene 0 has a different origin.
    assert_allclose(scenes[1].tracks[0, 1:], scenes[2].tracks[0, :-1], tolerance=1e-3)
    assert_allclose(scenes[0].tracks[0, :-2], scenes[2].tracks[0, 2:], tolerance=1e-3)
