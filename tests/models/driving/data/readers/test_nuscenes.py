import json
import math
import random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from orchestrator_models.common.errors import DataError
from orchestrator_models.driving.data.readers import nuscenes_tables
from orchestrator_models.driving.data.readers.nuscenes_map import trace_arclines
from orchestrator_models.driving.data.readers.nuscenes_splits import (
    MINI_VERSION,
    RECORDINGS,
    TRAINVAL_VERSION,
)
from tests.models.driving.data.readers.support import (
    assert_allclose,
    edit_json,
    get_lane_links,
    parse_source,
    read_scene,
    write_file,
)

RECORDING_NAMES = ["scene-0061", "scene-0103", "scene-0553", "scene-0655"]  # 0553 changes split by version
ANNOTATED_STEPS = {"car": range(18), "bike": [3, 5], "cone": range(18)}
CATEGORIES = {"car": "vehicle.car", "bike": "vehicle.bicycle", "cone": "movable_object.trafficcone"}
MAP_FILE = "maps/expansion/boston-seaport.json"


def make_arcline(start, shape, lengths, radius=10.0):
    return {"start_pose": start, "shape": shape, "radius": radius, "segment_length": lengths}


def make_map_expansion():
    corners = [(0, 0), (30, 0), (30, 30), (0, 30), (10, 10), (20, 10), (20, 20), (10, 20)]
    holes = [{"node_tokens": list("4567")}, {"node_tokens": []}]
    return {
        "version": "1.3",
        "node": [{"token": str(index), "x": x, "y": y} for index, (x, y) in enumerate(corners)],
        "polygon": [{"token": "p", "exterior_node_tokens": list("0123"), "holes": holes}],
        "drivable_area": [{"token": "d", "polygon_tokens": ["p"]}],
        "lane": [{"token": "road"}, {"token": "no centreline"}],
        "lane_connector": [{"token": "bend"}],
        "arcline_path_3": {
            "road": [make_arcline([0, 0, 0], "LSL", [0, 2, 0]), make_arcline([2, 0, 0], "RSR", [0, 1, 0])],
            "bend": [make_arcline([3, 0, 0], "RSL", [5 * math.pi, 0, 0])],
        },
        "connectivity": {"road": {"incoming": [], "outgoing": ["gone", "bend", "no centreline"]}},
    }


def write_nuscenes(root, version=TRAINVAL_VERSION):
    quaternion_xyzw = Rotation.from_euler("ZYX", [2.0, 0.1, -0.05]).as_quat()
    tables = {
        "log": [{"token": "log", "location": "boston-seaport"}],
        "scene": [{"token": name[6:], "name": name, "log_token": "log"} for name in RECORDING_NAMES],
        "category": [{"token": agent, "name": name} for agent, name in CATEGORIES.items()],
        "instance": [
            {"token": agent + name[6:], "category_token": agent}
            for name in RECORDING_NAMES
            for agent in ANNOTATED_STEPS
        ],
        "sample": [
            {"token": f"{name[6:]}s{step}", "scene_token": name[6:], "timestamp": 10**15 + step * 500_000}
            for name in RECORDING_NAMES
            for step in range(18)
        ],
        "sample_annotation": [
            {"instance_token": agent + name[6:], "sample_token": f"{name[6:]}s{step}"}
            | {"translation": [step, len(agent), 1.0], "rotation": np.roll(quaternion_xyzw, 1).tolist()}
            for name in RECORDING_NAMES
            for agent, steps in ANNOTATED_STEPS.items()
            for step in steps
        ],
    }
    for name, records in tables.items():
        random.Random(0).shuffle(records)
        write_file(root / version / f"{name}.json", json.dumps(records))
    targets = {name: [f"car{name[6:]}_{name[6:]}s{step}" for step in (1, 5)] for name in RECORDING_NAMES}
    write_file(root / "maps/prediction/prediction_scenes.json", json.dumps(targets))
    write_file(root / MAP_FILE, json.dumps(make_map_expansion()))
    return root


@pytest.fixture
def source(tmp_path):
    return parse_source("nuscenes", write_nuscenes(tmp_path))


def test_tracks_span_two_seconds_past_and_six_future_within_recording(source):
    early, late = source.read(source.scene_names("test")[:2])
    expected = np.full((2, 17, 2), np.nan)
    expected[0] = [[step, 3] for step in range(1, 18)]
    expected[1, [2, 4]] = [[3, 4], [5, 4]]
    assert_allclose(late.tracks, expected)
    assert_allclose(early.tracks[0, :, 0], [np.nan] * 3 + list(range(14)))
    assert late.heading == pytest.approx(2.0)
    assert (source.convention, source.horizon.observed, source.horizon.predicted) == ("nuscenes", 5, 12)


def test_map_has_lanes_connectors_and_drivable_area_with_holes(source):
    road_map = read_scene(source, source.scene_names("test")[0]).road_map
    road, connector = road_map.lanes
    assert_allclose(road.centreline, [[x, 0] for x in range(4)])
    assert_allclose(connector.centreline[-1], [13, -10])
    assert get_lane_links(road_map) == [((1,), None, None), ((), None, None)]
    assert (road.intersection, connector.intersection, road_map.names_neighbours) == (False, True, False)
    assert road_map.drivable.contains(np.array([[5, 5], [15, 15], [35, 5]])).tolist() == [True, False, False]


@pytest.mark.parametrize("shape", ["LSL", "LSR", "RSL", "RSR", "LRL", "RLR"])
def test_trace_arclines_matches_numerical_integration(shape):
    step, millimetres = 1e-3, [4300, 400, 7300]
    turns = np.repeat([{"L": step, "S": 0, "R": -step}[letter] / 6 for letter in shape], millimetres)
    headings = -2.5 + turns.cumsum() - turns / 2
    displacements = step * np.stack([np.cos(headings), np.sin(headings)], axis=1)
    integrated = np.concatenate([[[700, 900]], displacements]).cumsum(axis=0)
    traced = trace_arclines([make_arcline([700, 900, -2.5], shape, [4.3, 0.4, 7.3], radius=6.0)])
    assert_allclose(traced, integrated[::1000], tolerance=1e-6)


@pytest.mark.parametrize(
    ("version", "test_recordings"),
    [(TRAINVAL_VERSION, {"scene-0103", "scene-0553"}), (MINI_VERSION, {"scene-0103"})],
)
def test_splits_share_no_recording(tmp_path, version, test_recordings):
    source = parse_source("nuscenes", write_nuscenes(tmp_path, version))
    train, val, test = (
        {name[:10] for name in source.scene_names(split)} for split in ("train", "val", "test")
    )
    assert test == test_recordings and len(val) == 1 and sorted([*train, *val, *test]) == RECORDING_NAMES


def test_official_splits_have_published_sizes():
    train, val = map(set, RECORDINGS[TRAINVAL_VERSION].values())
    assert (len(train), len(val), len(train | val)) == (700, 150, 850)


def test_tables_are_parsed_once_and_not_for_scene_names(source, monkeypatch):
    parsed_tables, read_json = [], nuscenes_tables.read_json
    monkeypatch.setattr(
        nuscenes_tables,
        "read_json",
        lambda file, **kwargs: parsed_tables.append(file.stem) or read_json(file, **kwargs),
    )
    names = parse_source("nuscenes", source.path).scene_names("test")
    assert not parsed_tables
    for name in names:
        read_scene(parse_source("nuscenes", source.path), name)
    assert sorted(parsed_tables) == sorted(nuscenes_tables.TABLES)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("car0103_0103s17", "the focal agent has no future"),
        ("car0103_0103s6", "the focal agent is missing at step 16"),
        ("car0061_0103s5", "the focal track car0061 has no rows"),
        ("car0103_0061s5", "sample.json has no sample 0061s5 in scene-0103"),
    ],
)
def test_error_names_scene_and_cause_if_target_is_invalid(source, target, message):
    with pytest.raises(DataError, match=f"scene-0103/{target}: {message}"):
        read_scene(source, f"scene-0103/{target}")


@pytest.mark.parametrize(
    ("file", "mutate", "message"),
    [
        (
            MAP_FILE,
            lambda layers: layers.update(version="1.2"),
            "expected map expansion version 1.3 or later, got 1.2",
        ),
        (MAP_FILE, lambda layers: layers["arcline_path_3"].clear(), "no lane has a path"),
        (
            f"{TRAINVAL_VERSION}/sample.json",
            lambda rows: rows[0].update(timestamp=math.inf),
            "cannot convert",
        ),
        (MAP_FILE, lambda layers: layers["node"].pop(), "drivable polygon p: '7' is missing"),
        (
            MAP_FILE,
            lambda layers: layers["arcline_path_3"]["bend"][0].update(radius=0),
            "lane_connector bend: expected a positive radius, got 0",
        ),
        (
            f"{TRAINVAL_VERSION}/sample_annotation.json",
            lambda rows: rows[0].pop("instance_token"),
            "'instance_token' is",
        ),
    ],
)
def test_error_names_file_and_cause_if_json_is_invalid(source, tmp_path, file, mutate, message):
    edit_json(tmp_path / file, mutate)
    with pytest.raises(DataError, match=f"{file}: {message}"):
        list(source.read(source.scene_names("test")))
