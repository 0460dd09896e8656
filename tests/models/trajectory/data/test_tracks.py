import json

import numpy as np
import pytest
import torch

from orchestrator import ConfigError
from orchestrator_models.common.errors import DataError
from orchestrator_models.common.splits import SPLITS
from orchestrator_models.trajectory import TrajectoryTask
from orchestrator_models.trajectory.data.tracks import source as source_module
from tests.models.support import REAL_ETHUCY, make_task, needs_real_ethucy
from tests.models.trajectory.data.support import (
    HEADER,
    ROWS,
    assert_matches_reference,
    build_reference_tracks,
    format_table,
    load_positions,
    make_source,
)


def format_transposed(rows=ROWS, labels=None):
    lines = [",".join(map(str, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"{labels[index]},{line}" if labels else line for index, line in enumerate(lines))


def format_ndjson():
    tracks = [json.dumps({"track": dict(zip("fpxy", row, strict=True))}) for row in ROWS]
    return "\n".join(['{"scene": {"id": 0, "p": 2, "s": 0, "e": 200}}', *tracks])


LAYOUTS = {
    "no header": format_table(),
    "tabs and floats": format_table("{f}.0\t{a}.0\t{x}\t{y}"),
    "exponents": format_table("{f:E},{a:.0E},{x:E},{y:E}"),
    "aligned": format_table("  {f:<6}{a:4}\t\t{x:9} {y:9e} "),
    "decimal commas": "Frame;ID;X;Y\n" + format_table("{f};{a};{x};{y}").replace(".", ","),
    "decimal commas and spaces": format_table("{f} {a} {x} {y}").replace(".", ","),
    "quoted decimal commas": format_table('"{f}","{a}","{x}","{y}"').replace(".", ","),
    "BOM and CRLF": "\ufeff" + (HEADER + format_table()).replace("\n", "\r\n"),
    "markdown": "| frame | id | x | y |\n|---|---|---|---|\n" + format_table("| {f} | {a} | {x} | {y} |"),
    "titles": "Hall 2, 2024\nsize,640,480,\n\n# exported\n"
    + HEADER
    + "-,-,m,m\n"
    + format_table()
    + ",,,\n\n",
    "title without a header": "Tracks of hall 2, camera 3\n" + format_table(),
    "reordered columns": "Y (m),Track_ID,type,pos_x,frame_id,timestamp_ms\n"
    + format_table("{y},{a},car,{x},{f},{ms}"),
    "header in a comment": "# 25 fps\n# id frame x/m y/m z/m\n" + format_table("{a} {f} {x} {y} 1.{n}"),
    "pandas index": "," + HEADER + format_table("{n},{f},{a},{x},{y}"),
    "pandas index and tabs": "\tframe\tid\tx\ty\n" + format_table("{n}\t{f}\t{a}\t{x}\t{y}"),
    "pandas without names": ",0,1,2,3\n" + format_table("{n},{f},{a},{x},{y}"),
    "pandas without names or index": "0,1,2,3\n" + format_table(),
    "R row names": '"frame" "id" "x" "y"\n' + format_table('"{n}" {f} {a} {x} {y}'),
    "row id and track id": "id,track_id,frame,x,y\n" + format_table("{n},{a},{f},{x},{y}"),
    "line break in a cell": "frame,id,note,x,y\n" + format_table('{f},{a},"a, ""b""\nc",{x},{y}'),
    "trailing text": format_table("{f} {a} {x} {y} ped # seen"),
    "trailing separator": HEADER + format_table("{f},{a},{x},{y},"),
    "unsorted text ids": HEADER + format_table("{f},ped{a},{x},{y}", ROWS[::-1]),
    "ids beyond float64": format_table("{f},1000000000000000000000{a:02},{x},{y}"),
    "duplicate rows": 2 * (HEADER + format_table()),
    "seconds": "time,id,x,y\n" + format_table("{s},{a},{x},{y}"),
    "jittered milliseconds": "timestamp,id,x,y\n" + format_table("{ms},{a},{x},{y}"),
    "dates": "time,id,x,y\n" + format_table("2024-03-01T10:00:{s:04.1f}Z,{a},{x},{y}"),
    "time of day": "time,id,x,y\n" + format_table("10:00:{s:04.1f},{a},{x},{y}"),
    "off-grid row": format_table() + "15,77,0.5,0.5\n",
    "obsmat": format_table("  {f:e}  {a:e}  {x:e}  0.0e+00  {y:e}  0.{n}  0.0e+00  0.{n}"),
    "transposed": format_transposed(),
    "transposed with labels": format_transposed(
        [(a, f, y, x) for f, a, x, y in ROWS], ["id", "frame", "y", "x"]
    ),
    "trajnet++": "# exported\n" + format_ndjson(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_equivalent_layouts_produce_identical_windows(layout, tmp_path):
    assert_matches_reference(
        make_source(tmp_path / ("a.ndjson" if "++" in layout else "a.txt"), LAYOUTS[layout])
    )


COLUMN_NUMBERS = {"frame_column": 1, "agent_column": 2, "x_column": 4, "y_column": 5}
AMBIGUOUS_CASES = [
    (format_table("{a} {f} {x} {y}"), "line 1: the table has no header", {"frame_column": 2}),
    (
        format_table("{x} {y} {f} {a}"),
        f"id: expected an integer, got '{ROWS[0][3]}'. Without",
        {"frame_column": 3, "agent_column": 4},
    ),
    (
        format_table("p{a} {f} {x} {y}"),
        "line 1: frame: expected a finite number, got 'p2'",
        {"agent_column": 1},
    ),
    (
        format_table("{f} {a} 0.{n} {x} {y}"),
        "line 1: cannot identify frame, agent, x and y among 5 columns",
        COLUMN_NUMBERS,
    ),
    (
        "Bild Nummer Ost Nord\n" + format_table("{f} {a} {x} {y}"),
        "line 1: expected one column with a recognised name for frame, got none",
        {"frame_column": "bild", "agent_column": "Nummer", "x_column": "Ost", "y_column": "Nord"},
    ),
    (
        "frame,id,x,pos_x,y\n" + format_table("{f},{a},0.{n},{x},{y}"),
        "line 1: expected one column with a recognised name for x, got 'x' and 'pos_x'",
        {"x_column": "pos_x"},
    ),
    ("frame,id,x,y,z\n" + format_table("{f},{a},{x},0,{y}"), "y may be the vertical axis", {"y_column": "z"}),
    (
        HEADER + format_table("{f},{a},0.5,{x},{y}"),
        "line 1: the header has 4 columns, but the",
        COLUMN_NUMBERS,
    ),
    (
        "frame,id,x,y,é\n".encode("cp1252") + format_table("{f},{a},{x},{y},").encode(),
        "line 1: cannot decode the file as utf-8",
        {"encoding": "cp1252"},
    ),
    (
        HEADER + format_table('"{ms:,}",{a},{x},{y}'),
        "line 2: frame: expected a finite number, got '1,700,000,000,000'",
        {"decimal": "."},
    ),
    (
        HEADER + format_table("{f},p{a},{x},{y}").replace("p9", "P9", 1),
        "line 6: ids 'p9' and 'P9' differ only in case",
        {"ignore_case": True},
    ),
    (
        HEADER + format_table("{f},p{a},{x},{y}").replace("p2", "P9"),
        "data.ignore_case",
        {"ignore_case": False},
    ),
    (
        "frame,id,x,y,sequence\n" + format_table("{f},{a},{x},{y},{n}"),
        "scene = 'sequence'",
        {"scene_column": False},
    ),
]


@pytest.mark.parametrize(
    ("text", "expected_message", "options"), AMBIGUOUS_CASES, ids=[case[1] for case in AMBIGUOUS_CASES]
)
def test_ambiguous_table_is_rejected_unless_option_is_set(text, expected_message, options, tmp_path):
    with pytest.raises(DataError, match=r"tracks\.txt, line \d+: ") as error:
        make_source(tmp_path / "tracks.txt", text).describe_data()
    assert expected_message in str(error.value)
    assert_matches_reference(make_source(tmp_path / "tracks.txt", **options))


INVALID_CASES = [
    (
        HEADER + format_table() + "10,9,5,5\n",
        "line 122: the position of id 9 in frame 10 conflicts with line 6",
    ),
    (HEADER + format_table() + "400,9,5\n", "line 122: expected 4 columns"),
    (HEADER + format_table() + "400,9,5,5,5\n", "line 122: expected 4 columns"),
    (HEADER + format_table() + '400,9,"5,5",5\n', "line 122: x: expected a finite number, got '5,5'"),
    (HEADER + format_table() + "400,9,5,1e999\n", "line 122: y: expected a finite number, got '1e999'"),
    (HEADER + format_table() + '400,9,"5,5\n410,9,5,5\n', "line 122: expected a closing quote"),
    ("0,2,oops,1.5\n" + format_table(), "line 1: x: expected a finite number, got 'oops'"),
    ("0;1;1,234;2\n10;1;980;2\n", "line 1: x: '1,234' is ambiguous"),
    (format_table("{f},{x},{y}"), "expected the columns frame, agent, x and y"),
    (HEADER, "line 1: the file contains no rows"),
    (format_ndjson() + '\n{"track": {"f": 1}}', "line 122: expected"),
    (format_ndjson() + '\n{"track": ' + "[" * 10**6, "got deeply nested JSON"),
    (format_ndjson().replace('"p": 9', '"p": "\\ud800"'), "line 3: expected"),
    (HEADER + format_table("{f}e-320,{a},{x},{y}") + "400,9,5,5\n", "line 5: frame: expected 0 or"),
    (HEADER + format_table() + "400,9,5,1e300\n", "line 122: position: expected a magnitude of at most"),
    (format_ndjson() + '\n{"track": ', "line 122: expected one JSON object"),
    (
        format_transposed() + ",5",
        "line 4: expected 120 values as in the transposed table's first line, got 121",
    ),
    (
        format_transposed([*ROWS, (0, 2, 7.5, 7.5)]),
        "column 121: the position of id 2 in frame 0 conflicts with column 1",
    ),
    (format_table(rows=ROWS[:9]), "no agent is present in 4 consecutive frames"),
    (format_table(rows=ROWS[::3]), "the maximum is 1. Decrease data.min_agents"),
    (format_table(rows=ROWS[:84] + ROWS[84:102:3] + ROWS[102:]), "data.val_share (0.15) and data.test_share"),
]


@pytest.mark.parametrize(("text", "expected_message"), INVALID_CASES, ids=[case[1] for case in INVALID_CASES])
def test_invalid_table_error_reports_file_location_and_reason(text, expected_message, tmp_path):
    with pytest.raises(DataError, match=r"tracks\.csv") as error:
        make_source(tmp_path / "tracks.csv", text).describe_data()
    assert expected_message in str(error.value)


def test_decoded_surrogate_is_rejected(tmp_path):
    with pytest.raises(DataError, match="cannot read the file"):
        make_source(tmp_path / "a.csv", format_table() + "+2AA-", encoding="utf-7").describe_data()


def test_swapped_columns_are_rejected_if_both_orders_produce_windows(tmp_path):
    rng = np.random.default_rng(0)
    positions = rng.normal(0, 5, (30, 2)) + rng.normal(0.3, 0.1, (30, 30, 2)).cumsum(axis=0)
    rows = [(frame, agent, *positions[frame, agent]) for frame in range(30) for agent in range(30)]
    assert "30 agents" in make_source(tmp_path / "correct.txt", format_table(rows=rows)).describe_data()
    with pytest.raises(DataError, match=r"set data\.agent_column: 1 and data\.frame_column: 2"):
        make_source(tmp_path / "swapped.txt", format_table("{a},{f},{x},{y}", rows)).describe_data()


@pytest.mark.parametrize(
    "row_format", ["{f} {x} {y} {a}", "{x} {y} {f} {a}", "{a} {x} {y} {f}", "{x} {a} {f} {y}"]
)
def test_integer_coordinates_are_rejected_as_frames_and_ids(row_format, tmp_path):
    rows = [(f, a, round(1000 * x), round(1000 * y)) for f, a, x, y in ROWS]
    with pytest.raises(DataError, match=r"tracks\.txt, line 1: the table has no header"):
        make_source(tmp_path / "tracks.txt", format_table(row_format, rows), min_agents=1).describe_data()


@pytest.mark.parametrize("missing", ["?", "NaN", "", None])
def test_gap_drops_only_overlapping_windows(missing, tmp_path):
    # Frame 50 is missing for one agent and frame 150 for all. Counting distinct frames would span the latter.
    missing_rows = [row for row in ROWS if row[:2] == (50, 9) or row[0] == 150]
    remaining_rows = [row for row in ROWS if row not in missing_rows]
    placeholder_rows = [] if missing is None else [(f, a, missing, missing) for f, a, _, _ in missing_rows]
    data = make_source(tmp_path / "tracks.csv", format_table(rows=placeholder_rows + remaining_rows))
    np.testing.assert_array_equal(load_positions(data)[0], build_reference_tracks(remaining_rows, 0, 270))
    assert (
        len(build_reference_tracks(remaining_rows, 0, 270))
        == len(build_reference_tracks(ROWS, 0, 270)) - 4 - 4 * 3
    )
    assert ("rows with a missing value (4)" in data.describe_data()) == bool(placeholder_rows)


def test_scene_column_splits_like_separate_files(tmp_path):
    shifted_rows = [(f, a, x + 50, y) for f, a, x, y in ROWS]
    make_source(tmp_path / "separate" / "s2.csv", format_table())
    make_source(tmp_path / "separate" / "s10.csv", format_table(rows=shifted_rows))
    text = format_table("s10,{f},{a},{x},{y}", shifted_rows) + format_table("s2,{f},{a},{x},{y}")
    combined_source = make_source(tmp_path / "all.csv", "scene," + HEADER + text)
    for actual, expected in zip(
        load_positions(combined_source), load_positions(make_source(tmp_path / "separate")), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        expected, np.concatenate([build_reference_tracks(rows, 340, 390) for rows in (ROWS, shifted_rows)])
    )
    with pytest.raises(DataError, match=r"data\.scene_column"):
        make_source(tmp_path / "all.csv", "site," + HEADER + text).describe_data()


def test_short_clips_are_assigned_to_splits_intact(tmp_path):
    clips = "".join(format_table(f"{clip},{{f}},{{a}},{clip},{{y}}", ROWS[:12]) for clip in range(10))
    actual = load_positions(make_source(tmp_path / "clips.csv", "case_id," + HEADER + clips))
    assert [np.unique(split_positions[..., 0]).tolist() for split_positions in actual] == [
        [0, 1, 2, 3, 4, 5],
        [6, 7],
        [8, 9],
    ]


def test_split_directories_define_splits_and_load_lazily(tmp_path):
    make_source(tmp_path / "Train" / "deep" / "a.CSV", format_table())
    val_rows = [(f, a, y, x) for f, a, x, y in ROWS[:30]]
    make_source(tmp_path / "validation" / "b.txt", format_table(rows=val_rows))
    for name in ("test/c.txt", "scale.txt", "Train/README.txt", "Train/._a.csv"):
        make_source(tmp_path / name, "unreadable")
    data = make_source(tmp_path)
    np.testing.assert_array_equal(data.load("train", None).positions, build_reference_tracks(ROWS, 0, 390))
    np.testing.assert_array_equal(data.load("val", None).positions, build_reference_tracks(val_rows, 0, 90))
    with pytest.raises(DataError, match=r"c\.txt, line 1"):
        data.describe_data()
    make_source(tmp_path / "test" / "c.txt", format_table())
    with pytest.raises(DataError, match=r"c\.txt contains the same positions as .*a\.CSV"):
        data.describe_data()
    make_source(tmp_path / "test" / "c.txt", format_table("{f},{a},{y},{x}", ROWS[30:]))
    assert "Files not read: scale.txt." in data.describe_data()
    (tmp_path / "val").mkdir()
    with pytest.raises(ConfigError, match="expected one directory for the val split"):
        make_source(tmp_path)


@pytest.mark.parametrize(
    ("train_name", "test_name"),
    [
        ("train/a.csv", "test/a.csv"),
        ("a.csv", "Testing/a.csv"),
        ("hall/train/a.csv", "hall/test/a.csv"),
        ("train.csv", "test.csv"),
        ("hall_train.csv", "hall_test.csv"),
        ("train/a.csv", "TestSet2/a.csv"),
        ("train_test/contest.csv", "train_test/test-1.csv"),
    ],
)
def test_test_files_are_never_trained_on(tmp_path, train_name, test_name):
    test_rows = [(frame, agent, x + 1000, y) for frame, agent, x, y in ROWS]
    make_source(tmp_path / train_name, format_table())
    make_source(tmp_path / test_name, format_table(rows=test_rows))
    data = make_source(tmp_path)
    expected = {"train": (ROWS, 0, 330), "val": (ROWS, 340, 390), "test": (test_rows, 0, 390)}
    for split, arguments in expected.items():
        np.testing.assert_allclose(
            data.load(split, None).positions, build_reference_tracks(*arguments), rtol=1e-6
        )
    assert "validation is 15% of the frames of the training files" in data.describe_data()


def test_files_are_rejected_if_units_or_rates_differ(tmp_path):
    swapped = format_transposed([(f, a, y, x) for f, a, x, y in ROWS])
    assert_matches_reference(make_source(tmp_path / "units" / "pixel_pos.csv", swapped))
    make_source(tmp_path / "units" / "true_pos_.csv", format_transposed())
    with pytest.raises(DataError, match=r"normalised image coordinates.*data\.pattern"):
        make_source(tmp_path / "units").describe_data()
    assert_matches_reference(make_source(tmp_path / "units", pattern="true_*"))

    make_source(tmp_path / "rates" / "a.csv", format_table("{s},{a},{x},{y}"))
    make_source(
        tmp_path / "rates" / "b.csv", format_table("{s},{a},{x},{y}", [(f / 2, *rest) for f, *rest in ROWS])
    )
    with pytest.raises(DataError, match=r"time step is 0\.2,.*data\.frame_step"):
        make_source(tmp_path / "rates").describe_data()
    assert (
        "rows skipped by downsampling (60)" in make_source(tmp_path / "rates", frame_step=0.4).describe_data()
    )


def test_different_frame_steps_are_rejected_unless_allowed(tmp_path):
    make_source(tmp_path / "a.csv", format_table())
    make_source(tmp_path / "b.csv", format_table(rows=[(f * 6 // 10, a, y, x) for f, a, x, y in ROWS]))
    with pytest.raises(DataError, match=r"b\.csv: the time step is 6,.*data\.allow_mixed_steps"):
        make_source(tmp_path).describe_data()
    assert "6 to 10, treated as equal" in make_source(tmp_path, allow_mixed_steps=True).describe_data()


def test_files_that_all_mention_test_are_split_by_time(tmp_path):
    make_source(tmp_path / "test_drive_1.csv", format_table())
    make_source(tmp_path / "test_drive_2.csv", format_table("{f},{a},{y},{x}"))
    assert "Each recording is split by time" in make_source(tmp_path).describe_data()


def test_frame_step_downsamples_and_rejects_upsampling(tmp_path):
    rows_without_frame_30 = [row for row in ROWS if row[0] != 30]
    data = make_source(tmp_path / "tracks.csv", format_table(rows=rows_without_frame_30), frame_step=20)
    np.testing.assert_array_equal(load_positions(data)[0], build_reference_tracks(ROWS, 0, 220, step=20))
    with pytest.raises(DataError, match="Upsampling is not supported"):
        make_source(tmp_path / "tracks.csv", frame_step=5).describe_data()
    with pytest.raises(DataError, match=r"data\.frame_step must be at most"):
        make_source(tmp_path / "tracks.csv", frame_step=1e300).describe_data()


def test_irregular_times_are_resampled_from_earlier_rows_only(tmp_path):
    times = np.random.default_rng(0).uniform(0.05, 0.2, (2, 200)).cumsum(axis=1).round(4)
    times[:, 0] = 0

    def make_turning_source(name, turn_time):
        rows = [(t, a, t, a + 9 * max(t - turn_time, 0)) for a in range(2) for t in times[a]]
        return make_source(tmp_path / name, "t,id,x,y\n" + format_table(rows=rows), frame_step=0.5)

    straight_positions, turning_positions = (
        load_positions(make_turning_source("straight.csv", 99))[0],
        load_positions(make_turning_source("turning.csv", 4.0))[0],
    )
    with pytest.raises(DataError, match=r"straight\.csv, line \d+: .*Set data\.frame_step"):
        make_source(tmp_path / "straight.csv").describe_data()
    np.testing.assert_allclose(np.diff(straight_positions[..., 0]), 0.5, atol=1e-5)
    is_before_turn = straight_positions[..., 0] < 4.01
    assert straight_positions[..., 0][is_before_turn].max() == pytest.approx(4)
    np.testing.assert_array_equal(turning_positions[is_before_turn], straight_positions[is_before_turn])
    assert (turning_positions[..., 1] > straight_positions[..., 1])[~is_before_turn].all()


def test_limit_errors_name_resolving_option(tmp_path, monkeypatch):
    path = tmp_path / "tracks.csv"
    offset_text = format_table(rows=[(f, a, x + 5e6, y) for f, a, x, y in ROWS])
    with pytest.raises(DataError, match=r"Set data\.center: true"):
        make_source(path, offset_text).describe_data()
    centred_states = make_source(path, center=True).load("test", None).states
    torch.testing.assert_close(
        centred_states, make_source(path, format_table(), center=True).load("test", None).states
    )

    monkeypatch.setattr(source_module, "MAX_SPLIT_BYTES", 4000)
    with pytest.raises(DataError, match=r"Increase data\.window_stride to 2"):
        make_source(path).describe_data()
    assert len(make_source(path, window_stride=2).load("train", None)) == 13
    monkeypatch.setattr(source_module, "MAX_AGENTS", 2)
    with pytest.raises(DataError, match=r"Set data\.max_agents"):
        make_source(path).load("test", None)
    assert make_source(path, max_agents=2).load("test", None).sizes.tolist() == [1, 2] * 3


def test_describe_data_summarises_files_and_detects_changes(tmp_path):
    text = "Hall\nframe;id;x;y;kind\n" + format_table("{f};{a};{x};{y};p", [*ROWS, ROWS[0], (0, 5, "?", "?")])
    data = make_source(tmp_path / "tracks.csv", text.replace(".", ","))
    config = {"data": data.model_dump(), "model": {"name": "nri"}}
    assert TrajectoryTask.describe_data(config) == (
        "3 agents in 1 recording from 1 file, at a frame step of 10. Each recording is split by time: 70% of "
        "the frames for training, then 15% for validation and 15% for the test. Windows of 2 observed and 2 "
        "predicted frames: 25 training, 3 validation and 3 test. Dropped: lines above the table (1); rows "
        "with a missing value (1); duplicate rows (1).\nDetails:\n  tracks.csv: separated by semicolons, "
        "decimal commas; frame step 10; frame = 'frame', agent = 'id', x = 'x', y = 'y'; unused: 'kind'"
    )
    make_source(tmp_path / "tracks.csv", format_table())
    assert "Nothing was dropped.\nDetails:" in TrajectoryTask.describe_data(config)
    assert "5,000 training" in TrajectoryTask.describe_data({**config, "data": {"name": "charged"}})


@needs_real_ethucy
@pytest.mark.parametrize(
    ("file", "window_count", "track_count", "ade", "fde"),
    [
        ("eth_obsmat/eth_obsmat.txt", 603, 2313, 0.6789, 1.3482),
        ("eth_obsmat/hotel_obsmat.txt", 301, 1053, 0.3491, 0.6620),
        ("trajnet2018/train_biwi_hotel.txt", 34, 83, 0.3901, 0.7588),
        ("trajnetpp/biwi_hotel.ndjson", 259, 947, 0.3723, 0.7051),
        ("trajnetpp/crowds_zara01.ndjson", 574, 2088, 0.4820, 1.0440),
        ("transposed_csv/hotel_true_pos_.csv", 276, 938, 0.3285, 0.6168),
        ("transposed_csv/hotel_pixel_pos.csv", 301, 1053, 0.0290, 0.0548),
        ("../raw/biwi_eth.txt", 70, 181, 0.9954, 2.2344),
    ],
)
def test_constant_velocity_matches_reference_values_on_real_files(
    file, window_count, track_count, ade, fde, tmp_path
):
    for split in SPLITS:
        (tmp_path / split).mkdir()
        real_path = REAL_ETHUCY / "other_formats" / file
        (tmp_path / split / real_path.name).symlink_to(real_path)
    data = {"name": "tracks", "path": str(tmp_path)}
    task = make_task(tmp_path, {"data": data, "model": {"name": "constant_velocity"}})
    scores = task.evaluator.evaluate("test", ["ade_20"]).scores
    assert (len(task.splits["test"]), len(task.splits["test"].states)) == (window_count, track_count)
    assert (round(scores["ade_20"], 4), round(scores["fde_20"], 4)) == (ade, fde)


@needs_real_ethucy
def test_trajnet_test_file_without_futures_has_no_windows():
    path = REAL_ETHUCY / "other_formats" / "trajnet2018" / "test_biwi_eth.txt"
    with pytest.raises(
        DataError, match=r"no agent is present in 20 consecutive frames.* rows with a missing value \(612\)"
    ):
        make_source(path, observed=8, predicted=12).describe_data()
