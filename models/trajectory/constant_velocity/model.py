"""Extrapolates the last observed displacement."""

import torch
from torch import Tensor

from ..data.scenes import Scenes, Timing
from ..forecaster import Forecaster, ModelSettings, Update


class ConstantVelocitySettings(ModelSettings):
    def build(self, timing: Timing) -> Forecaster:
        return ConstantVelocity(timing.predicted)


class ConstantVelocity(Forecaster):
    def __init__(self, step_count: int) -> None:
        super().__init__()
        self.step_count = step_count

    def updates(self) -> list[Update]:
        return []

    def forecast(self, past: Scenes, samples: int) -> Tensor:
        previous_position, last_position = past.positions[:, -2:-1], past.positions[:, -1:]
        steps_ahead = torch.arange(1, self.step_count + 1, device=last_position.device)[:, None]
        future = last_position + steps_ahead * (last_position - previous_position)
        return future[:, None].expand(-1, samples, -1, -1)
