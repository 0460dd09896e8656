"""Placeholders, flag columns and bounding boxes."""

import numpy as np
import pytest

from orchestrator import ConfigError
from orchestrator_models.common.errors import DataError
from tests.models.trajectory.data.support import (
    HEADER,
    ROWS,
    assert_matches_reference,
    build_reference_tracks,
    format_table,
    load_positions,
    make_source,
)

DISTANT_ROWS = [(f, a, round(x + 300, 3), round(y + 200, 3)) for f, a, x, y in ROWS]


def format_boxes(row_format):
    """The fields l, t, r, b, w and h describe boxes of varying size around the positions in `ROWS`."""
    return "".join(
        row_format.format(
            f=f, a=a, l=x - size, t=y - 2 * size, r=x + size, b=y + 2 * size, w=2 * size, h=4 * size
        )
        + "\n"
        for index, (f, a, x, y) in enumerate(ROWS)
        for size in [1 + index % 7]
    )


def format_extra_agent(row_format):
    return "".join(row_format.format(f=10 * frame) + "\n" for frame in range(40))


PUBLISHED_LAYOUTS = {
    "Stanford Drone": (
        format_boxes('{a} {l} {t} {r} {b} {f} 0 1 1 "Biker"')
        + format_extra_agent('5 1 4 9 9 {f} 1 0 1 "Cart"'),
        {"frame_column": 6, "agent_column": 1, "box_columns": [2, 3, 4, 5], "box_format": "xyxy"},
        {7: 0},
    ),
    "MOT": (
        format_boxes("{f},{a},{l},{t},{w},{h},1,1,0.8") + format_extra_agent("{f},5,1,4,9,9,0,7,1"),
        {"frame_column": 1, "agent_column": 2, "box_columns": [3, 4, 5, 6], "box_format": "xywh"},
        {"7": 1, "8": [1, 2]},
    ),
    "KITTI": (
        format_table("{f} {a} Pedestrian 0 0 0 5 5 9 9 1.7 0.6 0.8 {x} 1.5 {y} 0")
        + format_extra_agent("{f} -1 DontCare -1 -1 -10 5 5 9 9 -1000 -1000 -1000 -10 -1 -1 -1"),
        {"frame_column": 1, "agent_column": 2, "x_column": 14, "y_column": 16},
        {3: ["pedestrian", "Cyclist"]},
    ),
    "corners with a header": (
        "frame,id,xmin,ymin,xmax,ymax,Is_Lost\n"
        + format_boxes("{f},{a},{l},{t},{r},{b},False")
        + format_extra_agent("{f},5,1,4,9,9,True"),
        {},
        {"is_lost": False},
    ),
    "sizes with a header": (
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf\n"
        + format_boxes("{f},{a},{l},{t},{w},{h},1.0")
        + format_extra_agent("{f},5,1,4,9,9,0.0"),
        {},
        {"conf": 1},
    ),
}


@pytest.mark.parametrize("layout", PUBLISHED_LAYOUTS)
def test_flagged_rows_are_rejected_unless_filtered(layout, tmp_path):
    text, options, keep_rows = PUBLISHED_LAYOUTS[layout]
    with pytest.raises(DataError, match=r"a\.txt, line 12[12]: .*set data\.keep_rows"):
        make_source(tmp_path / "a.txt", text, **options).describe_data()
    data = make_source(tmp_path / "a.txt", keep_rows=keep_rows, **options)
    assert_matches_reference(data)
    assert "(40)." in data.describe_data()


def test_flagged_rows_are_used_if_listed(tmp_path):
    text, options, _ = PUBLISHED_LAYOUTS["Stanford Drone"]
    assert (
        "4 agents" in make_source(tmp_path / "a.txt", text, keep_rows={7: [0, 1]}, **options).describe_data()
    )


@pytest.mark.parametrize(
    "text",
    [
        "frame,id,x,y,valid\n" + format_table("{f},{a},{x},{y},1") + "400,2,NaN,NaN,0\n",
        "frame,id,x,y,conf\n" + format_table("{f},{a},{x},{y},0.{n}"),
        "frame,id,x,y,left,top,width,height\n" + format_table("{f},{a},{x},{y},1,1,{n},{n}"),
    ],
)
def test_harmless_flags_and_boxes_need_no_option(text, tmp_path):
    assert_matches_reference(make_source(tmp_path / "a.csv", text))


def test_binary_column_after_velocities_is_not_mot_flag(tmp_path):
    text = "".join(f"{f},{a},{x},{y},{(-1) ** a},0.5,{a % 2},1,1\n" for f, a, x, y in ROWS)
    columns = {"frame_column": 1, "agent_column": 2, "x_column": 3, "y_column": 4}
    assert_matches_reference(make_source(tmp_path / "a.csv", text, **columns))


def test_filter_may_empty_one_file_but_not_all(tmp_path):
    make_source(tmp_path / "a.csv", "frame,id,x,y,kind\n" + format_table("{f},{a},{x},{y},Ped."))
    make_source(tmp_path / "b.csv", "frame,id,x,y,kind\n" + format_table("{f},{a},unknown,{x},car"))
    data = make_source(tmp_path, keep_rows={"kind": "ped"})
    assert_matches_reference(data)
    assert "Dropped: rows in which 'kind' is not ped (120)." in data.describe_data()
    with pytest.raises(DataError, match=r"no track is left.*is not pde \(240\)"):
        make_source(tmp_path, keep_rows={"kind": "pde"}).describe_data()


def test_wrong_box_settings_are_rejected(tmp_path):
    text, options, keep_rows = PUBLISHED_LAYOUTS["MOT"]
    with pytest.raises(DataError, match=r"line \d+: the bounding box has a negative width"):
        make_source(
            tmp_path / "a.txt", text, **options | {"box_format": "xyxy"}, keep_rows=keep_rows
        ).describe_data()
    with pytest.raises(ConfigError, match="expected both box_columns and box_format"):
        make_source(tmp_path / "a.txt", box_columns=[3, 4, 5, 6])


@pytest.mark.parametrize(
    "rows",
    [
        [(10 * frame, -1, 5, 7) for frame in range(40)],
        [(10 * frame, -1, frame * 7 % 11, frame * 3 % 5) for frame in range(40)],
        [(10 * frame, -1, frame, offset) for frame in range(40) for offset in (3, 9)],
    ],
    ids=["stationary", "erratic", "several per frame"],
)
def test_placeholder_id_is_rejected_unless_listed(rows, tmp_path):
    with pytest.raises(DataError, match=r"line 122: id -1 .*data\.missing_ids: \[-1\]"):
        make_source(tmp_path / "a.csv", HEADER + format_table(rows=ROWS + rows)).describe_data()
    assert_matches_reference(make_source(tmp_path / "a.csv", missing_ids=[-1]))


def test_smoothly_moving_agent_may_have_id_minus_one(tmp_path):
    rows = [(f, -1 if a == 2 else a, x, y) for f, a, x, y in ROWS]
    assert_matches_reference(make_source(tmp_path / "a.csv", format_table(rows=rows)))


@pytest.mark.parametrize(
    ("x", "y", "setting"),
    [
        (0, 0, [0, 0]),
        (-1, -1, [-1, -1]),
        (-1000, -1000, [-1000, -1000]),
        (9999, 9999, [9999, 9999]),
        (-9999, None, -9999),
        (12.5, -3.25, [12.5, -3.25]),
    ],
)
def test_placeholder_position_is_rejected_unless_listed(x, y, setting, tmp_path):
    missing_keys = {(50, 9), (60, 9), (150, 2), (200, 10)}
    rows = [
        (*row[:2], x, row[3] if y is None else y) if row[:2] in missing_keys else row for row in DISTANT_ROWS
    ]
    with pytest.raises(DataError, match=r"a\.csv, line 18: ") as error:
        make_source(tmp_path / "a.csv", HEADER + format_table(rows=rows)).describe_data()
    assert f"add {setting} to the list data.missing_positions" in str(error.value)
    data = make_source(tmp_path / "a.csv", missing_positions=[setting])
    expected = build_reference_tracks([row for row in DISTANT_ROWS if row[:2] not in missing_keys], 0, 270)
    np.testing.assert_array_equal(load_positions(data)[0], expected)
    assert "rows with a placeholder position (4)" in data.describe_data()
    assert "Nothing was" in make_source(tmp_path / "a.csv", detect_placeholders=False).describe_data()


@pytest.mark.parametrize(("value", "agents"), [(0, (20, 21)), (-1, (20,)), (9999, (20,))])
def test_agents_that_consist_of_placeholders_are_rejected(value, agents, tmp_path):
    rows = [(10 * frame, agent, value, value) for frame in range(40) for agent in agents]
    with pytest.raises(DataError, match=r"line 122: .*data\.missing_positions"):
        make_source(tmp_path / "a.csv", HEADER + format_table(rows=DISTANT_ROWS + rows)).describe_data()


@pytest.mark.parametrize(
    "compute_coordinate",
    [
        lambda frame: 0,
        lambda frame: 50 * (frame - 20),
        lambda frame: max(frame - 20, 0) / 2,
        lambda frame: min(frame - 20, 0) ** 2 / 10,
    ],
    ids=["rests", "passes quickly", "departs", "arrives"],
)
def test_real_agent_at_origin_is_kept(compute_coordinate, tmp_path):
    rows = [(10 * frame, 20, *[compute_coordinate(frame)] * 2) for frame in range(40)]
    description = make_source(
        tmp_path / "a.csv", HEADER + format_table(rows=DISTANT_ROWS + rows)
    ).describe_data()
    assert description.startswith("4 agents") and "Nothing was dropped.\nDetails:" in description
