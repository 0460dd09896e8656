"""Trajectron's standardisation, and the distance thresholds that it estimates from the training data."""

import torch
from torch import Tensor, nn

from ..data.scenes import STATE_WIDTH, Scenes

# The published radii are 6.6 mean steps on ETH/UCY (1.5 m) and 7.9 on the NBA plays (6.56 ft).
RADIUS_IN_STEPS = 7


class Standardiser(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, tracks: Tensor) -> None:
        deviation, mean = torch.std_mean(tracks, dim=(0, 1), correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(deviation > 0, deviation, 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def invert(self, values: Tensor) -> Tensor:
        return values * self.deviation + self.mean


class Scales(nn.Module):
    """A step is the change of position since the frame before. Distances are in normalised units."""

    radius: Tensor
    max_step: Tensor

    def __init__(self, acceleration: bool) -> None:
        super().__init__()
        self.acceleration = acceleration
        self.state_width = STATE_WIDTH + 2 * acceleration
        self.of_states = Standardiser(self.state_width)
        self.of_steps = Standardiser(2)
        self.register_buffer("radius", torch.ones(()))
        self.register_buffer("max_step", torch.tensor(torch.finfo(torch.float32).max))

    def fit(self, train: Scenes, radius: float | None, max_step: float | None) -> None:
        steps = train.positions.diff(dim=1)
        self.of_states.fit(self._append_acceleration(train.states))
        self.of_steps.fit(steps)
        lengths = steps.norm(dim=-1)
        self.radius.fill_(radius or RADIUS_IN_STEPS * lengths.mean())
        self.max_step.fill_(max_step or lengths.max())

    def compute_states(self, scenes: Scenes) -> Tensor:
        return self.of_states(self._append_acceleration(scenes.states))

    def compute_steps(self, positions: Tensor) -> Tensor:
        """Return the standardised displacements between consecutive `positions`, one fewer than frames."""
        return self.of_steps(positions.diff(dim=1))

    def integrate_steps(self, start: Tensor, steps: Tensor) -> Tensor:
        """Accumulate standardised `steps` [..., steps, 2] from `start`, clipping lengths to `max_step`."""
        steps = self.of_steps.invert(steps)
        lengths = torch.hypot(*steps.unbind(dim=-1))[..., None]
        clipped_steps = torch.where(lengths > self.max_step, steps * (self.max_step / lengths), steps)
        return start + clipped_steps.cumsum(dim=-2)

    def _append_acceleration(self, states: Tensor) -> Tensor:
        if not self.acceleration:
            return states
        velocities = states[..., 2:]
        return torch.cat([states, velocities.diff(dim=1, prepend=velocities[:, :1])], dim=-1)
