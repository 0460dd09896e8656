import numpy as np
import torch

from orchestrator_models.trajectory.data.scenes import Scenes
from orchestrator_models.trajectory.data.transforms import Normaliser, rotate_randomly
from tests.models.support import make_random_scenes


def test_normaliser_uses_separate_ranges_for_positions_and_velocities():
    scenes = Scenes(torch.tensor([[[0.0, 2, -1, 0], [4, 8, 1, 3]]]), np.array([1]))
    normaliser = Normaliser.fit(scenes)
    normalised = normaliser.normalise_scenes(scenes)
    assert normalised.states.tolist() == [[[-1, -0.5, -1, -0.5], [0, 1, 0, 1]]]
    assert torch.equal(normaliser.denormalise_positions(normalised.positions), scenes.positions)


def test_rotation_uses_one_independent_angle_per_scene():
    scenes = make_random_scenes([2, 3], 4, torch.float64)
    original, rotated = (
        torch.view_as_complex(batch.states.view(5, 8, 2)) for batch in (scenes, rotate_randomly(scenes))
    )
    rotations = rotated / original
    torch.testing.assert_close(rotations.abs(), torch.ones(5, 8, dtype=torch.float64), atol=1e-6, rtol=0)
    torch.testing.assert_close(rotations, rotations[[0, 0, 2, 2, 2], :1].expand(5, 8))
    assert (rotations[0, 0] - rotations[2, 0]).abs() > 0.01
