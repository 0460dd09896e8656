import pytest

from orchestrator_models.common.errors import DataError
from orchestrator_models.trajectory.data.track_file import read_tracks

VALID_TEXT = "0\t1\t1.5\t-2\n10\t1\t2.5\t-3\n"


@pytest.mark.parametrize(
    "text",
    [
        VALID_TEXT,
        "\ufeff" + VALID_TEXT.replace("\n", "\r\n"),
        VALID_TEXT.replace("\n", "\r"),
        "\n 0.0   1.0 1.5 -2 \n\n1e1 1.0 2.5e0 -3",
        VALID_TEXT + VALID_TEXT,
    ],
)
def test_equivalent_formats_produce_identical_tracks(text, tmp_path):
    (tmp_path / "tracks.txt").write_bytes(text.encode())
    tracks = read_tracks(tmp_path / "tracks.txt")
    assert (tracks.frames.tolist(), tracks.agents.tolist()) == ([0, 10], [1, 1])
    assert tracks.positions.tolist() == [[1.5, -2], [2.5, -3]]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        (b"20 1 3.5", "expected 4 columns"),
        (b"20,1,3.5,4", "got 1"),
        (b"20 1 3,5 4", "x: expected a finite number, got '3,5'"),
        (b"20 1 ? ?", "a value is missing"),
        (b"20 1 3.5 inf", "y: expected a finite number, got 'inf'"),
        (b"20 1 3.5 \xff", "cannot decode the file as utf-8"),
        (b"frame id x y", "frame: expected a finite number, got 'frame'"),
        (b"3.5 4 20 1", "frame: expected an integer, got '3.5'"),
        (b"10 1 9 9", "the position of id 1 in frame 10 conflicts with line 2"),
    ],
)
def test_invalid_row_error_reports_file_line_and_reason(row, expected_message, tmp_path):
    (tmp_path / "tracks.txt").write_bytes(VALID_TEXT.encode() + b"\n" + row)
    with pytest.raises(DataError, match=r"tracks\.txt, line 4: ") as error:
        read_tracks(tmp_path / "tracks.txt")
    assert expected_message in str(error.value)


def test_read_tracks_raises_if_file_is_empty(tmp_path):
    (tmp_path / "tracks.txt").write_text("\n")
    with pytest.raises(DataError, match="contains no rows"):
        read_tracks(tmp_path / "tracks.txt")
