"""A baseline that extrapolates the mean of the last five observed steps."""

import torch

from .data.scene import Horizon
from .forecaster import Forecast, Forecaster, ModelSettings
from .graph.scene_graph import get_step_scale_metres
from .graph.settings import GraphSettings
from .inputs import Inputs

AVERAGED_STEP_COUNT = 5


class ConstantVelocitySettings(ModelSettings):
    def build(self, horizon: Horizon, graph: GraphSettings) -> Forecaster:
        return ConstantVelocity(horizon)


class ConstantVelocity(Forecaster):
    def __init__(self, horizon: Horizon) -> None:
        super().__init__()
        self.horizon = horizon

    def forward(self, inputs: Inputs) -> Forecast:
        history = inputs.agents[inputs.batch.focal, : 3 * self.horizon.observed].unflatten(1, (-1, 3))
        displacement, valid_step_count = history[:, -AVERAGED_STEP_COUNT:].sum(dim=1).split([2, 1], dim=1)
        velocity = get_step_scale_metres(self.horizon) * displacement / valid_step_count.clamp(min=1)
        steps_ahead = torch.arange(1, self.horizon.predicted + 1, device=inputs.device)[:, None]
        return Forecast(steps_ahead * velocity[:, None, None], torch.zeros_like(valid_step_count))
