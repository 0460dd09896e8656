"""A small recording, and helpers for the tests of the `tracks` dataset."""

import numpy as np

from orchestrator_models.common.settings import parse_section
from orchestrator_models.common.splits import SPLITS
from orchestrator_models.trajectory.data.tracks import UserTracks

AGENT_IDS, FRAME_COUNT = (2, 9, 10), 40
_POSITIONS = np.random.default_rng(0).normal(0, 3, (3, 2)) + np.random.default_rng(1).normal(
    0.3, 0.05, (FRAME_COUNT, 3, 2)
).cumsum(axis=0)
ROWS = [
    (10 * frame, agent, *_POSITIONS[frame, column].round(3).tolist())
    for frame in range(FRAME_COUNT)
    for column, agent in enumerate(AGENT_IDS)
]
HEADER = "frame,id,x,y\n"


def format_table(row_format="{f},{a},{x},{y}", rows=ROWS):
    """The fields of `row_format` are f (frame), a (agent), x, y, n (row index), s (seconds) and ms."""
    return "".join(
        row_format.format(f=f, a=a, x=x, y=y, n=n, s=f / 25, ms=1700000000000 + 40 * f + n % 3) + "\n"
        for n, (f, a, x, y) in enumerate(rows)
    )


def make_source(path, text=None, **options):
    if text is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    defaults = {"name": "tracks", "path": str(path), "observed": 2, "predicted": 2, "center": False}
    return parse_section(UserTracks, {**defaults, **options})


def load_positions(data):
    return [data.load(split, None).positions.numpy() for split in SPLITS]


def build_reference_tracks(rows, first_frame, last_frame, step=10):
    """Return the tracks of all windows from `first_frame` to `last_frame`, computed with Python loops."""
    position_by_key = {(frame, agent): xy for frame, agent, *xy in rows}
    tracks = []
    for start in range(first_frame, last_frame - 3 * step + 1, step):
        window_frames = range(start, start + 4 * step, step)
        present_agents = [
            agent for agent in AGENT_IDS if all((frame, agent) in position_by_key for frame in window_frames)
        ]
        tracks += [
            [position_by_key[frame, agent] for frame in window_frames]
            for agent in present_agents
            if len(present_agents) > 1
        ]
    return np.array(tracks, dtype=np.float32)


def assert_matches_reference(data, rows=ROWS):
    for actual, (first_frame, last_frame) in zip(
        load_positions(data), [(0, 270), (280, 330), (340, 390)], strict=True
    ):
        np.testing.assert_array_equal(actual, build_reference_tracks(rows, first_frame, last_frame))
