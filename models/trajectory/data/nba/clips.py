"""The common output of the NBA readers: clips of the ball and ten players, labelled by game id."""

import numpy as np

COURT_SIZE = (94.0, 50.0)  # feet, with the origin at a corner
TEAM_SIZE = 5
AGENT_COUNT = 1 + 2 * TEAM_SIZE  # the ball, then the home team, then the visitors
BALL_ID = -1
GAME_ID_DIGITS = 10
MIN_CLIP_STRIDE = 50  # frames between clip starts, or the clip length if that is greater


def extract_clips(
    game_id: object, frames: np.ndarray, agent_ids: np.ndarray, positions: np.ndarray, clip_length: int
) -> np.ndarray:
    """Return a structured array with the fields `game` and `positions` [clip_length, AGENT_COUNT, 2].

    `frames` has the ascending indices of the complete frames. Clips do not overlap, and none spans a missing
    frame or a substitution.
    """
    boundaries = np.flatnonzero((np.diff(frames) != 1) | (agent_ids[1:] != agent_ids[:-1]).any(axis=1)) + 1
    clip_starts = [
        clip_start
        for start, end in zip([0, *boundaries], [*boundaries, len(frames)], strict=True)
        for clip_start in range(start, end - clip_length + 1, max(clip_length, MIN_CLIP_STRIDE))
    ]
    # Restore the leading zeros of an id that was stored as an integer.
    encoded_id = str(game_id).zfill(GAME_ID_DIGITS).encode()
    clips = np.empty(
        len(clip_starts),
        [("game", f"S{len(encoded_id)}"), ("positions", np.float32, (clip_length, AGENT_COUNT, 2))],
    )
    clips["game"] = encoded_id
    clips["positions"] = positions[np.array(clip_starts, dtype=int)[:, None] + np.arange(clip_length)]
    return clips
