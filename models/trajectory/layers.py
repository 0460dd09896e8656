"""Layers that several models share."""

import torch
from torch import Tensor, nn

ENCODER_BIAS = 0.1


def make_encoder_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.xavier_normal_(layer.weight)
    nn.init.constant_(layer.bias, ENCODER_BIAS)
    return layer


def to_column_major(weight: Tensor) -> Tensor:
    """Return `weight` in column-major layout.

    With few input features, BLAS then computes its gradients several times faster.
    """
    return weight.T.contiguous().T


class MotionScales(nn.Module):
    """The scales of a position and of a step. In normalised units, a step is too small to learn from."""

    position: Tensor
    step: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("position", torch.ones(()))
        self.register_buffer("step", torch.ones(()))

    def fit(self, positions: Tensor) -> None:
        """Set the scales to the root mean squares of the tracks `positions`, [agents, frames, 2]."""
        for scale, values in [(self.position, positions), (self.step, positions.diff(dim=1))]:
            root_mean_square = values.square().mean().sqrt()
            scale.copy_(torch.where(root_mean_square > 0, root_mean_square, 1.0))

    def compute_states(self, positions: Tensor) -> Tensor:
        """Return the scaled position and preceding step, [agents, frames, 4]. The first step is zero."""
        steps = positions.diff(dim=1, prepend=positions[:, :1])
        return torch.cat([positions / self.position, steps / self.step], dim=-1)
