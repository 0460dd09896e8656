import numpy as np
import pytest
import torch

from orchestrator_models.trajectory.data.scenes import Timing
from orchestrator_models.trajectory.data.track_file import Tracks
from orchestrator_models.trajectory.data.windows import Windows

TIMING = Timing(observed=2, predicted=2, teacher_forcing=1)


def make_tracks_with_gaps(frame_count):
    """Return shuffled rows with gaps in the tracks and in the frame numbers."""
    rng = np.random.default_rng(0)
    frame_numbers = np.sort(rng.choice(frame_count + 2, frame_count, replace=False))
    keys = [(frame, agent) for frame in frame_numbers for agent in range(4) if rng.random() < 0.85]
    keys = rng.permutation(keys)
    return Tracks(np.zeros(len(keys), int), keys[:, 0], keys[:, 1], rng.normal(size=(len(keys), 2)))


@pytest.mark.parametrize("min_agents", [1, 2, 3])
def test_windows_match_reference_loop(min_agents):
    tracks = make_tracks_with_gaps(40)
    position_by_key = dict(zip(zip(tracks.frames, tracks.agents, strict=True), tracks.positions, strict=True))
    expected, used_keys = [], set()
    for start_frame in range(43):
        window_frames = range(start_frame, start_frame + 4)
        present_agents = [
            agent for agent in range(4) if all((frame, agent) in position_by_key for frame in window_frames)
        ]
        if len(present_agents) >= min_agents:
            expected.append(
                [[position_by_key[frame, agent] for frame in window_frames] for agent in present_agents]
            )
            used_keys |= {(frame, agent) for frame in window_frames for agent in present_agents}

    windows = Windows.from_tracks(tracks, TIMING).filter_by_size(min_agents)
    scenes = windows.build_scenes(center=False)
    assert windows.count_used_rows() == len(used_keys)
    assert scenes.sizes.tolist() == [len(scene) for scene in expected]
    np.testing.assert_allclose(scenes.positions, np.concatenate(expected), atol=1e-6)


def test_scenes_use_backward_velocities_and_center_on_last_observed_frame():
    x = np.array([0.0, 1, 3, 7, 10, 13, 13, 13])
    tracks = Tracks(
        np.zeros(8, int), np.tile(np.arange(4), 2), np.repeat([0, 1], 4), np.stack([x, -x], axis=1)
    )
    states = Windows.from_tracks(tracks, TIMING).build_scenes(center=True).states
    assert states[..., 0].tolist() == [[-7, -6, -4, 0], [3, 6, 6, 6]]
    assert states[..., 2].tolist() == [[1, 1, 2, 4], [3, 3, 0, 0]]
    assert torch.equal(states[..., 1::2], -states[..., 0::2])


def test_no_scenes_if_recording_is_shorter_than_window():
    assert Windows.from_tracks(make_tracks_with_gaps(3), TIMING).build_scenes(center=True).states.shape == (
        0,
        4,
        4,
    )


def test_large_scene_is_partitioned_by_last_observed_positions():
    agents, frames = np.divmod(np.arange(24), 4)
    # Even and odd agents form two clusters. The clusters change in the future frames, which must be ignored.
    y = np.where(frames < 2, agents % 2, agents // 3) * 100.0
    tracks = Tracks(np.zeros(24, int), frames, agents, np.stack([agents, y], axis=1))
    scenes = Windows.from_tracks(tracks, TIMING).partition_large_scenes(4).build_scenes(center=False)
    assert scenes.sizes.tolist() == [3, 3]
    assert scenes.positions[:, 0, 0].tolist() == [0, 2, 4, 1, 3, 5]
