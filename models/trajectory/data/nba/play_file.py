"""Reader for one play in the `frame id x y type` text format of SocialVAE (Xu et al., 2022)."""

import re
from pathlib import Path

import numpy as np

from ....common.errors import DataError
from ..track_file import read_tracks
from .clips import AGENT_COUNT, BALL_ID, GAME_ID_DIGITS, extract_clips

FRAME_STEP = 12  # frame numbers are in hundredths of a second
GAME_ID_REGEX = re.compile(rf"(?<!\d)\d{{{GAME_ID_DIGITS}}}(?!\d)")


def read_play(path: Path, clip_length: int) -> np.ndarray:
    game_id_match = GAME_ID_REGEX.search(path.stem)
    if not game_id_match:
        raise DataError(
            f"{path}: the file name has no {GAME_ID_DIGITS}-digit game id, which the split by game requires. "
            "Expected a name such as ATL_DAL_0021500328_2_562.99_555.03.txt."
        )
    tracks = read_tracks(path, extra_columns=("type",))
    frame_numbers, frame_by_row, agent_counts = np.unique(
        tracks.frames, return_inverse=True, return_counts=True
    )
    _validate_frame_rate(path, frame_numbers)
    player_counts = agent_counts - np.isin(frame_numbers, tracks.frames[tracks.agents == BALL_ID])
    if player_counts.max() >= AGENT_COUNT:
        raise DataError(
            f"{path}: frame {frame_numbers[player_counts.argmax()]:.0f} has {player_counts.max()} players, "
            f"expected {AGENT_COUNT - 1}. The ball's id must be {BALL_ID}."
        )
    is_complete = agent_counts == AGENT_COUNT
    if not is_complete.any():
        raise DataError(f"{path}: no frame contains the ball (id {BALL_ID}) and {AGENT_COUNT - 1} players.")

    # The format has no team ids. Players are ordered by first appearance, which puts the home team first.
    _, first_rows, agent_by_row = np.unique(tracks.agents, return_index=True, return_inverse=True)
    order = np.lexsort((first_rows[agent_by_row], tracks.agents != BALL_ID, frame_by_row))
    rows = order[is_complete[frame_by_row[order]]].reshape(-1, AGENT_COUNT)
    frames = frame_numbers[is_complete] // FRAME_STEP
    return extract_clips(game_id_match[0], frames, tracks.agents[rows], tracks.positions[rows], clip_length)


def _validate_frame_rate(path: Path, frame_numbers: np.ndarray) -> None:
    steps = np.diff(frame_numbers)
    is_invalid = steps % FRAME_STEP != 0 if FRAME_STEP in steps else steps > 0
    if is_invalid.any():
        previous_frame, invalid_frame = frame_numbers[is_invalid.argmax() :][:2]
        raise DataError(
            f"{path}: frame {invalid_frame:.0f} follows frame {previous_frame:.0f}, "
            f"but frame numbers must increase by {FRAME_STEP} (0.12 s)."
        )
