"""Coordinate transforms: normalisation and data augmentation."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .scenes import Scenes


@dataclass(frozen=True)
class Normaliser:
    """An affine transform from data units to model units."""

    midpoint: Tensor  # both [STATE_WIDTH]
    half_range: Tensor

    @classmethod
    def fit(cls, train_scenes: Scenes) -> Normaliser:
        """Map `train_scenes` to [-1, 1], with one range for positions and one for velocities."""
        by_quantity = train_scenes.states.reshape(-1, 2, 2)
        low = by_quantity.amin(dim=(0, 2)).repeat_interleave(2)
        high = by_quantity.amax(dim=(0, 2)).repeat_interleave(2)
        return cls((high + low) / 2, torch.where(high > low, (high - low) / 2, 1.0))

    def normalise_scenes(self, scenes: Scenes) -> Scenes:
        return scenes.replace_states((scenes.states - self.midpoint).div_(self.half_range))

    def denormalise_positions(self, positions: Tensor) -> Tensor:
        return positions * self.half_range[:2] + self.midpoint[:2]

    def denormalise_nll[T: (float, np.ndarray)](self, nll: T, frame_count: int) -> T:
        """Convert the `nll` of `frame_count` positions to data units by adding the log-Jacobian."""
        return nll + frame_count * self.half_range[:2].log().sum().item()


def mirror_randomly(scenes: Scenes, centre: Tensor) -> Scenes:
    """Reflect each scene about `centre` [STATE_WIDTH], in x and in y, each with probability 0.5."""
    signs = torch.where(torch.rand(len(scenes), 2, device=scenes.states.device) < 0.5, -1.0, 1.0).repeat(1, 2)
    return scenes.replace_states(
        centre + signs[scenes.graph.agent_scene_index, None] * (scenes.states - centre)
    )


def rotate_randomly(scenes: Scenes) -> Scenes:
    """Rotate each scene about the origin by an independent, uniformly sampled angle."""
    angles = 2 * math.pi * torch.rand(len(scenes), device=scenes.states.device)
    angles = angles[scenes.graph.agent_scene_index, None, None]
    x, y = scenes.states[..., 0::2], scenes.states[..., 1::2]
    cos, sin = angles.cos(), angles.sin()
    return scenes.replace_states(torch.stack([cos * x - sin * y, sin * x + cos * y], dim=-1).flatten(-2))
