"""The interface between a model and the task, and the forecasting loss."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..common.settings import Settings
from .data.scene import Horizon
from .graph.settings import GraphSettings
from .inputs import Inputs


class Forecast(NamedTuple):
    positions: Tensor  # [scenes, modes, predicted, 2], in metres in the focal agent's frame
    logits: Tensor  # [scenes, modes]

    def compute_losses(self, futures: Tensor) -> Tensor:
        """Return each scene's winner-takes-all loss.

        The mode with the smallest final displacement gets the regression loss and is the classification
        target.
        """
        best_modes = (
            (self.positions[:, :, -1].detach() - futures[:, None, -1]).square().sum(dim=2).argmin(dim=1)
        )
        best_positions = self.positions[torch.arange(len(best_modes), device=best_modes.device), best_modes]
        regression = (
            functional.smooth_l1_loss(best_positions, futures, reduction="none").sum(dim=2).mean(dim=1)
        )
        return regression + functional.cross_entropy(self.logits, best_modes, reduction="none")


class Forecaster(nn.Module, ABC):
    @abstractmethod
    def forward(self, inputs: Inputs) -> Forecast: ...


class ModelSettings(Settings, ABC):
    """The `model` section of the config."""

    name: str

    @abstractmethod
    def build(self, horizon: Horizon, graph: GraphSettings) -> Forecaster: ...
