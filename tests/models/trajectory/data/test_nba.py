import json

import numpy as np
import pytest
import torch

from orchestrator import ConfigError
from orchestrator_models.common.errors import DataError
from orchestrator_models.trajectory import TrajectoryTask
from orchestrator_models.trajectory.data.nba import Nba
from orchestrator_models.trajectory.data.nba.archive import read_archive
from orchestrator_models.trajectory.data.nba.play_file import read_play
from orchestrator_models.trajectory.data.nba.sportvu import read_game
from tests.models.support import REAL_NBA, make_random_play, make_task, needs_real_nba, write_plays

SPLITS = ("train", "val", "test")
AGENT_IDS = [-1, 21, 22, 23, 24, 25, 11, 12, 13, 14, 15]
HOME_TEAM_ID, VISITOR_TEAM_ID = 900, 800
TEAM_IDS = [-1] + [HOME_TEAM_ID] * 5 + [VISITOR_TEAM_ID] * 5


def make_source(path, **options):
    return Nba(name="nba", path=str(path), **options)


def format_play_rows(play, step=12):
    return [
        f"{step * frame} {agent} {x} {y} {'BALL' if agent < 0 else 'PLAYER'}"
        for frame, positions in enumerate(play)
        for agent, (x, y) in zip(AGENT_IDS, positions, strict=True)
    ]


def write_play(directory, rows, name="ATL_DAL_0021500328_2_562.99_555.03.txt"):
    (directory / name).write_text("\n".join(rows))
    return directory / name


def make_moments(play):
    """Return SportVU moments with clock jitter and a reversed agent order, which the reader must sort."""
    moments = []
    for index, positions in enumerate(play.tolist()):
        agents = [
            [team, agent, *xy, 0.0] for team, agent, xy in zip(TEAM_IDS, AGENT_IDS, positions, strict=True)
        ]
        moments.append([1, 1451695284002 + 40 * index + index % 2, 700.0, None, None, agents[::-1]])
    return moments


def write_game(directory, *events, game="0021500491"):
    teams = {"home": {"teamid": HOME_TEAM_ID}, "visitor": {"teamid": VISITOR_TEAM_ID}}
    path = directory / "game.json"
    path.write_text(
        json.dumps({"gameid": game, "events": [{**teams, "moments": moments} for moments in events]})
    )
    return path


def find_clip_starts(clips, play):
    """Return the index of the frame of `play` at which each clip starts."""
    return [int((play == clip[0]).all(axis=(1, 2)).argmax()) for clip in clips["positions"]]


@needs_real_nba
@pytest.mark.parametrize(
    ("observed", "predicted", "ade", "fde"),
    [
        (40, 10, 2.0391, 4.4850),
        (30, 20, 5.2272, 11.9407),
        (10, 40, 12.6011, 29.5057),
        (8, 12, 2.2475, 5.0869),
    ],
)
def test_constant_velocity_matches_reference_values(observed, predicted, ade, fde, tmp_path):
    data = {"name": "nba", "path": str(REAL_NBA), "observed": observed, "predicted": predicted}
    task = make_task(tmp_path, {"data": data, "model": {"name": "constant_velocity"}})
    clips = [len(task.splits[split]) for split in SPLITS]
    scores = [list(task.evaluator.evaluate(split, ["ade_1"]).scores.values()) for split in SPLITS]
    assert sum(clips) == 5602
    assert np.average(scores, axis=0, weights=clips).round(4).tolist() == [ade, fde]


@needs_real_nba
def test_real_play_files_match_archive_clips():
    with np.load(REAL_NBA / "plays.npz") as archive:
        positions, plays, games = archive["positions"], archive["play"], archive["game_id"]
    files = make_source(REAL_NBA / "samples" / "per_play").files()
    assert len(files) == 6
    for file in files:
        clips = read_play(file, 50)
        np.testing.assert_array_equal(clips["positions"], positions[plays == file.stem])
        assert clips["game"].astype(str).tolist() == games[plays == file.stem].tolist()


@needs_real_nba
def test_real_event_is_downsampled_by_three():
    file = REAL_NBA / "samples" / "sportvu" / "0021500491_event1.json"
    (clip,) = read_game(file, 50)
    moments = json.loads(file.read_text())["events"][0]["moments"][::3]
    ball_and_home = np.array([moment[5] for moment in moments], dtype=np.float32)[:, :6, 2:4]
    np.testing.assert_array_equal(clip["positions"][:, :6], ball_and_home)


def test_all_formats_produce_identical_clips(tmp_path):
    raw_play = make_random_play(330)
    np.savez(tmp_path / "plays.npz", positions=raw_play[None, ::3], game_id=["0021500328"])
    for clips in [
        read_archive(tmp_path / "plays.npz", 50),
        read_play(write_play(tmp_path, format_play_rows(raw_play[::3])), 50),
        read_game(write_game(tmp_path, make_moments(raw_play), game=21500328), 50),
    ]:
        np.testing.assert_array_equal(clips["positions"], raw_play[:300:3].reshape(2, 50, 11, 2))
        assert clips["game"].tolist() == [b"0021500328"] * 2


def test_clips_exclude_incomplete_frames_and_substitutions(tmp_path):
    play = make_random_play(170)
    rows = format_play_rows(play)
    rows[11 * 115 :] = [row.replace(" 15 ", " 16 ") for row in rows[11 * 115 :]]
    del rows[11 * 20 + 3]
    assert find_clip_starts(read_play(write_play(tmp_path, rows), 50), play) == [21, 115]


def test_read_game_deduplicates_and_sorts_moments(tmp_path):
    raw_play = make_random_play(300)
    moments = make_moments(raw_play)
    incomplete_duplicate = [[*moments[120][:5], moments[120][5][1:]]]
    file = write_game(tmp_path, moments[100:], [], incomplete_duplicate, moments[:200], None, moments[:200])
    np.testing.assert_array_equal(read_game(file, 50)["positions"], raw_play[::3].reshape(2, 50, 11, 2))


@pytest.mark.parametrize("defect", ["absent", "no ball", "null position", "conflicting duplicates"])
@pytest.mark.parametrize(("moment", "expected"), [(30, [33]), (31, [0])])
def test_invalid_moment_ends_clip_only_if_sampled_as_frame(defect, moment, expected, tmp_path):
    raw_play = make_random_play(200)
    moments, second_event = make_moments(raw_play), []
    if defect == "absent":
        del moments[moment]
    elif defect == "no ball":
        moments[moment][5].pop()
    elif defect == "null position":
        moments[moment][5][0][2] = None
    else:
        second_event = [make_moments(raw_play + 1)[moment]]
    assert find_clip_starts(read_game(write_game(tmp_path, moments, second_event), 50), raw_play) == expected


def get_error_message(reader, file):
    with pytest.raises(DataError) as error:
        reader(file, 50)
    assert str(error.value).startswith(str(file))
    return str(error.value)


def test_read_play_error_reports_location_and_reason(tmp_path):
    play = make_random_play(3)
    rows = format_play_rows(play)
    assert "no 10-digit game id" in get_error_message(read_play, write_play(tmp_path, rows, "play.txt"))
    for invalid_rows, expected_message in [
        ([*rows, "36 21 4.5 3"], "line 34: expected 5 columns ('frame id x y type')"),
        ([*rows, "12 99 4.5 3 PLAYER"], "frame 12 has 11 players"),
        ([*rows, "30 21 4.5 3 PLAYER"], "frame 30 follows frame 24"),
        (format_play_rows(play, step=1), "frame 1 follows frame 0"),
        (format_play_rows(play, step=24), "must increase by 12"),
        ([row.replace(" -1 ", " 0 ") for row in rows], "The ball's id must be -1"),
        ([row for row in rows if "BALL" not in row], "no frame contains the ball"),
    ]:
        assert expected_message in get_error_message(read_play, write_play(tmp_path, invalid_rows))


def test_read_game_error_reports_location_and_reason(tmp_path):
    moments = make_moments(make_random_play(5))
    assert "got 121 ms" in get_error_message(read_game, write_game(tmp_path, moments[::3]))
    assert "no moment contains the ball" in get_error_message(read_game, write_game(tmp_path, []))
    moments[2][5][4][3] = "invalid"
    file = write_game(tmp_path, moments)
    assert "at events[0].moments[2][5][4][3]: Input should be a valid number" in get_error_message(
        read_game, file
    )
    file.write_text(file.read_text()[:90])
    assert "line 1 column 90" in get_error_message(read_game, file)


def test_read_archive_error_reports_location_and_reason(tmp_path):
    file, positions = tmp_path / "plays.npz", make_random_play(50)[None]
    for arrays, expected_message in [
        ({"positions": positions}, "'game_id' is missing"),
        ({"positions": positions.swapaxes(1, 2), "game_id": [1]}, "shape [1, 11, 50, 2]"),
        ({"positions": positions, "game_id": [1, 2]}, "for each of the 1 plays"),
        (
            {"positions": positions * [1, np.nan], "game_id": [1]},
            "positions[0, 0, 0, 1]: expected a finite number, got nan",
        ),
        ({"positions": positions, "game_id": [None]}, "without pickled arrays"),
    ]:
        np.savez(file, **arrays)
        assert expected_message in get_error_message(read_archive, file)
    file.write_bytes(file.read_bytes()[:500])
    assert "expected a valid .npz" in get_error_message(read_archive, file)


def test_splits_share_no_games_and_depend_only_on_data_seed(tmp_path):
    file, games = tmp_path / "plays.npz", np.arange(60) % 20
    np.savez(file, positions=np.broadcast_to(games[:, None, None, None], (60, 50, 11, 2)), game_id=games)

    def load_game_ids(**options):
        return [
            set(make_source(file, **options).load(split, tmp_path).states[:, 0, 0].tolist())
            for split in SPLITS
        ]

    train, val, test = load_game_ids()
    assert (len(train), len(val), len(test), len(train | val | test)) == (15, 2, 3, 20)
    assert load_game_ids() == [train, val, test] != load_game_ids(seed=1)


def test_velocities_are_backward_differences(tmp_path):
    states = make_source(write_plays(tmp_path / "plays.npz")).load("train", tmp_path).states
    assert torch.equal(states[:, 1:, 2:], states[:, 1:, :2] - states[:, :-1, :2])


def test_mirror_produces_four_reflections_within_court(tmp_path):
    data = make_source(write_plays(tmp_path / "plays.npz"), mirror=True)
    play = data.load("train", tmp_path).select_scenes(np.array([0]))
    states = data.augment_batch(play.repeat_scenes(60)).states
    x, y = play.positions[0, 0].tolist()
    assert {tuple(ball.tolist()) for ball in states[::11, 0, :2]} == {
        (x, y),
        (94 - x, y),
        (x, 50 - y),
        (94 - x, 50 - y),
    }
    assert len(states.view(60, -1).unique(dim=0)) == 4
    assert torch.equal(states[:, 1:, 2:], states[:, 1:, :2] - states[:, :-1, :2])


def test_file_discovery_prefers_archives_and_skips_hidden_files(tmp_path):
    (tmp_path / "nested").mkdir()
    raw_files = [write_game(tmp_path, []), write_play(tmp_path / "nested", [])]
    write_play(tmp_path, [], "._metadata.txt")
    assert make_source(tmp_path).files() == raw_files
    archive = write_plays(tmp_path / "plays.npz")
    assert make_source(tmp_path).files() == make_source(archive).files() == [archive]


def test_load_rereads_changed_file_and_rejects_too_few_games(tmp_path):
    data = make_source(write_plays(tmp_path / "plays.npz"))
    assert len(data.load("train", tmp_path)) == 14
    write_plays(tmp_path / "plays.npz", games=2)
    with pytest.raises(DataError, match=r"2 game\(s\) have 50 consecutive frames"):
        data.load("train", tmp_path)


def test_validate_raises_if_path_has_no_plays(tmp_path):
    with pytest.raises(ConfigError, match=r"data\.path: found no \.npz"):
        TrajectoryTask.validate({"data": {"name": "nba", "path": str(tmp_path)}, "model": {"name": "grin"}})


def test_game_stored_under_two_ids_is_rejected(tmp_path):
    play = np.random.default_rng(0).normal(0, 1, (50, 11, 2)).cumsum(axis=0)
    np.savez(tmp_path / "plays.npz", positions=[play, play, play + 5], game_id=[1, 2, 3])
    with pytest.raises(DataError, match=r"game 0+[12] \(\w+ split\) repeats tracks of game 0+[12]"):
        make_source(tmp_path / "plays.npz").load("train", tmp_path)
