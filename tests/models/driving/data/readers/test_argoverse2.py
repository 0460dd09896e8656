import json

import numpy as np
import pandas as pd
import pytest

from orchestrator_models.common.errors import DataError
from tests.models.driving.data.readers.support import (
    DRIVING_DIRECTORY,
    assert_allclose,
    edit_json,
    get_lane_links,
    make_unvalidated_source,
    parse_source,
    read_scene,
    requires_real_data,
    write_file,
)


def make_points(*coordinates):
    return [dict(zip("xyz", (*point, 0), strict=False)) for point in coordinates]


def make_lane(lane_id, left, right, **overrides):
    defaults = {
        "left_neighbor_id": None,
        "right_neighbor_id": None,
        "successors": [],
        "is_intersection": False,
    }
    return {"id": lane_id, "left_lane_boundary": left, "right_lane_boundary": right} | defaults | overrides


ARCHIVE = {
    "lane_segments": {
        "5": make_lane(
            5, make_points((0, 2), (1, 2), (9, 2)), make_points((0, 0), (9, 0)), successors=[404, 6]
        ),
        "6": make_lane(
            6, make_points((9, 2)), make_points((9, 0), (27, 0)), left_neighbor_id=5, is_intersection=True
        ),
    },
    "drivable_areas": {"1": {"area_boundary": make_points((0, 0), (30, 0), (0, 9))}},
}


def make_scenario(step_count=110):
    tracks = [
        ("AV", "vehicle", range(step_count)),
        ("31", "static", [49]),
        ("42", "cyclist", range(step_count)),
    ]
    return pd.DataFrame(
        {"track_id": track, "object_type": object_type, "timestep": step, "focal_track_id": "42"}
        | {"position_x": float(step), "position_y": float(y), "heading": y + step / 100}
        for y, (track, object_type, track_steps) in enumerate(tracks)
        for step in track_steps
    )


@pytest.fixture
def dataset_root(tmp_path):
    for split, name in [("train", "a"), ("train", "b"), ("val", "c")]:
        write_file(tmp_path / split / name / f"log_map_archive_{name}.json", json.dumps(ARCHIVE))
    make_scenario().to_parquet(tmp_path / "val/c/scenario_c.parquet")
    write_file(tmp_path / "val/.DS_Store", "")
    return tmp_path


def test_reads_scenario_and_map(dataset_root):
    source = parse_source("argoverse2", dataset_root)
    (scene,) = source.read(source.scene_names("test"))
    assert_allclose(scene.tracks, [[[step, y] for step in range(110)] for y in (2, 0)])
    assert scene.heading == pytest.approx(2.49)
    lanes = scene.road_map.lanes
    assert_allclose(
        [lane.centreline for lane in lanes], [[[start + x, 1] for x in range(10)] for start in (0, 9)]
    )
    assert get_lane_links(scene.road_map) == [((1,), None, None), ((), 0, None)]
    assert [lane.intersection for lane in lanes] == [False, True]
    assert scene.road_map.drivable.contains(np.array([[5, 5], [25, 5]])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_scenario(50), "the focal agent has no future"),
        (make_scenario().query("track_id != '42'"), "the focal track 42 has no rows"),
        (make_scenario().drop(columns="heading"), "missing required columns: heading"),
    ],
)
def test_error_names_file_and_cause_if_scenario_is_invalid(dataset_root, table, message):
    table.to_parquet(dataset_root / "val/c/scenario_c.parquet")
    with pytest.raises(DataError, match=rf"scenario_c\.parquet: {message}"):
        read_scene(parse_source("argoverse2", dataset_root), "val/c")


def test_error_names_file_if_missing_or_corrupt(dataset_root):
    source = parse_source("argoverse2", dataset_root)
    with pytest.raises(DataError, match=r"scenario_a\.parquet: file not found"):
        read_scene(source, "train/a")
    write_file(dataset_root / "train/a/scenario_a.parquet", "truncated download")
    with pytest.raises(DataError, match=r"scenario_a\.parquet: .*magic bytes"):
        read_scene(source, "train/a")
    edit_json(
        dataset_root / "val/c/log_map_archive_c.json", lambda archive: archive["lane_segments"]["6"].pop("id")
    )
    with pytest.raises(DataError, match=r"archive_c\.json: lane 6: 'id' is missing"):
        read_scene(source, "val/c")


@requires_real_data
def test_real_scenarios_have_expected_tracks_and_connected_lanes():
    source = make_unvalidated_source("argoverse2", DRIVING_DIRECTORY)
    for directory in (DRIVING_DIRECTORY / "av2_forecasting").iterdir():
        name = f"av2_forecasting/{directory.name}"
        if directory.name.startswith("0a0af725"):
            with pytest.raises(DataError, match="no future"):
                read_scene(source, name)
            continue
        scene = read_scene(source, name)
        table = pd.read_parquet(directory / f"scenario_{directory.name}.parquet")
        focal = table[table.object_category == 3]
        assert_allclose(scene.tracks[0], focal[["position_x", "position_y"]])
        if focal.object_type.iloc[0] == "vehicle":
            assert scene.road_map.drivable.contains(scene.tracks[0]).all()
        lanes = scene.road_map.lanes
        gaps = [
            lanes[successor].centreline[0] - lane.centreline[-1]
            for lane in lanes
            for successor in lane.successors
        ]
        assert np.abs(gaps).max() < 0.3
