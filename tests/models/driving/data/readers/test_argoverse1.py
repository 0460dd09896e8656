import numpy as np
import pytest

from orchestrator import ConfigError
from orchestrator_models.common.errors import DataError
from tests.models.driving.data.readers.support import (
    DRIVING_DIRECTORY,
    VECTOR_MAP,
    assert_allclose,
    get_lane_links,
    make_sequence_csv,
    make_unvalidated_source,
    parse_source,
    read_scene,
    replace_in_file,
    requires_real_data,
    write_argoverse1,
    write_file,
)

CELLS_FILE = "map_files/PIT_10314_driveable_area_mat_2019_05_28.npy"
TO_CELL_FILE = "map_files/PIT_10314_npyimage_to_city_se2_2019_05_28.npy"
VECTOR_MAP_FILE = "map_files/pruned_argoverse_PIT_10314_vector_map.xml"


@pytest.fixture
def dataset_root(tmp_path):
    return write_argoverse1(tmp_path)


def read_val_scene(dataset_root):
    return read_scene(parse_source("argoverse1", dataset_root), "val/1")


def test_tracks_start_with_focal_agent_and_keep_missing_steps(dataset_root):
    expected = np.full((3, 50, 2), np.nan)
    expected[0] = [[100.25 + step, 200] for step in range(50)]
    expected[1] = [[step, -1] for step in range(50)]
    expected[2, [3, 19]] = [[7, 3], [7, 19]]
    assert_allclose(read_val_scene(dataset_root).tracks, expected)

    header, *rows = make_sequence_csv().splitlines()
    write_file(dataset_root / "val/data/1.csv", "\ufeff" + "\r\n".join([header, *rows[::-1], "", rows[0]]))
    assert_allclose(read_val_scene(dataset_root).tracks, expected)


def test_map_is_parsed_once_with_lanes_and_links(dataset_root):
    first, second = parse_source("argoverse1", dataset_root).read(["train/1", "val/1"])
    assert first.road_map is second.road_map is read_val_scene(dataset_root).road_map
    lanes = first.road_map.lanes
    assert_allclose(lanes[0].centreline, [[100.5, 200], [110, 200]])
    assert get_lane_links(first.road_map) == [((1, 2), 2, None), ((), None, 0), ((), 0, None)]
    flags = [(lane.turn, lane.traffic_control, lane.intersection) for lane in lanes]
    assert flags == [(None, False, False), ("left", True, False), ("right", False, True)]
    assert first.road_map.drivable is None


def test_drivable_area_indexing_matches_devkit(dataset_root):
    assert read_val_scene(dataset_root).road_map.drivable is None
    cells = np.zeros((4, 9), np.uint8)
    cells[2, 7] = cells[0, 3] = 1
    np.save(dataset_root / CELLS_FILE, cells)
    with pytest.raises(DataError, match=r"se2_2019_05_28\.npy: file not found"):
        read_val_scene(dataset_root)
    np.save(dataset_root / TO_CELL_FILE, np.array([[1.0, 0, -100], [0, 1, -200], [0, 0, 1]]))
    points = np.array([[106.6, 202.4], [107.6, 202], [102, 207], [103, 200]])
    assert read_val_scene(dataset_root).road_map.drivable.contains(points).tolist() == [
        True,
        False,
        False,
        False,
    ]
    assert dataset_root / CELLS_FILE in parse_source("argoverse1", dataset_root).files()


def test_map_path_overrides_map_directory(dataset_root):
    (dataset_root / "map_files").rename(dataset_root / "hd")
    with pytest.raises(ConfigError, match="no vector map"):
        parse_source("argoverse1", dataset_root)
    assert (
        len(
            read_scene(
                parse_source("argoverse1", dataset_root, map_path=str(dataset_root / "hd")), "val/1"
            ).road_map.lanes
        )
        == 3
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_sequence_csv(20), "no future"),
        (make_sequence_csv(49), "expected 50 distinct timestamps, got 49"),
        ("", "Empty CSV"),
        (make_sequence_csv(0), "AGENT, got 0"),
        (make_sequence_csv().replace(",AV,", ",AGENT,"), "AGENT, got 2"),
        (make_sequence_csv().replace(",X,", ",x,"), "X is missing"),
        (make_sequence_csv().replace("130.25", "far"), "Row #65.*'far'"),
        (
            make_sequence_csv().replace("130.25", ""),
            "track 00-77 at step 30 has a missing or non-finite position",
        ),
        (make_sequence_csv().replace("77,AGENT,130", "78,OTHERS,130"), "missing at step 30"),
        (make_sequence_csv().replace("00-12", "00-00"), "track 00-00 at step 3 has conflicting positions"),
        (make_sequence_csv().replace("00-12", ""), "row 9 after the header has no TRACK_ID"),
        (make_sequence_csv().replace("PIT", "MIA", 1), "same CITY_NAME in every row"),
        (make_sequence_csv().replace("PIT", "NYC"), "to be MIA or PIT, got 'NYC'"),
        (make_sequence_csv().replace("PIT", "MIA"), "MIA_10316_vector_map.xml: file not found"),
    ],
    ids=lambda value: value if len(value) < 60 else "csv",
)
def test_error_names_file_and_cause_if_sequence_is_invalid(dataset_root, text, message):
    write_file(dataset_root / "val/data/1.csv", text)
    with pytest.raises(DataError, match=rf"val/data/1\.csv: .*{message}"):
        read_val_scene(dataset_root)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</ArgoverseVectorMap>", "", "no element found: line"),
        ('ref="2"', 'ref="8"', "lane 92: node 8 is not defined"),
        ('<nd ref="2" />', "", "lane 92: expected a centreline with at least 2"),
        ('v="LEFT"', 'v="UP"', "lane 92: expected turn_direction to be"),
        ('<tag k="is_intersection" v="True" />', "", "lane 93: 'is_intersection' is missing"),
    ],
)
def test_error_names_file_and_cause_if_map_is_invalid(dataset_root, old, new, message):
    replace_in_file(dataset_root / VECTOR_MAP_FILE, old, new)
    with pytest.raises(DataError, match=rf"vector_map\.xml: {message}"):
        read_val_scene(dataset_root)


@requires_real_data
def test_real_sequences_match_parquet_conversion(tmp_path):
    for city in ("PIT_10314", "MIA_10316"):
        write_file(tmp_path / f"pruned_argoverse_{city}_vector_map.xml", VECTOR_MAP)
    source = parse_source("argoverse1", DRIVING_DIRECTORY / "av1_csv", map_path=str(tmp_path))
    names = source.scene_names("train") + source.scene_names("val")
    parquet_scenes = make_unvalidated_source("argoverse_parquet", DRIVING_DIRECTORY / "av1_scenes").read(
        names
    )
    assert len(names) == 4
    for original, converted in zip(source.read(names), parquet_scenes, strict=True):
        assert_allclose(original.tracks, converted.tracks, tolerance=1 / 2000)
    assert [scene.name for scene in source.read(source.scene_names("test"))] == ["val/1", "val/10"]
    with pytest.raises(DataError, match=r"test/1\.csv: the focal agent has no future"):
        read_scene(source, "test/1")
