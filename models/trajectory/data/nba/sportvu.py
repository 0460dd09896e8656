"""Reader for a game in raw SportVU JSON: overlapping events, each a list of moments sampled at 25 Hz."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from ....common.errors import DataError
from .clips import AGENT_COUNT, BALL_ID, TEAM_SIZE, extract_clips

MOMENT_INTERVAL_MS = 40
MOMENTS_PER_FRAME = 3
SCHEMA_HINT = (
    "A game is {gameid, events: [{home: {teamid}, visitor: {teamid}, moments}]}, a moment is "
    "[period, unix_ms, game_clock, shot_clock, null, agents], and an agent is [team_id, player_id, x, y, z]."
)

Agent = tuple[int, int, float | None, float | None, Any]
Lineup = tuple[tuple[int, float, float], ...]  # id, x and y, in the order of a clip's agents


class Team(BaseModel):
    teamid: int


class Event(BaseModel):
    home: Team
    visitor: Team
    moments: list[tuple[Any, int, Any, Any, Any, list[Agent] | None]] | None


class Game(BaseModel):
    gameid: str | int
    events: list[Event]


def read_game(path: Path, clip_length: int) -> np.ndarray:
    game = _parse_game(path)
    lineups_by_time: dict[int, set[Lineup]] = {}
    for event in game.events:
        for _, time, _, _, _, agents in event.moments or []:
            if lineup := _build_lineup(agents or [], event):
                lineups_by_time.setdefault(time, set()).add(lineup)
    # Events share moments. If the duplicates of a moment conflict, none of them is reliable.
    times = sorted(time for time, lineups in lineups_by_time.items() if len(lineups) == 1)
    if not times:
        raise DataError(
            f"{path}: no moment contains the ball and {TEAM_SIZE} players from each team of its event."
        )
    frames, moment_indices = _downsample_moments(path, np.array(times))
    lineup_array = np.array([lineups_by_time[times[index]].pop() for index in moment_indices])
    return extract_clips(game.gameid, frames, lineup_array[..., 0], lineup_array[..., 1:], clip_length)


def _parse_game(path: Path) -> Game:
    try:
        return Game.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        json_path = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in first_error["loc"]
        )
        raise DataError(
            f"{path}{json_path.replace('.', ', at ', 1)}: {first_error['msg']}. {SCHEMA_HINT}"
        ) from None


def _build_lineup(agents: list[Agent], event: Event) -> Lineup | None:
    """Return None if the moment is incomplete."""
    team_order = {BALL_ID: 0, event.home.teamid: 1, event.visitor.teamid: 2}
    valid_agents = sorted(
        (team_order[team], player, x, y)
        for team, player, x, y, _ in agents
        if team in team_order and x is not None and y is not None and math.isfinite(x + y)
    )
    if [team_index for team_index, *_ in valid_agents] != [0] + [1] * TEAM_SIZE + [2] * TEAM_SIZE:
        return None
    lineup = tuple(agent[1:] for agent in valid_agents)
    return lineup if len({player for player, _, _ in lineup}) == AGENT_COUNT else None


def _downsample_moments(path: Path, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's index and its index in `times`. Interpolation would leak future positions."""
    intervals = np.diff(times)
    if len(intervals) and abs(np.median(intervals) - MOMENT_INTERVAL_MS) > 2:
        raise DataError(
            f"{path}: expected a median interval of {MOMENT_INTERVAL_MS} ms (25 Hz) between complete "
            f"moments, got {np.median(intervals):g} ms."
        )
    # Round the intervals, not the timestamps, so that clock jitter does not accumulate.
    ticks = np.concatenate([[0], np.rint(intervals / MOMENT_INTERVAL_MS).astype(int).cumsum()])
    ticks, moment_indices = np.unique(ticks, return_index=True)
    is_frame = ticks % MOMENTS_PER_FRAME == 0
    return ticks[is_frame] // MOMENTS_PER_FRAME, moment_indices[is_frame]
