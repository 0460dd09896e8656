import numpy as np
import pytest

from orchestrator_models.common.errors import DataError
from tests.models.trajectory.data.support import (
    AGENT_IDS,
    HEADER,
    ROWS,
    assert_matches_reference,
    build_reference_tracks,
    format_table,
    load_positions,
    make_source,
)

# The agents start and end at different times.
STAGGERED_ROWS = [
    row for row in ROWS if not ((row[1] == 9 and row[0] < 70) or (row[1] == 10 and row[0] > 200))
]


def write_agent_files(directory, header=HEADER, row_format="{f},{a},{x},{y}", rows=ROWS, prefix=""):
    for agent in AGENT_IDS:
        agent_rows = [row for row in rows if row[1] == agent]
        make_source(directory / f"{prefix}p{agent}.csv", header + format_table(row_format, agent_rows))


def test_error_for_single_agent_files_names_option(tmp_path):
    write_agent_files(tmp_path)
    with pytest.raises(DataError, match=r"set data\.join_files: true"):
        make_source(tmp_path).describe_data()
    assert_matches_reference(make_source(tmp_path, join_files=True))


@pytest.mark.parametrize(
    ("header", "row_format", "options"),
    [
        (HEADER, "{f},1,{x},{y}", {}),
        ("time,id,x,y\n", "2024-03-01T10:00:{s:04.1f}Z,1,{x},{y}", {}),
        ("time,x,y\n", "10:00:{s:04.1f},{x},{y}", {"agent_column": False}),
        ("", "{f} {x} {y}", {"agent_column": False}),
    ],
)
def test_joined_files_share_clock_but_not_ids(header, row_format, options, tmp_path):
    write_agent_files(tmp_path, header, row_format, STAGGERED_ROWS)
    assert_matches_reference(make_source(tmp_path, join_files=True, **options), STAGGERED_ROWS)


def test_scene_ids_are_shared_between_joined_files(tmp_path):
    header = "scene," + HEADER
    write_agent_files(tmp_path, header, "7,{f},{a},{x},{y}")
    with (tmp_path / "p9.csv").open("a") as file:
        file.write("3,0,9,5,6\n")
    assert_matches_reference(make_source(tmp_path, join_files=True))


def test_regex_joins_recordings_within_each_split(tmp_path):
    rows = {
        name: [(f, a, x + offset, y) for f, a, x, y in ROWS]
        for name, offset in [("a", 0), ("b", 50), ("c", 99)]
    }
    write_agent_files(tmp_path / "train", rows=rows["a"], prefix="rec1_")
    write_agent_files(tmp_path / "train", rows=rows["b"], prefix="rec2_")
    write_agent_files(tmp_path / "test", rows=rows["c"], prefix="rec1_")
    data = make_source(tmp_path, join_files=r"rec(\d+)")
    train, _, test = load_positions(data)
    np.testing.assert_array_equal(
        train, np.concatenate([build_reference_tracks(rows[name], 0, 330) for name in "ab"])
    )
    np.testing.assert_array_equal(test, build_reference_tracks(rows["c"], 0, 390))
    assert data.describe_data().startswith("9 agents in 3 recordings from 9 files")
    with pytest.raises(DataError, match=r"rec2_p2\.csv: data\.join_files is 'rec1', which does not match"):
        make_source(tmp_path, join_files="rec1").describe_data()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (HEADER + format_table(rows=ROWS[::3]), "has the same rows as"),
        (HEADER + format_table(rows=ROWS[::6]), "Set data.frame_step"),
        ("scene," + HEADER + format_table("1,{f},{a},{y},{x}"), "only one has a scene column"),
    ],
)
def test_incompatible_files_are_not_joined(text, expected_message, tmp_path):
    write_agent_files(tmp_path)
    make_source(tmp_path / "q.csv", text)
    with pytest.raises(DataError, match=r"q\.csv") as error:
        make_source(tmp_path, join_files=True).describe_data()
    assert expected_message in str(error.value)
