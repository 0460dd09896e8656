import numpy as np
import pandas as pd
import pytest

from orchestrator_models.common.errors import DataError
from orchestrator_models.driving.metrics import classify_slices, compute_metrics
from tests.models.driving.data.readers.support import (
    DRIVING_DIRECTORY,
    assert_allclose,
    get_lane_links,
    parse_source,
    requires_real_data,
)


def make_track_rows(*scenes):
    return pd.DataFrame(
        [
            (scene, track, step, scene + step, track)
            for scene in scenes
            for track in (1, 0)
            for step in range(50)
        ],
        columns=["scene", "track", "step", "x", "y"],
    )


@pytest.fixture
def dataset_root(tmp_path):
    lane_fields = {"traffic_control": True, "intersection": False, "x": [0.0, 4.0], "y": [1.0, 2.0]}
    tables = {
        "scenes": {
            "scene": [1, 2, 1001],
            "split": ["train", "train", "val"],
            "sequence": [1, 2, 1],
            "city": ["MIA", "PIT", "MIA"],
        },
        "lanes": [
            {"city": city, "lane": lane, "turn": turn, **lane_fields}
            for city, lane, turn in [("MIA", 7, "NONE"), ("MIA", -3, "LEFT"), ("PIT", 7, "NONE")]
        ],
        "links": [
            {"city": "MIA", "lane": lane, "other": target_lane, "kind": link_type}
            for lane, target_lane, link_type in [
                (7, -3, "successor"),
                (-3, 7, "predecessor"),
                (-3, 7, "right"),
            ]
        ],
        "tracks_train_0": make_track_rows(1),
        "tracks_train_1": make_track_rows(2),
        "tracks_val": make_track_rows(1001),
    }
    for name, table in tables.items():
        pd.DataFrame(table).to_parquet(tmp_path / f"{name}.parquet")
    return tmp_path


def test_read_yields_scenes_in_requested_order_with_city_maps(dataset_root, monkeypatch):
    monkeypatch.setattr("orchestrator_models.driving.data.readers.argoverse_parquet.SCENE_BATCH_SIZE", 2)
    scenes = list(parse_source("argoverse_parquet", dataset_root).read(["train/2", "val/1", "train/1"]))
    assert_allclose([scene.tracks[:, 49] for scene in scenes], [[[x, 0], [x, 1]] for x in (51, 1050, 50)])
    assert get_lane_links(scenes[0].road_map) == [((), None, None)]
    assert get_lane_links(scenes[1].road_map) == [((1,), None, None), ((), None, 0)]
    assert scenes[1].road_map is scenes[2].road_map
    lane = scenes[1].road_map.lanes[1]
    assert (lane.turn, lane.traffic_control, lane.intersection) == ("left", True, False)
    assert_allclose(lane.centreline, [[0, 1], [4, 2]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_track_rows(5), r"scene 1001 \(val/1\): no rows found in tracks_val"),
        (make_track_rows(1001).query("step < 20"), r"scene 1001 \(val/1\): the focal agent has no future"),
        (make_track_rows(1001).eval("step = step - 1"), r"\(val/1\): track 1 at step -1 is outside"),
        (make_track_rows(1001).drop(columns="y"), r"tracks_val\.parquet: missing required columns: y"),
    ],
)
def test_error_names_scene_and_cause_if_tracks_are_invalid(dataset_root, table, message):
    table.to_parquet(dataset_root / "tracks_val.parquet")
    with pytest.raises(DataError, match=message):
        list(parse_source("argoverse_parquet", dataset_root).read(["val/1"]))


@requires_real_data
def test_constant_velocity_matches_reference_values_on_real_scenes():
    source = parse_source("argoverse_parquet", DRIVING_DIRECTORY / "av1_scenes")
    assert [len(source.scene_names(split)) for split in ("train", "val", "test")] == [6651, 739, 1232]
    tracks = np.array([scene.tracks[0] for scene in source.read(source.scene_names("test"))])
    reference_values = {
        1: (4.0649, 8.3886, 0.8222),
        5: (2.4480, 5.5249, 0.7281),
        19: (2.7073, 6.0077, 0.7224),
    }
    for step_count, expected in reference_values.items():
        velocity = (tracks[:, 19] - tracks[:, 19 - step_count]) / step_count
        forecasts = tracks[:, 19, None] + np.arange(1, 31)[:, None] * velocity[:, None]
        scores = compute_metrics(
            forecasts[:, None], np.ones((1232, 1)), tracks[:, 20:], classify_slices(tracks, 20), "argoverse"
        ).scores
        assert [scores[name] for name in ("min_ade", "min_fde", "miss_rate")] == pytest.approx(
            expected, abs=5e-5
        )
